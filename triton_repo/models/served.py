"""The Python steps as a server runs them, from tensors to tensors. A bad row is refused, and the others answered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import msgspec
import numpy as np

from retrieval.engine import Engine
from retrieval.errors import QueryError
from retrieval.live.snapshot import Snapshot
from retrieval.model.networks import Tensors
from retrieval.pipeline.batch import Batch, Results
from retrieval.pipeline.cluster import cluster
from retrieval.pipeline.encode import windows
from retrieval.pipeline.explain import explain
from retrieval.pipeline.history import History, HistoryBatch
from retrieval.pipeline.select import select
from retrieval.pipeline.weigh import read_interests
from retrieval.query import Query, parse_query
from retrieval.support.wire import ANSWER, QUERY, SUBJECT, refusal, refused, text_column

_T = TypeVar("_T")
_TYPES = "<i4", "<i8", "i1", "<i4"


class _Subject(msgspec.Struct, array_like=True):
    """A history on its way from lookup to the later steps."""

    query: Query = Query()
    arrays: list[bytes] = msgspec.field(default_factory=lambda: [b""] * len(_TYPES))
    notes: Sequence[str] = ()
    fault: str | None = None
    refusal: bytes = b""
    """What is to stand in place of the answer, if lookup has refused the query."""
    new_items: dict[str, int] = {}
    """The rows that lookup gave the history's items that came through the store."""

    @classmethod
    def of(cls, history: History, snapshot: Snapshot, trained: int) -> Self:
        """Of a `history` that was looked up in this `snapshot`, whose first `trained` rows are the bundle's own."""
        rows = np.append(history.items, history.rejected)
        rows = rows[rows >= trained]
        new_items = dict(zip(snapshot.bundle.catalogue.ids.take(rows), rows.tolist(), strict=True))
        arrays = [history.items, history.times, history.types, history.rejected]
        packed = [array.astype(kind).tobytes() for array, kind in zip(arrays, _TYPES, strict=True)]
        return cls(history.query, packed, history.notes, snapshot.fault, new_items=new_items)

    def fits(self, snapshot: Snapshot) -> bool:
        """Whether another process's snapshot has the same items at the history's rows."""
        return snapshot.bundle.catalogue.ids.find(list(self.new_items)).tolist() == list(self.new_items.values())

    def history(self) -> History:
        items, times, types, rejected = map(np.frombuffer, self.arrays, _TYPES)
        return History(self.query, items, times, types, rejected, self.notes)


_SUBJECT = msgspec.msgpack.Decoder(_Subject)


@dataclass(frozen=True)
class Served:
    """Each method is the step of its name. `engine` is the other three and the networks in one."""

    core: Engine

    def engine(self, tensors: Tensors) -> Tensors:
        texts = tensors[QUERY][:, 0]

        def answer(rows: slice) -> list[bytes]:
            return _encoded(self.core.run(_parsed(texts[rows])))

        return {ANSWER: text_column(_by_row(len(texts), answer, refusal))}

    def lookup(self, tensors: Tensors) -> Tensors:
        texts = tensors[QUERY][:, 0]
        bundles = [self.core.bundle]

        def look_up(rows: slice) -> list[_Subject]:
            snapshot, histories = self.core.look_up(_parsed(texts[rows]))
            bundles.append(snapshot.bundle)
            return [_Subject.of(history, snapshot, len(self.core.bundle.catalogue)) for history in histories]

        subjects = _by_row(len(texts), look_up, lambda error: _Subject(refusal=refusal(error)))
        histories = HistoryBatch.of([subject.history() for subject in subjects])
        largest = max(bundles, key=lambda bundle: len(bundle.catalogue))
        return windows(largest, histories) | {SUBJECT: text_column(map(msgspec.msgpack.encode, subjects))}

    def clustering(self, tensors: Tensors) -> Tensors:
        return cluster(self.core.bundle, queries_of(tensors), tensors)

    def retrieve(self, tensors: Tensors) -> Tensors:
        subjects = list(map(_SUBJECT.decode, tensors[SUBJECT][:, 0]))

        def answer(rows: slice) -> list[bytes]:
            for subject in subjects[rows]:
                error = refused(subject.refusal)
                if error is not None:
                    raise error
            histories = HistoryBatch.of([subject.history() for subject in subjects[rows]])
            snapshot = self.core.snapshot(histories.queries)
            if not all(subject.fits(snapshot) for subject in subjects[rows]):
                # Lookup has taken in a new item that this process has not, so it answers from what it has.
                return _encoded(self.core.run(histories.queries))
            faults = [subject.fault for subject in subjects[rows] if subject.fault]
            if faults:
                snapshot = replace(snapshot, fault=faults[0])
            row_tensors = {name: array[rows] for name, array in tensors.items()}
            interests = read_interests(snapshot.bundle, histories, row_tensors)
            return _encoded(select(Batch(snapshot, histories, interests)))

        return {ANSWER: text_column(_by_row(len(subjects), answer, refusal))}


def queries_of(tensors: Tensors) -> list[Query]:
    """Of any Python step's input. One that cannot be read stands as the default query."""
    if SUBJECT in tensors:
        return [_SUBJECT.decode(packed).query for packed in tensors[SUBJECT][:, 0]]
    texts = tensors[QUERY][:, 0]
    return _by_row(len(texts), lambda rows: _parsed(texts[rows]), lambda _: Query())


def _parsed(texts: np.ndarray) -> list[Query]:
    return [parse_query(text) for text in texts]


def _encoded(results: Results) -> list[bytes]:
    return [msgspec.json.encode(explain(results, number)) for number in range(len(results.rows))]


def _by_row(
    count: int, work: Callable[[slice], list[_T]], instead: Callable[[QueryError], _T], start: int = 0
) -> list[_T]:
    """`work` on the rows together, or else in halves, down to those at fault, which get `instead` of their error.

    Rows that cannot be answered together, as they differ in `now`, are parted in the same way.
    """
    try:
        return work(slice(start, start + count))
    except QueryError as error:
        if count == 1:
            return [instead(error)]
    half = count // 2
    return _by_row(half, work, instead, start) + _by_row(count - half, work, instead, start + half)
