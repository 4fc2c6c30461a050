import json

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from npulab.planner.overlaps import partners
from tests.viewer.driving import (
    DRAM,
    HOSTILE,
    SRAM,
    allocation,
    colour,
    place,
    press,
    spans,
    type_range,
    view,
)

WHITE, RED = [255, 255, 255], [229, 72, 77]


@pytest.fixture
def page(show_trace):
    return show_trace(SRAM, DRAM)


def test_it_opens_fitted_and_says_what_it_shows(page):
    assert view(page) == {"from": 0, "to": 1000, "low": 0, "high": pytest.approx(4096, rel=0.05)}
    expect(page.locator(".about")).to_contain_text("Each box is a buffer")
    expect(page.locator(".total")).to_contain_text("Total memory")
    assert page.locator(".total .tile b").all_inner_texts() == [
        "4 KiB",
        "3 KiB",
        "2 KiB",
        "50%",
        "3",
    ]
    assert page.locator(".peak li button").all_inner_texts() == [HOSTILE, "conv2"]
    assert colour(page, 130, 300) != WHITE == colour(page, 130, 2300)
    assert min(sum(colour(page, 830, 1536 + at)) for at in range(-20, 20, 5)) < 500  # the curve


def test_rulers_are_labelled_and_follow_the_zoom(page):
    page.evaluate(
        "() => { CanvasRenderingContext2D.prototype.fillText = (text) => drawn.push(text); }"
    )

    def labels():
        page.evaluate("window.drawn = []")
        press(page, "Zoom in time")
        view(page)
        return set(page.evaluate("drawn"))

    assert {"Time (cycles)", "Address", "500", "2 KiB"} <= (wide := labels()) and "505" not in wide
    type_range(page, 495, 515)
    assert "510" in labels()


def test_buttons_and_keys_zoom_each_axis_and_fit(page):
    wide, tall = spans(page)
    for button, key, expected in (
        ("Zoom in time", "+", (wide / 1.25, tall)),
        ("Zoom in addresses", "]", (wide, tall / 1.25)),
    ):
        press(page, button)
        assert spans(page) == pytest.approx(expected)
        press(page, button.replace(" in ", " out "))
        assert spans(page) == pytest.approx((wide, tall))
        page.locator("canvas.boxes").press(key)
        assert spans(page) == pytest.approx(expected)
        press(page, "Fit")
        assert spans(page) == (wide, tall)


def test_the_wheel_zooms_about_the_pointer_and_dragging_pans(page):
    canvas, (_, tall) = page.locator("canvas.boxes"), spans(page)
    canvas.hover(position=(start := place(page, 250, 1000)))
    page.mouse.wheel(0, -400)
    expect(page.get_by_label("To", exact=True)).not_to_have_value("1000")
    assert [view(page)[key] for key in ("from", "to", "high")] == pytest.approx(
        [125, 625, tall], abs=2
    )
    page.keyboard.down("Shift")
    page.mouse.wheel(0, -400)
    page.keyboard.up("Shift")
    page.wait_for_function("JSON.parse(document.querySelector('.boxes').dataset.view).low > 0")
    assert spans(page) == pytest.approx((500, tall / 2))
    target = place(page, 150, 1000)
    page.mouse.down()
    canvas.hover(position={"x": target["x"], "y": start["y"]})
    page.mouse.up()
    assert view(page)["from"] == pytest.approx(225, abs=2)
    expect(page.locator(".pinned")).to_contain_text("Click a box")


def test_ranges_are_typed_dragged_and_jumped(page):
    def seen():
        return pytest.approx([view(page)[key] for key in ("from", "to")], abs=2)

    type_range(page, 300, 500)
    assert seen() == [300, 500]
    for act, expected in (
        (lambda: press(page, "Jump to the end"), 800),
        (lambda: page.locator(".boxes").press("ArrowLeft"), 780),
        (lambda: page.locator(".boxes").press("Home"), 0),
    ):
        act()
        assert seen() == [expected, expected + 200]
    press(page, "Fit")
    strip, ends = page.locator(".strip"), [place(page, time, 0) | {"y": 20} for time in (700, 100)]
    strip.drag_to(strip, source_position=ends[0], target_position=ends[1])
    assert seen() == [100, 700]


def test_each_segment_keeps_its_own_view_and_totals(page):
    type_range(page, 300, 500)
    page.get_by_label("Segment").select_option("DRAM")
    assert view(page)["to"] == 50
    assert page.locator(".total .tile b").all_inner_texts()[:2] == ["none", "100 B"]
    page.get_by_label("Segment").select_option("SRAM")
    assert (view(page)["from"], view(page)["to"]) == (300, 500)


