"""Latency at batch size 1, as in the MIP paper's appendix A.3, and throughput under load.

A *path* is a way for a query to run: in process, wholly in Triton (the *ensemble*), or with only the networks in
Triton. A `Place` holds the flags that say which paths are open.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, islice
from time import perf_counter

import numpy as np
from msgspec import Struct, structs

from client.commands.flags import IN_PROCESS, Place, Responder
from retrieval.query import Query
from retrieval.support.console import print_table, say

_WARM_UP_QUERIES = 50
# The timed queries are split into this many turns for each path.
_ROUNDS = 10
_DISTINCT_QUERIES = 1000
# A piece of work that is timed beside the queries, so that figures from different machines can be compared.
_REFERENCE = "scikit-learn's Ward alone, 50 × 32"


class Latency(Struct, frozen=True):
    """The percentiles, the mean and the standard deviation of some times, in milliseconds."""

    p50: float
    p95: float
    p99: float
    mean: float
    std: float


class Load(Struct, frozen=True):
    """With `concurrency` callers at once: the queries answered `per_second`, and their `p99` in milliseconds."""

    concurrency: int
    per_second: float
    p99: float


class PathFigures(Struct, frozen=True):
    """What was measured on one path. `steps` is empty for the ensemble, whose steps a client cannot see."""

    steps: dict[str, Latency]
    whole: Latency
    load: list[Load]


class Bench(Struct, frozen=True):
    """All that `bench` has measured, over so many `queries` on each of the `paths`."""

    queries: int
    paths: dict[str, PathFigures]
    scikit_learn_ward: Latency


def open_engines(place: Place) -> dict[str, Responder]:
    """Open each path that `place` allows, by name. If the store is in use, one more runs in process without it."""
    from retrieval.engine import Engine

    engines = {path: place.open(path) for path in place.paths}
    in_process = engines.get(IN_PROCESS)
    if isinstance(in_process, Engine) and in_process.live is not None:
        versions, _ = in_process.live.backend.look()
        if versions.id:  # Something has been written to the store.
            engines[f"{IN_PROCESS}, no store"] = replace(in_process, live=None)
    return engines


def sample_queries(engine: Responder, template: Query) -> list[Query]:
    """Make up to 1,000 queries like `template`, the same ones each time.

    They are for real users if the `engine` can list them, and otherwise for histories drawn from the popular items.
    """
    generator = random.Random(0)
    users = engine.users()
    if users is not None:
        sampled_users = generator.sample(users, min(len(users), _DISTINCT_QUERIES))
        return [structs.replace(template, user=user) for user in sampled_users]
    # A query without a user or a history lists the popular items.
    popular_items = [item.item for item in engine.answer(Query(k=1000)).items]
    histories = [generator.choices(popular_items, k=50) for _ in range(_DISTINCT_QUERIES)]
    return [structs.replace(template, history=history) for history in histories]


def measure(engines: dict[str, Responder], queries: Sequence[Query], count: int, concurrencies: Sequence[int]) -> Bench:
    """Measure the latency and the throughput of each engine.

    Args:
        engines: The paths to measure, by name.
        queries: The queries to ask. They are repeated if there are too few.
        count: How many queries each measurement asks.
        concurrencies: The numbers of callers to measure throughput with.
    """
    timed_queries = _repeated(queries, count)
    works: dict[str, Callable[[Query], object]] = {name: engine.answer for name, engine in engines.items()}
    works[_REFERENCE] = _reference_work()
    for work in works.values():
        for query in _repeated(queries, _WARM_UP_QUERIES):
            work(query)

    # The paths and the reference take turns, so that a busy spell on the machine slows them alike.
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for turn in range(_ROUNDS):
        for name, work in works.items():
            seconds[name] += _seconds_each(work, timed_queries[turn::_ROUNDS])

    paths = {}
    for name, engine in engines.items():
        loads = [under_load(engine, timed_queries, concurrency) for concurrency in concurrencies]
        steps = _latency_by_step(engine, timed_queries)
        paths[name] = PathFigures(steps=steps, whole=latency(seconds[name]), load=loads)
    return Bench(queries=count, paths=paths, scikit_learn_ward=latency(seconds[_REFERENCE]))


def under_load(engine: Responder, queries: Sequence[Query], concurrency: int) -> Load:
    """Measure an `engine` as `concurrency` callers share these `queries`. Each caller waits for every answer."""
    queries_by_caller = [queries[caller::concurrency] for caller in range(concurrency)]
    with ThreadPoolExecutor(concurrency) as pool:
        start = perf_counter()
        seconds_by_caller = list(pool.map(partial(_seconds_each, engine.answer), queries_by_caller))
        per_second = len(queries) / (perf_counter() - start)
    seconds = list(chain.from_iterable(seconds_by_caller))
    return Load(concurrency, per_second, latency(seconds).p99)


def latency(seconds: Sequence[float]) -> Latency:
    """Summarise these times in milliseconds."""
    milliseconds = np.array(seconds) * 1000
    p50, p95, p99 = np.percentile(milliseconds, [50, 95, 99]).tolist()
    return Latency(p50, p95, p99, mean=float(milliseconds.mean()), std=float(milliseconds.std()))


def show_bench(bench: Bench) -> None:
    """Print a table of latency and a table of throughput."""
    latency_rows = []
    for name, path in bench.paths.items():
        latency_rows.append(_latency_row(f"{name}: whole query", path.whole))
        for step, step_latency in path.steps.items():
            latency_rows.append(_latency_row(f"  {step}", step_latency))
    latency_rows.append(_latency_row(_REFERENCE, bench.scikit_learn_ward))
    say(f"Milliseconds at batch size 1, over {bench.queries:,} queries", style="bold")
    print_table(["", *Latency.__struct_fields__], latency_rows)

    load_rows = []
    for name, path in bench.paths.items():
        for load in path.load:
            load_rows.append([name, str(load.concurrency), f"{load.per_second:,.0f}", f"{load.p99:.2f}"])
    say()
    say("Under load", style="bold")
    print_table(["", "concurrency", "queries/s", "p99 ms"], load_rows)


def _latency_row(label: str, times: Latency) -> list[str]:
    cells = [f"{milliseconds:.3f}" for milliseconds in structs.astuple(times)]
    return [label, *cells]


def _repeated(queries: Sequence[Query], count: int) -> list[Query]:
    return list(islice(cycle(queries), count))


def _reference_work() -> Callable[[Query], object]:
    """Return the work that is timed for reference, which clusters the same points whatever the query."""
    from sklearn.cluster import AgglomerativeClustering

    points = np.random.default_rng(0).normal(size=(50, 32)).astype(np.float32)
    return lambda _: AgglomerativeClustering(n_clusters=5).fit(points)


def _seconds_each(work: Callable[[Query], object], queries: Sequence[Query]) -> list[float]:
    seconds = []
    for query in queries:
        start = perf_counter()
        work(query)
        seconds.append(perf_counter() - start)
    return seconds


def _latency_by_step(engine: Responder, queries: Sequence[Query]) -> dict[str, Latency]:
    """Time each step of the `queries`. This takes a pass of its own, since the two networks must then run apart."""
    seconds_by_step: dict[str, list[float]] = defaultdict(list)
    step_start = 0.0

    def end_step(step: str) -> None:
        nonlocal step_start
        seconds_by_step[step].append(perf_counter() - step_start)
        step_start = perf_counter()

    for query in queries:
        step_start = perf_counter()
        engine.answer(query, end_step)
    return {step: latency(seconds) for step, seconds in seconds_by_step.items()}
