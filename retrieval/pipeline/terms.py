"""An item's score taken apart, for the option `signals`."""

import numpy as np

from retrieval.answer import Term
from retrieval.model.catalogue import Lists
from retrieval.pipeline.batch import Results
from retrieval.pipeline.calibration import calibrate
from retrieval.pipeline.rules import Page
from retrieval.pipeline.score import sum_signals, under_owners


def terms_of(results: Results, query: int) -> list[dict[str, Term]]:
    """For each item of one query's page, its terms by name. They sum to the item's score."""
    batch = results.batch
    snapshot = batch.snapshot
    history = batch.histories.each[query]
    rows = results.rows[query]
    # Every other query of the batch gets an empty list.
    offsets = np.where(np.arange(len(results.rows) + 1) > query, len(rows), 0)
    scored = sum_signals(batch, Lists(offsets, rows), snapshot.bundle.plain_vectors(rows), snapshot.signals)

    columns: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for signal in snapshot.signals:
        values = scored.values.get(signal.name)
        if values is None:
            if signal.fixed_gains is not None:
                continue
            values = np.zeros((len(rows), len(signal.columns)), np.float32)
        terms = values * snapshot.bundle.gain_tables[signal.name][scored.cases]
        for place, column in enumerate(signal.columns):
            columns[f"{signal.name}.{column}"] = values[:, place], terms[:, place]

    if history.query.boost:
        log_boosts = Page(snapshot, history, snapshot.present).log_boosts(rows)
        columns["boost"] = np.exp(log_boosts.astype(float)), log_boosts

    owners = Lists(results.rows.offsets, results.owners)[query]
    leanings = under_owners(batch, query, scored.leanings, owners)
    columns["leaning"] = leanings, leanings * snapshot.bundle.plan.gains.of_network
    by_interest = np.zeros_like(scored.leanings)
    calibrate(snapshot.bundle, batch.interests, scored.rows, by_interest)
    favours = under_owners(batch, query, by_interest, owners)
    strength = batch.histories.options.calibration_or(snapshot.bundle.plan.calibration)[query]
    columns["calibration"] = favours / (strength or 1), favours

    by_column = [map(Term, values.tolist(), terms.tolist()) for values, terms in columns.values()]
    return [dict(zip(columns, item_terms, strict=True)) for item_terms in zip(*by_column, strict=True)]
