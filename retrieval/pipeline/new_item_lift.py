"""Measuring the bias with which new items reach answers as often as the average item does.

That bias is the *lift*. A learned id lets a popular item stand far out, so without a lift no new item would ever be
retrieved.

The lift is measured by a *survey*: some items of the catalogue stand in for new ones, with the vectors that they would
have had, and are scored against real users' lists.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from retrieval.kernels.sums import add_terms
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Lists
from retrieval.model.plan import NETWORK_ALONE
from retrieval.pipeline.batch import Batch
from retrieval.pipeline.score import overall_scores, sum_signals
from retrieval.pipeline.select import select
from retrieval.signals.network import Network
from retrieval.signals.protocol import Candidates

# The lift is for a catalogue in which this share of the items are new.
_NEW_SHARE = 0.1
# A lift is multiplied by the network's gain. Under a smaller gain than this, it could hardly move a score.
_LEAST_GAIN = 0.05
_LARGEST_LIFT = 50.0


def for_survey(bundle: Bundle) -> Bundle:
    """The bundle under whose score the lift is measured.

    Trends raise an item once it has events, so what they say of one without any would make the lift too large.
    """
    if bundle.plan.trending or bundle.plan.repeats or bundle.plan.gains.of_network < _LEAST_GAIN:
        return bundle.with_gains(NETWORK_ALONE, repeats=False)
    return bundle


def fair_lifts(
    batches: Iterable[Batch], rows: np.ndarray, tables: Sequence[np.ndarray], rates: Sequence[float], have_traits: bool
) -> list[float]:
    """Find a lift for each of the `tables` of vectors that these `rows` might have had as new items.

    With its table's lift, such an item is listed `rates[table]` times as often as the average item. The `batches` are
    real users' queries in the order `score`, to the bundle that `for_survey` gives. If `have_traits` is false, the
    items are scored as if they had come without their attributes.
    """
    margins: list[list[np.ndarray]] = [[] for _ in tables]
    for batch in batches:
        bundle = batch.snapshot.bundle
        listed_scores = overall_scores(batch, select(batch).rows)
        last_scores = np.array([scores.min(initial=np.inf) for scores in listed_scores])
        is_seen = np.array([np.isin(rows, history.items) for history in batch.histories.each])
        for table_margins, table in zip(margins, tables, strict=True):
            leads = _scores_as_new(batch, rows, table, have_traits) - last_scores[:, None]
            table_margins.append(np.where(is_seen, -np.inf, leads / bundle.plan.gains.of_network))
    had_no_batches = not margins[0]
    if had_no_batches:
        return [0.0] * len(tables)
    # Each row stands for `len(catalogue) / len(rows)` items, and a list has k. All batches have the same bundle and k.
    list_share = len(bundle.catalogue) / len(rows) / batch.histories.queries[0].k
    return [_lift(np.concatenate(parts), list_share, rate) for parts, rate in zip(margins, rates, strict=True)]


def _scores_as_new(batch: Batch, rows: np.ndarray, table: np.ndarray, have_traits: bool) -> np.ndarray:
    """`[queries, rows]`: the scores of these `rows` with the vectors in `table`, as if nobody had ever had them."""
    query_count = len(batch.histories.each)
    vectors = np.tile(table, (query_count, 1))
    own_rows = Lists.of([rows] * query_count)
    uncounted_row = len(batch.snapshot.bundle.popularity)  # To the signals, a row past their counts is a new item.
    uncounted_rows = Lists(own_rows.offsets, np.full(len(vectors), uncounted_row))
    # The signals with fixed gains are left out. One of them is the lift itself.
    signals = [signal for signal in batch.snapshot.signals if signal.fixed_gains is None]
    scored = sum_signals(batch, own_rows, vectors, [signal for signal in signals if isinstance(signal, Network)])
    for signal in signals:
        if not isinstance(signal, Network):
            # Only a signal that goes by titles or attributes may see which item it is.
            shown_rows = own_rows if have_traits and not signal.needs_events else uncounted_rows
            values = signal.values(batch, Candidates(shown_rows, vectors, scored.values[Network.name].ravel()))
            if values is not None:
                add_terms(scored.scores, values, batch.snapshot.bundle.gain_tables[signal.name], scored.cases)
    return scored.scores.reshape(query_count, -1)


def _lift(margins: np.ndarray, list_share: float, rate: float) -> float:
    """Find by bisection the lift with which new items are listed at `rate` times the average item's rate.

    `margins` `[users, rows]` say how far each row scores above the last item of a user's list, in units of lift. A row
    stands for `list_share` of a list. The new items compete with one another too, or a few users would be flooded with
    them all.
    """
    low = -_LARGEST_LIFT
    high = _LARGEST_LIFT
    wanted = _NEW_SHARE * rate
    for _ in range(20):
        lift = (low + high) / 2
        # For each user, how many new items would beat the list's last item, per item of the list. Beside the old items,
        # they would then have the share `entering / (1 + entering)`.
        entering = _NEW_SHARE * list_share * np.count_nonzero(margins > -lift, axis=1)
        if np.mean(entering / (1 + entering)) < wanted / (1 + wanted):
            low = lift
        else:
            high = lift
    return low
