"""A million allocations in Chromium, and the cost of a report: `python -m benchmarks.viewer`."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

import npulab
from benchmarks.measure import cpu_seconds, whole_process
from npulab.planner.layout import Layout
from npulab.planner.tracealloc import layouts_json

TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def write_trace(path, count, slots):
    """Buffers that follow one another in each of `slots` address ranges, shuffled."""
    chance = np.random.default_rng(0)
    life = chance.integers(1, 2000, (slots, count // slots))
    end = life.cumsum(axis=1)
    offset = np.arange(slots).repeat(count // slots) * 65536 + chance.integers(0, 4096, count)
    order = chance.permutation(count)
    columns = [(end - life).ravel(), end.ravel(), offset, chance.integers(1, 61440, count)]
    names = [f"block{index % 97}/tensor{index}" for index in range(count)]
    path.write_bytes(
        layouts_json([Layout("DRAM", names, *(each[order] for each in columns))], exclusive=False)
    )


def chromium():
    return [each for each in psutil.Process().children(recursive=True) if "chrom" in each.name()]


def cost(action, page):
    """Wall seconds, and CPU seconds of all Chromium's processes, until two frames later."""
    before = {each.pid: sum(each.cpu_times()[:2]) for each in chromium()}
    start = time.perf_counter()
    action()
    page.evaluate(TWO_FRAMES)
    wall = time.perf_counter() - start
    return wall, sum(sum(each.cpu_times()[:2]) - before.get(each.pid, 0) for each in chromium())


def measure(browser, folder, slots):
    trace, html = folder / "big.tracealloc.json", folder / "page.html"
    write_trace(trace, 1_000_000, slots)
    seconds, peak = whole_process("view", trace, "--out", html, repeats=2)
    print(f"{slots} slots: built in {seconds:.2f} CPU s and {peak:.0f} MB")
    page = browser.new_page(viewport={"width": 1600, "height": 900})
    page.evaluate(TWO_FRAMES)
    first = cost(
        lambda: (page.goto(html.as_uri()), page.wait_for_selector("html[data-ready]")), page
    )
    page.get_by_text("No overlaps").wait_for()
    zooms = [cost(lambda: page.keyboard.press("+"), page) for _ in range(5)]
    zoom = [statistics.median(each) for each in zip(*zooms, strict=True)]
    statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in chromium()]
    renderer = max(int(text.split("VmHWM:")[1].split()[0]) for text in statuses if "VmHWM" in text)
    print(
        "  first drawn in {:.2f} s ({:.2f} CPU s); zoom {:.3f} s ({:.3f} CPU s)".format(
            *first, *zoom
        )
    )
    print(f"  the largest process peaked at {renderer / 1024:.0f} MB")
    page.close()


def main():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        for slots in (100, 10_000, 500_000):
            measure(browser, Path(folder), slots)
    result = npulab.run("resnet50")
    start = time.process_time()
    result.report()
    first = time.process_time() - start
    print(
        f"ResNet-50's report: {first:.3f} CPU s with imports, then {cpu_seconds(result.report):.3f}"
    )


if __name__ == "__main__":
    main()
