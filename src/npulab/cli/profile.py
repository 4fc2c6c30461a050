from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

import npulab
from npulab.cli import common
from npulab.units import format_ns

_TIMES = ("duration", "computing", "communication", "overlapped", "free")
_LISTED_RANKS = 16


def command(
    capture: Annotated[
        Path,
        typer.Argument(metavar="CAPTURE", help="An Ascend or Kineto capture: a folder or a file."),
    ],
    out: common.OutOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Show where a real job's time and memory went, and what to do about it."""
    summary = npulab.profile(capture, out=out).summary
    if as_json:
        common.print_json(summary)
    else:
        _print(summary)
    common.print_saved(out)


def _mean(steps: list[dict[str, Any]], key: str) -> str:
    known = [step[key] for step in steps if step[key] is not None]
    return format_ns(fmean(known)) if known else "-"


def _print(summary: dict[str, Any]) -> None:
    facts = {
        f"{at}. {each['kind']}": each["message"] for at, each in enumerate(summary["findings"], 1)
    }
    common.print_facts(
        "Findings, most time at stake first" if facts else "Nothing stands out", facts
    )
    ranks = summary["ranks"]
    rows = [
        [
            str(rank["rank"]),
            len(rank["steps"]),
            *(_mean(rank["steps"], f"{key}_ns") for key in _TIMES),
        ]
        for rank in ranks[:_LISTED_RANKS]
    ]
    shown = f", first {_LISTED_RANKS} of {len(ranks)} ranks" if len(ranks) > _LISTED_RANKS else ""
    common.print_table(["rank", "steps", *_TIMES], rows, title=f"The mean step{shown}")
    rows = [
        [(each["kind"] or "")[:50], each["category"], each["calls"], format_ns(each["total_ns"])]
        for each in summary["top_operators"]
    ]
    common.print_table(
        ["type", "category", "calls", "time"], rows, title="Top operators, all ranks"
    )
    if summary["notes"]:
        common.print_table(["notes"], [[note] for note in summary["notes"]])
