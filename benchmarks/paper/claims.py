"""The paper's tables on one log: python -m benchmarks.paper.claims LOG

Each model is fitted once, on the sequences of section 4.1. The held-out sequences' second halves are then ranked
against 50 sampled items, as in the paper, and against the whole catalogue.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from benchmarks.paper import rivals
from benchmarks.results import Kept, Row, digest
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
from training.fitting.fit import Builder, Means, fit
from training.models import build_model
from training.models.mip_paper import PaperMipModel
from training.settings import Preset, choose_settings, override

MIP = "MIP, preset `paper`"


@dataclass(frozen=True)
class Variant:
    changes: tuple[str, ...] = ()
    build: Builder = build_model
    preset: Preset = "paper"
    seed: int = 0


def _first_stage(*arguments: object) -> PaperMipModel:
    model = build_model(*arguments)
    model.stages, model.begin = (None,), lambda stage: None
    model.weigher.learned.zero_()
    return model


TABLE_4 = {
    MIP: Variant(),
    "MIP, preset `default`": Variant(preset="default"),
    "PinText2": Variant(build=rivals.pintext2),
    "TiSASRec-style": Variant(build=rivals.tisasrec),
}
ABLATIONS = {
    "another seed": Variant(seed=1),
    "a third seed": Variant(seed=2),
    "first stage alone": Variant(build=_first_stage),
    "joint training": Variant(("training=joint",)),
    **{f"triplet loss, α = {margin}": Variant(("loss=triplet", f"margin={margin}")) for margin in (0.2, 0.5, 0.8)},
    "no times, no positions": Variant(("time_encoding=none", "positions=false")),
    "positions alone": Variant(("time_encoding=none",)),
    "times alone": Variant(("positions=false",)),
    **{f"{name} times": Variant((f"time_encoding={name}",)) for name in ("one-hot", "two-hot")},
}
QUERIES = {
    "equal weights": Query(weights="equal"),
    "decayed weights": Query(weights="decay"),
    **{f"Ward, {count} interests": Query(interests=count) for count in (1, 8, 10)},
    "every event an interest": Query(interests=50),
    **{
        f"{method}, {count} interests": Query(clustering=method, interests=count)
        for method in ("kmeans", "spectral", "birch")
        for count in (5, 10)
    },
    "dbscan": Query(clustering="dbscan"),
}


def figures(engine: Engine, cases: list[Case], query: Query) -> Row:
    asked = [(history._replace(query=query), items) for history, items in cases]
    batches = engine.batches(history for history, _ in asked)
    lists = stack_lists((rows for batch in batches for rows in select(batch).rows), len(cases), query.k)
    return _row(engine.scores(asked), lists, cases)


def popular_figures(data: Dataset, cases: list[Case]) -> Row:
    counts = data.histories.popularity(len(data.catalogue))
    order = np.argsort(-counts, kind="stable")
    lists = np.array([order[~np.isin(order, history.items)][: Query().k] for history, _ in cases])
    return _row((counts[items] for _, items in cases), lists, cases)


def _row(scores: Iterable[np.ndarray], lists: np.ndarray, cases: list[Case]) -> Row:
    whole = mean_of(hits_of(lists, [np.unique(items[:HALF]) for _, items in cases]).recall)
    return {name: round(estimate.value, 4) for name, estimate in (sampled_figures(scores) | {"whole": whole}).items()}


def variant_rows(name: str, variant: Variant, data: Dataset, cases: list[Case], changes: list[str]) -> Iterator[Row]:
    settings = choose_settings("mip", variant.preset, data.profile(), variant.seed)
    run = fit(data, override(settings, [*changes, *variant.changes]), means=Means(build=variant.build))
    engine = run.engine()
    yield {"row": name, "steps": run.outcome.steps} | figures(engine, cases, Query())
    if name == MIP:
        yield {"row": "PinnerSage"} | figures(rivals.pinnersage(engine), cases, Query(weights="decay"))
        yield from ({"row": row} | figures(engine, cases, query) for row, query in QUERIES.items())


app = make_app(__doc__)


@app.command()
@grouped
def main(
    source: Source,
    kept: Kept,
    table_4: Annotated[bool, Option("--table-4", help="Only the models, without the ablations.")] = False,
    held: Annotated[float, Option(min=0.05, max=0.5, help="The share of sequences to hold out.")] = 0.1,
    changes: Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="For every fit.")] = None,
) -> None:
    data = load_dataset(source)[0]
    past, cases = paper_cases(data, 0, held)
    data, results = replace(data, histories=past), kept.results("claims")
    key = {"log": Path(source.log).name, "digest": digest(past.items, past.times), "set": changes or []}
    rows = {}
    for name, variant in (TABLE_4 if table_4 else TABLE_4 | ABLATIONS).items():
        made = results.once(key | {"fit": name}, partial(variant_rows, name, variant, data, cases, changes or []))
        rows |= {row["row"]: row for row in made}
    rows["popularity"] = popular_figures(data, cases)
    order = [*TABLE_4, "PinnerSage", "popularity", *([] if table_4 else [*ABLATIONS, *QUERIES])]
    print(f"{len(past):,} sequences to fit on, and {len(cases):,} held out\n")
    print_markdown(
        ["", "AUC", "Recall@50 of 100", "nDCG@50 of 100", "Recall@50, whole catalogue"],
        ([name, *(f"{rows[name][key]:.3f}" for key in ("auc", "recall@50", "ndcg@50", "whole"))] for name in order),
    )


if __name__ == "__main__":
    run_app(app)
