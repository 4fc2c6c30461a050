"""Kernels that cost a placement, and find the cheapest one within a budget of tiles."""

import numpy as np
from numpy.typing import NDArray

from npulab.dataflow.records import Records
from npulab.kernels import kernel

DIGITAL, RRAM = range(2)
Floats, Integers, Sides = NDArray[np.float64], NDArray[np.int64], NDArray[np.uint8]

# A slot's two bits. Zero, which an input starts with, means on the digital side alone.
_NOT_ON_DIGITAL, _ON_RRAM = 1, 2
_TILE_BITS = 32


@kernel
def crossings(tensors: Records, reads: Records, sides: Sides) -> Integers:
    """For each tensor, the unit before which it crosses (after the last, for a result), or -1."""
    before = np.full(len(tensors), -1)
    for read in reads:
        home = sides[read.tensor] if read.tensor < len(sides) else DIGITAL
        if sides[read.unit] != home and before[read.tensor] < 0:
            before[read.tensor] = read.unit
    for unit in range(len(sides)):
        if tensors[unit].is_result and sides[unit] == RRAM and before[unit] < 0:
            before[unit] = len(sides)
    return before


@kernel
def totals(
    tensors: Records, reads: Records, costs: Floats, crossing: Floats, sides: Sides
) -> tuple[float, float]:
    """Time and energy. `costs` is by quantity, side and unit; `crossing` is for one element."""
    before, crossed, time, energy = crossings(tensors, reads, sides), 0.0, 0.0, 0.0
    for tensor in range(len(tensors)):
        crossed += tensors[tensor].elements * (before[tensor] >= 0)
    for unit in range(len(sides)):
        time += costs[0, sides[unit], unit]
        energy += costs[1, sides[unit], unit]
    if crossed:
        time, energy = time + crossed * crossing[0], energy + crossed * crossing[1]
    return time, energy


@kernel
def _run_unit(
    tensors: Records, reads: Records, unit: int, side: int, state: int
) -> tuple[int, float]:
    """The tensors' whereabouts after a unit has run on `side`, and the elements that cross."""
    crossed = 0.0
    for read in reads:
        tensor = tensors[read.tensor]
        bits = state >> 2 * tensor.slot & 3 if tensor.slot >= 0 else 0
        if bits & _NOT_ON_DIGITAL if side == DIGITAL else not bits & _ON_RRAM:
            crossed += tensor.elements
            bits = _ON_RRAM
        if tensor.slot >= 0:
            state &= ~(3 << 2 * tensor.slot)
            state |= (bits if tensor.last_reader > unit else 0) << 2 * tensor.slot
    output = tensors[unit]
    if side == RRAM:
        leaves = output.is_result or (output.slot < 0 <= output.last_reader)
        crossed += output.elements * leaves
        if output.slot >= 0:
            state |= (_ON_RRAM if leaves else _ON_RRAM | _NOT_ON_DIGITAL) << 2 * output.slot
    return state, crossed


@kernel
def cheapest(
    tensors: Records,
    reads: Records,
    costs: Floats,
    crossing: Floats,
    tiles: Integers,
    budget: int,
    time_weight: float,
    energy_weight: float,
) -> Sides:
    """The placement of least weighted cost, and then fewest tiles. Empty if there is none.

    Units are placed in order. Of the partial placements that leave the live tensors in the same
    places, only those that no other beats on both tiles and cost are kept.
    """
    units, per_element = len(tiles), time_weight * crossing[0] + energy_weight * crossing[1]
    keys, spent = np.zeros(1, np.int64), np.zeros(1)  # whereabouts above tiles; cost so far
    trail = [keys[:0]]  # for each unit and kept placement: twice its parent, plus its side
    stop = 0
    for unit in range(units):
        start = stop
        while stop < len(reads) and reads[stop].unit == unit:
            stop += 1
        count, own = 0, reads[start:stop]
        new_keys, origins = np.empty(2 * len(keys), np.int64), np.empty(2 * len(keys), np.int64)
        new_spent = np.empty(2 * len(keys))
        for side in (DIGITAL, RRAM):
            if costs[0, side, unit] == np.inf:
                continue
            cost = time_weight * costs[0, side, unit] + energy_weight * costs[1, side, unit]
            previous, state, crossed = -1, 0, 0.0
            for parent in range(len(keys)):
                used = (keys[parent] & (1 << _TILE_BITS) - 1) + side * tiles[unit]
                if used > budget:
                    continue
                if keys[parent] >> _TILE_BITS != previous:
                    previous = keys[parent] >> _TILE_BITS
                    state, crossed = _run_unit(tensors, own, unit, side, previous)
                new_keys[count], origins[count] = state << _TILE_BITS | used, 2 * parent + side
                new_spent[count] = spent[parent] + cost + crossed * per_element
                count += 1
        if count == 0:
            return np.empty(0, np.uint8)
        order, kept = np.argsort(new_keys[:count], kind="mergesort"), 0
        keys, spent, step = np.empty(count, np.int64), np.empty(count), np.empty(count, np.int64)
        for index in order:
            if kept and keys[kept - 1] >> _TILE_BITS == new_keys[index] >> _TILE_BITS:
                if new_spent[index] >= spent[kept - 1]:
                    continue
                kept -= keys[kept - 1] == new_keys[index]
            keys[kept], spent[kept], step[kept] = new_keys[index], new_spent[index], origins[index]
            kept += 1
        keys, spent = keys[:kept], spent[:kept]
        trail.append(step)
    # No tensor is live at the end, so the last placement kept is the cheapest.
    sides, chosen = np.empty(units, np.uint8), len(keys) - 1
    for unit in range(units - 1, -1, -1):
        sides[unit], chosen = trail[unit + 1][chosen] & 1, trail[unit + 1][chosen] >> 1
    return sides
