"""Latency at batch size 1, as in the MIP paper's appendix A.3, and throughput under load."""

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

_WARM_UP = 50
_ROUNDS = 10
_DISTINCT = 1000
WARD = "scikit-learn's Ward alone, 50 × 32"


class Latency(Struct, frozen=True):
    """In milliseconds."""

    p50: float
    p95: float
    p99: float
    mean: float
    std: float


class Load(Struct, frozen=True):
    concurrency: int
    per_second: float
    p99: float


class PathFigures(Struct, frozen=True):
    """`steps` is empty for the ensemble, whose steps a client cannot see."""

    steps: dict[str, Latency]
    whole: Latency
    load: list[Load]


class Bench(Struct, frozen=True):
    queries: int
    paths: dict[str, PathFigures]
    scikit_learn_ward: Latency


def open_engines(place: Place) -> dict[str, Responder]:
    """Each path that the flags allow and, once the store has been written to, the first again without it."""
    from retrieval.engine import Engine

    engines = {path: place.open(path) for path in place.paths}
    local = engines.get(IN_PROCESS)
    if isinstance(local, Engine) and local.live is not None and local.live.backend.look()[0].id:
        engines[f"{IN_PROCESS}, no store"] = replace(local, live=None)
    return engines


def sample_queries(engine: Responder, template: Query) -> list[Query]:
    """Real users where their ids are at hand. Otherwise, histories drawn from the popular items."""
    draw, users = random.Random(0), engine.users()
    if users is not None:
        return [structs.replace(template, user=user) for user in draw.sample(users, min(len(users), _DISTINCT))]
    popular = [item.item for item in engine.answer(Query(k=1000)).items]
    return [structs.replace(template, history=draw.choices(popular, k=50)) for _ in range(_DISTINCT)]


def measure(engines: dict[str, Responder], queries: Sequence[Query], count: int, concurrencies: Sequence[int]) -> Bench:
    """The paths and the reference take turns, so that a busy spell on the machine slows them alike."""
    from sklearn.cluster import AgglomerativeClustering

    points = np.random.default_rng(0).normal(size=(50, 32)).astype(np.float32)
    timed: dict[str, Callable[[Query], object]] = {name: engine.answer for name, engine in engines.items()}
    timed[WARD] = lambda _: AgglomerativeClustering(n_clusters=5).fit(points)
    seconds: dict[str, list[float]] = {name: [] for name in timed}
    chosen = list(islice(cycle(queries), count))
    for work in timed.values():
        for query in islice(cycle(queries), _WARM_UP):
            work(query)
    for turn in range(_ROUNDS):
        for name, work in timed.items():
            seconds[name] += _seconds_each(work, chosen[turn::_ROUNDS])
    paths = {}
    for name, engine in engines.items():
        loads = [under_load(engine, chosen, level) for level in concurrencies]
        paths[name] = PathFigures(_by_step(engine, chosen), latency(seconds[name]), loads)
    return Bench(count, paths, latency(seconds[WARD]))


def under_load(engine: Responder, queries: Sequence[Query], concurrency: int) -> Load:
    """What an `engine` does with these `queries` from `concurrency` callers, each of whom waits for every answer."""
    shares = [queries[caller::concurrency] for caller in range(concurrency)]
    with ThreadPoolExecutor(concurrency) as pool:
        start = perf_counter()
        by_caller = list(pool.map(partial(_seconds_each, engine.answer), shares))
        per_second = len(queries) / (perf_counter() - start)
    return Load(concurrency, per_second, latency(list(chain(*by_caller))).p99)


def latency(seconds: Sequence[float]) -> Latency:
    values = np.array(seconds) * 1000
    p50, p95, p99 = np.percentile(values, [50, 95, 99]).tolist()
    return Latency(p50, p95, p99, float(values.mean()), float(values.std()))


def show_bench(bench: Bench) -> None:
    rows = []
    for name, path in bench.paths.items():
        rows += [(f"{name}: whole query", path.whole), *((f"  {step}", own) for step, own in path.steps.items())]
    rows.append((WARD, bench.scikit_learn_ward))
    say(f"Milliseconds at batch size 1, over {bench.queries:,} queries", style="bold")
    lines = []
    for name, times in rows:
        cells = [f"{milliseconds:.3f}" for milliseconds in structs.astuple(times)]
        lines.append([name, *cells])
    print_table(["", *Latency.__struct_fields__], lines)
    say()
    say("Under load", style="bold")
    loads = ((name, load) for name, path in bench.paths.items() for load in path.load)
    print_table(
        ["", "concurrency", "queries/s", "p99 ms"],
        ([name, str(load.concurrency), f"{load.per_second:,.0f}", f"{load.p99:.2f}"] for name, load in loads),
    )


def _seconds_each(work: Callable[[Query], object], queries: Sequence[Query]) -> list[float]:
    seconds = []
    for query in queries:
        start = perf_counter()
        work(query)
        seconds.append(perf_counter() - start)
    return seconds


def _by_step(engine: Responder, queries: Sequence[Query]) -> dict[str, Latency]:
    """The steps are timed in a pass of their own, since the two networks must then run apart."""
    seconds: dict[str, list[float]] = defaultdict(list)
    last = 0.0

    def done(step: str) -> None:
        nonlocal last
        seconds[step].append(perf_counter() - last)
        last = perf_counter()

    for query in queries:
        last = perf_counter()
        engine.answer(query, done)
    return {step: latency(values) for step, values in seconds.items()}
