"""The ways to hold out a future, and the comparison on each.

The *protocol* `time` holds out every event from one instant on, which is the *cut*. `user` holds out each user's last
events. `paper` follows the MIP paper, and ranks the second half of a sequence of 100 events against sampled items.

A `Split` has the users' `past`, the `users` who are scored, and the held-out items that each of them `wanted`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from retrieval.engine import Engine
from retrieval.errors import DataError
from retrieval.model.catalogue import Catalogue
from retrieval.query import Query
from retrieval.support.times import milliseconds
from retrieval.tables.behaviors import Impressions
from training.data.dataset import Dataset
from training.data.impressions import contested, labels, with_impressions
from training.data.loading import only_items
from training.data.source import iso_time
from training.data.splits import Split, last_stretch, latest_events, split_at
from training.evaluation import baselines
from training.evaluation.figures import Estimate, Evaluation, Part
from training.evaluation.impressions import compare_on_impressions
from training.evaluation.metrics import Hits, hits_of, list_figures, paired, part_of, served_lists
from training.evaluation.rules import rule_lists
from training.evaluation.sequences import HALF, paper_cases, sampled_figures
from training.evaluation.tastes import item_kinds, taste_figures
from training.settings import Aims, Protocol

Train = Callable[[Dataset], Engine]
"""Fits a model to the past, and returns an engine that serves it."""


@dataclass(frozen=True)
class Plan:
    """Which events an evaluation holds out, and how it scores them."""

    protocol: Protocol = "time"
    cut: str | None = None
    """The time from which the protocol `time` holds events out. None holds out the last tenth."""
    k: int = 50
    """The length of a list."""
    seed: int = 0
    """For the sequences and the negatives that the protocol `paper` draws."""
    test: Impressions | None = None
    """Impressions to score, in place of a part of the log."""
    aims: Aims = field(default_factory=Aims)
    """Whether a user's own items count as targets, and whether the model follows trends."""


def evaluate(data: Dataset, plan: Plan, train: Train) -> Evaluation:
    """Hold out a part of the `data` as the `plan` says, `train` on the rest, and compare the model with baselines."""
    _check_plan(plan)
    if data.impressions is not None and plan.protocol == "time":
        return _evaluate_impressions(data, plan, train)
    data = replace(data, impressions=None)
    if plan.protocol == "paper":
        return _evaluate_sequences(data, plan, train)
    return _evaluate_lists(data, plan, train)


def compare_lists(
    lists: dict[str, np.ndarray],
    split: Split,
    catalogue: Catalogue,
    *,
    protocol: Protocol,
    cut: str | None,
    known_items: np.ndarray,
    item_count: int,
    rivals: Sequence[str] = (),
) -> Evaluation:
    """Measure several recommenders' lists, and judge the first against its rivals.

    Args:
        lists: Each recommender's lists `[users, k]`, by name.
        split: The users, their past, and the items that they are to find.
        catalogue: The items, whose attributes tell one taste from another.
        protocol: How the split was made, for the account.
        cut: When it was made, as an ISO time, for the account.
        known_items: The rows of the items that could be recommended. An event on another counts as one on a new item.
        item_count: How many items the coverage is a share of.
        rivals: The recommenders that the verdict is against. With none, it is against all the others.
    """
    judged, *others = lists
    k = lists[judged].shape[1]
    hits = {name: hits_of(rows, split.wanted) for name, rows in lists.items()}
    differences = {name: _differences(hits[judged], hits[name], k) for name in others}
    rivals = list(rivals or others)

    tastes = taste_figures(lists, split, item_kinds(catalogue, split.past))
    figures = {name: list_figures(rows, split.wanted, item_count) | tastes[name] for name, rows in lists.items()}
    all_wanted = np.concatenate(split.wanted)
    return Evaluation(
        protocol=protocol,
        users=len(split.users),
        events=len(all_wanted),
        figures=figures,
        parts=parts_of(lists, split),
        cut=cut,
        new_users=int(np.sum(split.past.lengths()[split.users] == 0)),
        new_item_events=int(np.sum(~np.isin(all_wanted, known_items))),
        differences=differences,
        rivals=rivals,
        verdict=_verdict([differences[name][f"recall@{k}"] for name in rivals]),
    )


def parts_of(lists: dict[str, np.ndarray], split: Split) -> dict[str, Part]:
    """Return the recall of repeat and of new items, and of known and of new users, where the `split` has both."""
    is_repeat = []
    is_of_known_user = []
    for user, wanted in zip(split.users, split.wanted, strict=True):
        past_items = split.past[user][0]
        is_repeat.append(np.isin(wanted, past_items))
        is_of_known_user.append(np.full(len(wanted), len(past_items) > 0))

    parts = {}
    divisions = [("repeat items", "new items", is_repeat), ("known users", "new users", is_of_known_user)]
    for name, name_of_rest, masks in divisions:
        has_both = 0 < np.concatenate(masks).mean() < 1
        if has_both:
            parts[name] = part_of(lists, split.wanted, masks)
            parts[name_of_rest] = part_of(lists, split.wanted, [~mask for mask in masks])
    return parts


