"""The right value for each of the 22 defects of MindSpore 2.4 that docs/from-mindspore.md lists."""

import json

import pytest

import npulab
from tests.captures.export import NO_PEER, Export, hccl, rows, stamp

MIB = 1 << 20


@pytest.fixture
def export(tmp_path):
    return Export(tmp_path).operator(100, 400)


def passes(result):
    return [
        (s["model"], s["step"], s["fp_start"], s["bp_end"])
        for s in result.summary["ranks"][0]["steps"]
    ]


@pytest.mark.parametrize("reduce", ["Reduce_Inline", "Reduce Inline"])
def test_01_reductions_count_as_sdma(export, reduce):
    export.task("Memcpy", 100, 10, 50_000).task(reduce, 110, 10, hex(150_000))
    assert hccl(export.profile())[0][3] == {"0-1": {"SDMA": [0.02, 200, 10]}}


@pytest.mark.parametrize(("wait", "transport"), [("Notify_Wait", "LOCAL"), ("Notify Wait", "RDMA")])
def test_02_rdma_is_found_however_its_waits_are_labelled(export, wait, transport):
    export.rdma(100, 2_000_000, wait=wait, transport=transport)
    assert hccl(export.profile())[0][3]["0-1"]["RDMA"][:2] == [0.1, 2000]


@pytest.mark.parametrize("wait", ["Notify_Wait", "Notify Wait"])
def test_03_waits_count_in_either_spelling(export, wait):
    assert hccl(export.task(wait, 100, 30).task("Memcpy", 130, 5, 8).profile())[0][1:3] == (5, 30)


def test_04_rdma_bandwidth_is_in_gigabytes_a_second(export):
    assert hccl(export.rdma(100, 2_000_000).profile())[0][3]["0-1"]["RDMA"][2] == 20


def test_05_bandwidths_of_planes_are_not_added(export):
    export.rdma(100, 2_000_000).rdma(100, 2_000_000, plane=1)
    assert hccl(export.profile())[0][3]["0-1"]["RDMA"] == [0.2, 4000, 20, 0.188]


def test_06_rdma_is_a_flat_list_for_one_plane_too(export):
    assert hccl(export.rdma(100, 2_000_000).profile())[0][3]["0-1"]["RDMA"] == [
        0.1,
        2000,
        20,
        0.094,
    ]


def test_07_the_last_row_is_the_mean(export):
    export.marks.append((1, 2, 1000, 2000, None, None))
    export.task("Notify_Wait", 100, 30).operator(1100, 100).task("Notify_Wait", 1100, 10)
    assert [(row[0], row[2]) for row in hccl(export.profile())] == [("1", 30), ("2", 10), ("-", 20)]


def test_08_parallel_planes_are_not_added(export):
    for plane in range(4):
        export.task("Notify_Wait", 100, 300, plane=plane).task("Memcpy", 400, 100, 8, plane=plane)
    result = export.profile()
    assert hccl(result)[0][1:3] == (100, 300)
    assert result.communication["all_planes_wait_ns"].to_list() == [1_200_000]


def test_09_forward_starts_with_the_first_kernel_after_its_mark(export):
    export.kernels = [("cast", 16, 5, 1), ("grad", 30, 5, 1), ("update", 900, 5, 1)]
    export.marks = [(1, 1, 0, 1000, 10, 40)]
    result = export.profile()
    info = json.loads(result.files["rank_0/step_trace_point_info_0.json"].read_text())
    assert (info["fp_start"], info["bp_end"], info["is_training"]) == ("cast", "grad", True)


def test_10_backward_ends_with_the_last_kernel_to_end_even_on_the_mark(export):
    export.kernels = [("long", 10, 30, 1), ("short", 12, 5, 1), ("after", 38, 5, 1)]
    export.marks = [(1, 1, 0, 1000, 10, 40)]
    assert passes(export.profile()) == [(1, 1, "long", "long")]


def test_11_every_step_of_every_model_is_examined(export):
    export.kernels = [("a", 10, 5, 1), ("b", 1010, 5, 2), ("c", 2010, 5, 1)]
    export.marks = [
        (1, 2, 0, 1000, 5, 20),
        (2, 2, 1000, 2000, 1005, None),
        (1, 3, 2000, 3000, 2005, 2020),
    ]
    result = export.profile()
    assert passes(result) == [(1, 2, "a", "a"), (2, 2, "b", None), (1, 3, "c", "c")]
    assert result.summary["ranks"][0]["mode"] == "training"


