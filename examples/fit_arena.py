"""Make a TFLite model fit an arena of 56 KiB. The model is a small one with random weights."""

from pathlib import Path

import npulab

model = Path(__file__).with_name("branches.tflite")

for options in ({}, {"in_place": True}, {"in_place": True, "reorder": True}):
    result = npulab.plan(model, capacity="56KiB", **options)
    print(f"{result.summary['peak_bytes']:,} bytes with {', '.join(options) or 'no changes'}")
    if result.summary["fits"]:
        break
    print(f"  too large: {result.summary['reason']}")

print("Run the layers in this order:", ", ".join(result.order["layer"]))
print(result.tensors.select("tensor", "offset"))
