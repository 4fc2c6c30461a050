from collections import Counter

import polars as pl
import pytest

import npulab
from validation import comparisons


def assert_close_to_verilog(rows):
    errors = rows["error"].abs()
    assert errors.mean() <= 0.015
    assert errors.quantile(0.95) <= 0.05
    assert rows.filter(~pl.col("beats_exact"))["trace"].to_list() == []


def test_traces_of_every_engine_match_the_verilog():
    rows = comparisons.own_traces()
    assert rows["family"].n_unique() >= 20
    assert_close_to_verilog(rows)


def test_held_out_traces_match_the_verilog():
    assert_close_to_verilog(comparisons.held_out())


def test_shipped_networks_and_tests_match_the_verilog(reference):
    rows = comparisons.shipped_traces(reference)
    assert_close_to_verilog(rows)
    networks = rows.filter(family="networks")
    assert networks["trace"].n_unique() == len(comparisons.NETWORKS)
    assert networks["error"].abs().max() <= 0.015


@pytest.mark.parametrize("name", comparisons.NETWORKS)
def test_beats_equal_the_virtual_platforms_logs(reference, name):
    folder = comparisons.shipped_trace(reference, name)
    result = npulab.run(folder, logs=True)
    for log in ("VP_mem_rd", "VP_mem_wr", "VP_mem_rd_wr"):
        if (folder / log).exists():
            ours = Counter(result.files[log].decode().splitlines())
            assert ours == Counter((folder / log).read_text().splitlines())
    if name == "resnet18":
        assert result.summary["read_beats"] == 512_132


def test_gem5_nvdlas_published_lenet_table(reference):
    for row in comparisons.lenet_table(reference).iter_rows(named=True):
        tolerance = 0.01 if row["memory"] == "fake memory" else 0.05
        assert row["npulab"] == pytest.approx(row["published"], rel=tolerance)
        assert row["npulab_memory_cycles"] == pytest.approx(row["published_memory_cycles"], rel=0.1)
