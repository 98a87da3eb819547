"""The Python steps as a server runs them, from tensors to tensors. A bad row is refused, and the others answered.

A query passes through `lookup`, the encoder, `clustering`, the weight network and `retrieve`, or else through `engine`
alone. Each step runs in processes of its own. A *row* of a batch is one query, and a *subject* is a query with its
history, packed so that it can pass between the steps as a tensor.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import msgspec
import numpy as np

from retrieval.engine import Engine
from retrieval.errors import QueryError
from retrieval.live.snapshot import Snapshot
from retrieval.model.networks import Tensors
from retrieval.pipeline.batch import Batch
from retrieval.pipeline.cluster import cluster
from retrieval.pipeline.encode import windows
from retrieval.pipeline.explain import explain
from retrieval.pipeline.history import History, HistoryBatch
from retrieval.pipeline.home_page import home_page
from retrieval.pipeline.select import select
from retrieval.pipeline.weigh import read_interests
from retrieval.query import Query, RowsQuery, parse_query, parse_rows_query
from retrieval.support.wire import ANSWER, QUERY, SUBJECT, refusal, refused, text_column

_T = TypeVar("_T")
# The types in which a subject carries a history's items, times, event types and rejected items.
_TYPES = ("<i4", "<i8", "i1", "<i4")


class _Subject(msgspec.Struct, array_like=True):
    """A history on its way from lookup to the later steps."""

    query: Query = Query()
    arrays: list[bytes] = msgspec.field(default_factory=lambda: [b""] * len(_TYPES))
    """The history's arrays, in the order of `_TYPES`."""
    notes: Sequence[str] = ()
    """Sentences for the answer's `notes`."""
    fault: str | None = None
    """Why lookup could not read the store, if so."""
    refusal: bytes = b""
    """What is to stand in place of the answer, if lookup has refused the query."""
    new_items: dict[str, int] = {}
    """The rows that lookup gave the history's items that came through the store."""
    rows_query: RowsQuery | None = None
    """The query, if it is for a home page. In `query`, it would be decoded without the fields that a page adds."""
    about_count: int = 0
    """How many of the newest events stand for the items of the query's `about`."""
    context: tuple[int, ...] = ()
    """The codes of the user's attributes, where the model has any."""

    @classmethod
    def of(cls, history: History, snapshot: Snapshot, trained: int) -> Self:
        """Pack a `history` that was looked up in this `snapshot`, whose first `trained` rows are the bundle's own."""
        rows = np.append(history.items, history.rejected)
        new_rows = rows[rows >= trained]
        new_ids = snapshot.bundle.catalogue.ids.take(new_rows)
        arrays = [history.items, history.times, history.types, history.rejected]
        subject = cls(
            arrays=[array.astype(dtype).tobytes() for array, dtype in zip(arrays, _TYPES, strict=True)],
            notes=history.notes,
            fault=snapshot.fault,
            new_items=dict(zip(new_ids, new_rows.tolist(), strict=True)),
            about_count=history.about_count,
            context=history.context,
        )
        if isinstance(history.query, RowsQuery):
            subject.rows_query = history.query
        else:
            subject.query = history.query
        return subject

    @property
    def asked(self) -> Query:
        """The query, of either kind."""
        return self.rows_query or self.query

    def fits(self, snapshot: Snapshot) -> bool:
        """Whether another process's snapshot has the same items at the history's rows."""
        rows = snapshot.bundle.catalogue.ids.find(list(self.new_items))
        return rows.tolist() == list(self.new_items.values())

    def history(self) -> History:
        """Unpack the history."""
        items, times, types, rejected = map(np.frombuffer, self.arrays, _TYPES)
        return History(
            self.asked,
            items,
            times,
            types,
            rejected=rejected,
            notes=self.notes,
            about_count=self.about_count,
            context=self.context,
        )


_SUBJECT = msgspec.msgpack.Decoder(_Subject)


