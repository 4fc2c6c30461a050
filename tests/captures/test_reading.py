import gzip
import json
import random
import shutil

import pytest

import npulab
from npulab.captures import events, streams
from tests.captures.export import EPOCH_US, Export, hccl

TABLE = (
    "Step Id,Name,Start Time(us),Duration(us)\n"
    "1,é,1736408883704643.212\t,2.5\n1,hcom_x,1736408883704644.213,4\n"
)


def step(result):
    keys = ("computing_ns", "communication_ns", "overlapped_ns", "free_ns")
    return [result.summary["ranks"][0]["steps"][0][key] for key in keys]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";"),
        "Kernels\n\n" + TABLE.lower() + ",,,\n  \n",
        TABLE + "1,cut,17364",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "my kernels.csv").write_text(text, newline="")
    result = npulab.profile(tmp_path / "my kernels.csv")
    assert step(result) == [2500, 4000, 1499, 0]
    assert result.timeline.origin_ns == 1736408883704643212


def test_a_bad_cell_is_named(tmp_path, cli):
    (tmp_path / "kernel_details.csv").write_text(TABLE.replace(",4\n", ",4 us\n"))
    done = cli("profile", tmp_path)
    assert done.status == 2
    assert "kernel_details.csv: line 3, column Duration(us): '4 us' is not a number" in done.err


def test_a_folder_without_a_capture_or_with_two_jobs_is_refused(tmp_path, cli):
    assert "there is no exported profile here" in cli("profile", tmp_path).err
    Export(tmp_path / "a").write(), Export(tmp_path / "b").write()
    assert "rank 0 is captured both here and in" in cli("profile", tmp_path).err


def kineto(count):
    tricky = {"text": '}, {"ph": "X", \\', "nested": [{"a": 1}, {"b": [{}, {}]}]}
    kernels = [
        {"ph": "X", "cat": "kernel", "name": "k", "ts": EPOCH_US + 2 * at, "dur": 1, "args": tricky}
        for at in range(count)
    ]
    return json.dumps(
        {"distributedInfo": {"rank": 3}, "traceEvents": kernels, "after": [{}, {}]}, indent=1
    )


