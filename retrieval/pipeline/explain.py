"""The last step: from catalogue rows to the user's own ids and titles, as answers or as the columns of a table."""

from itertools import count

import numpy as np
from msgspec import structs

from retrieval.answer import Answer, Interest, Recommendation, Recommendations, table_of, tabled, text_columns
from retrieval.model.catalogue import Catalogue
from retrieval.pipeline.batch import Results
from retrieval.pipeline.credits import follower_terms
from retrieval.pipeline.reasons import Reasons, reasons_for
from retrieval.pipeline.sources import GROUP_NAMES, Sources, fallback_kind, interest_places, sources_of
from retrieval.pipeline.terms import terms_of
from retrieval.pipeline.window import Window
from retrieval.query import Query, RowsQuery


def explain(results: Results) -> list[Answer]:
    """The answer to each query of a batch."""
    terms = follower_terms(results)
    return [_answer(results, number, terms) for number in range(len(results.rows))]


def _answer(results: Results, number: int, followed: np.ndarray) -> Answer:
    batch = results.batch
    snapshot = batch.snapshot
    catalogue = snapshot.bundle.catalogue
    history = batch.histories.each[number]
    query = history.query
    span = slice(results.rows.offsets.item(number), results.rows.offsets.item(number + 1))
    rows = results.rows.values[span]
    owners = results.owners[span]
    if len(history.items):
        window = Window.of(batch, number)
        sources = sources_of(batch, number, window, rows, owners)
        reasons = reasons_for(batch, number, window, rows, owners, followed[span])
    else:
        kind = fallback_kind(batch)
        sources = Sources([Interest(kind, 1.0, len(rows), [], [], name=GROUP_NAMES[kind])], owners)
        reasons = Reasons.of_group(kind, len(rows))

    items = recommendations(catalogue, rows, results.scores[span], sources.places, query.offset or 0, reasons)
    if query.pin:
        pinned = set(catalogue.ids.find(list(query.pin)).tolist())
        for place, row in enumerate(rows.tolist()):
            if row in pinned:
                items[place] = structs.replace(items[place], reason="featured")
    if query.show:
        shown = _shown(catalogue, query, rows)
        for place, item in enumerate(items):
            items[place] = structs.replace(item, attributes={name: texts[place] for name, texts in shown.items()})
    if query.signals:
        terms = terms_of(results, number)
        items = [structs.replace(item, signals=terms[place]) for place, item in enumerate(items)]
    return Answer(
        user=query.user,
        items=items,
        interests=sources.interests,
        fallback=not len(history.items),
        notes=_notes(results, number, len(items)),
        bundle=snapshot.bundle.id,
        degraded=snapshot.fault is not None,
    )


def tabulate(results: Results, titles: bool) -> Recommendations:
    """The lists of queries that differ in their users alone, with a column of `titles` if that is true.

    Rows go straight to columns, with no object for each item, unless the queries ask for reasons or signals.
    """
    snapshot = results.batch.snapshot
    histories = results.batch.histories
    query = histories.queries[0]
    if query.reasons or query.signals:
        return tabled(explain(results), query, titles)

    # An item is in many of the lists, and its text is made once.
    catalogue = snapshot.bundle.catalogue
    distinct_rows, places = np.unique(results.rows.values, return_inverse=True)
    columns = {
        "item": np.array(catalogue.ids.take(distinct_rows), object)[places],
        "score": results.scores,
        "interest": interest_places(results),
    }
    shown = _shown(catalogue, query, distinct_rows)
    for name in text_columns(titles, query):
        texts = shown[name] if name in shown else catalogue.titles.take(distinct_rows)
        columns[name] = np.array(texts, object)[places]
    return table_of(
        users=[query.user for query in histories.queries],
        lengths=results.rows.lengths(),
        columns=columns,
        fallbacks=int(np.count_nonzero(~histories.options.has_history)),
        fault=snapshot.fault,
        offset=query.offset or 0,
    )


def recommendations(
    catalogue: Catalogue,
    rows: np.ndarray,
    scores: np.ndarray,
    owners: np.ndarray,
    offset: int = 0,
    reasons: Reasons | None = None,
) -> list[Recommendation]:
    """The items at these `rows` of the `catalogue`, ranked from `offset + 1`. The other arguments are their fields."""
    ids = catalogue.ids.take(rows)
    titles = catalogue.titles.take(rows)
    ranks = count(offset + 1)
    if reasons is None:
        return list(map(Recommendation, ids, titles, ranks, scores.tolist(), owners.tolist()))
    fields = zip(ids, titles, ranks, scores.tolist(), owners.tolist(), reasons.because, reasons.phrases, strict=False)
    return [
        Recommendation(item, title, rank, score, owner, because, {}, {}, phrase)
        for item, title, rank, score, owner, because, phrase in fields
    ]


def _shown(catalogue: Catalogue, query: Query, rows: np.ndarray) -> dict[str, list[str | None]]:
    return {name: catalogue.attributes[catalogue.searchable.checked(name, "show")].take(rows) for name in query.show}


def _notes(results: Results, number: int, item_count: int) -> list[str]:
    snapshot = results.batch.snapshot
    bundle = snapshot.bundle
    history = results.batch.histories.each[number]
    query = history.query
    notes = [*history.notes, *results.notes.get(number, ())]
    if not len(history.items):
        notes.append(f"There is no known history, so these are the {fallback_kind(results.batch)} items.")
    if query.filter:
        notes += bundle.catalogue.searchable.notes(query.filter)
    if bundle.spec.hierarchical and (query.interests or query.clustering != "ward"):
        notes.append("HieRec's interests are its topics, so `interests` and `clustering` have no effect.")
    if query.offset and not item_count:
        notes.append("The list ends before this offset.")
    elif item_count < query.k and not isinstance(query, RowsQuery):
        notes.append(f"Only {(query.offset or 0) + item_count} items are eligible.")
    if snapshot.fault:
        notes.append(f"Degraded: this answer is from the bundle and the last known withdrawals. {snapshot.fault}")
    return notes
