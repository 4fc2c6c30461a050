"""Hit counts against a naive model that knows nothing of time."""

from collections import Counter, OrderedDict, defaultdict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from npulab.chip import load_chip
from npulab.memory.replay import replay


class NaiveCache:
    def __init__(self, size, ways, line_bytes, below=None):
        self.sectors, self.below = line_bytes // 64, below
        self.ways = ways or size // line_bytes
        self.set_count = size // line_bytes // self.ways
        self.sets = defaultdict(OrderedDict)
        self.counts = Counter()

    def access(self, tag, sectors, is_write):
        lines = self.sets[tag % self.set_count]
        hit = tag in lines and (is_write or sectors <= lines[tag]["valid"])
        self.counts[("write_" if is_write else "") + ("hits" if hit else "misses")] += 1
        if tag not in lines and len(lines) == self.ways:
            evicted, line = lines.popitem(last=False)
            self.counts["write_backs"] += bool(line["dirty"])
            if line["dirty"] and self.below:
                self.below.access(evicted, line["dirty"], True)
        line = lines.setdefault(tag, {"valid": set(), "dirty": set()})
        lines.move_to_end(tag)
        if is_write:
            line["valid"] |= sectors
            line["dirty"] |= sectors
        elif not hit:
            missing = set(range(self.sectors)) - line["valid"]
            line["valid"] |= missing
            if self.below:
                self.below.access(tag, missing, False)


def stream(seed, span):
    random = np.random.default_rng(seed)
    return random.integers(0, span, 1500), random.random(1500) < 0.3


def assert_counts_equal(overrides, models, lines, writes):
    top = next(iter(models.values()))
    for line, is_write in zip(lines.tolist(), writes.tolist(), strict=True):
        top.access(line // top.sectors, {line % top.sectors}, is_write)
    summary = replay(lines * 64, writes, load_chip(overrides=overrides), whole_system=True)
    keys = ("hits", "misses", "write_hits", "write_misses", "write_backs")
    for name, model in models.items():
        assert [summary[f"{name}_{key}"] for key in keys] == [model.counts[key] for key in keys]


def settings(name, shape):
    return dict(zip((f"{name}.size", f"{name}.ways", f"{name}.line_bytes"), shape, strict=True))


sizes, ways = st.sampled_from([8192, 24576, 65536]), st.sampled_from([0, 1, 2, 4])
streams = st.builds(stream, st.integers(0, 1000), st.sampled_from([100, 1000, 5000]))


@given(
    st.sampled_from(["private_cache", "shared_cache", "scratchpad"]),
    st.tuples(sizes, ways, st.sampled_from([64, 256, 1024])),
    streams,
)
def test_one_buffer(name, shape, accesses):
    assert_counts_equal(settings(name, shape), {name: NaiveCache(*shape)}, *accesses)


@given(sizes, ways, sizes, ways, st.sampled_from([64, 128]), st.sampled_from([1, 32]), streams)
def test_two_levels(size, way_count, lower_size, lower_ways, line, mshrs, accesses):
    upper, lower = (size, way_count, line), (lower_size, lower_ways, line)
    shared = NaiveCache(*lower)
    overrides = settings("private_cache", upper) | settings("shared_cache", lower)
    overrides |= {"shared_cache.inclusion": "mostly_incl", "private_cache.mshrs": mshrs}
    models = {"private_cache": NaiveCache(*upper, shared), "shared_cache": shared}
    assert_counts_equal(overrides, models, *accesses)


def test_an_exclusive_cache_adds_its_capacity_to_the_private_one():
    lines = np.tile(np.arange(192), 10)
    overrides = settings("private_cache", (8192, 0, 64)) | settings("shared_cache", (8192, 0, 64))

    def dram_reads(inclusion):
        chip = load_chip(overrides=overrides | {"shared_cache.inclusion": inclusion})
        return replay(lines * 64, lines < 0, chip, whole_system=True)["dram_reads"]

    assert dram_reads("mostly_excl") == 192
    assert dram_reads("mostly_incl") == len(lines)