def test_hovering_and_pinning_show_names_as_typed(page):
    canvas = page.locator("canvas.boxes")
    canvas.hover(position=place(page, 100, 500))
    expected = [HOSTILE, "1,024 B (1 KiB)", "0 (0x0)", "0", "600", "600 cycles"]
    assert page.locator(".tooltip dd").all_inner_texts() == expected
    canvas.click(position=place(page, 100, 500))
    canvas.hover(position=place(page, 800, 200))
    assert page.locator(".pinned dd").all_inner_texts() == expected
    expect(page.locator(".tooltip dd").first).to_have_text("(none)")


def test_search_dims_the_others_and_enter_goes_to_a_match(page):
    before = colour(page, 130, 300)
    type_range(page, 0, 200)
    page.get_by_label("Search by name").fill("CONV")
    expect(page.locator(".found")).to_have_text("1 found")
    assert sum(colour(page, 130, 300)) > sum(before) + 100
    page.get_by_label("Search by name").press("Enter")
    expect(page.locator(".pinned")).to_contain_text("conv2")
    assert view(page)["from"] >= 400


def test_overlaps_and_overflow_are_marked(show_trace):
    rows = [
        allocation(0, 100, 0, 10),
        allocation(50, 100, 5, 20),
        allocation(0, 100, 20, 30),
        allocation(180, 100, 0, 30),
    ]
    page = show_trace(
        {"size": 200, "allocations": [*rows, {"offset": 0, "alive_from": 0, "alive_till": 1}]},
        {"allocations": None},
    )
    expect(page.locator(".verdict")).to_contain_text(
        "Overlapping allocations: 2. Allocations past the declared size: 1."
    )
    assert colour(page, 1.3, 20) == colour(page, 21.3, 260) == RED != colour(page, 21.3, 20)
    page.get_by_label("Segment").select_option("Segment2")
    expect(page.locator(".verdict")).to_have_text("No overlaps and no overflow.")


@pytest.mark.parametrize("count", [300, 25_000])
def test_the_page_finds_the_overlaps_that_the_planner_does(show_trace, count):
    start, life, offset, size = np.random.default_rng(0).integers(
        1, [[count], [9], [300], [40]], (4, count)
    )
    rows = [
        allocation(*row)
        for row in zip(
            offset.tolist(), size.tolist(), start.tolist(), (start + life).tolist(), strict=True
        )
    ]
    colliding = (partners(start, start + life, offset, size) >= 0).sum()
    expect(show_trace({"allocations": rows}).locator(".verdict")).to_contain_text(
        f"Overlapping allocations: {colliding:,}."
    )


def test_an_inclusive_file_is_drawn_a_tick_longer(show_trace):
    page = show_trace({"allocations": [allocation(0, 8, 0, 1), allocation(8, 8, 1, 1)]})
    expect(page.locator(".about")).to_contain_text("last tick alive")
    assert view(page)["to"] == 2 and page.locator(".total .tile b").nth(2).inner_text() == "16 B"


def test_themes_and_the_saved_image(page):
    page.emulate_media(color_scheme="dark")
    assert max(colour(page, 130, 2300)) < 60
    press(page, "Switch between light and dark")
    assert colour(page, 130, 2300) == WHITE
    with page.expect_download() as download:
        press(page, "Save image")
    with Image.open(download.value.path()) as image:
        at = place(page, 130, 300)
        assert list(image.getpixel((at["x"], at["y"]))[:3]) == colour(page, 130, 300)


@pytest.mark.parametrize(
    ("segment", "message"),
    [
        (
            {"allocations": [{"offset": "0", "alive_from": 0, "alive_till": 1}]},
            "$.segments[0].allocations[0].offset",
        ),
        ({"allocations": [{"offset": 0, "alive_from": 0}]}, "missing required field `alive_till`"),
        (
            {"allocations": [allocation(0, 1, 5, 4)]},
            "allocations[0]: alive_till is before alive_from",
        ),
    ],
)
def test_a_malformed_file_names_the_field(cli, tmp_path, segment, message):
    (tmp_path / "t.json").write_text(json.dumps({"schema_version": 1, "segments": [segment]}))
    done = cli("view", tmp_path / "t.json", "--out", tmp_path / "page.html")
    assert done.status == 2 and "t.json" in done.err and message in done.err
