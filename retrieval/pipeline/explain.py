"""The last step: from catalogue rows to the user's own ids and titles, as answers or as the columns of a table.

`Behind` has the items of the history that are in each interest. A list's *sources* are its interests and groups, in the
order of the answer's `interests`, and an item's *place* among them is its field `interest`.
"""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from retrieval.answer import Answer, Recommendation, Recommendations, table_of, text_columns
from retrieval.model.catalogue import Catalogue
from retrieval.pipeline.batch import Results
from retrieval.pipeline.behind import Behind
from retrieval.pipeline.reasons import reasons_for
from retrieval.pipeline.sources import fallback_kind, order_of, sources_of
from retrieval.pipeline.terms import by_item, terms_of
from retrieval.query import Query, RowsQuery


def explain(results: Results) -> list[Answer]:
    """The answer to each query of a batch."""
    snapshot = results.batch.snapshot
    catalogue = snapshot.bundle.catalogue
    behind = Behind.of(results.batch)
    sources = sources_of(results, behind)
    because, phrases = reasons_for(results, behind, sources.has_groups)

    # Each of these gives one field of every listed item in turn.
    ids = iter(catalogue.ids.take(results.rows.values))
    titles = iter(catalogue.titles.take(results.rows.values))
    scores = iter(results.scores.tolist())
    places = iter(sources.places.tolist())
    causes = iter(because)
    reasons = iter(phrases)
    terms = terms_of(results) if any(query.signals for query in results.batch.histories.queries) else {}
    new_dicts: Iterator[dict] = iter(dict, None)  # It yields a new empty dict each time, without end.

    answers = []
    offsets = results.rows.offsets.tolist()
    for number, history in enumerate(results.batch.histories.each):
        query = history.query
        length = offsets[number + 1] - offsets[number]
        ranks = count((query.offset or 0) + 1)
        attributes = _attributes(catalogue, query, results.rows[number]) if query.show else new_dicts
        signals = by_item(terms, query, offsets[number], offsets[number + 1]) if query.signals else new_dicts
        # The iterators run on from one query to the next, and `islice` takes just this query's items from them.
        items = map(Recommendation, ids, titles, ranks, scores, places, causes, attributes, signals, reasons)
        answer = Answer(
            user=query.user,
            items=list(islice(items, length)),
            interests=sources.interests[sources.offsets[number] : sources.offsets[number + 1]],
            fallback=not len(history.items),
            notes=_notes(results, number, length),
            bundle=snapshot.bundle.id,
            degraded=snapshot.fault is not None,
        )
        answers.append(answer)
    return answers


def tabulate(results: Results, titles: bool) -> Recommendations:
    """The lists of queries that differ in their users alone, with a column of `titles` if that is true.

    Rows go straight to columns, with no object for each item.
    """
    snapshot = results.batch.snapshot
    histories = results.batch.histories
    query = histories.queries[0]

    # An item is in many of the lists, and its text is made once.
    catalogue = snapshot.bundle.catalogue
    distinct_rows, places = np.unique(results.rows.values, return_inverse=True)
    columns = {
        "item": np.array(catalogue.ids.take(distinct_rows), object)[places],
        "score": results.scores,
    }
    texts = _shown(catalogue, query, distinct_rows)
    if titles:
        texts["title"] = catalogue.titles.take(distinct_rows)
    text_arrays = {name: np.array(column, object)[places] for name, column in texts.items()}
    if query.reasons:
        columns["interest"], reason_columns = _reason_columns(results)
        text_arrays |= reason_columns
    else:
        columns["interest"] = order_of(results).places
    columns |= {name: text_arrays[name] for name in text_columns(titles, query)}
    if query.signals:
        for name, part in terms_of(results).items():
            columns |= {f"value:{name}": part.values, f"term:{name}": part.terms}
    return table_of(
        users=[query.user for query in histories.queries],
        lengths=results.rows.lengths(),
        columns=columns,
        fallbacks=int(np.count_nonzero(~histories.options.has_history)),
        fault=snapshot.fault,
        offset=query.offset or 0,
    )


def recommendations(catalogue: Catalogue, query: Query, rows: np.ndarray, scores: np.ndarray) -> list[Recommendation]:
    """The items at these `rows` with these `scores` and what the `query` shows, ranked from 1 and under no interest."""
    ids = catalogue.ids.take(rows)
    fields = zip(ids, catalogue.titles.take(rows), scores.tolist(), _attributes(catalogue, query, rows), strict=True)
    return [
        Recommendation(item, title, rank, score, 0, attributes=attributes)
        for rank, (item, title, score, attributes) in enumerate(fields, 1)
    ]


def _reason_columns(results: Results) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The column `interest`, and the three that the option `reasons` adds."""
    behind = Behind.of(results.batch)
    sources = sources_of(results, behind)
    because, phrases = reasons_for(results, behind, sources.has_groups)
    names = np.array([interest.name for interest in sources.interests], object)
    first_sources = np.repeat(sources.offsets[:-1], results.rows.lengths())
    return sources.places, {
        "interest_name": names[first_sources + sources.places],
        "because": np.fromiter(map("|".join, because), object, len(because)),
        "reason": np.fromiter(phrases, object, len(phrases)),
    }


def _attributes(catalogue: Catalogue, query: Query, rows: np.ndarray) -> list[dict[str, str | None]]:
    """For each of these `rows`, the attributes that the `query` shows."""
    attributes: list[dict[str, str | None]] = [{} for _ in range(len(rows))]
    for name, texts in _shown(catalogue, query, rows).items():
        for shown, text in zip(attributes, texts, strict=True):
            shown[name] = text
    return attributes


def _shown(catalogue: Catalogue, query: Query, rows: np.ndarray) -> dict[str, list[str | None]]:
    """For each attribute in the `query`'s `show`, its text for each of these `rows`."""
    return {name: catalogue.attributes[catalogue.searchable.checked(name, "show")].take(rows) for name in query.show}


def _notes(results: Results, number: int, item_count: int) -> list[str]:
    """The notes of the answer to the query with this `number` in the batch, which lists `item_count` items."""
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