def test_12_tasks_outside_the_steps_join_none(tmp_path):
    export = Export(tmp_path)
    export.marks, export.kernels = [(1, 1, 100, 200, None, None)], [("k", 110, 1, 1)]
    for start in (10, 120, 300):
        export.operator(start, 20).task("Notify_Wait", start, 20)
    assert [row[2] for row in hccl(export.profile())] == [20, 20]


def test_13_tasks_with_no_operator_still_count(tmp_path):
    result = Export(tmp_path).task("Notify_Wait", 100, 30).profile()
    assert hccl(result)[0][4] == {"(no operator)": ["1", 0, 30, {}]}


@pytest.mark.parametrize(
    ("process", "model"),
    [("Communication", {"model id": 1}), ("HCCL", {}), ("HCCL", {"model id": NO_PEER})],
)
def test_14_every_naming_gives_rows(tmp_path, process, model):
    result = (
        Export(tmp_path, process).operator(100, 50).task("Notify_Wait", 100, 30, **model).profile()
    )
    assert hccl(result)[0][4] == {"AllReduce-op1": ["1", 0, 30, {}]}


def test_15_the_marker_file_is_not_the_timeline(export):
    export.task("Notify_Wait", 100, 30).write()
    (export.folder / "msprof_tx_20990101000000.json").write_text("[]")
    assert hccl(export.profile())[0][2] == 30


def test_16_only_the_newest_export_counts_even_under_a_dotted_path(tmp_path):
    export = Export(tmp_path / "v1.0").operator(100, 99).task("Notify_Wait", 100, 30)
    export.write("20240101000000").task("Notify_Wait", 150, 5)
    assert hccl(export.profile())[0][2] == 35


def test_17_slices_join_in_order_and_once(export):
    export.kernels = [(f"k{index}", 10 + index, 1, 1) for index in range(12)]
    export.write("20240101000000", rows_per_slice=5).write(rows_per_slice=1)
    names = [row["Name"] for row in rows(npulab.profile(export.root), "kernel_details.csv")]
    assert names == [f"k{index}" for index in range(12)]


def test_18_marks_see_every_slice(export):
    export.kernels = [(f"k{index}", 10 + index, 1, 1) for index in range(12)]
    export.marks = [(1, 1, 0, 1000, 5, 21)]
    assert passes(npulab.profile(export.write(rows_per_slice=2).root)) == [(1, 1, "k0", "k10")]


def with_memory(export, header, row):
    export.tables["memory_record"] = [header, row]
    export.write()
    lines = ["Timestamp(ns),Total Allocated(Byte),Total Reserved(Byte),Total Active(Byte)"]
    lines.append(f"{stamp(1).replace('.', '')},{3 * MIB},{4 * MIB},{3 * MIB}")
    (export.root / "rank_0/cpu_ms_memory_record_0.txt").write_text("\n".join(lines))
    return [
        tuple(each.values())[:4] for each in rows(npulab.profile(export.root), "memory_record.csv")
    ]


RECORD = [
    ("MindSpore", stamp(1), "3.0", "4.0"),
    ("MindSpore+GE", stamp(1), "3.0", "4.0"),
    ("GE", stamp(2.5), "1.0", "2.0"),
    ("MindSpore+GE", stamp(2.5), "4.0", "6.0"),
]


def test_19_a_megabyte_is_two_to_the_twenty(export):
    header = "Device_id,Component,Timestamp(us),Total Allocated(KB),Total Reserved(KB),Device"
    assert with_memory(export, header, f"0,GE,{stamp(2.5)}\t,1024,2048,NPU:0") == RECORD


def test_20_memory_columns_are_found_by_name(export):
    header = "Total Reserved(KB),Component,Timestamp(us),Total Allocated(KB)"
    assert with_memory(export, header, f"2048,GE,{stamp(2.5)}\t,1024") == RECORD


def test_21_many_collectives_in_a_step_each_keep_their_own_cost(tmp_path):
    """benchmarks/profile.py shows that the time is linear."""
    export = Export(tmp_path)
    for index in range(660):
        export.operator(10 + index, 0.9, f"op{index}").task(
            "Memcpy", 10 + index, 0.5, 1000 * (index + 1), peer=index % 7
        )
    operators = hccl(export.profile())[0][4]
    assert [
        cost[3][f"0-{at % 7}"]["SDMA"][1] for at, cost in enumerate(operators.values())
    ] == list(range(1, 661))


def test_22_waits_leave_no_links_and_saving_twice_changes_nothing(export, tmp_path):
    result = export.task("Notify_Wait", 100, 30).profile()
    assert hccl(result)[0][3] == {}
    saved = [
        (result.save(tmp_path / "out") / "rank_0/hccl_raw_0.csv").read_bytes() for _ in range(2)
    ]
    assert saved[0] == saved[1]
