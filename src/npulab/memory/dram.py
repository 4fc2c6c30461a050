"""A DRAM channel and its controller, stepped from command to command.

Accesses wait in a read queue or a write buffer, and move on to a short queue for their bank:
reads, unless writes are being drained. Banks are served in turn. Within a bank the oldest access
whose command is ready goes first, so row hits overtake misses.
"""

from npulab.kernels import inline_kernel, inner_kernel
from npulab.memory.state import NEVER, NONE, Record

OWN_QUEUE = 2
ACTIVATE, PRECHARGE, ACCESS = range(3)


@inline_kernel
def _append(channel: Record, queue: Record, entry: int) -> None:
    channel.entries[entry].next = NONE
    if queue.length:
        channel.entries[queue.last].next = entry
    else:
        queue.first = entry
    queue.last = entry
    queue.length += 1


@inner_kernel
def _review(dram: Record, channel: Record, bank: Record) -> None:
    """Find the commands that a bank could issue next."""
    queue = bank.lists[OWN_QUEUE]
    bank.read_hit = bank.write_hit = NONE
    bank.may_precharge = False
    channel.stale = True
    if bank.open_row == NONE or not queue.length:
        return
    index = queue.first
    while index != NONE:
        entry = channel.entries[index]
        if entry.row == bank.open_row:
            if entry.is_write and bank.write_hit == NONE:
                bank.write_hit = index
            elif not entry.is_write and bank.read_hit == NONE:
                bank.read_hit = index
            if bank.queued_writes == 0 or bank.queued_writes == queue.length:
                break
        index = entry.next
    if channel.entries[queue.first].row != bank.open_row:
        no_hit = bank.read_hit == NONE and bank.write_hit == NONE
        bank.may_precharge = no_hit or bank.served >= dram.row_accesses


@inner_kernel
def _move(dram: Record, channel: Record, index: int, now: int) -> bool:
    """Move the bank's oldest waiting access into its own queue, if it may go. One moves a clock."""
    bank = channel.banks[index]
    is_write = 1 if channel.draining else 0
    waiting, queue = bank.lists[is_write], bank.lists[OWN_QUEUE]
    if not waiting.length or queue.length >= dram.bank_queue:
        return False
    moved = waiting.first
    entry = channel.entries[moved]
    waiting.first = entry.next
    waiting.length -= 1
    channel.waiting[is_write] -= 1
    channel.draining -= is_write
    channel.moved_at = max(channel.moved_at, entry.time, now) + dram.clock
    entry.time = channel.moved_at
    if not queue.length:
        bank.position = channel.busy_count
        channel.busy[channel.busy_count] = index
        channel.busy_count += 1
    _append(channel, queue, moved)
    bank.queued_writes += is_write
    return True


@inline_kernel
def _drain_is_due(dram: Record, channel: Record) -> bool:
    writes = channel.waiting[1]
    if channel.draining or not writes:
        return False
    if writes > dram.drain_above or (dram.finishing and not channel.waiting[0]):
        return True
    return bool(writes > dram.idle_drain_above and not channel.busy_count)


@inner_kernel
def rebalance(dram: Record, channel: Record, now: int) -> None:
    """Start a drain if one is due, and move every access that now may go, oldest first."""
    while True:
        if _drain_is_due(dram, channel):
            channel.draining = min(channel.waiting[1], dram.drain_writes)
        oldest, time = NONE, NEVER
        for index in range(dram.ranks * dram.groups * dram.banks):
            lists = channel.banks[index].lists
            waiting = lists[1 if channel.draining else 0]
            if waiting.length and lists[OWN_QUEUE].length < dram.bank_queue:
                arrival = channel.entries[waiting.first].time
                if arrival < time:
                    oldest, time = index, arrival
        if oldest == NONE:
            return
        _move(dram, channel, oldest, now)
        _review(dram, channel, channel.banks[oldest])


