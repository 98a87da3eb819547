"""The Python steps as a server runs them: each in a process of its own, from tensors to tensors."""

from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from retrieval.networks import Tensors
from retrieval.query import Query, parse_query
from retrieval.steps.clustering import cluster
from retrieval.steps.describe import describe
from retrieval.steps.lookup import Subject, lookup, resolve
from retrieval.steps.retrieve import retrieve
from retrieval.storage.bundle import Bundle
from retrieval.wire import ANSWER, QUERY, SUBJECT, text_column

_PACKED = msgspec.msgpack.Decoder(tuple[Query, bytes, bytes, tuple[str, ...]])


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
    return text_column(
        msgspec.msgpack.encode((s.query, s.items.astype("<i4").data, s.times.astype("<i8").data, s.notes))
        for s in subjects
    )


def unpack_subjects(tensors: Tensors) -> list[Subject]:
    return [
        Subject(query, np.frombuffer(items, "<i4"), np.frombuffer(times, "<i8"), notes)
        for query, items, times, notes in map(_PACKED.decode, tensors[SUBJECT][:, 0])
    ]
