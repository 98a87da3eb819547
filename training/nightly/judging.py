"""Comparing tonight's model with the live one and with the simple rules, on events that neither model has seen.

The *simple rules* are baselines without a model, such as listing what is trending. A `Split` has the users' `past`, the
`users` who are scored, and the held-out items that each of them `wanted`. A *lead* is tonight's recall less a rival's,
with the `low` and `high` ends of its 95% interval.
"""

from dataclasses import replace

import numpy as np

from retrieval.engine import Engine
from retrieval.model.catalogue import Catalogue, Histories
from retrieval.query import Query
from training.data.dataset import Dataset
from training.data.holdout import enough_of
from training.data.splits import FEWEST_USERS, Split, latest_events, reachable, split_at, usual_k
from training.evaluation.figures import RULES, Quality
from training.evaluation.metrics import hits_of, paired, served_lists
from training.nightly.outcome import LIVE, TONIGHT, Comparison
from training.nightly.overlap import after_all_seen
from training.settings import Aims

# The newest fifth of the new events judge a refit if they have this many known users. Otherwise the newer half do.
_MANY_USERS = 500
# With very many users, a loss too small to matter can be beyond chance. This share of a rival's recall is let pass.
_TOLERANCE = 0.01


def hold_back(data: Dataset, is_new: np.ndarray, aims: Aims) -> Split | None:
    """Choose the events that are to judge tonight's model.

    Args:
        data: Tonight's log.
        is_new: `[events]`: whether neither the live run nor the live bundle has seen each.
        aims: Which events count as targets.

    Returns:
        The split that holds the newest of them back, or None if they are too few.
    """
    histories = data.histories
    is_unseen = after_all_seen(histories, is_new)
    if not is_unseen.any():
        return None
    # The ways to hold events back, the preferred one first, each with the fewest users that it must give.
    choices = []
    if histories.timed:
        fifth, half = np.quantile(histories.times[is_unseen], (0.8, 0.5), method="lower")
        choices += [(histories.times >= fifth, _MANY_USERS), (histories.times >= half, FEWEST_USERS)]
    # Visitors who never come back have no past at any one moment, so each one's last events are held back.
    choices.append((latest_events(histories, aims.repeats), FEWEST_USERS))
    for is_late, fewest_users in choices:
        # Only the users who have a past count, with the items that existed in it.
        split = reachable(split_at(histories, is_unseen & is_late, aims))
        if len(split.users) >= fewest_users:
            return enough_of(split, len(data.catalogue))
    return None


def compare(tonight: Engine, quality: Quality, live: Engine, split: Split) -> Comparison:
    """Score both engines on the `split`. The `quality` has the rules' figures on it."""
    catalogue = tonight.bundle.catalogue
    query = Query(k=usual_k(len(catalogue)))
    metric = f"recall@{query.k}"
    tonights_recall = hits_of(served_lists(tonight, split.users, query), split.wanted).recall
    live_recall = hits_of(_live_lists(live, catalogue, split, query), split.wanted).recall
    recall = {TONIGHT: float(tonights_recall.mean()), LIVE: float(live_recall.mean())}
    leads = {LIVE: paired(tonights_recall - live_recall)}
    for rule in RULES:
        if rule in quality.leads:
            recall[rule] = quality.figures[rule][metric].value
            leads[rule] = quality.leads[rule]
    return Comparison(metric, quality.users, quality.events, recall, leads)


def beaten_by(comparison: Comparison) -> str | None:
    """Return the rival that tonight's model is worse than, beyond what chance could explain, or None."""
    for rival, lead in comparison.leads.items():
        if lead.high < -_TOLERANCE * comparison.recall[rival]:
            return rival
    return None


def _live_lists(live: Engine, catalogue: Catalogue, split: Split, query: Query) -> np.ndarray:
    """Return the live model's lists `[users, k]`, as rows of tonight's `catalogue`.

    The live model is given the split's past, as a store would give it in serving.
    """
    live_ids = live.bundle.catalogue.ids
    live_rows = live_ids.find(catalogue.ids.take())
    past = split.past.select(live_rows[split.past.items] >= 0)
    items = live_rows[past.items]
    histories = Histories.of(past.users, past.owners(), items, past.times, past.types, past.event_types)
    engine = replace(live, bundle=replace(live.bundle, histories=histories))
    tonights_rows = np.append(catalogue.ids.find(live_ids.take()), -1)  # The padding, -1, stays as it is.
    return tonights_rows[served_lists(engine, split.users, query)]
