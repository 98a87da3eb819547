"""The step that applies page rules: offsets, pins and caps. Only the queries that have one come here.

A page is made in stages. Each stage is an ordinary list, of the items that the earlier stages have left, and is
three times as long as the one before. So every `k` and `offset` cut one and the same list.

A stage's *depth* is the length of list for which its candidates are fetched. Its *length* is how many of those it
offers to the page, which is more than the depth where caps may pass over some.
"""

from collections.abc import Mapping

import numpy as np

from retrieval.pipeline.allocate import allocate
from retrieval.pipeline.batch import Batch, Results, Scored, Slots, results_of
from retrieval.pipeline.candidates import find_candidates
from retrieval.pipeline.eligibility import Filter
from retrieval.pipeline.rules import Page
from retrieval.pipeline.score import score


def open_pages(batch: Batch, eligible: Filter) -> dict[int, Page]:
    """Make an empty page for each query that has a rule or needs more than one stage, by the query's number."""
    paged = batch.histories.options.paged(batch.snapshot.bundle.plan.depth)
    return {query: Page(batch.snapshot, batch.histories.each[query], eligible.sets[query]) for query in paged}


def stage_sizes(pages: Mapping[int, Page], lengths: np.ndarray, depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Copy a batch's `lengths` and `depths`, and give each query with a page the sizes of that page's next stage."""
    lengths = lengths.copy()
    depths = depths.copy()
    for query, page in pages.items():
        lengths[query] = page.next_length
        depths[query] = page.next_depth
    return lengths, depths


def apply_rules(pages: Mapping[int, Page], first_stage: Results, scored: Scored, eligible: Filter) -> Results:
    """Complete these `pages`, and return the lists of `first_stage` with each page in the place of its query's list.

    `scored` and `eligible` are the first stage's candidates and filter.
    """
    batch = first_stage.batch
    for query, page in pages.items():
        if len(page.pinned):
            page.pin(_pinned_slots(batch, scored, query, page.pinned))

    stage = first_stage
    unfinished = _take(pages, stage)
    query_count = len(stage.rows)
    # In a later stage, a query whose page is complete asks for no items.
    zeros = np.zeros(query_count, np.int64)
    while unfinished:
        # A stage offers no item that was offered before, and none with a value that has reached its cap.
        eligible = eligible.without(stage.rows)
        for query, page in unfinished.items():
            eligible.sets[query] = page.caps.narrowed(eligible.sets[query])
        lengths, depths = stage_sizes(unfinished, zeros, zeros)
        pool = find_candidates(batch, eligible, depths, unfinished)
        stage = allocate(batch, score(batch, pool, unfinished), lengths, depths)
        unfinished = _take(unfinished, stage)

    lists = [pages[query].shown() if query in pages else first_stage.slots(query) for query in range(query_count)]
    return results_of(batch, lists, notes={query: page.notes for query, page in pages.items()})


def _take(pages: Mapping[int, Page], stage: Results) -> dict[int, Page]:
    """Offer each page its list of this stage. Returns the pages that need another."""
    unfinished = {}
    for query, page in pages.items():
        offered = stage.slots(query)
        none_are_left = len(offered.rows) < page.next_depth
        page.take(offered)
        if none_are_left:
            page.finish()
        elif not page.is_full:
            unfinished[query] = page
    return unfinished


def _pinned_slots(batch: Batch, scored: Scored, query: int, rows: np.ndarray) -> Slots:
    """The slots of one query's pinned `rows`, which are among its candidates. Each is listed under its owner.

    Its score there, its *affinity*, includes its leaning towards that owner.
    """
    # A query's candidates are in ascending order.
    places = scored.rows.offsets[query] + scored.rows[query].searchsorted(rows)
    owners = scored.owners[places]
    affinities = scored.scores[places]
    column_count = min(batch.interests.count_of(query), scored.leanings.shape[1])
    for slot, owner in enumerate(owners.tolist()):
        has_leaning = owner < column_count  # An item has no leaning under a group, or in HieRec.
        if has_leaning:
            affinities[slot] += scored.leanings[places[slot], owner]
    return Slots(rows, affinities, owners, scored.followed[places])
