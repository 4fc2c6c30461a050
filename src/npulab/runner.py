"""Map a function over many inputs on the local cores, with progress."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_over(
    function: Callable[[Item], Answer],
    items: Sequence[Item],
    *,
    label: str,
    processes: bool = False,
) -> list[Answer]:
    """`function` of each item, in order. Threads suit work that releases the GIL."""
    from rich.console import Console
    from rich.progress import track

    workers = min(core_count(), len(items))
    if workers <= 1:
        return [function(item) for item in items]
    pool: Executor = (
        ProcessPoolExecutor(workers, mp_context=multiprocessing.get_context("spawn"))
        if processes
        else ThreadPoolExecutor(workers)
    )
    console = Console(stderr=True)
    with pool:
        answers = pool.map(function, items)
        if not console.is_terminal:
            return list(answers)
        return list(track(answers, label, total=len(items), console=console, transient=True))
