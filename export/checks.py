"""What export proves before it writes a bundle."""

from collections.abc import Sequence

import numpy as np

from retrieval.errors import ArtifactError
from retrieval.networks import OUTPUTS, Networks
from retrieval.pipeline import Pipeline
from retrieval.query import Query
from retrieval.steps.subject import Subject
from retrieval.storage.histories import NO_TIME
from retrieval.wire import batched

TOLERANCE = 1e-4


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
                worst = max(worst, difference(f"{network}.onnx", name, actual, expected[name]))
    return worst


def difference(graph: str, output: str, actual: np.ndarray, expected: np.ndarray) -> float:
    """Relative to the output's size. One past the tolerance is an error."""
    relative = float(np.abs(actual - expected).max() / max(np.abs(expected).max(), 1))
    if not relative <= TOLERANCE:
        raise ArtifactError(
            f"{graph} differs from PyTorch by {relative:.2g} in `{output}`, so no bundle was written. "
            "Install the PyTorch release in constraints.txt, and export again."
        )
    return relative
