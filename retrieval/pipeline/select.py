"""From interests to lists: find candidates, score them, and allocate the slots. Every model goes this one way."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from retrieval import kernels
from retrieval.model.catalogue import Lists
from retrieval.model.spec import NEIGHBOUR_SIGNALS
from retrieval.pipeline import ranker
from retrieval.pipeline.candidates import Batch, candidates
from retrieval.pipeline.eligibility import Filter
from retrieval.pipeline.names import calibrate
from retrieval.pipeline.rules import Listing

_COMBINE = {"mixture": kernels.MIXTURE, "max": kernels.MAX, "hierarchy": kernels.SCOPED}


class Scored(NamedTuple):
    """Candidates, with one entry for each in the arrays. An owner past a query's interests is one of `GROUPS`."""

    rows: Lists
    overall: np.ndarray
    owners: np.ndarray
    affinities: np.ndarray
    """`[candidates, interests]`. It has no columns where only its owner can take a candidate."""
    signals: dict[int, np.ndarray]
    """What a ranker read, for each query that has a history and a candidate."""


class Results(NamedTuple):
    """Each query's page of its list of distinct rows, with the score and the owner of each."""

    batch: Batch
    rows: Lists
    scores: np.ndarray
    owners: np.ndarray
    notes: Mapping[int, list[str]] = {}


def select(batch: Batch) -> Results:
    """A long list is made in stages, each of what the earlier ones left. So every k and offset cut the same list."""
    (snapshot, histories, _), plan = batch, batch.snapshot.bundle.plan
    eligible, queries = Filter.of(snapshot, histories), histories.queries
    ks, depths = [query.k for query in queries], [max(query.k, plan.depth) for query in queries]
    listings = {
        number: Listing(snapshot, histories.each[number], eligible.sets[number])
        for number, query in enumerate(queries)
        if query.has_rules or (plan.staged and query.k > plan.depth)
    }
    if not listings:
        return _stage(batch, eligible, ks, depths, {})[0]
    pages, unfinished = dict[int, tuple](), set(listings)
    while not pages or unfinished:
        for number in unfinished:
            depths[number], listed = plan.depth, len(listings[number].entries)
            while depths[number] <= listed:
                depths[number] *= 3
            # Caps pass over items, so they are offered more of the same candidates.
            ks[number] = depths[number] * (
                3 if queries[number].max_per or queries[number].max_repeats is not None else 1
            )
        stage, found = _stage(batch, eligible, ks, depths, listings)
        parts = stage.rows, Lists(stage.rows.offsets, stage.scores), Lists(stage.rows.offsets, stage.owners)
        if not pages:
            pages = dict(enumerate(zip(*parts, strict=True)))
            for number, listing in listings.items():
                listing.pin(*_given(found, number, listing.pinned, len(histories.each[number].items) > 0))
        for number in list(unfinished):
            listings[number].take(*(part[number] for part in parts))
            if (spent := len(stage.rows[number]) < depths[number]) or listings[number].full:
                unfinished.remove(number)
                if spent:
                    listings[number].finish()
            else:
                eligible.sets[number] = listings[number].narrowed(eligible.sets[number])
        eligible, ks, depths = eligible.without(stage.rows) if unfinished else eligible, [0] * len(ks), [0] * len(ks)
    for number, listing in listings.items():
        page = listing.entries[queries[number].offset or 0 : listing.wanted]
        pages[number] = tuple(
            np.array([entry[field] for entry in page], part.values.dtype) for field, part in enumerate(parts)
        )
    rows, scores, owners = zip(*pages.values(), strict=True)
    notes = {number: listing.notes for number, listing in listings.items()}
    return Results(batch, Lists.of(rows), np.concatenate(scores), np.concatenate(owners), notes)


def _stage(
    batch: Batch, eligible: Filter, ks: list[int], depths: list[int], listings: Mapping[int, Listing]
) -> tuple[Results, Scored]:
    plan, sizes = batch.snapshot.bundle.plan, np.array([ks, depths])
    found = scored_candidates(batch, eligible, sizes[1], listings)
    orders = [query.order or ("score" if query.about else plan.order) for query in batch.histories.queries]
    given = found.rows.offsets, found.overall, found.owners, found.affinities, batch.interests.offsets
    by_budget = np.array([order == "budget" for order in orders])
    offsets, places, owners, scores = kernels.allocate(
        *given, batch.interests.weights, sizes[0], by_budget, sizes[1], plan.shortlist
    )
    return Results(batch, Lists(offsets, found.rows.values[places]), scores, owners), found


