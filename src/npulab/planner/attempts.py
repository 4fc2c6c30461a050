"""One short, seeded try at a better plan. Different seeds use different methods and settings."""

import random
from dataclasses import dataclass

import numpy as np

from npulab.planner import search
from npulab.planner.blocks import glue
from npulab.planner.buffers import Ints, Problem
from npulab.planner.quick import FirstFit
from npulab.planner.skyline import Skyline

_RESTARTS = 12
_PATIENCE = 60
_PASSES = 24
_FIRST_FIT_PLACEMENTS = 2000
_MAX_FIRST_FIT_PIECES = 5000


def load_kernels() -> None:
    """Compile or load the kernels now, so that this is not counted against a time limit."""
    one = np.ones(1, np.int64)
    problem = Problem.of_boxes(one - 1, one, one, one)
    Skyline(problem).place_all(one)
    search.dive(search.Search.of(problem), 1, np.ones(1), 1.0, 1, one)


@dataclass
class Attempt:
    """`run` lowers `peak` and sets `offsets` if it finds a plan, and raises `bound` on a proof."""

    problem: Problem
    number: int
    peak: int
    bound: int
    goal: int
    """A peak that is good enough."""
    halt: Ints
    offsets: Ints | None = None

    def run(self) -> "Attempt":
        problem, number = self.problem, self.number
        self._chance = np.random.default_rng(number)
        pieces, boxes = len(problem.first), bool(problem.is_box.all())
        if number == 0:
            self._sweep(problem, passes=4)
        elif not boxes and number % 4 == 2 and pieces <= _MAX_FIRST_FIT_PIECES:
            self._first_fit()
        elif number % 4 == 3 or not boxes:
            self._improve(problem, proves=not problem.low.any())
        else:
            self._improve_glued()
        return self

    @property
    def _done(self) -> bool:
        return self.peak <= max(self.goal, self.bound) or bool(self.halt[0])

    def _offer(self, problem: Problem, offsets: Ints) -> None:
        if (peak := problem.peak(offsets)) < self.peak:
            self.peak, self.offsets = peak, offsets

    def _improve_glued(self) -> None:
        skip = 0.0 if self.number < 3 else float(self._chance.choice([0, 0, 0.02, 0.05, 0.15, 0.4]))
        blocks = glue(self.problem, random.Random(self.number), skip)
        self._improve(blocks.problem, proves=False)
        if self.offsets is not None:
            self.offsets = blocks.unglue(self.offsets)

    def _improve(self, problem: Problem, *, proves: bool) -> None:
        if len(problem.first) > search.MAX_PIECES:
            self._sweep(problem, _PASSES)
        else:
            self._sweep(problem, passes=2)
            if not self._done:
                self._search(problem, proves=proves)

    def _sweep(self, problem: Problem, passes: int) -> None:
        """Skyline passes. Buffers go low if they cover full sections, or ones that overflowed."""
        skyline, (first, last), loads = Skyline(problem), problem.spans(), problem.loads()
        owner, chance = problem.owner, self._chance
        weights = 1 / (1 + 10 ** chance.uniform(-3, -1) - loads / loads.max())
        bulk = problem.size ** (chance.random() * 0.6)
        rate = 2 ** chance.uniform(-1, 2)
        for _ in range(passes):
            running = np.concatenate(([0], np.cumsum(weights)))
            rank = np.empty_like(first)
            rank[np.argsort((running[first] - running[last]) * bulk)] = np.arange(len(rank))
            offsets = skyline.place_all(rank)
            self._offer(problem, offsets)
            if self._done:
                return
            line = self.goal + (min(self.peak, problem.peak(offsets)) - self.goal) * chance.random()
            over = offsets + problem.size > line
            weights *= 1 + rate * (problem.per_section(over[owner].astype(np.int64)) > 0)
            bulk = bulk * (1 + rate * over)

    def _search(self, problem: Problem, *, proves: bool) -> None:
        state, chance = search.Search.of(problem), self._chance
        length, size = np.log(state.end - state.begin), np.log(problem.size)
        least = max(self.bound, int(problem.loads().max()))
        lowness, memory = (1000.0, 0.0) if chance.random() < 0.7 else (10.0, 0.9)
        # Now and then one search runs much longer, so that in the end any question is settled.
        turn = self.number // 4 + 1
        longest = 2 * _RESTARTS * (turn & -turn) if proves else 1
        for restart in range(_RESTARTS + 1):
            aim, draw = max(self.goal, least), chance.random()
            if self._done or aim >= self.peak:
                return
            if restart == _RESTARTS:
                capacity = self.peak - 1 if draw < 0.5 else aim
            elif restart < 2 or draw < 0.25:
                capacity = aim if restart != 1 else least
            else:
                capacity = self.peak - 1 - int((self.peak - 1 - aim) * 0.4 * chance.random())
            blame = state.blame / (state.blame.mean() + 1e-9)
            priority = (
                chance.uniform(0.3, 1) * length
                + chance.uniform(0, 0.7) * size
                + np.log1p(blame)
                + chance.normal(0, 0.2, len(size))
            )
            patience = _PATIENCE * (longest if restart == _RESTARTS else int(chance.integers(1, 4)))
            outcome = search.dive(state, capacity, priority, lowness, patience, self.halt)
            if outcome == search.FOUND:
                self._offer(problem, state.offsets())
            elif outcome == search.IMPOSSIBLE:
                least = capacity + 1
                if proves:
                    self.bound = least
            state.trouble[:] = 1 + (state.trouble - 1) * memory
            state.blame[:] *= 0.9

    def _first_fit(self) -> None:
        """The one method that tucks a buffer under another's window, or into a long gap of it."""
        fit, size = FirstFit(self.problem), self.problem.size
        for _ in range(min(20, 1 + _FIRST_FIT_PLACEMENTS // len(size))):
            order = np.argsort(
                -np.log(size) + self._chance.normal(0, 2 * self._chance.random(), len(size))
            )
            self._offer(self.problem, fit.place_all(order.tolist()))
            if self._done:
                return
