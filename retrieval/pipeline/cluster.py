"""The step between the networks: which event belongs to which interest.

MIP's interests are clusters of events. HieRec has one for each subtopic of a history, one for each topic, and one for
the user.

A history's *window* is those of its events that the encoder reads. It is padded on the left.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from retrieval.kernels import branch_membership, directions, membership, renumber
from retrieval.kernels.ward import NO_BLEND, NO_CODES, Blend, Stops, cluster_windows
from retrieval.model.bundle import Bundle
from retrieval.model.networks import Tensors
from retrieval.model.plan import ScoringPlan
from retrieval.model.spec import Spec
from retrieval.model.traits import Traits
from retrieval.pipeline.options import Options
from retrieval.query import Clustering, Query

# The levels of HieRec's tree, from the narrowest.
SUBTOPIC, TOPIC, USER = range(3)
# HieRec's interests are padded to a multiple of this, so that queries share a few shapes and Triton can batch them.
_BLOCK = 16


def cluster(bundle: Bundle, queries: Options | Sequence[Query], tensors: Tensors) -> Tensors:
    """Assign each window's events to interests.

    Args:
        queries: The batch's options, or its queries where this step runs apart from the look-up, as in Triton.
        tensors: What `encode.windows` and the encoder gave.

    Returns:
        `membership` `[batch, interests, window]`: 1 where an event is in an interest. Spare rows are 0.
        For HieRec, also `levels` `[batch, interests]`.
    """
    spec = bundle.spec
    if spec.hierarchical:
        return branch(tensors["subtopics"], tensors["topics"], with_subtopics=spec.cluster_on == "subtopics")
    if spec.masked:  # The encoder needed the clusters, so `windows` has found them already.
        return {"membership": membership(tensors["groups"], spec.interests)}

    # An event's *context* is the encoder's output for it, and its vector is just its item's.
    points = tensors["contexts"] if spec.cluster_on == "contexts" else tensors["vectors"]
    valid = tensors["valid"]
    codes = tensors["traits"] if spec.traits else None
    if isinstance(queries, Options):
        options = queries
    else:
        has_history = valid[:, -1]  # Windows are padded on the left, so only an empty one ends in padding.
        options = Options.of(queries, has_history.tolist())
    labels = label_events(bundle, options, points, valid, codes)
    return {"membership": membership(labels, spec.interests)}


def label_events(
    bundle: Bundle, options: Options, points: np.ndarray, valid: np.ndarray, codes: np.ndarray | None = None
) -> np.ndarray:
    """Cluster each window by its query's method, and return labels `[batch, window]`, -1 for padding.

    Ward's method always runs first, and decides how many clusters any other method looks for. The arrays are as in
    `ward_labels`.
    """
    labels = ward_labels(bundle.spec, bundle.plan, bundle.traits, points, valid, codes, options.interests)
    for query, method in options.clustering.items():
        event_units = directions(points[query, valid[query]], bundle.spec.dim)
        count = int(labels[query].max()) + 1
        # With no more distinct points than interests, each point is a cluster, which Ward's labels say already.
        if len(np.unique(event_units, axis=0)) > count:
            labels[query, valid[query]] = _scikit_labels(method, event_units, count)
    return labels


def ward_labels(
    spec: Spec,
    plan: ScoringPlan,
    traits: Traits | None,
    points: np.ndarray,
    valid: np.ndarray,
    codes: np.ndarray | None,
    asked: np.ndarray,
) -> np.ndarray:
    """Ward's labels `[batch, window]`, -1 for padding. Training calls it too.

    Args:
        traits: With these and `codes`, a part of each distance goes by the items' traits.
        points: `[batch, window, width]`. Only the directions of their first `spec.dim` columns count.
        valid: `[batch, window]`, False for padding.
        codes: `[batch, window, slots]`, the traits of the events' items.
        asked: `[batch]`, how many clusters each history gets. At 0, it gets as many as its spread shows.
    """
    # A window of n events gets `spec.interests` clusters at most, and `interests_per_root × √n` if that is set. Merging
    # then goes on for as long as a merge costs `scale × n ** power` at most.
    scale, power = plan.merge_cost
    stops = Stops(spec.interests, float(plan.interests_per_root or 0), float(scale), float(power))
    if traits is None or codes is None:
        return cluster_windows(points, spec.dim, valid, asked, stops, NO_CODES, NO_BLEND)
    blend = Blend(plan.trait_share, traits.weights, traits.table.slots)
    return cluster_windows(points, spec.dim, valid, asked, stops, codes, blend)


def branch(subtopics: np.ndarray, topics: np.ndarray, with_subtopics: bool) -> Tensors:
    """HieRec's interests: `membership` `[batch, interests, window]` and `levels` `[batch, interests]`.

    Args:
        subtopics, topics: `[batch, window]`, each event's codes. Padding is -1.
        with_subtopics: Whether subtopics get interests, or only topics and the user.
    """
    batch, window = topics.shape
    codes = np.empty((batch, 3, window), np.int32)
    codes[:, SUBTOPIC] = subtopics
    codes[:, TOPIC] = topics
    codes[:, USER] = np.minimum(topics, 0)  # All events are in one branch, and padding stays -1.
    first_level = SUBTOPIC if with_subtopics else TOPIC
    members, levels = branch_membership(codes, first_level, _BLOCK)
    return {"membership": members, "levels": levels}


def _scikit_labels(method: Clustering, points: np.ndarray, count: int) -> np.ndarray:
    """Labels `[events]` for one window's `points` `[events, dim]`, in about `count` clusters."""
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
    labels = estimators[method].fit_predict(points)
    return renumber(labels.astype(np.int64))