@inline_kernel
def _refill(dram: Record, channel: Record, index: int, now: int, changed: bool) -> None:
    was_draining = channel.draining > 0
    if _move(dram, channel, index, now) or changed:
        _review(dram, channel, channel.banks[index])
    if (was_draining and not channel.draining) or _drain_is_due(dram, channel):
        rebalance(dram, channel, now)


@inline_kernel
def has_room(dram: Record, channel: Record, is_write: int) -> bool:
    return bool(channel.waiting[is_write] < (dram.write_queue if is_write else dram.read_queue))


@inline_kernel
def accept(dram: Record, channel: Record, line: int, is_write: int, token: int, time: int) -> None:
    """Take an access that arrives at `time`. The caller has checked that there is room."""
    rank = line >> dram.rank_shift & dram.ranks - 1
    group = rank * dram.groups + (line >> dram.group_shift & dram.groups - 1)
    index = group * dram.banks + (line >> dram.bank_shift & dram.banks - 1)
    taken = channel.spare
    entry = channel.entries[taken]
    channel.spare = entry.next
    entry.row = line >> dram.row_shift
    entry.time = time
    entry.token = token
    entry.is_write = is_write
    _append(channel, channel.banks[index].lists[is_write], taken)
    channel.waiting[is_write] += 1
    _refill(dram, channel, index, time, False)


@inline_kernel
def _bank_command(channel: Record, bank: Record) -> tuple[int, int, int]:
    """The time, kind and entry of a busy bank's earliest command."""
    group, rank = channel.groups[bank.group], channel.ranks[bank.rank]
    oldest = bank.lists[OWN_QUEUE].first
    time, command, entry = NEVER, ACCESS, oldest
    if bank.open_row == NONE or bank.may_precharge:
        time = max(channel.entries[oldest].time, channel.row_bus_at)
        if bank.may_precharge:
            time, command = max(time, bank.precharge_at, rank.precharge_at), PRECHARGE
        else:
            time = max(time, bank.activate_at, group.activate_at, rank.activate_at)
            command = ACTIVATE
    ready = max(bank.access_at, channel.column_bus_at)
    if bank.read_hit != NONE:
        at = max(ready, channel.entries[bank.read_hit].time, group.read_at, rank.read_at)
        if at < time:
            time, command, entry = at, ACCESS, bank.read_hit
    if bank.write_hit != NONE:
        arrival = channel.entries[bank.write_hit].time
        at = max(ready, arrival, group.write_at, rank.write_at)
        if at < time or (at == time and arrival < channel.entries[entry].time):
            time, command, entry = at, ACCESS, bank.write_hit
    return time, command, entry


@inline_kernel
def _choose(dram: Record, channel: Record) -> None:
    last_bank = dram.ranks * dram.groups * dram.banks - 1
    best, best_turn = NEVER, 0
    for position in range(channel.busy_count):
        index = channel.busy[position]
        time, command, entry = _bank_command(channel, channel.banks[index])
        turn = (index - channel.last_bank - 1) & last_bank
        if time < best or (time == best and turn < best_turn):
            best, best_turn = time, turn
            channel.next_bank, channel.next_command, channel.next_entry = index, command, entry
    channel.next_time = best
    channel.stale = False


@inner_kernel
def _refresh(dram: Record, channel: Record, number: int, until: int) -> None:
    """Close a rank's banks and refresh it. Refreshes that fell in idle time delay nothing."""
    rank = channel.ranks[number]
    due = rank.refresh_at + (until - rank.refresh_at) // dram.refi * dram.refi
    rank.refresh_at = due + dram.refi
    banks = range(number * dram.groups * dram.banks, (number + 1) * dram.groups * dram.banks)
    start, bus_at = due, due
    for index in banks:
        bank = channel.banks[index]
        start = max(start, bank.activate_at)
        if bank.open_row != NONE:
            start = max(start, max(bus_at, bank.precharge_at) + dram.rp)
            bus_at += max(dram.clock, dram.ppd)
    for index in banks:
        bank = channel.banks[index]
        bank.open_row = NONE
        bank.activate_at = start + dram.rfc
        _review(dram, channel, bank)


