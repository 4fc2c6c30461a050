"""Which DRAM, and how much CVSRAM, does ResNet-50 in fp16 need for 60 frames a second?"""

import itertools

import npulab

TARGET_PER_S = 60
# Cheapest first, so the first pair that is fast enough is the answer.
DRAMS = ["LPDDR2_S4_1066_1x32", "LPDDR3_1600_1x32", "lpddr4-2400", "ddr4-2400"]
CVSRAM_SIZES = ["0", "512KiB", "1MiB", "2MiB", "4MiB"]

for dram, size in itertools.product(DRAMS, CVSRAM_SIZES):
    pinning = "none" if size == "0" else "mixed"
    overrides = {"memory.dram": dram, "cvsram.size": size, "cvsram.pinning": pinning}
    summary = npulab.run("resnet50", overrides=overrides).summary
    print(
        f"{dram:<20} {size:>6} CVSRAM: {summary['throughput_per_s']:5.1f} frames a second, "
        f"{summary['power_w']:.2f} W, {summary['area_mm2']:.1f} mm2"
    )
    if summary["throughput_per_s"] >= TARGET_PER_S:
        npulab.chips("nvdla-full", overrides=overrides, out="sixty-frames.toml")
        print("That is enough. The chip is in sixty-frames.toml.")
        break
else:
    raise SystemExit(f"None of these reaches {TARGET_PER_S} frames a second.")
