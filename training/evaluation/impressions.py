"""Ranking impressions, measured as MIND's official script does: each impression by itself, and then the mean.

MIND is Microsoft's dataset of news. An impression's *candidates* are the items that it showed.
"""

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
    """Yield, for each impression that was `shown`, the `engine`'s scores of its candidates."""
    return engine.scores((History.of(shown.history(n)), shown.candidates[n]) for n in range(len(shown)))


def compare_on_impressions(engine: Engine, data: Dataset, shown: Impressions, quick: bool = False) -> Figures:
    """Measure a model, and the baselines that its histories give, on some impressions.

    Args:
        engine: The model.
        data: The catalogue and the features, for the baselines.
        shown: The impressions. Each must hold a click and an item that was passed over.
        quick: Whether to skip item-kNN on a large catalogue.
    """
    figures = {"model": impression_figures(served_scores(engine, shown), shown)}
    for name, scorer in baselines.scorers(engine.bundle.histories, data, quick):
        scores = (scorer(shown.history(number), shown.candidates[number]) for number in range(len(shown)))
        figures[name] = impression_figures(scores, shown)
    return figures


def impression_figures(scores: Iterable[np.ndarray], shown: Impressions) -> dict[str, Estimate]:
    """Return the mean AUC, MRR, nDCG@5 and nDCG@10 of some impressions, by name.

    Args:
        scores: For each impression, the scores of its candidates.
        shown: The impressions. Each must hold a click and an item that was passed over.
    """
    random = np.random.default_rng(0)
    clicks = labels(shown)
    table = np.array(
        [_figures(candidate_scores, clicks[number], random) for number, candidate_scores in enumerate(scores)]
    )
    return {name: mean_of(column) for name, column in zip(_METRICS, table.T, strict=True)}


def _figures(scores: np.ndarray, clicked: np.ndarray, random: np.random.Generator) -> tuple[float, ...]:
    """Return the `_METRICS` of one impression."""
    # Break ties at random. MIND's script reads ranks, which have none, and the file's order may give the labels away.
    best_first = np.lexsort((random.random(len(scores)), -scores))
    ranks = np.flatnonzero(clicked[best_first]) + 1
    ideal_ranks = np.arange(len(ranks)) + 1
    # The two ranks differ by how many unclicked items stand above a click. AUC is the share that stand below.
    auc = 1 - (ranks - ideal_ranks).mean() / (len(scores) - len(ranks))
    mrr = (1 / ranks).mean()
    ndcg_5 = _gain(ranks, depth=5) / _gain(ideal_ranks, depth=5)
    ndcg_10 = _gain(ranks, depth=10) / _gain(ideal_ranks, depth=10)
    return auc, mrr, ndcg_5, ndcg_10


def _gain(ranks: np.ndarray, depth: int) -> float:
    """Return the discounted cumulative gain of clicks at these `ranks`, from 1, within the first `depth` places."""
    return (1 / np.log2(ranks[ranks <= depth] + 1)).sum()
