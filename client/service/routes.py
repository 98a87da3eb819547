"""The routes under /v1. Each is a plain function, which runs alike in a worker and in its helper.

A *worker* is one process that serves the port, and its *helper* is the process that runs its heavy requests. `Sources`
are a process's open bundle, store, Triton and metrics. A *placement* is the caller's name for where an answer will be
shown, by which the metrics count it. The docstring of a route's function is its summary in the OpenAPI document.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from client.service import bodies
from client.service.access import Right
from client.service.replies import Reply, refusal
from client.service.sources import Sources
from retrieval.answer import Answer, Audience, Recommendation
from retrieval.query import Query, RowsQuery
from retrieval.store.recording import Receipt, receipt_for
from retrieval.store.verbs import record_each

RECOMMEND = "/v1/recommend"


class Request(NamedTuple):
    """A request that has been let in. Its body is yet to be parsed, since parsing can be most of the work."""

    path: str
    body: bytearray
    placement: str


class Route(NamedTuple):
    """One route, as it is run and as the OpenAPI document describes it."""

    run: Callable[..., Any]
    """It is given the sources and the parsed body, and then the placement if it takes one."""
    right: Right
    """The key that a caller needs."""
    takes: type[msgspec.Struct]
    """The type of its body."""
    gives: type[msgspec.Struct]
    """The type of its reply."""

    @property
    def takes_placement(self) -> bool:
        """Whether its replies have an id, and are counted by placement."""
        return self.gives in (bodies.Recommended, bodies.Shelved, bodies.Listed)


def respond(sources: Sources, request: Request) -> Reply:
    """Parse a `request`, run its route on `sources`, and encode the result or the error."""
    route = ROUTES[request.path]
    try:
        body: Any = bodies.parse(request.body, route.takes)
        if route.takes_placement:
            return _reply(body, route.run(sources, body, request.placement))
        return _reply(body, route.run(sources, body))
    except Exception as error:
        return refusal(error, request.path)


def recommend_together(sources: Sources, requests: list[Request]) -> list[Reply]:
    """Answer several `requests` to /v1/recommend in one batch of the engine. Each gets what `respond` would give it.

    Where the batch fails, its halves are tried, down to the requests that are at fault.
    """
    if len(requests) == 1:
        return [respond(sources, requests[0])]
    try:
        queries = [bodies.parse(request.body, Query) for request in requests]
        answers = sources.bundle.engine.answers(queries)
    except Exception:
        half = len(requests) // 2
        return recommend_together(sources, requests[:half]) + recommend_together(sources, requests[half:])
    replies = []
    for query, answer, request in zip(queries, answers, requests, strict=True):
        recommended = _counted(sources, answer, request.placement)
        replies.append(_reply(query, recommended))
    return replies


def _reply(body: Any, result: Any) -> Reply:
    log_fields = {"user": getattr(body, "user", None), "answer": getattr(result, "id", None)}
    return Reply(200, msgspec.json.encode(result), log_fields=log_fields)


def _recommend(sources: Sources, query: Query, placement: str) -> bodies.Recommended:
    """Recommend items for a user, a history or both."""
    return _counted(sources, sources.answer(query), placement)


def _counted(sources: Sources, answer: Answer, placement: str) -> bodies.Recommended:
    """Count an `answer` in the metrics, and give it its id."""
    answer_id = sources.metrics.answered(answer.bundle, placement, fallback=answer.fallback, degraded=answer.degraded)
    return bodies.Recommended(**msgspec.structs.asdict(answer), id=answer_id)


def _rows(sources: Sources, query: RowsQuery, placement: str) -> bodies.Shelved:
    """Make a home page: rows of items under headings, for a user, a history or both."""
    page = sources.rows(query)
    answer_id = sources.metrics.answered(page.bundle, placement, fallback=page.fallback, degraded=page.degraded)
    return bodies.Shelved(**msgspec.structs.asdict(page), id=answer_id)


def _similar(sources: Sources, body: bodies.Similar, placement: str) -> bodies.Listed:
    """Find the items nearest to one item."""
    recommender = sources.bundle.recommender
    items = recommender.similar(body.item, k=body.k, filter=body.filter, exclude=body.exclude, show=body.show)
    return _listed(sources, items, placement)


def _rank(sources: Sources, body: bodies.Rank, placement: str) -> bodies.Listed:
    """Order given candidates for a user. Unknown ones come last, with a null score."""
    history = msgspec.to_builtins(body.history)
    recommender = sources.bundle.recommender
    items = recommender.rank(
        body.candidates,
        body.user,
        history,
        filter=body.filter,
        exclude=body.exclude,
        now=body.now,
        context=body.context,
    )
    return _listed(sources, items, placement)


def _listed(sources: Sources, items: list[Recommendation], placement: str) -> bodies.Listed:
    """Count a list of `items` in the metrics, and give it its id."""
    bundle_id = sources.bundle.engine.bundle.id
    return bodies.Listed(id=sources.metrics.answered(bundle_id, placement), items=items, bundle=bundle_id)


def _audience(sources: Sources, body: bodies.Promoted) -> Audience:
    """Find the users who are likeliest to choose any of these items soon. It names users, so it takes a write key."""
    return sources.bundle.recommender.audience(body.items, body.k)


def _search(sources: Sources, body: bodies.Search) -> bodies.Matches:
    """Find items by their id or the words of their title. An exact title comes first, and then the popular."""
    snapshot = sources.bundle.engine.snapshot()
    return bodies.Matches(sources.bundle.titles.search(snapshot, body.text, body.k))


def _attributes(sources: Sources, body: bodies.Browse) -> bodies.Offered:
    """List the items' attributes, and the values of one, to build a filter from."""
    attributes = sources.bundle.engine.snapshot().bundle.catalogue.searchable
    values = [] if body.attribute is None else attributes.commonest(body.attribute)
    text = body.text.strip().casefold()
    matching = (value for value in values if text in value.casefold())
    return bodies.Offered(attributes=list(attributes.texts), values=list(islice(matching, body.k)))


