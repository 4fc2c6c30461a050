import itertools
import json
import random

import polars as pl
import pytest

import npulab
from npulab.search import gem5
from npulab.search.gem5 import CVSRAM, DEFAULTS, DMA, FAKE, PREFETCH, PRIVATE, SHARED
from npulab.search.plan import Given

USAGE = "nvdla/data/gem5-NVDLA/example_usage"


@pytest.fixture
def plan(tmp_path):
    def read(lists):
        (tmp_path / "a.json").write_text(lists if isinstance(lists, str) else json.dumps(lists))
        return gem5.read_gem5_plan(tmp_path / "a.json", "a", Given())

    return read


def survives(p, lists):
    """gem5-NVDLA's pruning, applied to a whole point."""
    caches = p[PRIVATE] or p[SHARED]
    needs = {"embed-spm": p[DMA], "accel-pr": p[PRIVATE], "accel-sh": p[SHARED]}
    needs |= {"cvsram-size": p[CVSRAM], "cvsram-bandwidth": p[CVSRAM], "pft-threshold": p[PREFETCH]}
    needs |= {"buffer-mode": p[DMA] or caches, PREFETCH: not p[FAKE]}
    idle = [n for n in lists for start, used in needs.items() if n.startswith(start) and not used]
    return (
        all(p[name] == lists[name][0] for name in idle)
        and bool(p[DMA]) + bool(caches) + bool(p[FAKE]) <= 1
        and (p[DMA] or not p["shared-spm"])
        and (p[PREFETCH] or p["buffer-mode"] == "all")
        and not (p[CVSRAM] and p[FAKE])
        and p["remapper"].startswith("Pipeline") == (p["numNVDLA"] > 1)
        and p["remapper"].endswith("Pin") == bool(p[CVSRAM])
    )


CHOICES = {name: [False, True] for name, default in DEFAULTS.items() if default is False} | {
    "numNVDLA": [1, 2],
    "buffer-mode": ["all", "pft"],
    "embed-spm-size": ["1MB", "2MB"],
    "accel-pr-cache-clus": ["mostly_incl", "mostly_excl"],
    "accel-sh-cache-mshr": [8, 16],
    "pft-threshold": [4, 8],
    "cvsram-size": ["1MB", "2MB"],
    "remapper": ["Identity", "ActPin", "Pipeline", "PipelineWeightPin"],
}


@pytest.mark.parametrize("seed", range(6))
def test_the_walk_equals_filtering_the_whole_product(plan, seed):
    pick = random.Random(seed)
    lists = {
        name: pick.sample(CHOICES[name], len(CHOICES[name]))
        for name in DEFAULTS
        if name in CHOICES and pick.random() < 0.75
    }
    product = (
        DEFAULTS | dict(zip(lists, each, strict=True))
        for each in itertools.product(*lists.values())
    )
    assert [point.labels for point in plan(lists).points] == [
        p for p in product if survives(p, lists)
    ]


def test_all_37_parameters_reach_the_chip(plan):
    lists = {name: [default] for name, default in DEFAULTS.items()}
    lists |= {"little-cpu-clock": ["3GHz"], "freq-ratio": [2], PRIVATE: [f"--{PRIVATE}"]}
    lists |= {CVSRAM: [f"--{CVSRAM}"], "remapper": ["MixPin"], "cvsram-bandwidth": ["15GB/s"]}
    (point,) = plan(lists).points
    chip = npulab.chips(point.base, overrides=point.overrides).chip
    assert len(lists) == 37
    assert (chip.nvdla.clock_mhz, chip.private_cache.clock_mhz) == (1500, 3000)
    assert (chip.private_cache.size, chip.shared_cache.size, chip.cvsram.pinning) == (
        1 << 20,
        0,
        "mixed",
    )
    assert chip.cvsram.bytes_per_cycle == pytest.approx(10 * 2**30 / 1e9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"dma-enabled": [""]}', "line 2, dma-enabled: .* Did you mean 'dma-enable'"),
        ('{"dma-enable": ["yes"]}', 'Use "" or "--dma-enable"'),
        ('{"embed-spm-size": ["big"]}', "embed-spm-size: 'big' is not a size"),
        ('{"freq-ratio": []}', "it needs one list"),
        ('{"freq-ratio": [[1]]}', "is not a value"),
        ('{"numNVDLA": [2]}', "every combination is pruned"),
        ("[1]", "not a JSON object"),
        ("{,}", "not JSON"),
    ],
)
def test_faults_are_named(plan, text, message):
    with pytest.raises(npulab.InputError, match=message):
        plan(text)


def test_the_shipped_files_give_their_points(reference):
    specs = [reference / USAGE / "experiments", reference / USAGE / "../sweep/sample.json"]
    points = npulab.sweep("lenet", specs, dry_run=True).points
    assert dict(points["sweep_name"].value_counts().rows()) == {
        "jsons_tiny/pft": 4,
        "jsons/cvsram": 18,
        "jsons/pft": 35,
        "jsons/policy": 125,
        "sample": 21,
    }
    assert points["error"].is_null().all()


def test_the_published_lenet_table(reference, tmp_path):
    usage = reference / USAGE
    npulab.sweep(usage / "traces/lenet", usage / "experiments/jsons_tiny", out=tmp_path)
    table = pl.read_csv(tmp_path / "summary.csv")
    assert table.columns == [
        *(
            "sweep_name",
            "sweep_id",
            DMA,
            PRIVATE,
            FAKE,
            "ddr-type",
            PREFETCH,
            CVSRAM,
            "cvsram-size",
        ),
        *("nvdla_cycles[0]", "memory_cycles[0]", "num_dma_prefetch", "num_dma"),
        *("host_seconds", "simulated_seconds"),
    ]
    published = {"nvdla": [113221, 71137, 89407, 73459], "memory": [76946, 0, 48231, 31553]}
    for name, cycles in published.items():
        assert table[f"{name}_cycles[0]"].to_list() == pytest.approx(cycles, rel=0.02)
