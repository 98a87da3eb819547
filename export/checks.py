"""What export proves before it writes a bundle."""

from collections.abc import Sequence

import numpy as np

from retrieval.engine import Engine
from retrieval.errors import ArtifactError
from retrieval.model.networks import JOINED, OUTPUTS, Networks, Tensors
from retrieval.pipeline.history import History, HistoryBatch
from retrieval.query import Query
from retrieval.support.wire import batched

TOLERANCE = 1e-4


def check_networks(reference: Engine, exported: Networks, histories: Sequence[History]) -> float:
    """The largest difference from PyTorch, relative to each output's size, over several shapes of batch."""
    items, times = histories[0].items, histories[0].times
    unusual = [
        History.of(items[:1], times[:1]),
        History.of(items),
        History.of(items, times, Query(interests=reference.bundle.spec.interests + 3)),
    ]
    worst = 0.0
    for batch in [histories[:1], unusual, *batched(histories)]:
        expected = all_tensors(reference, batch)
        by_graph = {network: exported.run(network, expected) for network in OUTPUTS} | {
            JOINED: exported.run_both(expected)
        }
        for graph, outputs in by_graph.items():
            for name, actual in outputs.items():
                worst = max(worst, difference(f"{graph}.onnx", name, actual, expected[name]))
    return worst


def all_tensors(engine: Engine, histories: Sequence[History]) -> Tensors:
    """What each of the `engine`'s networks takes and gives for these `histories`."""
    tensors = engine.tensors(HistoryBatch.of(histories))
    return tensors | engine.networks.run("encoder", tensors)


def difference(graph: str, output: str, actual: np.ndarray, expected: np.ndarray) -> float:
    """Relative to the output's size. One past the tolerance is an error."""
    relative = float(np.abs(actual - expected).max() / max(np.abs(expected).max(), 1))
    if not relative <= TOLERANCE:
        raise ArtifactError(
            f"{graph} differs from PyTorch by {relative:.2g} in `{output}`, so no bundle was written. "
            "Install the PyTorch release in constraints.txt, and export again."
        )
    return relative
