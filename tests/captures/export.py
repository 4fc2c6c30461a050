"""Tiny msprof exports, written by hand. Times are microseconds after EPOCH_US."""

import csv
import json

import npulab

EPOCH_US = 1_730_000_000_000_000
NO_PEER = 0xFFFFFFFF


def stamp(time):
    return f"{EPOCH_US + int(time)}.{round(time % 1 * 1000):03d}"


class Export:
    """One step from 0 to 1000, unless `marks` is changed."""

    def __init__(self, root, process="HCCL", rank=0):
        self.root, self.rank = root, rank
        self.events = [{"name": "process_name", "ph": "M", "pid": 7, "args": {"name": process}}]
        self.kernels = [("first", 1, 4, 1)]
        self.marks = [(1, 1, 0, 1000, None, None)]  # model, step, start, end, fp, bp
        self.tables = {}

    def operator(self, start, length, name="Default/AllReduce-op1"):
        self.events.append(
            {"name": name, "ph": "X", "pid": 7, "tid": 0, "ts": stamp(start), "dur": length}
        )
        return self

    def task(self, kind, start, length, size=0, *, plane=0, peer=1, transport=None, **more):
        default = "RDMA" if kind == "RDMASend" else "LOCAL" if "Wait" in kind else "SDMA"
        args = {
            "task type": kind,
            "src rank": self.rank,
            "dst rank": peer,
            "transport type": transport or default,
            "link type": "HCCS",
            "size(Byte)": size,
            **more,
        }
        self.events.append(
            {
                "name": kind,
                "ph": "X",
                "pid": 7,
                "tid": plane + 1,
                "ts": stamp(start),
                "dur": length,
                "args": args,
            }
        )
        return self

    def rdma(self, start, size, *, plane=0, wait="Notify_Wait", transport=None):
        """Five tasks that take 100 us, of which the waits take 94."""
        self.task("RDMASend", start, 2, size, plane=plane).task(
            "RDMASend", start + 2, 2, 4, plane=plane
        )
        self.task(wait, start + 4, 90, plane=plane, transport=transport).task(
            "RDMASend", start + 94, 2, 4, plane=plane
        )
        return self.task(wait, start + 96, 4, plane=plane, transport=transport)

    def write(self, when="20250101000000", rows_per_slice=None):
        prof = self.root / f"rank_{self.rank}" / "PROF_1"
        self.folder = prof / "mindstudio_profiler_output"
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / f"msprof_{when}.json").write_text(json.dumps(self.events))
        tables = {
            "op_summary": [
                "Model ID,Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us)",
                *(
                    f"{model},{name},Add,AI_CORE,{stamp(start)}\t,{length}"
                    for name, start, length, model in self.kernels
                ),
            ],
            "step_trace": [
                "Iteration ID,FP Start(us),BP End(us),Iteration End(us),"
                "Iteration Time(us),Model ID",
                *(
                    f"{step},{stamp(fp) if fp else 'N/A'},{stamp(bp) if bp else 'N/A'},"
                    f"{stamp(end)},{end - start},{model}"
                    for model, step, start, end, fp, bp in self.marks
                ),
            ],
            **self.tables,
        }
        for kind, (header, *rows) in tables.items():
            size = rows_per_slice or len(rows) + 1
            for index, at in enumerate(range(0, len(rows), size)):
                part = f"_slice_{index}" if rows_per_slice else ""
                (self.folder / f"{kind}{part}_{when}.csv").write_text(
                    "\n".join([header, *rows[at : at + size], ""])
                )
        return self

    def profile(self):
        return npulab.profile(self.write().root)


def rows(result, name, rank=0):
    with result.files[f"rank_{rank}/{name}"].open(newline="") as file:
        return list(csv.DictReader(file))


def hccl(result, rank=0):
    """Each row of hccl_raw: step, communication, wait, links, operators."""
    return [
        (step, float(communication), float(wait), json.loads(links), json.loads(operators))
        for step, communication, wait, links, operators in (
            row.values() for row in rows(result, f"hccl_raw_{rank}.csv", rank)
        )
    ]
