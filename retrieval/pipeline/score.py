"""The one score: the sum, over every column of every signal, of its value times its gain, plus the log of any boosts.

No item's score depends on another candidate.

An item's *leaning* towards an interest is kept apart, and is added to its score only if that interest takes it. A
candidate's *case* says which gains it gets: the usual ones, those for an item of the user's own, or those for a user
without a history.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from retrieval.kernels.basics import LOW_HALF, Array, kernel
from retrieval.kernels.sums import add_terms, cases_of
from retrieval.model.catalogue import Lists
from retrieval.pipeline.batch import GROUPS, Batch, Pool, Scored
from retrieval.pipeline.calibration import calibrate
from retrieval.pipeline.rules import Page
from retrieval.signals.network import opinions_of
from retrieval.signals.newcomers import Newcomers
from retrieval.signals.protocol import Candidates, Signal


def score(batch: Batch, pool: Pool, pages: Mapping[int, Page]) -> Scored:
    """Score each query's candidates. `pages` has the rules of the queries that have any."""
    bundle = batch.snapshot.bundle
    rows = pool.rows
    # The plain vectors lack the lift that new items have in the index. The signal `newcomers` adds that.
    scored = sum_signals(batch, rows, bundle.plain_vectors(rows.values), batch.snapshot.signals)
    for query, page in pages.items():
        if page.boosts:
            scored.scores[rows.offsets[query] : rows.offsets[query + 1]] += page.log_boosts(rows[query])
    if scored.has_leanings:
        np.multiply(scored.leanings, bundle.plan.gains.of_network, out=scored.leanings)
        calibrate(bundle, batch.interests, rows, scored.leanings)
    for group in reversed(GROUPS):  # An item that two groups claim ends up with the first.
        if group in pool.claims:
            claimed = pool.claims[group]
            _give_to_group(
                GROUPS.index(group), claimed, batch.interests.offsets, rows.offsets, rows.values, scored.owners
            )
    return scored


def sum_signals(batch: Batch, rows: Lists, vectors: np.ndarray, signals: Iterable[Signal]) -> Scored:
    """The sum of these `signals` alone, for each query's `rows`, which have these `vectors`."""
    bundle = batch.snapshot.bundle
    events = batch.histories.items
    # The network's log-probability of each candidate, the interest that suits it best, and its leanings.
    opinions = opinions_of(batch, rows, vectors)
    candidates = Candidates(rows, vectors, opinions.log_probabilities)
    cases = cases_of(events.offsets, events.values, rows.offsets, rows.values, bool(bundle.plan.gains.own))
    scores = np.zeros(len(vectors), np.float32)
    values_by_signal = {}
    followed = None
    for signal in signals:
        values = signal.values(batch, candidates)
        if values is not None:
            gains = bundle.gain_tables[signal.name]
            if values.shape != (len(scores), gains.shape[1]):
                raise ValueError(f"The signal {signal.name} gave {values.shape}, and not [candidates, columns].")
            terms = add_terms(scores, values, gains, cases)
            values_by_signal[signal.name] = values
            if signal is bundle.followers:
                followed = terms
    if followed is None:
        followed = np.zeros_like(scores)
    return Scored(rows, scores, opinions.owners, opinions.leanings, values_by_signal, followed, cases)


def overall_scores(batch: Batch, rows: Lists) -> Lists:
    """The scores of items that a caller has chosen, so new ones get no lift. An unknown item, at -1, scores least."""
    bundle = batch.snapshot.bundle
    vectors = bundle.plain_vectors(rows.values)
    signals = [signal for signal in batch.snapshot.signals if not isinstance(signal, Newcomers)]
    scores = sum_signals(batch, rows, vectors, signals).scores
    has_bias = vectors.shape[1] > bundle.spec.dim
    if bundle.spec.hierarchical and has_bias and not bundle.plan.trending:
        # For a user without a history, all that is left of HieRec's score is the item's bias. That ranks better than
        # popularity, since a new item has one too. A model with trends has its forecast for such users instead.
        biases = vectors[:, -1]
        has_history = batch.histories.options.has_history[rows.owners()]
        scores = np.where(has_history, scores, biases)
    return Lists(rows.offsets, np.where(rows.values >= 0, scores, -np.inf))


@kernel
def _give_to_group(
    group: int, claimed: Array, interest_offsets: Array, offsets: Array, rows: Array, owners: Array
) -> None:
    """List the `claimed` candidates under a group, such as `repeat`, and not under an interest.

    A query without a history has no interests, and no groups either.

    Args:
        group: The group's place in `GROUPS`. A query numbers its groups after its interests.
        claimed: Each is a query and a catalogue row, packed into one number as `query << 32 | row`.
        interest_offsets: `[queries + 1]`, where each query's interests start.
        offsets: `[queries + 1]`, where each query's candidates start in `rows`.
        rows: `[candidates]`, in ascending order within each query.
        owners: `[candidates]`, the interest or group that lists each. It is changed in place.
    """
    for pair in claimed:
        query = pair >> 32
        row = pair & LOW_HALF
        interest_count = interest_offsets[query + 1] - interest_offsets[query]
        if interest_count:
            place = np.searchsorted(rows[offsets[query] : offsets[query + 1]], row)
            owners[offsets[query] + place] = interest_count + group