def choose_cut(times: np.ndarray, flag: str | None, way_out: str) -> int:
    """Return the time from which events are held out, in epoch milliseconds.

    Args:
        times: The times of the log's events.
        flag: The value of --cut. None holds out the last tenth of the events.
        way_out: The sentence that ends the error for a log without times.
    """
    usual_cut = last_stretch(times)
    if usual_cut is None:
        raise DataError(f"The log has no times that differ, so it cannot be cut at an instant. {way_out}")
    cut = usual_cut if flag is None else milliseconds(flag)
    if cut is None or not times.min() < cut <= times.max():
        raise DataError(f"--cut {flag} is not a time between {iso_time(times.min())} and {iso_time(times.max())}.")
    return int(cut)


def _differences(hits: Hits, rival: Hits, k: int) -> dict[str, Estimate]:
    return {
        f"recall@{k}": paired(hits.recall - rival.recall),
        f"ndcg@{k}": paired(hits.ndcg - rival.ndcg),
        f"hit_rate@{k}": paired(hits.hit_rate - rival.hit_rate),
    }


def _verdict(leads: Sequence[Estimate]) -> Literal["better", "level", "worse"] | None:
    """Judge a recommender by its lead over each rival. Without rivals, there is no verdict."""
    if not leads:
        return None
    if any(lead.high < 0 for lead in leads):
        return "worse"
    if all(lead.low > 0 for lead in leads):
        return "better"
    return "level"


def _check_plan(plan: Plan) -> None:
    if plan.cut is not None and plan.protocol != "time":
        raise DataError(f"--cut has no meaning with --protocol {plan.protocol}. Leave one of them out.")
    if plan.test is not None and (plan.cut is not None or plan.protocol != "time"):
        raise DataError("--test gives the held-out impressions, so --cut and --protocol have no meaning with it.")
    if plan.aims.trending and plan.protocol != "time":
        raise DataError(f"--protocol {plan.protocol} shows the model the future's trends. Use --protocol time.")
    if plan.aims.repeats and plan.protocol == "paper":
        raise DataError("--protocol paper has no repeats. Use --protocol time or user.")


def _evaluate_lists(data: Dataset, plan: Plan, train: Train) -> Evaluation:
    """Score lists from the whole catalogue, on the events after a time or on each user's last."""
    if plan.protocol == "time":
        cut = choose_cut(data.histories.times, plan.cut, way_out="Use --protocol user.")
        is_future = data.histories.times >= cut
    else:
        cut = None
        is_future = latest_events(data.histories, plan.aims.repeats)
    split = split_at(data.histories, is_future, plan.aims)
    if not len(split.users):
        raise DataError("No held-out event is a target new to its user. Give a longer log, or an earlier --cut.")

    # The model gets only the items of the past, in a catalogue of its own. `known_items` has their rows in the whole
    # one.
    past_data, known_items = only_items(data, split.past)
    engine = train(past_data)
    catalogue_rows = np.append(known_items, -1)  # The padding, -1, stays as it is.
    lists = {"model": catalogue_rows[served_lists(engine, split.users, Query(k=plan.k))]}
    for name, scorer in baselines.scorers(split.past, data):
        lists[name] = baselines.baseline_lists(scorer, split.past, split.users, plan.k, plan.aims.repeats)
    lists |= rule_lists(split, plan.k, plan.aims)
    return compare_lists(
        lists,
        split,
        data.catalogue,
        protocol=plan.protocol,
        cut=None if cut is None else iso_time(cut),
        known_items=known_items,
        item_count=len(known_items),
    )


def _evaluate_impressions(data: Dataset, plan: Plan, train: Train) -> Evaluation:
    """Rank the candidates of each held-out impression. Those are a test set's, or else the log's newest."""
    assert data.impressions is not None
    shown = plan.test
    cut = None
    if shown is None:
        cut = choose_cut(data.impressions.times, plan.cut, way_out="Give a --test set.")
        is_future = data.impressions.times >= cut
        shown = data.impressions.only(is_future)
        data = with_impressions(data, data.impressions.only(~is_future))
    shown = shown.only(contested(shown))  # Only those with both a click and an item that was passed over.
    if not len(shown):
        raise DataError("No held-out impression has both a click and an item that was passed over. Give more.")
    return Evaluation(
        protocol="impressions",
        users=len(set(shown.users)),
        events=int(labels(shown).values.sum()),
        impressions=len(shown),
        figures=compare_on_impressions(train(data), data, shown),
        cut=None if cut is None else iso_time(cut),
    )


def _evaluate_sequences(data: Dataset, plan: Plan, train: Train) -> Evaluation:
    """Rank the second half of each held-out sequence against sampled items, as the MIP paper does."""
    past, cases = paper_cases(data, plan.seed)
    engine = train(replace(data, histories=past))
    figures = {"model": sampled_figures(engine.scores(cases))}
    for name, scorer in baselines.scorers(past, data):
        figures[name] = sampled_figures(scorer(history.items, items) for history, items in cases)
    return Evaluation(protocol="paper", users=len(cases), events=len(cases) * HALF, figures=figures)
