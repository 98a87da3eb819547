"""The ways to hold out a future, and the comparison on each."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from msgspec import Struct

from retrieval.errors import DataError
from retrieval.pipeline import Pipeline
from retrieval.query import Query, milliseconds
from retrieval.reading.behaviors import Impressions
from training.data.dataset import Dataset
from training.data.impressions import contested, labels, with_impressions
from training.data.loading import only_items
from training.data.source import iso_time
from training.data.splits import Split, last_stretch, latest_events, split_at
from training.evaluation import baselines
from training.evaluation.impressions import impression_figures, served_scores
from training.evaluation.metrics import Estimate, coverage_of, hits_of, mean_of, served_lists
from training.evaluation.rules import rule_lists
from training.evaluation.sequences import HALF, paper_cases, sampled_figures
from training.settings import Aims, Protocol

Train = Callable[[Dataset], Pipeline]
Figures = dict[str, dict[str, Estimate]]


class Part(Struct, frozen=True):
    """Each recommender's recall on some of the users, or some of their items."""

    users: int
    recall: dict[str, Estimate]


class Evaluation(Struct, frozen=True, kw_only=True):
    """`figures[recommender][metric]`. `users` counts those scored, and `events` what they were to find."""

    protocol: Literal["time", "user", "paper", "impressions"]
    users: int
    events: int
    figures: Figures
    parts: dict[str, Part] = {}
    cut: str | None = None
    impressions: int = 0
    new_users: int = 0
    new_item_events: int = 0


@dataclass(frozen=True)
class Plan:
    protocol: Protocol = "time"
    cut: str | None = None
    k: int = 50
    seed: int = 0
    test: Impressions | None = None
    aims: Aims = field(default_factory=Aims)


def evaluate(data: Dataset, plan: Plan, train: Train) -> Evaluation:
    if plan.cut is not None and plan.protocol != "time":
        raise DataError(f"--cut has no meaning with --protocol {plan.protocol}. Leave one of them out.")
    if plan.test is not None and (plan.cut is not None or plan.protocol != "time"):
        raise DataError("--test gives the held-out impressions, so --cut and --protocol have no meaning with it.")
    if (plan.aims.repeats or plan.aims.trending) and plan.protocol != "time":
        raise DataError(f"--protocol {plan.protocol} shows the model the future's trends. Use --protocol time.")
    if data.impressions is not None and plan.protocol == "time":
        return _impressions(data, plan, train)
    data = replace(data, impressions=None)
    if plan.protocol == "paper":
        return _paper(data, plan, train)
    cut = _cut(data.histories.times, plan.cut, "Use --protocol user.") if plan.protocol == "time" else None
    future = latest_events(data.histories) if cut is None else data.histories.times >= cut
    split = split_at(data.histories, future, plan.aims)
    if not len(split.users):
        raise DataError("No held-out event is a target new to its user. Give a longer log, or an earlier --cut.")
    known, rows = only_items(data, split.past)
    pipeline = train(known)
    lists = {"model": np.append(rows, -1)[served_lists(pipeline, split.users, Query(k=plan.k))]}
    for name, scorer in baselines.scorers(split.past, data):
        lists[name] = baselines.baseline_lists(scorer, split.past, split.users, plan.k, plan.aims.repeats)
    if cut is not None:
        lists |= rule_lists(split, plan.k, plan.aims)
    wanted = np.concatenate(split.wanted)
    return Evaluation(
        protocol=plan.protocol,
        users=len(split.users),
        events=len(wanted),
        figures={name: _figures(own, split, len(rows)) for name, own in lists.items()},
        parts=parts_of(lists, split),
        cut=None if cut is None else iso_time(cut),
        new_users=int(np.sum(split.past.lengths()[split.users] == 0)),
        new_item_events=int(np.sum(~np.isin(wanted, rows))),
    )


def parts_of(lists: dict[str, np.ndarray], split: Split) -> dict[str, Part]:
    """Repeat and new items, and known and new users, where the split has both."""
    had = [np.isin(own, split.past[user][0]) for user, own in zip(split.users, split.wanted, strict=True)]
    known = [np.full(len(own), len(split.past[user][0]) > 0) for user, own in zip(split.users, had, strict=True)]
    parts = {}
    for names, masks in {("repeat items", "new items"): had, ("known users", "new users"): known}.items():
        if 0 < np.concatenate(masks).mean() < 1:
            for name, side in zip(names, (True, False), strict=True):
                wanted = {n: split.wanted[n][mask == side] for n, mask in enumerate(masks) if side in mask}
                hits = {row: hits_of(own[list(wanted)], list(wanted.values())) for row, own in lists.items()}
                parts[name] = Part(len(wanted), {row: mean_of(own.recall) for row, own in hits.items()})
    return parts


def _cut(times: np.ndarray, given: str | None, way_out: str) -> int:
    if (usual := last_stretch(times)) is None:
        raise DataError(f"The log has no times that differ, so it cannot be cut at an instant. {way_out}")
    cut = usual if given is None else milliseconds(given)
    if cut is None or not times.min() < cut <= times.max():
        raise DataError(f"--cut {given} is not a time between {iso_time(times.min())} and {iso_time(times.max())}.")
    return int(cut)


def _impressions(data: Dataset, plan: Plan, train: Train) -> Evaluation:
    """Each held-out impression's own candidates: those of a test set, or else the newest."""
    assert data.impressions is not None
    shown, cut = plan.test, None
    if shown is None:
        cut = _cut(data.impressions.times, plan.cut, "Give a --test set.")
        later = data.impressions.times >= cut
        shown, data = data.impressions.only(later), with_impressions(data, data.impressions.only(~later))
    shown = shown.only(contested(shown))
    if not len(shown):
        raise DataError("No held-out impression has both a click and an item that was passed over. Give more.")
    figures = {"model": impression_figures(served_scores(train(data), shown), shown)}
    for name, scorer in baselines.scorers(data.histories, data):
        scores = (scorer(shown.history(number), shown.candidates[number]) for number in range(len(shown)))
        figures[name] = impression_figures(scores, shown)
    return Evaluation(
        protocol="impressions",
        users=len(set(shown.users)),
        events=int(labels(shown).values.sum()),
        impressions=len(shown),
        figures=figures,
        cut=None if cut is None else iso_time(cut),
    )


def _figures(lists: np.ndarray, split: Split, item_count: int) -> dict[str, Estimate]:
    hits, k = hits_of(lists, split.wanted), lists.shape[1]
    return {
        f"recall@{k}": mean_of(hits.recall),
        f"ndcg@{k}": mean_of(hits.ndcg),
        f"hit_rate@{k}": mean_of(hits.hit_rate),
        "coverage": coverage_of(lists, item_count),
    }


def _paper(data: Dataset, plan: Plan, train: Train) -> Evaluation:
    past, cases = paper_cases(data, plan.seed)
    figures = {"model": sampled_figures(train(replace(data, histories=past)).scores(cases))}
    for name, scorer in baselines.scorers(past, data):
        figures[name] = sampled_figures(scorer(subject.items, items) for subject, items in cases)
    return Evaluation(protocol="paper", users=len(cases), events=len(cases) * HALF, figures=figures)
