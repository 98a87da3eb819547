"""How the cost of fitting, exporting and serving grows from 100,000 items to a million.

    python -m benchmarks.scale

Each log is generated, with 20 events for each item. It is fitted for one pass, which is as many steps as draw one
target for each event. Each stage has a process of its own, so that its peak memory can be told. Every time but a
query's is in CPU seconds, and only hnswlib has more than one thread.

The command exits with status 1 if a figure is beyond its bound.
"""

import math
import resource
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from time import process_time
from typing import Annotated, NamedTuple, TypeVar

import numpy as np
from typer import Exit, Option

from benchmarks.commands import ONE_THREAD, WORK, run_command
from benchmarks.generated import large_log
from benchmarks.results import ResultFlags, Results, Row
from benchmarks.tables import print_markdown
from benchmarks.timing import cycling, time_in_turns
from retrieval.index import ExactIndex
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.support.console import grouped, make_app, run_app
from training.evaluation.metrics import served_lists
from training.settings import Mip, Schedule

Result = TypeVar("Result")


class Line(NamedTuple):
    """One line of the table, with the most times that its figure may grow."""

    label: str
    number_format: str
    most_growth: float | None = None


_LINES = {
    "reading": Line("Reading, s", ".0f", most_growth=15),
    "pass": Line("A training pass, s", ".0f", most_growth=15),
    "fit": Line("The whole fit, s", ".0f"),
    "export": Line("Export, s", ".0f"),
    "gigabytes": Line("Peak memory of any stage, GB", ".1f"),
    "bundle": Line("Bundle, GB", ".2f"),
    "p50": Line("Query p50, ms", ".2f", most_growth=1.5),
    "ef": Line("`ef`", ".0f"),
    "found": Line("Share of the exact answer found", ".3f"),
}
_EVENTS_PER_ITEM = 20
_MOST_GIGABYTES = 12
_LEAST_FOUND = 0.95

app = make_app(__doc__)


@app.command()
@grouped
def main(
    result_flags: ResultFlags,
    items: Annotated[int, Option(min=2000, help="The smaller log's items. The larger has ten times that.")] = 100_000,
) -> None:
    """Fit, export and query models of two generated logs, and compare what they cost."""
    results = result_flags.open("scale")
    small = _measure(results, items)
    large = _measure(results, 10 * items)
    rows = []
    within_bounds = large["gigabytes"] <= _MOST_GIGABYTES and min(small["found"], large["found"]) >= _LEAST_FOUND
    for name, line in _LINES.items():
        growth = large[name] / small[name] if small[name] else math.nan
        figures = [format(small[name], line.number_format), format(large[name], line.number_format)]
        rows.append([line.label, *figures, f"{growth:.1f}", f"{line.most_growth or ''}"])
        if line.most_growth is not None and growth > line.most_growth:
            within_bounds = False
    print_markdown(["", f"{items:,} items", f"{10 * items:,} items", "Growth", "At most"], rows)
    if not within_bounds:
        raise Exit(1)


def _measure(results: Results, item_count: int) -> Row:
    """Return the figures for one size of log, running the stages that the `results` lack."""
    folder = WORK / "scale" / str(item_count)
    (fitting,) = results.once({"items": item_count, "stage": "fitting"}, partial(_fitting_rows, folder, item_count))
    (serving,) = results.once({"items": item_count, "stage": "serving"}, partial(_serving_rows, folder))
    return fitting | serving | {"gigabytes": max(fitting["gigabytes"], serving["gigabytes"])}


def _fitting_rows(folder: Path, item_count: int) -> list[Row]:
    event_count = item_count * _EVENTS_PER_ITEM
    targets_in_step = Schedule().batch * Mip().targets
    steps = math.ceil(event_count / targets_in_step)
    folder.mkdir(parents=True, exist_ok=True)
    log = _in_new_process(partial(large_log, folder / "log.csv", item_count, event_count))
    reading = run_command("retrieval-train", "inspect", log, environment=ONE_THREAD)
    figures = _in_new_process(partial(_time_fit, log, folder / "run", steps))
    figures["reading"] = reading.cpu_seconds
    figures["gigabytes"] = max(figures["gigabytes"], reading.peak_gigabytes)
    return [_rounded(figures)]


def _serving_rows(folder: Path) -> list[Row]:
    bundle = folder / "bundle"
    flags = ["--run", folder / "run", "--out", bundle, "--search=hnsw"]
    export = run_command("retrieval-export", *flags, environment=ONE_THREAD)
    figures = _in_new_process(partial(_time_queries, bundle))
    figures["export"] = export.cpu_seconds
    figures["gigabytes"] = export.peak_gigabytes
    figures["bundle"] = sum(file.stat().st_size for file in bundle.iterdir()) / 1e9
    return [_rounded(figures)]


def _time_fit(log: Path, run: Path, steps: int) -> Row:
    """Fit as `retrieval-train fit` does, noting when each step ends."""
    # These are imported here, so that the other stages' processes do not hold torch in memory.
    import torch

    from training.data.loading import load_dataset
    from training.data.source import Source
    from training.fitting.fit import FitContext, fit
    from training.fitting.progress import Progress, Watcher
    from training.settings import choose_settings, override

    step_ends: list[float] = []

    class Stopwatch(Watcher):
        def stepped(self, progress: Progress, loss: float, last_step: int) -> None:
            step_ends.append(process_time())

    torch.set_num_threads(1)
    start = process_time()
    data, _ = load_dataset(Source(log))
    settings = choose_settings("mip", "default", data.profile())
    settings = override(settings, [f"steps={steps}", "last_pass=0.02", "patience=99"])
    fit(data, settings, run, FitContext(device="cpu", watcher=Stopwatch()))
    return {
        "pass": step_ends[steps - 1] - step_ends[0],
        "fit": process_time() - start,
        "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }


def _time_queries(bundle: Path) -> Row:
    """Time queries through the graph, and compare their lists with those of an exact search.

    The users are drawn with another seed than those on whom the export chose `ef`.
    """
    engine = open_engine(bundle, "cpu")
    histories = engine.bundle.histories
    users = np.random.default_rng(1).permutation(len(histories))[:1000]

    exact_bundle = replace(engine.bundle, index=ExactIndex(engine.bundle.index.vectors))
    exact_lists = served_lists(replace(engine, bundle=exact_bundle), users[:500], Query())
    graph_lists = served_lists(engine, users[:500], Query())
    shares_found = [np.isin(exact, listed).mean() for exact, listed in zip(exact_lists, graph_lists, strict=True)]

    queries = [Query(user=user) for user in histories.users.take(users)]
    timings = time_in_turns({"query": cycling(engine.answer, queries)}, rounds=9)
    return {"found": np.mean(shares_found), "p50": timings["query"].p50, "ef": engine.bundle.index.breadth.ef}


def _in_new_process(work: Callable[[], Result]) -> Result:
    with get_context("spawn").Pool(1) as pool:
        return pool.apply(work)


def _rounded(figures: Row) -> Row:
    return {name: round(float(value), 4) for name, value in figures.items()}


if __name__ == "__main__":
    run_app(app)
