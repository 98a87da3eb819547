"""The clustering step: which event belongs to which interest."""

import warnings
from collections.abc import Sequence

import numpy as np
from numba import njit

from retrieval.networks import Tensors
from retrieval.query import Clustering, Query
from retrieval.steps.hierarchy import branch
from retrieval.steps.ward import renumber, ward_batch
from retrieval.storage.arrays import read_only
from retrieval.storage.bundle import Spec


def cluster(spec: Spec, queries: Sequence[Query], tensors: Tensors) -> Tensors:
    """`membership` `[batch, interests, window]`: 1 where an event is in an interest. Spare rows are 0."""
    if spec.hierarchical:
        return branch(tensors["subtopics"], tensors["topics"], spec.cluster_on == "subtopics")
    if spec.masked:
        labels = np.array(tensors["groups"])
    else:
        labels = label_events(spec, queries, *(tensors[name] for name in spec.inputs("clustering")))
    return {"membership": membership(labels, spec.interests)}


@njit(cache=True, nogil=True)
def membership(labels: np.ndarray, at_least: int) -> np.ndarray:
    # A floor on the rows gives ordinary queries one shape, which lets Triton batch them.
    members = np.zeros((len(labels), max(at_least, labels.max() + 1), labels.shape[1]), np.float32)
    for (row, event), label in np.ndenumerate(labels):
        if label >= 0:
            members[row, label, event] = 1
    return members


def label_events(spec: Spec, queries: Sequence[Query], points: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Labels `[batch, window]`, -1 for padding, by each query's method and count."""
    points = directions(points, spec.dim)
    counts = [q.interests or spec.interests_for(sum(own)) for q, own in zip(queries, valid.tolist(), strict=True)]
    labels = ward_batch(points, np.array(valid), np.array(counts))
    for row, query in enumerate(queries):
        # With no more distinct points than interests, each is its own, as Ward has them already.
        if query.clustering != "ward" and len(np.unique(points[row, valid[row]], axis=0)) > counts[row]:
            labels[row, valid[row]] = _scikit_labels(query.clustering, points[row, valid[row]], counts[row])
    return labels


def directions(points: np.ndarray, dim: int) -> np.ndarray:
    """The first `dim` columns at unit length, so that clusters follow taste and not popularity."""
    return _units(read_only(points, np.float32).reshape(-1, points.shape[-1]), dim).reshape(*points.shape[:-1], dim)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _units(points: np.ndarray, dim: int) -> np.ndarray:
    units = np.empty((len(points), dim), np.float32)
    for row in range(len(points)):
        total = np.float32(0)
        for column in range(dim):
            total += points[row, column] * points[row, column]
        scale = np.float32(1 / np.sqrt(total + 1e-12))
        for column in range(dim):
            units[row, column] = points[row, column] * scale
    return units


def _scikit_labels(method: Clustering, points: np.ndarray, count: int) -> np.ndarray:
    from sklearn.cluster import DBSCAN, Birch, KMeans, SpectralClustering
    from sklearn.exceptions import ConvergenceWarning

    estimators = {
        "kmeans": KMeans(count, n_init=1, random_state=0),
        "spectral": SpectralClustering(count, assign_labels="cluster_qr", random_state=0),
        "birch": Birch(n_clusters=count, threshold=0.25),
        # Events within a cosine of 0.5 are neighbours. None is noise: a lone event is an interest too.
        "dbscan": DBSCAN(eps=1.0, min_samples=1),
    }
    # Finding fewer clusters than were asked for is ordinary here.
    warnings.filterwarnings("ignore", "Number of (subclusters|distinct clusters)", ConvergenceWarning)
    # So is a history with as many events as its vectors have columns.
    warnings.filterwarnings("ignore", "The spectral clustering API has changed", UserWarning)
    return renumber(estimators[method].fit_predict(points).astype(np.int64))