@inline_kernel
def _activate(dram: Record, channel: Record, bank: Record, time: int) -> None:
    rank = channel.ranks[bank.rank]
    bank.open_row = channel.entries[channel.next_entry].row
    bank.served = 0
    bank.access_at = time + dram.rcd
    bank.precharge_at = time + dram.ras
    channel.groups[bank.group].activate_at = time + dram.rrd_l
    rank.window[rank.activates & 3] = time + dram.faw
    rank.activates += 1
    rank.activate_at = max(time + dram.rrd_s, rank.window[rank.activates & 3])
    channel.activates += 1


@inline_kernel
def _access(dram: Record, channel: Record, bank: Record, is_write: int, time: int) -> int:
    """Hold back the commands that must follow a read or write. Returns the end of its data."""
    group, own = channel.groups[bank.group], channel.ranks[bank.rank]
    end: int = time + (dram.write_data if is_write else dram.read_data)
    if is_write:
        group.write_at = time + dram.ccd_l
        group.read_at = time + dram.write_to_read_l
        own.write_at = time + dram.ccd_s
        own.read_at = time + dram.write_to_read_s
        bank.precharge_at = max(bank.precharge_at, time + dram.write_to_precharge)
    else:
        group.read_at = time + dram.ccd_l
        own.read_at = time + dram.ccd_s
        own.write_at = time + dram.rtw
        bank.precharge_at = max(bank.precharge_at, time + dram.rtp)
    for number in range(dram.ranks):
        if number != bank.rank:
            other, bus_free = channel.ranks[number], end + dram.rtrs + dram.burst
            other.read_at = max(other.read_at, bus_free - dram.read_data)
            other.write_at = max(other.write_at, bus_free - dram.write_data)
    channel.row_hits += bank.served > 0
    bank.served += 1
    channel.data_end = max(channel.data_end, end)
    return end


@inline_kernel
def _retire(channel: Record, bank: Record, index: int) -> None:
    queue, entry = bank.lists[OWN_QUEUE], channel.entries[index]
    if queue.first == index:
        queue.first = entry.next
    else:
        before = queue.first
        while channel.entries[before].next != index:
            before = channel.entries[before].next
        channel.entries[before].next = entry.next
        if queue.last == index:
            queue.last = before
    queue.length -= 1
    bank.queued_writes -= entry.is_write
    entry.next = channel.spare
    channel.spare = index
    if not queue.length:
        channel.busy_count -= 1
        moved = channel.busy[channel.busy_count]
        channel.busy[bank.position] = moved
        channel.banks[moved].position = bank.position


@inner_kernel
def issue_until(dram: Record, channel: Record, limit: int) -> tuple[int, int]:
    """Issue commands up to `limit`, stopping after a read: its token and the end of its data."""
    while True:
        if channel.stale:
            _choose(dram, channel)
        time, index = channel.next_time, channel.next_bank
        if time > limit:
            return NONE, 0
        bank = channel.banks[index]
        if time >= channel.ranks[bank.rank].refresh_at:
            _refresh(dram, channel, bank.rank, time)
            continue
        channel.last_bank = index
        is_access = channel.next_command == ACCESS
        if is_access or not dram.dual_command:
            channel.column_bus_at = time + dram.clock
        if not is_access or not dram.dual_command:
            channel.row_bus_at = time + dram.clock
        token, end = NONE, 0
        if is_access:
            entry = channel.entries[channel.next_entry]
            token, end = entry.token, _access(dram, channel, bank, entry.is_write, time)
            _retire(channel, bank, channel.next_entry)
        elif channel.next_command == ACTIVATE:
            _activate(dram, channel, bank, time)
        else:
            bank.open_row = NONE
            bank.activate_at = time + dram.rp
            channel.ranks[bank.rank].precharge_at = time + dram.ppd
        _refill(dram, channel, index, time, True)
        if is_access and dram.close_idle_rows and not bank.lists[OWN_QUEUE].length:
            bank.open_row = NONE
            bank.activate_at = bank.precharge_at + dram.rp
        if token != NONE:
            return token, end
