"""The ways to hold out a future, and the comparison on each."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from retrieval.engine import Engine
from retrieval.errors import DataError
from retrieval.model.catalogue import Catalogue
from retrieval.query import Query, milliseconds
from retrieval.tables.behaviors import Impressions
from training.data.dataset import Dataset
from training.data.impressions import contested, labels, with_impressions
from training.data.loading import only_items
from training.data.source import iso_time
from training.data.splits import Split, last_stretch, latest_events, split_at
from training.evaluation import baselines
from training.evaluation.figures import Evaluation, Part
from training.evaluation.impressions import compare_on_impressions
from training.evaluation.metrics import hits_of, list_figures, paired, part_of, served_lists
from training.evaluation.rules import rule_lists
from training.evaluation.sequences import HALF, paper_cases, sampled_figures
from training.evaluation.tastes import item_kinds, taste_figures
from training.settings import Aims, Protocol

Train = Callable[[Dataset], Engine]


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
    if plan.aims.trending and plan.protocol != "time":
        raise DataError(f"--protocol {plan.protocol} shows the model the future's trends. Use --protocol time.")
    if plan.aims.repeats and plan.protocol == "paper":
        raise DataError("--protocol paper has no repeats. Use --protocol time or user.")
    if data.impressions is not None and plan.protocol == "time":
        return _impressions(data, plan, train)
    data = replace(data, impressions=None)
    if plan.protocol == "paper":
        return _paper(data, plan, train)
    cut = chosen_cut(data.histories.times, plan.cut, "Use --protocol user.") if plan.protocol == "time" else None
    future = latest_events(data.histories, plan.aims.repeats) if cut is None else data.histories.times >= cut
    split = split_at(data.histories, future, plan.aims)
    if not len(split.users):
        raise DataError("No held-out event is a target new to its user. Give a longer log, or an earlier --cut.")
    known, rows = only_items(data, split.past)
    engine = train(known)
    lists = {"model": np.append(rows, -1)[served_lists(engine, split.users, Query(k=plan.k))]}
    for name, scorer in baselines.scorers(split.past, data):
        lists[name] = baselines.baseline_lists(scorer, split.past, split.users, plan.k, plan.aims.repeats)
    lists |= rule_lists(split, plan.k, plan.aims)
    return scored(
        plan.protocol, lists, split, rows, None if cut is None else iso_time(cut), [], len(rows), data.catalogue
    )


def scored(
    protocol: Protocol,
    lists: dict[str, np.ndarray],
    split: Split,
    met: np.ndarray,
    cut: str | None,
    rivals: list[str],
    item_count: int,
    catalogue: Catalogue,
) -> Evaluation:
    """The first lists against the others. `met` holds the items of the past. With no `rivals`, all the others are."""
    wanted, (first, *others) = np.concatenate(split.wanted), lists
    hits, k = {name: vars(hits_of(own, split.wanted)) for name, own in lists.items()}, lists[first].shape[1]
    differences = {
        name: {f"{metric}@{k}": paired(own - hits[name][metric]) for metric, own in hits[first].items()}
        for name in others
    }
    gaps = [differences[name][f"recall@{k}"] for name in rivals or others]
    worse = any(gap.high < 0 for gap in gaps)
    better = all(gap.low > 0 for gap in gaps)
    tastes = taste_figures(lists, split, item_kinds(catalogue, split.past))
    return Evaluation(
        protocol=protocol,
        users=len(split.users),
        events=len(wanted),
        figures={name: list_figures(own, split.wanted, item_count) | tastes[name] for name, own in lists.items()},
        parts=parts_of(lists, split),
        cut=cut,
        new_users=int(np.sum(split.past.lengths()[split.users] == 0)),
        new_item_events=int(np.sum(~np.isin(wanted, met))),
        differences=differences,
        rivals=rivals or others,
        verdict=None if not gaps else "worse" if worse else "better" if better else "level",
    )


def parts_of(lists: dict[str, np.ndarray], split: Split) -> dict[str, Part]:
    """Repeat and new items, and known and new users, where the split has both."""
    had = [np.isin(own, split.past[user][0]) for user, own in zip(split.users, split.wanted, strict=True)]
    known = [np.full(len(own), len(split.past[user][0]) > 0) for user, own in zip(split.users, had, strict=True)]
    parts = {}
    for names, masks in {("repeat items", "new items"): had, ("known users", "new users"): known}.items():
        if 0 < np.concatenate(masks).mean() < 1:
            for name, side in zip(names, (True, False), strict=True):
                parts[name] = part_of(lists, split.wanted, [mask == side for mask in masks])
    return parts


def chosen_cut(times: np.ndarray, given: str | None, way_out: str) -> int:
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
        cut = chosen_cut(data.impressions.times, plan.cut, "Give a --test set.")
        later = data.impressions.times >= cut
        shown, data = data.impressions.only(later), with_impressions(data, data.impressions.only(~later))
    shown = shown.only(contested(shown))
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


def _paper(data: Dataset, plan: Plan, train: Train) -> Evaluation:
    past, cases = paper_cases(data, plan.seed)
    figures = {"model": sampled_figures(train(replace(data, histories=past)).scores(cases))}
    for name, scorer in baselines.scorers(past, data):
        figures[name] = sampled_figures(scorer(history.items, items) for history, items in cases)
    return Evaluation(protocol="paper", users=len(cases), events=len(cases) * HALF, figures=figures)
