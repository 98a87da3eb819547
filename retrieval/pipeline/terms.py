"""An item's score taken apart, for the option `signals`.

The parts are the signals' columns, any `boost`, and two that depend on the item's *taker*, the interest that lists it.
`leaning` is how much better the network finds the item under that interest than under all of them. `calibration` is how
far that interest favours the item for its traits, or for following its events.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from retrieval.answer import Term
from retrieval.pipeline.batch import Results
from retrieval.pipeline.calibration import calibrate
from retrieval.pipeline.rules import Page
from retrieval.pipeline.score import sum_signals
from retrieval.query import Query

_BOOST = "boost"


class Part(NamedTuple):
    """One part of the scores of a batch's listed items: its `values`, and the `terms` that they add."""

    values: np.ndarray
    terms: np.ndarray


def terms_of(results: Results) -> dict[str, Part]:
    """The parts of the listed items' scores, by name. Their terms sum to each item's score."""
    batch = results.batch
    snapshot = batch.snapshot
    bundle = snapshot.bundle
    rows = results.rows
    scored = sum_signals(batch, rows, bundle.plain_vectors(rows.values), snapshot.signals)

    parts = {}
    for signal in snapshot.signals:
        values = scored.values.get(signal.name)
        if values is None:
            # A signal with fixed gains, such as `about`, is shown only where it applies. A learned one shows zeros.
            if signal.fixed_gains is not None:
                continue
            values = np.zeros((len(rows.values), len(signal.columns)), np.float32)
        # An item's *case* picks its gains: the usual ones, those for the user's own item, or those for no history.
        terms = values * bundle.gain_tables[signal.name][scored.cases]
        for place, column in enumerate(signal.columns):
            parts[f"{signal.name}.{column}"] = Part(values[:, place], terms[:, place])

    if any(query.boost for query in batch.histories.queries):
        pages = (Page(snapshot, history, snapshot.present) for history in batch.histories.each)
        log_boosts = np.concatenate([page.log_boosts(own_rows) for page, own_rows in zip(pages, rows, strict=True)])
        parts[_BOOST] = Part(np.exp(log_boosts.astype(float)), log_boosts)

    leanings = _under_takers(results, scored.leanings)
    parts["leaning"] = Part(leanings, leanings * bundle.plan.gains.of_network)
    # Calibration adds to leanings, so on zeros it gives its own term. Its value is that over the option `calibration`.
    by_interest = np.zeros_like(scored.leanings)
    calibrate(bundle, batch.interests, rows, by_interest)
    favours = _under_takers(results, by_interest)
    strengths = batch.interests.clusters.calibrations[rows.owners()]
    parts["calibration"] = Part(favours / np.where(strengths > 0, strengths, 1).astype(np.float32), favours)
    return parts


def by_item(parts: Mapping[str, Part], query: Query, start: int, end: int) -> list[dict[str, Term]]:
    """For each of one `query`'s items, which lie from `start` to `end` in the `parts`, its terms by name."""
    names = [name for name in parts if name != _BOOST or query.boost]
    by_name = [
        map(Term, parts[name].values[start:end].tolist(), parts[name].terms[start:end].tolist()) for name in names
    ]
    return [dict(zip(names, item_terms, strict=True)) for item_terms in zip(*by_name, strict=True)]


def _under_takers(results: Results, by_interest: np.ndarray) -> np.ndarray:
    """Each listed item's entry in `by_interest` `[items, interests]` for the interest that took it, or else 0."""
    interest_counts = np.diff(results.batch.interests.offsets)[results.rows.owners()]
    has_entry = results.owners < interest_counts.clip(max=by_interest.shape[1])  # Not under a group, nor in HieRec.
    (slots,) = has_entry.nonzero()
    entries = np.zeros(len(results.owners), np.float32)
    entries[slots] = by_interest[slots, results.owners[slots]]
    return entries
