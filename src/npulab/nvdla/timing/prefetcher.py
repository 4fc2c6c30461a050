"""The kernel that walks the list of weights, fetching them while the port is quiet."""

from npulab.kernels import inline_kernel
from npulab.memory import state
from npulab.memory.cache import fills_in_flight, would_evict_prefetch
from npulab.memory.messages import cycle_of, expect, submit
from npulab.memory.state import NEVER, TICK_BITS, Record, Records, System
from npulab.nvdla.timing import layout
from npulab.nvdla.timing.layout import PREFETCH_SLOTS, READ_SLOTS

_FIRST_TOKEN = layout.READ_SLOTS + layout.WRITE_SLOTS
_LOOK_AHEAD = 4  # entries of the list that a demand read is compared with


@inline_kernel
def note_demand(core: Record, entries: Records, first_line: int, end_line: int) -> None:
    """What a core has asked for itself is not prefetched any more."""
    for index in range(core.prefetch, min(core.prefetch + _LOOK_AHEAD, core.prefetch_last)):
        entry = entries[index]
        if entry.line <= first_line < entry.end:
            entry.issued = max(entry.issued, end_line)
            return


@inline_kernel
def _quiet_at(system: System, core: Record, now: int) -> int:
    """`now` if few enough reads are outstanding; otherwise when to look again."""
    port = core.ports[layout.DBB]
    while core.prefetches_back < core.prefetches:
        token = system.tokens[
            core.first_token + _FIRST_TOKEN + core.prefetches_back % PREFETCH_SLOTS
        ]
        if token.pending or cycle_of(token.time) > now:
            break
        core.prefetches_back += 1
    own, own_at = core.prefetches - core.prefetches_back, NEVER
    if own:
        token = system.tokens[
            core.first_token + _FIRST_TOKEN + core.prefetches_back % PREFETCH_SLOTS
        ]
        own_at = NEVER if token.pending else cycle_of(token.time)
    if own >= PREFETCH_SLOTS:
        return own_at
    at = max(now, port.read_free if not core.prefetch_lines else now)
    if core.prefetch_lines:
        own, own_at = 0, NEVER
        lines_at = fills_in_flight(system, system.nodes[core.node], core.prefetch_lines)
        at = NEVER if lines_at == NEVER else max(at, cycle_of(lines_at))
    if own >= core.prefetch_threshold:
        return max(at, own_at)
    last_allowed = port.reads - (core.prefetch_threshold - own)
    if last_allowed >= 0:
        demand_at = port.slots[last_allowed % READ_SLOTS].answered
        at = max(at, min(demand_at, own_at))
    return at


@inline_kernel
def prefetch(system: System, core: Record, entries: Records, now: int) -> None:
    while (
        core.prefetch < core.prefetch_last
        and entries[core.prefetch].issued >= entries[core.prefetch].end
    ):
        core.prefetch += 1
    core.prefetch_at = NEVER
    if core.prefetch == core.prefetch_last:
        return
    entry, node = entries[core.prefetch], system.nodes[core.node]
    core.prefetch_at = max(core.prefetched_at + 1, _quiet_at(system, core, now))
    if core.prefetch_at > now:
        return
    if core.prefetch_pauses and (
        node.head != node.tail or would_evict_prefetch(system, node, entry.issued)
    ):
        core.prefetch_at = now + 1 if node.head != node.tail else NEVER
        return
    token = core.first_token + _FIRST_TOKEN + core.prefetches % PREFETCH_SLOTS
    expect(system.tokens[token])
    submit(system, core.node, now << TICK_BITS, entry.issued, 1, state.PREFETCH, token, 0)
    entry.issued = (entry.issued >> node.line_bits) + 1 << node.line_bits
    core.prefetches += 1
    core.prefetched_at, core.prefetch_at = now, now + 1
