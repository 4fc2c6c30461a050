"""Slow, obvious checks of a plan. They share no code with the planner."""

from itertools import combinations


def held(buffer, offset, time):
    """The bytes that a buffer holds at one tick."""
    if not buffer.lower <= time < buffer.upper:
        return range(0)
    for gap in buffer.gaps:
        if gap.lower <= time < gap.upper:
            return range(offset + gap.low, offset + gap.high)
    return range(offset, offset + buffer.size)


def collide(a, at_a, b, at_b):
    if at_a >= at_b + b.size or at_b >= at_a + a.size:
        return False
    changes = [a.lower, b.lower, *(t for gap in a.gaps + b.gaps for t in (gap.lower, gap.upper))]
    pairs = [(held(a, at_a, time), held(b, at_b, time)) for time in changes]
    return any(max(x.start, y.start) < min(x.stop, y.stop) for x, y in pairs)


def check(buffers, offsets):
    """Assert that the plan is valid, and return its peak."""
    placed = list(zip(buffers, map(int, offsets), strict=True))
    for buffer, offset in placed:
        assert offset >= 0 and offset % buffer.alignment == 0, buffer
        assert buffer.offset in (None, offset), buffer
    placed.sort(key=lambda pair: pair[0].lower)
    for index, (a, at_a) in enumerate(placed):
        for later in range(index + 1, len(placed)):
            b, at_b = placed[later]
            if b.lower >= a.upper:
                break
            assert not collide(a, at_a, b, at_b), (a, at_a, b, at_b)
    return max((offset + buffer.size for buffer, offset in placed), default=0)


def fits(buffers, capacity, placed=()):
    """Whether any offsets at all fit, by trying every one."""
    if len(placed) == len(buffers):
        return True
    buffer = buffers[len(placed)]
    return any(
        fits(buffers, capacity, (*placed, offset))
        for offset in range(0, capacity - buffer.size + 1, buffer.alignment)
        if buffer.offset in (None, offset)
        and not any(collide(buffer, offset, b, at) for b, at in zip(buffers, placed, strict=False))
    )


def best_benefit(buffers, benefits, capacity):
    indices = range(len(buffers))
    return max(
        sum(benefits[index] for index in chosen)
        for count in range(len(buffers) + 1)
        for chosen in combinations(indices, count)
        if fits([buffers[index] for index in chosen], capacity)
    )
