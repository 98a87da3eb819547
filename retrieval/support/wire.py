"""The names and the sizes that a Triton server and its clients must agree on.

Triton serves each step of a query as a model. The *ensemble* is the model that clients call, which passes a query
through those steps. A *row* here is one query of a request's batch.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Literal, TypeVar, get_args

import msgspec

from retrieval.answer import Recommendations, joined
from retrieval.errors import QueryError
from retrieval.query import Query, RowsQuery, for_each

if TYPE_CHECKING:
    import numpy as np

_T = TypeVar("_T")

Step = Literal["lookup", "encoder", "clustering", "weights", "retrieve"]
STEP_NAMES: tuple[Step, ...] = get_args(Step)

# The ensemble's name, and those of its input and its output. Each of the two tensors has a JSON text for every query.
ENSEMBLE = "polyrec"
QUERY = "query"
ANSWER = "answer"
SUBJECT = "subject"
"""The tensor that carries a query and its whole history from lookup to the later steps."""
EVENT_TYPES = "event_types"
"""The ensemble's parameter that holds its bundle's event types, as JSON."""
MAX_BATCH = 64
"""The most queries in one request."""
BAD_QUERY = "Bad query"
"""How the message of a refused query starts."""
SLICE = 4 * MAX_BATCH * 50
"""The most work that goes through the engine at once, as `work_of` counts it: a full batch of lists of 200 items."""
_FIELD_ENDING = re.compile(r' \{"field": ("(?:[^"\\]|\\.)*")\}$')


def step_model(step: str, bundle_id: str) -> str:
    """Return the name of a step's model. It has the bundle's id, so that no request passes through two bundles."""
    return f"{step}_{bundle_id}"


def text_column(texts: Iterable[bytes]) -> "np.ndarray":
    """A string tensor `[batch, 1]`."""
    import numpy as np

    return np.array([[text] for text in texts], object)


class _Refusal(msgspec.Struct, omit_defaults=True):
    error: str
    field: str | None = None


def refusal(error: QueryError) -> bytes:
    """What stands in place of the answer to a bad row: `{"error": …}`, with the `field` if one is at fault."""
    return msgspec.json.encode(_Refusal(str(error), error.field))


def refused(answer: bytes) -> QueryError | None:
    """The error that stands in place of this answer, if one does."""
    if not answer.startswith(b'{"error"'):
        return None
    decoded = msgspec.json.decode(answer, type=_Refusal)
    return QueryError(decoded.error, field=decoded.field)


def failure_message(error: QueryError) -> str:
    """Return the message of a request that fails as a whole.

    Triton can carry only text there, so the `error`'s field follows it as `{"field": …}`.
    """
    if error.field is None:
        return str(error)
    return f"{error} {json.dumps({'field': error.field})}"


def failure_error(message: str) -> QueryError | None:
    """The error behind a `failure_message`, before which Triton has put words of its own. None for any other."""
    start = message.find(BAD_QUERY)
    if start < 0:
        return None
    ending = _FIELD_ENDING.search(message)
    if ending is None:
        return QueryError(message[start:])
    return QueryError(message[start : ending.start()], field=json.loads(ending[1]))


def work_of(query: Query) -> int:
    """Estimate what a `query` costs. The unit is one item of a plain list, and no query costs less than 50."""
    length = (query.offset or 0) + query.k
    if isinstance(query, RowsQuery):
        # A home page counts as a list of twice as many items.
        length = 2 * query.rows * query.per_row
    # Every eight interests count as one search, which is counted again for each boost and each cap.
    searches_for_interests = max((query.interests or 0) // 8, 1)
    searches = searches_for_interests * (1 + len(query.boost) + len(query.max_per))
    # Four ids count as one item of a list, and an item of `about` as fifty ids.
    ids_to_look_up = len(query.history) + len(query.exclude) + len(query.allow or ()) + 50 * len(query.about)
    work = max(length, 50) * searches + ids_to_look_up // 4
    if query.clustering != "ward":  # Only Ward's clustering is a kernel, and the others are far slower.
        work += 1000
    return work


def batched(values: Iterable[_T]) -> Iterator[list[_T]]:
    """Yield the `values` in lists of `MAX_BATCH`. The last may be shorter."""
    iterator = iter(values)
    while batch := list(islice(iterator, MAX_BATCH)):
        yield batch


def in_slices(queries: Sequence[Query], most: int = SLICE) -> Iterator[Sequence[Query]]:
    """Yield the `queries` in batches of at `most` this much work. A query that costs more is a batch by itself."""
    start = 0
    total_work = 0
    for end, query in enumerate(queries):
        work = work_of(query)
        is_full = end - start == MAX_BATCH or total_work + work > most
        if is_full and end > start:
            yield queries[start:end]
            start = end
            total_work = 0
        total_work += work
    if queries:
        yield queries[start:]


def in_parts(
    users: Iterable[str | int], template: Query, titles: bool, answer: Callable[[Sequence[Query]], Recommendations]
) -> Recommendations:
    """Ask the same query for each of many users, a slice at a time, and return one table.

    Args:
        users: Their ids.
        template: The query, without a user.
        titles: Whether the table has a column of titles.
        answer: It gives the table for one slice of the queries.
    """
    queries = for_each(users, template)
    parts = [answer(batch) for batch in in_slices(queries)]
    return joined(parts, template, titles)
