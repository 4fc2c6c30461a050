import os
import time

from npulab import runner
from npulab.errors import InputError


def answers(function, items):
    pairs = [pair for chunk in runner.stream(function, items, label="") for pair in chunk]
    return [answer for _, answer in sorted(pairs, key=lambda pair: pair[0])]


def test_map_over_keeps_the_order():
    assert runner.map_over(lambda x: x * x, range(50), label="") == [x * x for x in range(50)]


def test_an_item_that_raises_fails_alone():
    def invert(x):
        if x == 2:
            raise InputError("two", mend="avoid it")
        return 1 / x

    zero, one, two = answers(invert, [0, 1, 2])
    assert "ZeroDivisionError" in zero.message
    assert (one, two) == (1, runner.Failure("two. Avoid it."))


def test_processes_take_over_from_idle_threads_and_survive_a_crash(monkeypatch):
    monkeypatch.setattr(runner, "core_count", lambda: 2)
    monkeypatch.setattr(runner, "TRIAL_SECONDS", 0.02)
    monkeypatch.setattr(runner, "WORTH_PROCESSES_SECONDS", 0)
    parent = os.getpid()

    def where(item):
        if item == 60 and os.getpid() != parent:
            os._exit(1)
        time.sleep(0.01)
        return os.getpid()

    found = answers(where, range(120))
    assert found[0] == parent
    assert isinstance(found[60], runner.Failure)
    assert isinstance(found[-1], int) and found[-1] != parent
