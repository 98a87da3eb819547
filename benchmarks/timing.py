"""Timing several things in one run."""

from collections.abc import Callable, Mapping
from time import perf_counter

from client.commands.bench import Latency, latency

Work = Callable[[int], object]
"""Takes the number of the call, by which it chooses its input."""


def in_turns(works: Mapping[str, Work], rounds: int = 20, calls: int = 100) -> dict[str, Latency]:
    """The works take turns, so that a busy spell on the machine slows them alike. One more round warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for turn in range(rounds + 1):
        for name, work in works.items():
            for number in range(turn * calls, (turn + 1) * calls):
                start = perf_counter()
                work(number)
                seconds[name].append(perf_counter() - start)
    return {name: latency(own[calls:]) for name, own in seconds.items()}
