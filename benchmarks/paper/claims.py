"""The tables of the MIP paper, on one log.

    python -m benchmarks.paper.claims ratings.csv --held 0.25 --set batch=32 --set check_every=50 --set steps=800
    python -m benchmarks.paper.claims LOG --table-4

Each model is fitted once, on the sequences of section 4.1. The held-out sequences' second halves are then ranked
against 50 sampled items, as in the paper, and against the whole catalogue.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from benchmarks.paper import rivals
from benchmarks.results import ResultFlags, Row, digest
from benchmarks.tables import print_markdown
from retrieval.engine import Engine
from retrieval.pipeline.select import select
from retrieval.query import Query
from retrieval.support.console import grouped, make_app, run_app
from training.data.dataset import Dataset
from training.data.loading import load_dataset
from training.data.source import Source
from training.evaluation.metrics import hits_of, mean_of, stack_lists
from training.evaluation.sequences import HALF, Case, paper_cases, sampled_figures
from training.fitting.fit import Builder, FitContext, fit
from training.models import build_model
from training.settings import Preset, choose_settings, override

_PAPER = "MIP, preset `paper`"
_PINNERSAGE = "PinnerSage"
_POPULARITY = "popularity"


@dataclass(frozen=True)
class Variant:
    """One model to fit: a `preset` with some `changes` to its settings, made by `build`."""

    changes: tuple[str, ...] = ()
    build: Builder = build_model
    preset: Preset = "paper"
    seed: int = 0


_TABLE_4 = {
    _PAPER: Variant(),
    "MIP, preset `default`": Variant(preset="default"),
    "PinText2": Variant(build=rivals.pintext2),
    "TiSASRec-style": Variant(build=rivals.tisasrec),
}
_ABLATIONS = {
    "another seed": Variant(seed=1),
    "a third seed": Variant(seed=2),
    "first stage alone": Variant(build=rivals.first_stage_alone),
    "joint training": Variant(changes=("training=joint",)),
    "triplet loss, α = 0.2": Variant(changes=("loss=triplet", "margin=0.2")),
    "triplet loss, α = 0.5": Variant(changes=("loss=triplet", "margin=0.5")),
    "triplet loss, α = 0.8": Variant(changes=("loss=triplet", "margin=0.8")),
    "no times, no positions": Variant(changes=("time_encoding=none", "positions=false")),
    "positions alone": Variant(changes=("time_encoding=none",)),
    "times alone": Variant(changes=("positions=false",)),
    "one-hot times": Variant(changes=("time_encoding=one-hot",)),
    "two-hot times": Variant(changes=("time_encoding=two-hot",)),
}
_QUERIES = {
    "equal weights": Query(weights="equal"),
    "decayed weights": Query(weights="decay"),
    "Ward, 1 interests": Query(interests=1),
    "Ward, 8 interests": Query(interests=8),
    "Ward, 10 interests": Query(interests=10),
    "every event an interest": Query(interests=50),
    "kmeans, 5 interests": Query(clustering="kmeans", interests=5),
    "spectral, 5 interests": Query(clustering="spectral", interests=5),
    "birch, 5 interests": Query(clustering="birch", interests=5),
    "dbscan": Query(clustering="dbscan"),
}
"""The ablations that need no fit of their own. Each is put to the model of preset `paper`."""
_COLUMNS = {
    "AUC": "auc",
    "Recall@50 of 100": "recall@50",
    "nDCG@50 of 100": "ndcg@50",
    "Recall@50, whole catalogue": "whole",
}

app = make_app(__doc__)


@app.command()
@grouped
def main(
    source: Source,
    result_flags: ResultFlags,
    table_4: Annotated[bool, Option("--table-4", help="Compare only the models, without the ablations.")] = False,
    held: Annotated[float, Option(min=0.05, max=0.5, help="The share of sequences to hold out.")] = 0.1,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting of every fit. May be repeated.")
    ] = None,
) -> None:
    """Compare MIP with the paper's rivals and ablations, under the paper's protocol."""
    changes = changes or []
    data, _ = load_dataset(source)
    past, cases = paper_cases(data, seed=0, share=held)
    data = replace(data, histories=past)

    variants = dict(_TABLE_4)
    row_names = [*_TABLE_4, _PINNERSAGE, _POPULARITY]
    if not table_4:
        variants |= _ABLATIONS
        row_names += [*_ABLATIONS, *_QUERIES]

    results = result_flags.open("claims")
    key = {"log": Path(source.log).name, "digest": digest(past.items, past.times), "set": changes}
    figures = {_POPULARITY: _popularity_figures(data, cases)}
    for name, variant in variants.items():
        rows = results.once(key | {"fit": name}, partial(_fit_and_score, name, variant, data, cases, changes))
        figures |= {row["row"]: row for row in rows}

    table = []
    for name in row_names:
        cells = [f"{figures[name][field]:.3f}" for field in _COLUMNS.values()]
        table.append([name, *cells])
    print(f"{len(past):,} sequences to fit on, and {len(cases):,} held out\n")
    print_markdown(["", *_COLUMNS], table)


def _fit_and_score(name: str, variant: Variant, data: Dataset, cases: list[Case], changes: list[str]) -> list[Row]:
    """Return the `variant`'s row. Preset `paper` also gives the rows of PinnerSage and of the other queries."""
    settings = choose_settings("mip", variant.preset, data.profile(), variant.seed)
    settings = override(settings, [*changes, *variant.changes])
    run = fit(data, settings, context=FitContext(build=variant.build))
    engine = run.engine()
    rows = [{"row": name, "steps": run.outcome.steps} | _model_figures(engine, cases, Query())]
    if name == _PAPER:
        rows.append({"row": _PINNERSAGE} | _model_figures(rivals.pinnersage(engine), cases, Query(weights="decay")))
        for query_name, query in _QUERIES.items():
            rows.append({"row": query_name} | _model_figures(engine, cases, query))
    return rows


def _model_figures(engine: Engine, cases: list[Case], query: Query) -> Row:
    asked = [(history._replace(query=query), candidates) for history, candidates in cases]
    lists = []
    for batch in engine.batches(history for history, _ in asked):
        lists.extend(select(batch).rows)
    return _figures(engine.scores(asked), stack_lists(lists, len(cases), query.k), cases)


def _popularity_figures(data: Dataset, cases: list[Case]) -> Row:
    counts = data.histories.popularity(len(data.catalogue))
    by_popularity = np.argsort(-counts, kind="stable")
    scores = []
    lists = []
    for history, candidates in cases:
        scores.append(counts[candidates])
        unseen = by_popularity[~np.isin(by_popularity, history.items)]
        lists.append(unseen[: Query().k])
    return _figures(scores, np.array(lists), cases)


def _figures(scores: Iterable[np.ndarray], lists: np.ndarray, cases: list[Case]) -> Row:
    """Return the figures of the `scores` of each case's candidates, and of `lists` `[cases, k]` from the catalogue."""
    positives = [np.unique(candidates[:HALF]) for _, candidates in cases]
    estimates = sampled_figures(scores) | {"whole": mean_of(hits_of(lists, positives).recall)}
    return {name: round(estimate.value, 4) for name, estimate in estimates.items()}


if __name__ == "__main__":
    run_app(app)
