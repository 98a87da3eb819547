"""What export proves before it writes a bundle."""

from collections.abc import Sequence

import numpy as np

from retrieval.errors import ArtifactError
from retrieval.networks import OUTPUTS, Networks
from retrieval.pipeline import Pipeline
from retrieval.query import Query
from retrieval.steps.lookup import Subject
from retrieval.storage.histories import NO_TIME, Histories
from retrieval.wire import batched

TOLERANCE = 1e-4
_HISTORIES = 256


def real_subjects(histories: Histories) -> list[Subject]:
    users = np.random.default_rng(0).permutation(np.flatnonzero(histories.lengths()))[:_HISTORIES]
    return [Subject(Query(), *histories[user]) for user in users]


def check_networks(reference: Pipeline, exported: Networks, subjects: Sequence[Subject]) -> float:
    """The largest difference from PyTorch, relative to each output's size, over several shapes of batch."""
    items, times = subjects[0].items, subjects[0].times
    unusual = [
        Subject(Query(), items[:1], times[:1]),
        Subject(Query(), items, np.full_like(times, NO_TIME)),
        Subject(Query(interests=reference.bundle.spec.interests + 3), items, times),
    ]
    worst = 0.0
    for batch in [subjects[:1], unusual, *batched(subjects)]:
        expected = reference.interests(batch)
        for network in OUTPUTS:
            for name, actual in exported.run(network, expected).items():
                difference = np.abs(actual - expected[name]).max() / max(np.abs(expected[name]).max(), 1)
                if not difference <= TOLERANCE:
                    raise ArtifactError(
                        f"{network}.onnx differs from PyTorch by {difference:.2g} in `{name}`, so no bundle was "
                        "written. Install the PyTorch release in constraints.txt, and export again."
                    )
                worst = max(worst, float(difference))
    return worst
