"""Policies that put each unit on the PE array or on the crossbars."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npulab.errors import InputError
from npulab.hybrid.graph import Graph
from npulab.hybrid.knapsack import DIGITAL, RRAM, Floats, Integers, Sides, cheapest, totals

LETTERS = "DR"


class Placement(NamedTuple):
    sides: Sides
    latency_ns: float
    energy_nj: float
    tiles: int

    @property
    def text(self) -> str:
        return self.sides.tobytes().translate(LETTERS.encode().ljust(256)).decode()

    def score(self, objective: str) -> float:
        if objective == "edp":
            return self.latency_ns * self.energy_nj
        return self.latency_ns if objective == "latency" else self.energy_nj


@dataclass(frozen=True)
class Problem:
    graph: Graph
    costs: Floats  # ns and nJ, by side and unit; infinite where a side cannot run the unit
    crossing: Floats  # ns and nJ for one element to change sides
    tiles: Integers

    def costed(self, sides: Sides) -> Placement:
        time, energy = totals(
            self.graph.tensors, self.graph.reads, self.costs, self.crossing, sides
        )
        return Placement(sides, time, energy, int(self.tiles @ sides))

    def cheapest(self, budget: int, weights: tuple[float, float]) -> Placement | None:
        graph = self.graph
        sides = cheapest(
            graph.tensors, graph.reads, self.costs, self.crossing, self.tiles, budget, *weights
        )
        return self.costed(sides) if len(sides) == len(self.tiles) else None

    def all_on(self, side: int) -> Placement:
        """Everything that can run there, and the rest on the other side."""
        able = np.isfinite(self.costs[0, side])
        return self.costed((able if side == RRAM else ~able).astype(np.uint8))


def _least_product(problem: Problem, budget: int) -> Placement | None:
    """The least product lies on the convex hull of all placements' times and energies.

    Each corner of the hull is the cheapest placement under some weights. Between two known
    corners, the hull stays inside the triangle that their weights' lines close.
    """
    fastest = problem.cheapest(budget, (1.0, 0.0))
    leanest = problem.cheapest(budget, (0.0, 1.0))
    if fastest is None or leanest is None:
        return None
    best = min(fastest, leanest, key=lambda each: each.score("edp"))
    gaps = [(fastest, (1.0, 0.0), leanest, (0.0, 1.0))]
    while gaps:
        left, (a, b), right, (c, d) = gaps.pop()
        weights = (left.energy_nj - right.energy_nj, right.latency_ns - left.latency_ns)
        if min(weights) <= 0 or a * d <= b * c:
            continue
        u, v = a * left.latency_ns + b * left.energy_nj, c * right.latency_ns + d * right.energy_nj
        if (u * d - b * v) * (a * v - u * c) / (a * d - b * c) ** 2 >= best.score("edp"):
            continue
        middle = problem.cheapest(budget, weights)
        assert middle
        best = min(best, middle, key=lambda each: each.score("edp"))
        chord = weights[0] * left.latency_ns + weights[1] * left.energy_nj
        if weights[0] * middle.latency_ns + weights[1] * middle.energy_nj < chord * (1 - 1e-12):
            gaps += [(left, (a, b), middle, weights), (middle, weights, right, (c, d))]
    return best


def moras_rule(problem: Problem, budget: int) -> Placement:
    """Mora's three greedy passes, with real tile counts. They never look at transfers."""
    digital, rram = problem.costs[0].tolist()
    need, sides = problem.tiles.tolist(), [DIGITAL] * len(digital)
    movable = [unit for unit, time in enumerate(rram) if time < math.inf and digital[unit] > 0]
    slowest_first = sorted(movable, key=lambda unit: -digital[unit])

    def pull(units: list[int], room: int) -> int:
        for unit in units:
            if sides[unit] == DIGITAL and need[unit] <= room:
                sides[unit], room = RRAM, room - need[unit]
        return room

    # 1. The slowest layers go to the crossbars. Mora then forgets the room that is left.
    pull(slowest_first, budget)
    room, gainers = 0, [unit for unit in movable if rram[unit] <= digital[unit]]
    # 2. One that is no faster there gives way to layers that are.
    for unit in [unit for unit in movable if sides[unit] == RRAM and digital[unit] <= rram[unit]]:
        room = pull(gainers, room + need[unit] - 1) + 1
        sides[unit] = DIGITAL
    # 3. The room is filled again, whether or not the layers gain.
    pull(slowest_first, room)
    return problem.costed(np.array(sides, np.uint8))


def _optimal(problem: Problem, budget: int, objective: str) -> Placement | None:
    if objective == "edp":
        best = _least_product(problem, budget)
    else:
        best = problem.cheapest(budget, (1.0, 0.0) if objective == "latency" else (0.0, 1.0))
    if best is None or problem.graph.exact:
        return best
    rivals = (best, problem.all_on(DIGITAL), moras_rule(problem, budget))
    return min((each for each in rivals if each.tiles <= budget), key=lambda p: p.score(objective))


def place(problem: Problem, policy: str, budget: int, objective: str) -> Placement:
    """If nothing fits, a placement that is over the budget or has an infinite cost."""
    match policy.lower():
        case "optimal":
            return _optimal(problem, budget, objective) or problem.all_on(DIGITAL)
        case "mora":
            return moras_rule(problem, budget)
        case "digital":
            return problem.costed(np.zeros(len(problem.tiles), np.uint8))
        case "rram":
            return problem.all_on(RRAM)
    if len(policy) != len(problem.tiles):
        raise InputError(
            f"it has {len(policy)} letters, but the network has {len(problem.tiles)} layers to place",
            place="hybrid.placement",
            mend="give a letter for each row of the result's layers, or use `optimal`",
        )
    return problem.costed(np.array([LETTERS.index(each) for each in policy.upper()], np.uint8))