def _given(found: Scored, number: int, rows: np.ndarray, personal: bool) -> tuple[np.ndarray, np.ndarray]:
    """The scores and the owners of some of a query's candidates."""
    places = found.rows.offsets[number] + found.rows[number].searchsorted(rows)
    owners = found.owners[places]
    return found.affinities[places, owners] if personal and found.affinities.shape[1] else found.overall[places], owners


def scored_candidates(batch: Batch, eligible: Filter, depths: np.ndarray, listings: Mapping[int, Listing]) -> Scored:
    bundle, offsets = batch.snapshot.bundle, batch.interests.offsets
    rows, trending = candidates(batch, eligible, depths, listings)
    found = score(batch, rows, vectors := bundle.index.vectors.take(rows.values, axis=0))
    for number, hot in trending.items():
        if count := offsets[number + 1] - offsets[number]:
            places = rows.offsets[number] + rows[number].searchsorted(hot)
            found.owners[places[found.owners[places] < count]] = count + ranker.GROUPS.index("trending")
    for number, listing in listings.items():
        if listing.boosts or len(listing.about):
            own = slice(rows.offsets[number], rows.offsets[number + 1])
            lifts = listing.lifts(rows[number], vectors[own])
            found.affinities[own] += lifts[:, None]
            if offsets[number] < offsets[number + 1] or bundle.plan.trending:
                found.overall[own] += lifts
            else:  # A popular item's score is a share, and no logarithm.
                found.overall[own] *= np.exp(lifts)
    return found


def score(batch: Batch, rows: Lists, vectors: np.ndarray) -> Scored:
    """No item's score depends on another."""
    (snapshot, histories, interests), bundle = batch, batch.snapshot.bundle
    plan, size, most = bundle.plan, len(vectors), kernels.longest(interests.offsets)
    lifts, owners = np.zeros(size, np.float32), np.zeros(size, np.int64)
    if (neighbours := bundle.signals.neighbours) is not None:
        gains = np.array([plan.neighbour_gains[name] for name in NEIGHBOUR_SIGNALS], np.float32)
        timed, power = bundle.histories.timed, plan.recency_power
        lifts = neighbours.signals(histories.items, histories.times, rows, timed, power).dot(gains)
    if interests.tree is not None:
        scopes, queries, most = interests.tree.scopes, rows.owners(), 0
        owners = (scopes.owners[queries, scopes.subtopics[rows.values]] - interests.offsets[queries]).clip(0)
    affinities, signals = np.zeros((size, most), np.float32), {}
    given = *interests[:4], rows.offsets, vectors, lifts, plan.overall_share
    overall = kernels.combine(_COMBINE[plan.combine], *given, owners, affinities)
    if plan.ranker is None:
        calibrate(bundle, histories, interests, rows, affinities)
    for number, history in enumerate(histories.each):
        if (len(history.items) and plan.ranker is None) or not len(rows[number]):
            continue
        own = slice(rows.offsets[number], rows.offsets[number + 1])
        if len(history.items):
            table, repeated = ranker.signals(snapshot, history, rows[number], vectors[own], overall[own])
            overall[own] = table @ bundle.ranker_gains
            owners[own][repeated] = interests.offsets[number + 1] - interests.offsets[number]
            signals[number] = table
        elif plan.trending:
            overall[own] = ranker.forecast(snapshot, rows[number])
        else:
            overall[own] = bundle.popularity[rows[number]] / np.float32(len(bundle.histories))
    return Scored(rows, overall, owners, affinities if plan.ranker is None else affinities[:, :0].copy(), signals)


def overall_scores(batch: Batch, rows: Lists) -> Lists:
    """Of given items, without the lift of new ones. An unknown item, at -1, scores least."""
    bundle, vectors = batch.snapshot.bundle, batch.snapshot.bundle.plain_vectors(rows.values)
    scores = score(batch, rows, vectors).overall
    if not bundle.plan.trending:
        # Without a history, the bias is all that is left of HieRec's Eq. 4, and new items have one too.
        biased = bundle.spec.hierarchical and vectors.shape[1] > bundle.spec.dim
        impersonal = vectors[:, -1] if biased else bundle.popularity[rows.values]
        scores = np.where(batch.histories.items.lengths()[rows.owners()] > 0, scores, impersonal)
    return Lists(rows.offsets, np.where(rows.values >= 0, scores, -np.inf))