def _events(sources: Sources, body: bodies.Events) -> Receipt:
    """Record all of these events or none. One that is sent again counts once."""
    rows = [(event.user, event.item, event.time, event.type, event.quantity, event.id) for event in body.events]
    outcomes = record_each(sources.store, rows)
    new_events = [event for event, outcome in zip(body.events, outcomes, strict=True) if outcome == "recorded"]
    sources.metrics.recorded(new_events)
    return receipt_for(outcomes)


def _items(sources: Sources, body: bodies.ItemRows) -> bodies.Changed:
    """Add or change all of these items or none."""
    return bodies.Changed(sources.store.update_items(body.items))


def _withdraw(sources: Sources, body: bodies.ItemIds) -> bodies.Changed:
    """Keep items out of every answer."""
    return bodies.Changed(sources.store.withdraw(body.items))


def _restore(sources: Sources, body: bodies.ItemIds) -> bodies.Changed:
    """Undo a withdrawal."""
    return bodies.Changed(sources.store.restore(body.items))


def _merge(sources: Sources, body: bodies.Merge) -> bodies.Merged:
    """Join a guest's events to those of the user who has just signed in. It is safe to repeat."""
    return bodies.Merged(sources.store.merge(body.source, body.into))


def _forget(sources: Sources, body: bodies.User) -> bodies.Erased:
    """Erase a user's events, and hide their history in every bundle."""
    return bodies.Erased(sources.store.forget(body.user))


ROUTES = {
    RECOMMEND: Route(_recommend, "read", Query, bodies.Recommended),
    "/v1/rows": Route(_rows, "read", RowsQuery, bodies.Shelved),
    "/v1/similar": Route(_similar, "read", bodies.Similar, bodies.Listed),
    "/v1/rank": Route(_rank, "read", bodies.Rank, bodies.Listed),
    "/v1/search": Route(_search, "read", bodies.Search, bodies.Matches),
    "/v1/attributes": Route(_attributes, "read", bodies.Browse, bodies.Offered),
    "/v1/audience": Route(_audience, "write", bodies.Promoted, Audience),
    "/v1/events": Route(_events, "write", bodies.Events, Receipt),
    "/v1/items": Route(_items, "write", bodies.ItemRows, bodies.Changed),
    "/v1/withdraw": Route(_withdraw, "write", bodies.ItemIds, bodies.Changed),
    "/v1/restore": Route(_restore, "write", bodies.ItemIds, bodies.Changed),
    "/v1/merge": Route(_merge, "write", bodies.Merge, bodies.Merged),
    "/v1/forget": Route(_forget, "write", bodies.User, bodies.Erased),
}
