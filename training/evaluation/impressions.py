"""Ranking impressions, measured as MIND's official script does: each impression by itself, and then the mean."""

from collections.abc import Iterable, Iterator

import numpy as np

from retrieval.engine import Engine
from retrieval.pipeline.history import History
from retrieval.tables.behaviors import Impressions
from training.data.dataset import Dataset
from training.data.impressions import labels
from training.evaluation import baselines
from training.evaluation.figures import Estimate, Figures
from training.evaluation.metrics import mean_of

_METRICS = ("auc", "mrr", "ndcg@5", "ndcg@10")


def served_scores(engine: Engine, shown: Impressions) -> Iterator[np.ndarray]:
    return engine.scores((History.of(shown.history(n)), shown.candidates[n]) for n in range(len(shown)))


def compare_on_impressions(engine: Engine, data: Dataset, shown: Impressions, quick: bool = False) -> Figures:
    """The model, and the baselines that its histories give."""
    figures = {"model": impression_figures(served_scores(engine, shown), shown)}
    for name, scorer in baselines.scorers(engine.bundle.histories, data, quick):
        scores = (scorer(shown.history(number), shown.candidates[number]) for number in range(len(shown)))
        figures[name] = impression_figures(scores, shown)
    return figures


def impression_figures(scores: Iterable[np.ndarray], shown: Impressions) -> dict[str, Estimate]:
    """Each impression must hold a click and an item that was passed over."""
    random = np.random.default_rng(0)
    table = np.array([_figures(own, labels(shown)[number], random) for number, own in enumerate(scores)])
    return {name: mean_of(column) for name, column in zip(_METRICS, table.T, strict=True)}


def _figures(scores: np.ndarray, clicked: np.ndarray, random: np.random.Generator) -> tuple[float, ...]:
    # The script reads ranks, which have no ties. The file's order may give the labels away, so chance decides.
    ranks = np.flatnonzero(clicked[np.lexsort((random.random(len(scores)), -scores))]) + 1
    ideal = np.arange(len(ranks)) + 1
    auc = 1 - (ranks - ideal).mean() / (len(scores) - len(ranks))
    ndcgs = (_gain(ranks, depth) / _gain(ideal, depth) for depth in (5, 10))
    return auc, (1 / ranks).mean(), *ndcgs


def _gain(ranks: np.ndarray, depth: int) -> float:
    return (1 / np.log2(ranks[ranks <= depth] + 1)).sum()