@dataclass(frozen=True)
class PythonSteps:
    """Each public method is the step of its name, and maps that step's input tensors to its outputs."""

    core: Engine

    def engine(self, tensors: Tensors) -> Tensors:
        """Answer the queries whole: this is the other three steps and the networks in one."""
        texts = tensors[QUERY][:, 0]

        def answer(rows: slice) -> list[bytes]:
            return self._answers(_parsed(texts[rows]))

        return {ANSWER: text_column(_by_row(len(texts), answer, refusal))}

    def lookup(self, tensors: Tensors) -> Tensors:
        """Find each query's history. Returns the networks' inputs, and the packed histories for the later steps."""
        texts = tensors[QUERY][:, 0]
        bundles = [self.core.bundle]

        def look_up(rows: slice) -> list[_Subject]:
            snapshot, histories = self.core.look_up(_parsed(texts[rows]))
            bundles.append(snapshot.bundle)
            trained = len(self.core.bundle.catalogue)
            return [_Subject.of(history, snapshot, trained) for history in histories]

        # A refused query goes on with an empty history, so that every tensor keeps a row for it.
        subjects = _by_row(len(texts), look_up, lambda error: _Subject(refusal=refusal(error)))
        histories = HistoryBatch.of([subject.history() for subject in subjects])
        # The store may have gained items between two parts of the batch. The largest catalogue has every row.
        largest = max(bundles, key=lambda bundle: len(bundle.catalogue))
        packed_subjects = text_column(map(msgspec.msgpack.encode, subjects))
        return windows(largest, histories) | {SUBJECT: packed_subjects}

    def clustering(self, tensors: Tensors) -> Tensors:
        """Group each history's events into interests."""
        return cluster(self.core.bundle, queries_of(tensors), tensors)

    def retrieve(self, tensors: Tensors) -> Tensors:
        """Choose each query's items for the interests that the networks have given, and write its answer."""
        subjects = list(map(_SUBJECT.decode, tensors[SUBJECT][:, 0]))

        def answer(rows: slice) -> list[bytes]:
            row_tensors = {name: array[rows] for name, array in tensors.items()}
            return self._retrieved(subjects[rows], row_tensors)

        return {ANSWER: text_column(_by_row(len(subjects), answer, refusal))}

    def _retrieved(self, subjects: Sequence[_Subject], tensors: Tensors) -> list[bytes]:
        """Return the answers for these `subjects`, or raise the error of the first that lookup has refused."""
        for subject in subjects:
            error = refused(subject.refusal)
            if error is not None:
                raise error
        histories = HistoryBatch.of([subject.history() for subject in subjects])
        snapshot = self.core.snapshot(histories.queries)
        if not all(subject.fits(snapshot) for subject in subjects):
            # Lookup has taken in a new item that this process has not, so it answers from what it has.
            return self._answers(histories.queries)
        faults = [subject.fault for subject in subjects if subject.fault]
        if faults:
            snapshot = replace(snapshot, fault=faults[0])
        return _encoded(snapshot, histories, tensors)

    def _answers(self, queries: Sequence[Query]) -> list[bytes]:
        """Answer these `queries` from start to end in this process, each as JSON."""
        snapshot, histories = self.core.look_up(queries)
        history_batch = HistoryBatch.of(histories)
        tensors = self.core.tensors(history_batch, bundle=snapshot.bundle)
        return _encoded(snapshot, history_batch, tensors)


def queries_of(tensors: Tensors) -> list[Query]:
    """Return the queries in any Python step's input. One that cannot be read stands as the default query."""
    if SUBJECT in tensors:
        return [_SUBJECT.decode(packed).asked for packed in tensors[SUBJECT][:, 0]]
    texts = tensors[QUERY][:, 0]
    return _by_row(len(texts), lambda rows: _parsed(texts[rows]), lambda _: Query())


def _parsed(texts: np.ndarray) -> list[Query]:
    return list(map(_either_kind, texts))


def _either_kind(text: bytes) -> Query:
    """Parse a query for a list, or for a home page if the `text` has `rows` or `per_row`."""
    try:
        return parse_query(text)
    except QueryError as error:
        if error.field not in ("rows", "per_row"):
            raise
    return parse_rows_query(text)


def _encoded(snapshot: Snapshot, histories: HistoryBatch, tensors: Tensors) -> list[bytes]:
    """Each query's answer, once the networks have run. The lists are made together, and each home page by itself."""

    def batch_of(places: list[int]) -> Batch:
        if len(places) == len(histories.each):  # A shortcut: the whole batch needs no copy.
            return Batch(snapshot, histories, read_interests(snapshot.bundle, histories, tensors))
        some = HistoryBatch.of([histories.each[place] for place in places])
        their_tensors = {name: array[places] for name, array in tensors.items()}
        return Batch(snapshot, some, read_interests(snapshot.bundle, some, their_tensors))

    list_places = [place for place, query in enumerate(histories.queries) if not isinstance(query, RowsQuery)]
    list_answers = {}
    if list_places:
        results = select(batch_of(list_places))
        list_answers = dict(zip(list_places, explain(results), strict=True))
    encoded = []
    for place in range(len(histories.each)):
        answer = list_answers[place] if place in list_answers else home_page(batch_of([place]))
        encoded.append(msgspec.json.encode(answer))
    return encoded


def _by_row(
    count: int, work: Callable[[slice], list[_T]], instead: Callable[[QueryError], _T], start: int = 0
) -> list[_T]:
    """Do some work on all the rows together, or else in halves, down to the rows that are at fault.

    Rows that cannot be answered together, as they differ in `now`, are parted in the same way.

    Args:
        count: How many rows there are.
        work: It gives a result for each row of a slice, or raises a `QueryError`.
        instead: It gives the result of a single row from that row's error.
        start: The first of the rows.
    """
    try:
        return work(slice(start, start + count))
    except QueryError as error:
        if count == 1:
            return [instead(error)]
    half = count // 2
    return _by_row(half, work, instead, start) + _by_row(count - half, work, instead, start + half)
