"""How cost grows from 100,000 items to a million: python -m benchmarks.scale

Times but a query's are CPU seconds. Only hnswlib has more than one thread.
A pass is as many steps as draw one target for each event.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from time import process_time
from typing import Annotated, Any

import numpy as np
from typer import Option

from benchmarks.commands import ONE_THREAD, WORK, command
from benchmarks.generated import large_log
from benchmarks.results import Kept, Results, Row
from benchmarks.tables import print_markdown
from benchmarks.timing import in_turns
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.support.console import grouped, make_app, run_app
from training.settings import Mip, Schedule

EVENTS_PER_ITEM = 20
LINES = {
    "reading": ("Reading, s", ".0f", 15),
    "pass": ("A training pass, s", ".0f", 15),
    "step": ("A training step, ms", ".0f", 2),
    "fit": ("The whole fit, s", ".0f", None),
    "export": ("Export, s", ".0f", None),
    "gigabytes": ("Peak memory of any stage, GB", ".1f", None),
    "bundle": ("Bundle, GB", ".2f", None),
    "p50": ("Query p50, ms", ".2f", 1.5),
    "ef": ("`ef`", ".0f", None),
    "found": ("Share of the exact answer found", ".3f", None),
    "recall": ("Validation recall@50", ".3f", None),
    "popularity": ("The same for popularity", ".3f", None),
}
MOST_GIGABYTES, LEAST_FOUND = 12, 0.95


def fit_for_a_pass(log: Path, run: Path, steps: int) -> Row:
    """As `fit` does it, with a watch on each step."""
    import resource

    import torch

    from training.data.loading import load_dataset
    from training.data.source import Source
    from training.fitting.fit import Means, fit
    from training.fitting.progress import Progress, Watcher
    from training.settings import choose_settings, override

    class Stopwatch(Watcher):
        def stepped(self, progress: Progress, loss: float, last_step: int) -> None:
            ends.append(process_time())

    torch.set_num_threads(1)
    start, ends, data = process_time(), [], load_dataset(Source(log))[0]
    settings = override(
        choose_settings("mip", "default", data.profile()), [f"steps={steps}", "last_pass=0.02", "patience=99"]
    )
    outcome = fit(data, settings, run, Means("cpu", Stopwatch())).outcome
    every = settings.schedule.check_every
    seconds = np.diff(ends[:steps])[np.arange(1, steps) % every > 0]  # A check and a checkpoint precede the others.
    return {
        "pass": ends[steps - 1] - ends[0],
        "step": 1000 * seconds.mean(),
        "fit": process_time() - start,
        "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "recall": outcome.model,
        "popularity": outcome.popularity,
    }


def serving_figures(bundle: Path) -> Row:
    """On users drawn apart from those on whom export chose `ef`."""
    from dataclasses import replace

    from retrieval.index import ExactIndex
    from training.evaluation.metrics import served_lists

    served = open_engine(bundle, "cpu")
    histories = served.bundle.histories
    users = np.random.default_rng(1).permutation(len(histories))[:1000]
    exact = replace(served, bundle=replace(served.bundle, index=ExactIndex(served.bundle.index.vectors)))
    true, own = (served_lists(engine, users[:500], Query()) for engine in (exact, served))
    found = [np.isin(*pair).mean() for pair in zip(true, own, strict=True)]
    queries = [Query(user=user) for user in histories.users.take(users)]
    timed = in_turns({"query": lambda number: served.answer(queries[number % len(queries)])}, rounds=9)
    return {"found": np.mean(found), "p50": timed["query"].p50, "ef": served.bundle.index.breadth.ef}


def _rounded(row: Row) -> list[Row]:
    return [{name: round(float(value), 4) for name, value in row.items()}]


def _apart(work: Callable[..., Any], *arguments: object) -> Any:
    with get_context("spawn").Pool(1) as process:
        return process.apply(work, arguments)


def fitting(folder: Path, items: int) -> list[Row]:
    steps = math.ceil(items * EVENTS_PER_ITEM / (Schedule().batch * Mip().targets))
    folder.mkdir(parents=True, exist_ok=True)
    log = _apart(large_log, folder / "log.csv", items, items * EVENTS_PER_ITEM)
    reading = command("retrieval-train", "inspect", log, environment=ONE_THREAD)
    row = _apart(fit_for_a_pass, log, folder / "run", steps)
    return _rounded(row | {"reading": reading.core_seconds, "gigabytes": max(row["gigabytes"], reading.gigabytes)})


def serving(folder: Path) -> list[Row]:
    bundle = folder / "bundle"
    export = command(
        "retrieval-export", "--run", folder / "run", "--out", bundle, "--search=hnsw", environment=ONE_THREAD
    )
    size = sum(file.stat().st_size for file in bundle.iterdir()) / 1e9
    costs = {"export": export.core_seconds, "gigabytes": export.gigabytes, "bundle": size}
    return _rounded(_apart(serving_figures, bundle) | costs)


def measure(results: Results, items: int) -> Row:
    folder = WORK / "scale" / str(items)
    (fitted,) = results.once({"items": items, "stage": "fitting"}, partial(fitting, folder, items))
    (served,) = results.once({"items": items, "stage": "serving"}, partial(serving, folder))
    return fitted | served | {"gigabytes": max(fitted["gigabytes"], served["gigabytes"])}


app = make_app(__doc__)


@app.command()
@grouped
def main(kept: Kept, items: Annotated[int, Option(min=2000, help="Of the smaller log.")] = 100_000) -> None:
    small, large = (measure(kept.results("scale"), count) for count in (items, 10 * items))
    print_markdown(
        ["", f"{items:,} items", f"{10 * items:,} items", "Growth", "At most"],
        (
            [
                label,
                format(small[name], form),
                format(large[name], form),
                f"{large[name] / (small[name] or math.nan):.1f}",
                f"{most or ''}",
            ]
            for name, (label, form, most) in LINES.items()
        ),
    )
    grown = any(most and large[name] > most * small[name] for name, (_, _, most) in LINES.items())
    sys.exit(int(grown or large["gigabytes"] > MOST_GIGABYTES or min(small["found"], large["found"]) < LEAST_FOUND))


if __name__ == "__main__":
    run_app(app)
