"""A fitted run on what came after its log, and what its parts add: python -m benchmarks.cut_in_time --help"""

import csv
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.tables import print_markdown
from retrieval import Recommender
from retrieval.engine import Engine
from retrieval.model.plan import NETWORK_ALONE, TRENDS_ALONE
from retrieval.query import Query
from retrieval.signals import SIGNALS
from retrieval.signals.network import Network
from retrieval.signals.protocol import Signal
from retrieval.support.console import make_app, run_app
from training.data.splits import Split
from training.evaluation.metrics import hits_of, served_lists
from training.evaluation.rules import rule_lists
from training.run import Run
from training.signals.evidence import Evidence
from training.signals.gains import learn_gains

app = make_app(__doc__)
_K = 50
_VISIT_K = 20
_LENGTHS = {"Under 12 events": (0, 12), "12 to 49": (12, 50), "50 to 199": (50, 200), "200 or more": (200, np.inf)}


@app.command()
def readers(run: Path, later: Path) -> None:
    """Recall@50 of the events in LATER, a CSV file with `user` and `item`, by the length of each user's history.

    For the rows with other gains, each half of the users gets gains that are learned on the other half.
    """
    fitted = Run.load(run)
    engine = fitted.engine()
    split = _split_of(fitted, later)
    alone = replace(engine, bundle=engine.bundle.with_gains(NETWORK_ALONE))
    no_search = replace(engine, bundle=engine.bundle.with_gains(fitted.plan.gains, fetch=(0, 0, 0)))
    used = [kind for kind in SIGNALS if kind.name in fitted.plan.gains.signals]
    counted = [kind for kind in used if kind is not Network]
    lists = {
        "As served": served_lists(engine, split.users, Query(k=_K)),
        "As served, with one interest": served_lists(engine, split.users, Query(k=_K, interests=1)),
        "Gains learned on these days": _with_other_gains(engine, used, split),
        "… without the network's candidates": _with_other_gains(no_search, used, split),
        "… without the network's score": _with_other_gains(engine, counted, split),
        "… without either": _with_other_gains(no_search, counted, split),
        "The network alone": served_lists(alone, split.users, Query(k=_K)),
        "The network alone, with one interest": served_lists(alone, split.users, Query(k=_K, interests=1)),
    }
    lists |= rule_lists(split, _K, fitted.settings.aims, fitted.plan.horizon or np.inf)

    lengths = split.past.lengths()[split.users]
    groups = {"All": lengths >= 0} | {
        name: (low <= lengths) & (lengths < high) for name, (low, high) in _LENGTHS.items()
    }
    groups = {name: members for name, members in groups.items() if members.any()}
    rows = []
    for name, items in lists.items():
        recalls = hits_of(items, split.wanted).recall
        rows.append([name, *(f"{recalls[members].mean():.3f}" for members in groups.values())])
    print_markdown(["Recall@50", *(f"{name} ({members.sum():,})" for name, members in groups.items())], rows)


@app.command()
def visits(bundle: Path, later: Path) -> None:
    """Hit rate and MRR at 20 on LATER, a CSV file with each visit's `history`, joined by bars, and its next `item`."""
    recommender = Recommender.load(bundle, store="none")
    reciprocal_ranks = []
    is_repeat = []
    with later.open(newline="", encoding="utf-8") as file:
        for case in csv.DictReader(file):
            history = case["history"].split("|")
            answer = recommender.recommend(history=history, k=_VISIT_K, include_seen=True)
            ranks = {listed.item: rank for rank, listed in enumerate(answer.items, 1)}
            reciprocal_ranks.append(1 / ranks.get(case["item"], np.inf))
            is_repeat.append(case["item"] in history)
    is_hit = np.array(reciprocal_ranks) > 0
    figures = [is_hit.mean(), np.mean(reciprocal_ranks), is_hit[is_repeat].mean(), is_hit[np.invert(is_repeat)].mean()]
    print_markdown(["Hit rate", "MRR", "Of repeats", "Of new items"], [[f"{figure:.3f}" for figure in figures]])


def _split_of(run: Run, later: Path) -> Split:
    """The run's whole log as the past. Users whom it lacks are left out, and items that it lacks are misses."""
    items_by_user = defaultdict(set)
    with later.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            items_by_user[row["user"]].add(row["item"])
    users = run.data.histories.users.find(list(items_by_user))
    found = [run.data.catalogue.ids.find(sorted(items)) for items in items_by_user.values()]
    wanted = [np.where(rows >= 0, rows, len(run.data.catalogue)) for rows in found]
    return Split(run.data.histories, users, wanted).only(np.flatnonzero(users >= 0))


def _with_other_gains(engine: Engine, kinds: list[type[Signal]], split: Split) -> np.ndarray:
    """`[users, k]`: the lists by score, under these `kinds` of signals alone."""
    lists = np.empty((len(split.users), _K), np.int32)
    is_odd = np.arange(len(split.users)) % 2 == 1
    baseline = TRENDS_ALONE if engine.bundle.plan.trending else NETWORK_ALONE
    for teaches in (is_odd, ~is_odd):
        evidence = Evidence.gather(engine, kinds, split.only(np.flatnonzero(teaches)))
        taught = replace(engine, bundle=engine.bundle.with_gains(learn_gains(evidence, baseline, _K).gains))
        lists[~teaches] = served_lists(taught, split.users[~teaches], Query(k=_K, order="score"))
    return lists


if __name__ == "__main__":
    run_app(app)
