"""The Python steps as a server runs them: each in a process of its own, from tensors to tensors."""

from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from retrieval.networks import Tensors
from retrieval.query import Query, parse_query
from retrieval.steps.clustering import cluster
from retrieval.steps.describe import describe
from retrieval.steps.lookup import lookup
from retrieval.steps.retrieve import retrieve
from retrieval.steps.subject import Subject, resolve
from retrieval.storage.bundle import Bundle
from retrieval.wire import ANSWER, QUERY, SUBJECT, text_column

_PACKED = msgspec.msgpack.Decoder(tuple[Query, bytes, bytes, tuple[str, ...], bytes | None, list[int]])


def serve_lookup(bundle: Bundle, tensors: Tensors) -> Tensors:
    subjects = [resolve(bundle, parse_query(text)) for text in tensors[QUERY][:, 0]]
    return lookup(bundle, subjects) | {SUBJECT: pack_subjects(subjects)}


def serve_clustering(bundle: Bundle, tensors: Tensors) -> Tensors:
    return cluster(bundle.spec, [subject.query for subject in unpack_subjects(tensors)], tensors)


def serve_retrieve(bundle: Bundle, tensors: Tensors) -> Tensors:
    subjects = unpack_subjects(tensors)
    answered = zip(subjects, retrieve(bundle, subjects, tensors), strict=True)
    return {ANSWER: text_column(msgspec.json.encode(describe(bundle, *pair)) for pair in answered)}


STEPS: dict[str, Callable[[Bundle, Tensors], Tensors]] = {
    "lookup": serve_lookup,
    "clustering": serve_clustering,
    "retrieve": serve_retrieve,
}


def pack_subjects(subjects: Sequence[Subject]) -> np.ndarray:
    return text_column(map(_packed, subjects))


def unpack_subjects(tensors: Tensors) -> list[Subject]:
    return [_unpacked(*_PACKED.decode(packed)) for packed in tensors[SUBJECT][:, 0]]


def _packed(subject: Subject) -> bytes:
    events = subject.items.astype("<i4").data, subject.times.astype("<i8").data
    types = None if subject.types is None else subject.types.tobytes()
    return msgspec.msgpack.encode((subject.query, *events, subject.notes, types, subject.rejected.tolist()))


def _unpacked(
    query: Query, items: bytes, times: bytes, notes: tuple[str, ...], types: bytes | None, rejected: list[int]
) -> Subject:
    events = np.frombuffer(items, "<i4"), np.frombuffer(times, "<i8")
    codes = None if types is None else np.frombuffer(types, np.int8)
    return Subject(query, events[0], events[1], notes, codes, np.array(rejected, np.int32))
