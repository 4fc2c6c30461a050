"""A smaller problem, by gluing buffers that together fill a rectangle.

Any plan for the blocks is a plan for the buffers. The reverse does not hold, so gluing is a guess:
callers try several, and prove nothing from them.
"""

import heapq
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from npulab.planner.buffers import Ints, Problem

_CROWD = 12
"""Where more blocks than this meet at a moment, equal sizes there are most likely chance."""


@dataclass(frozen=True)
class Blocks:
    problem: Problem
    block: Ints
    """For each buffer: its block, and its offset within that block."""
    within: Ints

    @classmethod
    def of_each(cls, problem: Problem) -> "Blocks":
        """Every buffer as a block of its own."""
        return cls(problem, np.arange(len(problem.size)), np.zeros_like(problem.size))

    def unglue(self, offsets: Ints) -> Ints:
        return offsets[self.block] + self.within


def glue(
    problem: Problem, chance: random.Random, skip: float, halt: Sequence[int] | Ints = (0,)
) -> Blocks:
    """Glue a problem of boxes, passing over the share `skip` of the less certain joints.

    It stops gluing when another thread sets `halt[0]`.
    """
    gluer = _Gluer(chance, skip)
    for row in zip(
        *(a.tolist() for a in (problem.first, problem.last, problem.size, problem.alignment)),
        strict=True,
    ):
        gluer.boxes.append(row)
        gluer.parents.append((-1, 0))
    gluer.run(halt)
    count = len(gluer.boxes)
    roots = [box for box in range(count) if gluer.parents[box][0] < 0]
    block, within = [0] * count, [0] * count
    for index, root in enumerate(roots):
        block[root] = index
    for box in reversed(range(count)):
        parent, offset = gluer.parents[box]
        if parent >= 0:
            block[box], within[box] = block[parent], within[parent] + offset
    columns = np.array([gluer.boxes[root] for root in roots], np.int64).T.copy()
    buffers = len(problem.size)
    return Blocks(Problem.of_boxes(*columns), np.array(block[:buffers]), np.array(within[:buffers]))


class _Gluer:
    """Stacks boxes of one lifetime, chains boxes of one size, and closes pinwheels of five.

    Moments at which few boxes meet go first, since a match there is the least likely to be chance.
    """

    def __init__(self, chance: random.Random, skip: float) -> None:
        self.boxes: list[tuple[int, ...]] = []  # first, last, size, alignment
        self.parents: list[tuple[int, int]] = []  # the block that took it in, and its offset there
        self._chance, self._skip = chance, skip
        self._spanning: dict[tuple[int, int, int], int] = {}
        self._starting: defaultdict[int, dict[int, None]] = defaultdict(dict)
        self._ending: defaultdict[int, dict[int, None]] = defaultdict(dict)
        self._moments: list[tuple[float, int]] = []
        self._queued: dict[int, float] = {}

    def run(self, halt: Sequence[int] | Ints) -> None:
        for box in range(len(self.boxes)):
            if halt[0]:
                return
            self._enter(box)
        while self._moments and not halt[0]:
            key, moment = heapq.heappop(self._moments)
            if self._queued.get(moment) == key:
                del self._queued[moment]
                if self._chance.random() >= self._skip:
                    self._join_at(moment)

    def _enter(self, box: int) -> None:
        first, last, size, alignment = self.boxes[box]
        under = self._spanning.get((first, last, alignment))
        self._starting[first][box] = self._ending[last][box] = None
        if under is not None and self._chance.random() >= self._skip / 2:
            padded = self.boxes[under][2] + -self.boxes[under][2] % alignment
            self._merge((first, last, padded + size, alignment), {under: 0, box: padded})
            return
        self._spanning[first, last, alignment] = box
        for moment in first, last:
            if pairs := len(self._ending[moment]) * len(self._starting[moment]):
                self._queued[moment] = key = pairs * (1 + self._chance.random())
                heapq.heappush(self._moments, (key, moment))

    def _merge(self, block: tuple[int, ...], members: dict[int, int]) -> None:
        for box, offset in members.items():
            first, last, _, alignment = self.boxes[box]
            del self._starting[first][box], self._ending[last][box]
            if self._spanning.get((first, last, alignment)) == box:
                del self._spanning[first, last, alignment]
            self.parents[box] = len(self.boxes), offset
        self.boxes.append(block)
        self.parents.append((-1, 0))
        self._enter(len(self.boxes) - 1)

    def _join_at(self, moment: int) -> None:
        boxes, ending, starting = (
            self.boxes,
            list(self._ending[moment]),
            list(self._starting[moment]),
        )
        if len(ending) * len(starting) > _CROWD**2:
            return
        # A new box may complete a pinwheel at either end of its hub.
        if any(self._close_pinwheel(hub) for hub in (*ending, *starting)):
            return
        pairs = [(a, b) for a, b in product(ending, starting) if boxes[a][2:] == boxes[b][2:]]
        if pairs:
            before, after = self._chance.choice(pairs)
            self._merge((boxes[before][0], *boxes[after][1:]), {before: 0, after: 0})
            if len(pairs) > 1 and moment not in self._queued:
                self._queued[moment] = 1
                heapq.heappush(self._moments, (1, moment))

    def _close_pinwheel(self, hub: int) -> bool:
        """Four boxes around a fifth: the smallest rectangle that no straight cut divides."""
        boxes = self.boxes
        first, last, size, alignment = boxes[hub]
        ending, starting = self._ending[last], self._starting[last]
        if not 1 < len(ending) <= _CROWD or len(starting) > _CROWD:
            return False
        for under, right in product(ending, starting):
            if boxes[right][2] != boxes[under][2] + size or boxes[under][0] >= first:
                continue
            begin, end, base = boxes[under][0], boxes[right][1], boxes[under][2]
            left = self._spanning.get((begin, first, alignment))
            over = self._spanning.get((first, end, alignment))
            if left is None or over is None or boxes[left][2] != boxes[over][2] + size:
                continue
            members = {under: 0, right: 0, hub: base, left: base, over: base + size}
            if all(
                boxes[box][3] == alignment and at % alignment == 0 for box, at in members.items()
            ):
                self._merge((begin, end, base + boxes[left][2], alignment), members)
                return True
        return False
