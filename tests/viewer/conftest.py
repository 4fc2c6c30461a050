import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

import npulab


@pytest.fixture(scope="package")
def browser():
    program = shutil.which("chromium")
    if not program:
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def show(browser):
    """Open a page, and fail the test if it logs an error or asks for anything but itself."""
    context, faults = browser.new_context(viewport={"width": 1300, "height": 900}), []

    def opened(path, scheme="light"):
        page = context.new_page()
        page.emulate_media(color_scheme=scheme)
        page.on(
            "console", lambda line: line.type in ("error", "warning") and faults.append(line.text)
        )
        page.on("pageerror", faults.append)
        page.on(
            "request", lambda request: request.url == path.as_uri() or faults.append(request.url)
        )
        page.goto(path.as_uri())
        page.wait_for_selector("html[data-ready]")
        return page

    yield opened
    context.close()
    assert not faults


@pytest.fixture
def show_trace(show, tmp_path):
    def opened(*segments):
        (tmp_path / "t.tracealloc.json").write_text(
            json.dumps({"schema_version": 1, "segments": segments})
        )
        npulab.view(tmp_path / "t.tracealloc.json", out=tmp_path / "page.html")
        return show(tmp_path / "page.html")

    return opened
