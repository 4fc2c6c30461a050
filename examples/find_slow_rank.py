"""Find the slow rank in a capture. This one is made up: four ranks, in torch_npu's layout."""

from pathlib import Path

import npulab

capture = Path(__file__).with_name("capture")
result = npulab.profile(capture)

for finding in result.summary["findings"]:
    print(f"{finding['kind']}: {finding['message']}")

slow = result.findings.filter(kind="slow_rank")["rank"][0]
difference = npulab.compare(capture / "rank0_ascend_pt", capture / f"rank{slow}_ascend_pt")
print(difference.changes.head(5))
