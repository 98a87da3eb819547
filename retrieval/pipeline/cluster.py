"""The step between the networks: which event belongs to which interest.

MIP's interests are clusters of events. HieRec has one for each subtopic of a history, one for each topic, and one for
the user.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from retrieval.kernels import directions, membership, renumber, ward_batch
from retrieval.model.bundle import Bundle
from retrieval.model.networks import Tensors
from retrieval.model.spec import ScoringPlan, Spec
from retrieval.query import Clustering, Query
from retrieval.signals import Traits

SUBTOPIC, TOPIC, USER = range(3)
# HieRec's rows come in blocks, so that queries share a few shapes and Triton can batch them.
_BLOCK = 16


def cluster(bundle: Bundle, queries: Sequence[Query], tensors: Tensors) -> Tensors:
    """`membership` `[batch, interests, window]`: 1 where an event is in an interest. Spare rows are 0."""
    spec = bundle.spec
    if spec.hierarchical:
        return branch(tensors["subtopics"], tensors["topics"], spec.cluster_on == "subtopics")
    given = [tensors[name] for name in spec.inputs("clustering")]
    labels = given[0] if spec.masked else label_events(bundle, queries, *given)
    return {"membership": membership(labels, spec.interests)}


def label_events(
    bundle: Bundle, queries: Sequence[Query], points: np.ndarray, valid: np.ndarray, codes: np.ndarray | None = None
) -> np.ndarray:
    """Labels `[batch, window]`, -1 for padding, by each query's method. Ward's finds the count for them all."""
    points, asked = directions(points, bundle.spec.dim), [query.interests for query in queries]
    labels = ward_labels(bundle.spec, bundle.plan, bundle.signals.traits, points, valid, codes, asked)
    for row, query in enumerate(queries):
        if query.clustering != "ward":
            own, count = points[row, valid[row]], int(labels[row].max()) + 1
            # With no more distinct points than interests, each is its own, as Ward has them already.
            if len(np.unique(own, axis=0)) > count:
                labels[row, valid[row]] = _scikit_labels(query.clustering, own, count)
    return labels


def ward_labels(
    spec: Spec,
    plan: ScoringPlan,
    traits: Traits | None,
    points: np.ndarray,
    valid: np.ndarray,
    codes: np.ndarray | None,
    asked: Sequence[int | None],
) -> np.ndarray:
    """As many clusters of unit `points` as each history's spread shows, or as were asked for. Training calls it too."""
    (scale, power), sizes = plan.merge_cost, [row.count(True) for row in valid.tolist()]
    counts = [count or plan.interests_for(size, spec.interests) for count, size in zip(asked, sizes, strict=True)]
    limits = [0 if count else scale * size**power for count, size in zip(asked, sizes, strict=True)]
    by_traits = None if traits is None or codes is None else (codes, traits.weights, plan.trait_share)
    return ward_batch(points, valid, np.array(counts), np.array(limits, float), by_traits)


def branch(subtopics: np.ndarray, topics: np.ndarray, with_subtopics: bool) -> Tensors:
    """`membership` `[batch, interests, window]` and `levels` `[batch, interests]`, from each event's codes."""
    # Padding is -1 in all three.
    by_level = {SUBTOPIC: subtopics, TOPIC: topics, USER: topics.clip(max=0)}
    if not with_subtopics:
        del by_level[SUBTOPIC]
    found = [
        [(level, code) for level, codes in by_level.items() for code in dict.fromkeys(codes[row, ::-1].tolist())]
        for row in range(len(topics))
    ]
    nodes = np.full((len(topics), -(-max(map(len, found)) // _BLOCK) * _BLOCK, 2), (USER, -1), np.int32)
    for row, own in enumerate(found):
        nodes[row, : len(own)] = own
    levels, wanted = nodes[..., 0], nodes[..., 1:]
    codes = np.stack([subtopics, topics, by_level[USER]], axis=1)[np.arange(len(topics))[:, None], levels]
    return {"membership": ((codes == wanted) & (wanted >= 0)).astype(np.float32), "levels": levels.copy()}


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
