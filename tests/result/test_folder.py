"""What a release saved must open in every later one, so format_1/ is never written again."""

import json
import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest

import npulab
from npulab.chip import chip_to_dict, load_chip

FORMAT_1 = Path(__file__).with_name("format_1")


@pytest.fixture
def saved(tmp_path):
    return Path(shutil.copytree(FORMAT_1 / "run", tmp_path / "run"))


def assert_holds(loaded, stored):
    for key, value in stored.items():
        if isinstance(value, dict):
            assert_holds(loaded[key], value)
        else:
            assert loaded[key] == value, key


def test_a_run_in_format_1_opens_whole():
    result = npulab.load(FORMAT_1 / "run")
    stored = json.loads((FORMAT_1 / "run/result.json").read_text())
    assert result.summary == stored["summary"]
    assert_holds(chip_to_dict(result.chip), stored["chip"])
    assert result.layers["cycles"].sum() == result.summary["cycles"] == 66_575
    assert set(result.timeline.allocations["segment"]) == {"DRAM", "CVSRAM"}
    assert "conv2" in result.report()
    assert npulab.compare(FORMAT_1 / "run", FORMAT_1 / "run").summary


def test_a_sweep_in_format_1_opens_and_grows(tmp_path):
    result = npulab.load(FORMAT_1 / "sweep")
    assert result.points["cycles"].to_list() == [406_129, 203_391]
    assert "dataflow.pes" in result.report()
    folder = shutil.copytree(FORMAT_1 / "sweep", tmp_path / "sweep")
    axes, mapping = {"dataflow.pes": [64, 128, 256]}, {"dataflow.mapping": "kcp_ws"}
    npulab.sweep("lenet", axes=axes, overrides=mapping, out=folder)
    assert pl.read_csv(folder / "summary.csv")["cycles"].count() == 3


@pytest.mark.parametrize("name", ["nvdla.toml", "hybrid.toml"])
def test_a_chip_file_of_format_1_keeps_every_value(name):
    stored = tomllib.loads((FORMAT_1 / name).read_text())
    chip = load_chip(FORMAT_1 / name)
    for table, keys in stored.items():
        if isinstance(keys, dict):
            changes = {f"{table}.{k}": v for k, v in keys.items() if not isinstance(v, dict)}
            assert load_chip(chip, changes) == chip
    assert npulab.run("lenet", chip=chip).summary["cycles"] > 0


def test_a_damaged_table_is_refused(saved):
    table = saved / "tables/layers.parquet"
    data = bytearray(table.read_bytes())
    data[100] ^= 1
    table.write_bytes(data)
    with pytest.raises(npulab.InputError, match=r"layers\.parquet: is damaged"):
        npulab.load(saved)


def test_a_later_format_asks_for_an_upgrade(saved):
    (saved / "result.json").write_text('{"format": 2}')
    with pytest.raises(npulab.InputError, match="reads format 1, not 2"):
        npulab.load(saved)
