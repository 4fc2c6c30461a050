"""Take an ONNX model to an nv_small test with data. The model has random weights."""

from pathlib import Path

import npulab

here = Path(__file__).parent
model = here / "small_cnn.onnx"
options = {
    "chip": "nvdla-small",
    "input": here / "samples" / "disc.png",
    "calibration": here / "samples",
    "scale": 1 / 255,
}

print("What int8 costs each layer:")
for layer, error in npulab.infer(model, **options).layers["layer", "relative_error"].iter_rows():
    print(f"  {layer:22}{error:.1%}")

files = npulab.compile(model, out="nv_small_test", **options).summary["files"]
print("Wrote", ", ".join(files))
print(
    "Bytes that differ from the golden data:", npulab.infer("nv_small_test").summary["mismatches"]
)
print("Cycles:", npulab.run("nv_small_test", chip="nvdla-small").summary["cycles"])
