"""Run compiled programs on nv_full's Verilog, and write compiled.csv.

    python -m validation.compiled BENCH LENET.prototxt DIGIT.pgm

BENCH is a test bench built round the Verilog. It reads lines of `TRACE LATENCY BYTES_PER_CYCLE
CVSRAM_LATENCY`, and for each prints a JSON object with `total_cycles` and `wrong_bytes`: those
in which a `dump_mem` differs from its file.
"""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import npulab
from validation.compiled_cases import CASES

# Latency, and bytes a cycle or 0 for no cap.
MEMORIES = {"ideal": (1, 0), "lat100_bw16": (100, 16)}


def measure(bench, name, model, overrides, **options):
    with tempfile.TemporaryDirectory() as folder:
        npulab.compile(model, overrides=overrides, out=folder, **options)
        checks = npulab.infer(folder).summary["outputs"]
        for memory, (latency, rate) in MEMORIES.items():
            job = f"{folder}/input.txn {latency} {rate} 10\n"
            ran = subprocess.run([bench], input=job, capture_output=True, text=True, check=True)
            verilog = json.loads(ran.stdout)
            fixed = {"kind": "fixed", "read_latency": latency, "write_latency": latency}
            fixed = {f"memory.{key}": value for key, value in fixed.items()}
            simulated = npulab.run(folder, overrides=fixed | {"memory.bytes_per_cycle": rate})
            yield {
                "case": name,
                "precision": overrides["nvdla.precision"],
                "memory": memory,
                "verilog_cycles": verilog["total_cycles"],
                "simulated_cycles": simulated.summary["cycles"],
                "output_bytes": sum(check["size_bytes"] for check in checks),
                "wrong_bytes": verilog["wrong_bytes"],
                "output_crc32": " ".join(f"{check['crc32']:08x}" for check in checks),
            }


def main(bench, lenet, digit):
    rows = []
    for precision in ("fp16", "int8"):
        overrides = {"nvdla.precision": precision}
        rows += measure(bench, "lenet", lenet, overrides, input=digit, scale=1 / 256)
        for name, case in CASES.items():
            rows += measure(
                bench, name, case.network(), case.overrides(precision), input=case.input()
            )
    with Path(__file__).with_suffix(".csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
