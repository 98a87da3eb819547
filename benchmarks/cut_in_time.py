"""How well a fitted model finds what came after its log ended, and what its parts add.

    python -m benchmarks.cut_in_time readers RUN LATER.csv
    python -m benchmarks.cut_in_time visits BUNDLE LATER.csv

`readers` is for known users, and scores each one's list of 50 against all of their later events. `visits` is for
anonymous visits, and scores each list of 20 against the visit's next click.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument

from benchmarks.files import read_records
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

_K = 50
_VISIT_K = 20
_HISTORY_LENGTHS = {
    "All": (0, np.inf),
    "Under 12 events": (0, 12),
    "12 to 49": (12, 50),
    "50 to 199": (50, 200),
    "200 or more": (200, np.inf),
}

app = make_app(__doc__)


@app.command()
def readers(
    run: Annotated[Path, Argument(help="A run that was fitted on the events before the cut.")],
    later: Annotated[Path, Argument(help="A CSV file of the events after the cut, with `user` and `item`.")],
) -> None:
    """Measure recall@50 of the later events, by the length of each user's history, with and without each part."""
    fitted = Run.load(run)
    split = _split_after(fitted, later)
    lists = _lists_by_variant(fitted, split)
    lists |= rule_lists(split, _K, fitted.settings.aims, horizon=fitted.plan.horizon or np.inf)

    lengths = split.past.lengths()[split.users]
    groups = {}
    for name, (shortest, too_long) in _HISTORY_LENGTHS.items():
        is_member = (shortest <= lengths) & (lengths < too_long)
        if is_member.any():
            groups[f"{name} ({is_member.sum():,})"] = is_member
    rows = []
    for name, items in lists.items():
        recalls = hits_of(items, split.wanted).recall
        cells = [f"{recalls[is_member].mean():.3f}" for is_member in groups.values()]
        rows.append([name, *cells])
    print_markdown([f"Recall@{_K}", *groups], rows)


@app.command()
def visits(
    bundle: Annotated[Path, Argument(help="A bundle that was fitted on earlier visits.")],
    later: Annotated[Path, Argument(help="A CSV file of each visit's `history`, joined by bars, and next `item`.")],
) -> None:
    """Measure the hit rate and MRR at 20 of each later visit's next click."""
    recommender = Recommender.load(bundle, store="none")
    reciprocal_ranks = []
    is_repeat = []
    for visit in read_records(later):
        history = visit["history"].split("|")
        answer = recommender.recommend(history=history, k=_VISIT_K, include_seen=True)
        ranks = {listed.item: rank for rank, listed in enumerate(answer.items, 1)}
        reciprocal_ranks.append(1 / ranks.get(visit["item"], np.inf))
        is_repeat.append(visit["item"] in history)
    is_hit = np.array(reciprocal_ranks) > 0
    figures = {
        "Hit rate": is_hit.mean(),
        "MRR": np.mean(reciprocal_ranks),
        "Of repeats": is_hit[is_repeat].mean(),
        "Of new items": is_hit[np.invert(is_repeat)].mean(),
    }
    print_markdown(list(figures), [[f"{figure:.3f}" for figure in figures.values()]])


def _split_after(run: Run, later: Path) -> Split:
    """Take the run's whole log as the past. Users whom it lacks are left out, and items that it lacks are misses."""
    items_by_user = defaultdict(set)
    for event in read_records(later):
        items_by_user[event["user"]].add(event["item"])
    catalogue = run.data.catalogue
    never_listed = len(catalogue)
    wanted = []
    for items in items_by_user.values():
        rows = catalogue.ids.find(sorted(items))
        wanted.append(np.where(rows >= 0, rows, never_listed))
    users = run.data.histories.users.find(list(items_by_user))
    return Split(run.data.histories, users, wanted).only(np.flatnonzero(users >= 0))


def _lists_by_variant(run: Run, split: Split) -> dict[str, np.ndarray]:
    """Return the lists `[users, k]` of the model as it is served, and with each of its parts taken away."""
    engine = run.engine()
    network_alone = replace(engine, bundle=engine.bundle.with_gains(NETWORK_ALONE))
    without_search = replace(engine, bundle=engine.bundle.with_gains(run.plan.gains, fetch=(0, 0, 0)))
    all_signals = [signal for signal in SIGNALS if signal.name in run.plan.gains.signals]
    counted_signals = [signal for signal in all_signals if signal is not Network]
    usual = Query(k=_K)
    one_interest = Query(k=_K, interests=1)
    return {
        "As served": served_lists(engine, split.users, usual),
        "As served, with one interest": served_lists(engine, split.users, one_interest),
        "Gains learned on these days": _lists_with_new_gains(engine, all_signals, split),
        "… without the network's candidates": _lists_with_new_gains(without_search, all_signals, split),
        "… without the network's score": _lists_with_new_gains(engine, counted_signals, split),
        "… without either": _lists_with_new_gains(without_search, counted_signals, split),
        "The network alone": served_lists(network_alone, split.users, usual),
        "The network alone, with one interest": served_lists(network_alone, split.users, one_interest),
    }


def _lists_with_new_gains(engine: Engine, signals: list[type[Signal]], split: Split) -> np.ndarray:
    """Return lists `[users, k]` in order of a score that is made of these `signals` alone.

    Each half of the users gets gains that are learned on the other half's later events.
    """
    lists = np.empty((len(split.users), _K), np.int32)
    is_odd = np.arange(len(split.users)) % 2 == 1
    baseline = TRENDS_ALONE if engine.bundle.plan.trending else NETWORK_ALONE
    for is_learned_on in (is_odd, ~is_odd):
        evidence = Evidence.gather(engine, signals, split.only(np.flatnonzero(is_learned_on)))
        gains = learn_gains(evidence, baseline, _K).gains
        with_gains = replace(engine, bundle=engine.bundle.with_gains(gains))
        lists[~is_learned_on] = served_lists(with_gains, split.users[~is_learned_on], Query(k=_K, order="score"))
    return lists


if __name__ == "__main__":
    run_app(app)
