import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from npulab.cli.app import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference():
    """The folder of other people's reference data, which is not part of the project."""
    folder = os.environ.get("NPULAB_REFERENCE")
    if not folder:
        pytest.skip("NPULAB_REFERENCE is not set")
    return Path(folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has everything that a test can need, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("NPULAB_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process: `cli("run", "lenet", "--json").json["cycles"]`."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Finished(stopped.value.code or 0, *capsys.readouterr())

    return run
