"""`npulab profile` on generated captures, as a whole process: `python -m benchmarks.profile`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import whole_process

GENERATOR = Path(os.environ["NPULAB_REFERENCE"]).parent / "tools/gen_msprof.py"
JOB = ["--ranks=16", "--ranks-per-node=8", "--ops=1500"]


def main():
    for steps, collectives, ranks in (
        (3, 60, 1),
        (33, 60, 1),
        (162, 60, 1),
        (8, 660, 1),
        (8, 60, 4),
        (8, 60, 16),
    ):
        with tempfile.TemporaryDirectory() as folder:
            capture = Path(folder) / "capture"
            options = [f"--steps={steps}", f"--collectives={collectives}", f"--write-ranks={ranks}"]
            subprocess.run([sys.executable, GENERATOR, capture, *JOB, *options], check=True)
            size = sum(file.stat().st_size for file in capture.rglob("*")) / 1e6
            seconds, peak = whole_process(
                "profile", capture, "--out", Path(folder) / "out", repeats=2
            )
            print(f"{' '.join(options)}: {size:.0f} MB in {seconds:.2f} CPU s and {peak:.0f} MB")


if __name__ == "__main__":
    main()
