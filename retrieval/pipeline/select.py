"""From interests to lists: candidates → score → allocate → rules. Every model goes this one way."""

import numpy as np

from retrieval.pipeline.allocate import allocate
from retrieval.pipeline.batch import Batch, Results
from retrieval.pipeline.candidates import find_candidates
from retrieval.pipeline.eligibility import Filter
from retrieval.pipeline.paging import apply_rules, open_pages, stage_sizes
from retrieval.pipeline.score import score


def select(batch: Batch) -> Results:
    """Each query's page of items.

    A query's *length* is how many items it is given, and its *depth* is the length of list for which its candidates are
    fetched. Only a query with a rule, such as a pin or a cap, or with a `k` beyond the depth, gets a `Page`. The list
    that is made here is then only that page's first stage.
    """
    eligible = Filter.of(batch.snapshot, batch.histories)
    pages = open_pages(batch, eligible)
    lengths = batch.histories.options.k
    depths = np.array([batch.snapshot.bundle.plan.depth] * len(lengths))
    if pages:
        lengths, depths = stage_sizes(pages, lengths, depths)

    pool = find_candidates(batch, eligible, depths, pages)
    scored = score(batch, pool, pages)
    lists = allocate(batch, scored, lengths, depths)
    return apply_rules(pages, lists, scored, eligible) if pages else lists
