"""Timing several things in turns, so that a busy spell on the machine slows them alike."""

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import TypeAlias, TypeVar

from client.commands.bench import Latency, latency

Input = TypeVar("Input")
Work: TypeAlias = Callable[[int], object]
"""Something to time. It takes the number of the call, by which it may choose its input."""


def cycling(function: Callable[[Input], object], inputs: Sequence[Input]) -> Work:
    """Return work that calls `function` with each of the `inputs` in order, and then starts over."""
    return lambda call: function(inputs[call % len(inputs)])


def time_in_turns(works: Mapping[str, Work], rounds: int = 20, calls: int = 100) -> dict[str, Latency]:
    """Time each of the `works`, and return their latencies by name.

    Args:
        works: What to time, by name.
        rounds: How many turns each work gets. One more comes first to warm up, and does not count.
        calls: How many times a work is called in each of its turns.
    """
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for turn in range(1 + rounds):
        for name, work in works.items():
            for call in range(turn * calls, (turn + 1) * calls):
                start = perf_counter()
                work(call)
                seconds[name].append(perf_counter() - start)
    return {name: latency(durations[calls:]) for name, durations in seconds.items()}