@pytest.mark.parametrize("chunk", [37, 1000, 1 << 20])
def test_a_stream_cuts_only_between_events(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(events, "CHUNK_BYTES", chunk)
    (tmp_path / "t.json").write_text(kineto(40))
    monkeypatch.setattr(
        events,
        "chunks",
        lambda path, limit: (path.read_bytes()[at : at + chunk] for at in range(0, 20_000, chunk)),
    )
    result = npulab.profile(tmp_path)
    assert (result.summary["ranks"][0]["rank"], step(result)) == (3, [40_000, 0, 0, 39_000])
    assert not [note for note in result.summary["notes"] if "cut" in note or "damaged" in note]


@pytest.mark.parametrize("name", ["t.json", "t.json.gz"])
def test_a_cut_off_trace_is_salvaged(tmp_path, name):
    whole = kineto(2000).encode()
    data = gzip.compress(whole) if name.endswith("gz") else whole
    (tmp_path / name).write_bytes(data[: len(data) // 2])
    result = npulab.profile(tmp_path)
    kept = len(result.timeline.tasks)
    assert 800 < kept <= 1100
    assert (
        f"{name} is cut off; the {kept:,} events before the cut were read"
        in result.summary["notes"]
    )


def test_an_archive_past_the_limit_is_refused(tmp_path):
    (tmp_path / "big.gz").write_bytes(gzip.compress(bytes(1 << 22)))
    with pytest.raises(npulab.InputError, match="unpacks to more than the limit of 1 MiB"):
        list(streams.chunks(tmp_path / "big.gz", 1 << 20))


def test_merged_devices_become_ranks(tmp_path):
    export = Export(tmp_path).operator(100, 50).task("Notify_Wait", 100, 30)
    export.tables["op_summary"] = [
        "Device_id,Op Name,Task Start Time(us),Task Duration(us)",
        f"6,a,{EPOCH_US + 5},1",
        f"7,a,{EPOCH_US + 5},2",
    ]
    export.write()
    for device in (6, 7):
        (export.folder.parent / f"device_{device}").mkdir()
        (export.folder.parent / f"device_{device}/info.json.{device}").write_text(
            json.dumps({"rank_id": device + 8})
        )
    steps = npulab.profile(tmp_path).steps
    assert steps.select("rank", "computing_ns", "communication_ns").rows() == [
        (14, 1000, 0),
        (15, 2000, 50_000),
    ]


def test_a_result_saved_within_the_capture_is_not_read_as_one(tmp_path):
    export = Export(tmp_path).operator(100, 50).task("Notify_Wait", 100, 30).write()
    first = npulab.profile(export.root, out=tmp_path / "out").summary
    assert npulab.profile(export.root, out=tmp_path / "out").summary == first
    assert npulab.load(tmp_path / "out").summary == first
    for _ in range(2):
        assert npulab.profile(export.root, out=export.root).summary == first
    assert npulab.profile(tmp_path / "out").summary == first
    assert hccl(npulab.load(tmp_path / "out"))[0][2] == 30


def test_damage_never_crashes(tmp_path):
    chance, read = random.Random(0), 0
    export = (
        Export(tmp_path / "clean").operator(100, 400).rdma(100, 1 << 20).task("Memcpy", 300, 5, 64)
    )
    export.marks = [(1, 1, 0, 1000, 1, 40)]
    export.tables["npu_mem"] = ["event,memory(KB),timestamp(us)", f"APP,4,{EPOCH_US}"]
    export.write()
    for _ in range(100):
        shutil.copytree(tmp_path / "clean", tmp_path / "damaged", dirs_exist_ok=True)
        file = chance.choice(sorted((tmp_path / "damaged").rglob("*_2025*")))
        text = file.read_text()
        at = chance.randrange(len(text))
        damage = chance.choice(
            ["", "-", "9" * 4, "9" * 30, ",", '"', "\n", "[" * 2000, "}", "null", "1e999"]
        )
        file.write_text(text[:at] + damage + text[at + chance.randrange(3) :])
        try:
            read += bool(npulab.profile(tmp_path / "damaged"))
        except npulab.InputError as error:
            assert error.path
    assert 30 < read < 100


@pytest.mark.parametrize(
    ("name", "text", "note"),
    [
        ("memory_record.csv", "", "memory_record.csv is empty"),
        ("trace_view.json", "", "trace_view.json is empty"),
        ("communication.json", '{"step1": {"coll', "communication.json is damaged"),
        ("profiler_info_0.json", '{"rank', "profiler_info_0.json is damaged"),
    ],
)
def test_a_lost_side_file_costs_only_itself(tmp_path, name, text, note):
    (tmp_path / "kernel_details.csv").write_text(TABLE)
    (tmp_path / name).write_text(text)
    result = npulab.profile(tmp_path)
    assert step(result) == [2500, 4000, 1499, 0]
    assert any(note in each for each in result.summary["notes"])


def test_a_rank_that_recorded_nothing_is_left_out(tmp_path):
    tables = [tmp_path / f"rank{rank}/kernel_details.csv" for rank in range(2)]
    for table, text in zip(tables, ("", TABLE), strict=True):
        table.parent.mkdir()
        table.write_text(text)
    summary = npulab.profile(tmp_path).summary
    assert [rank["rank"] for rank in summary["ranks"]] == [1]
    assert summary["notes"][0].startswith("rank 0: left out: it holds no work of a device")
    tables[1].write_text("")
    with pytest.raises(npulab.InputError, match=r"kernel_details\.csv is empty"):
        npulab.profile(tmp_path)


def test_a_type_taken_from_a_name_keeps_its_version(tmp_path):
    names = ("aclnnMm_MatMulCommon_MatMulV2", "Conv2D12", "Default/ConcatV2-op7", "trans_Cast_3")
    rows = "".join(f"{name},{at},1\n" for at, name in enumerate(names))
    (tmp_path / "kernel_details.csv").write_text(f"Name,Start Time(us),Duration(us)\n{rows}")
    kinds = set(npulab.profile(tmp_path).operators["kind"])
    assert kinds == {"MatMulV2", "Conv2D", "ConcatV2", "Cast"}


def test_a_gzipped_device_note_still_gives_the_rank(tmp_path):
    device = Export(tmp_path).write().folder.with_name("device_1")
    device.mkdir()
    (device / "info.json.1.gz").write_bytes(gzip.compress(b'{"rank_id": 9}'))
    assert npulab.profile(tmp_path).summary["ranks"][0]["rank"] == 9
