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
    """Compare the ONNX networks with PyTorch over several shapes of batch, and raise if they differ too much.

    Args:
        reference: An engine that runs the networks in PyTorch.
        exported: The same networks in ONNX.
        histories: Real users' histories to run both on.

    Returns:
        The largest difference, relative to the size of its output.
    """
    items = histories[0].items
    times = histories[0].times
    # A single event, a history without times, and a query for more interests than the model gives by default.
    unusual = [
        History.of(items[:1], times[:1]),
        History.of(items),
        History.of(items, times, Query(interests=reference.bundle.spec.interests + 3)),
    ]
    worst = 0.0
    for batch in [histories[:1], unusual, *batched(histories)]:
        expected = all_tensors(reference, batch)
        outputs_by_graph: dict[str, Tensors] = {network: exported.run(network, expected) for network in OUTPUTS}
        # This runs the one graph that holds both networks, or else the two in turn.
        outputs_by_graph[JOINED] = exported.run_both(expected)
        for graph, outputs in outputs_by_graph.items():
            for name, actual in outputs.items():
                difference = check_output(f"{graph}.onnx", name, actual, expected[name])
                worst = max(worst, difference)
    return worst


def all_tensors(engine: Engine, histories: Sequence[History]) -> Tensors:
    """Return every input and output of the `engine`'s networks for these `histories`, by name."""
    tensors = engine.tensors(HistoryBatch.of(histories))
    # The engine may have run the two networks as one, and then the encoder's output is not among its tensors.
    return tensors | engine.networks.run("encoder", tensors)


def check_output(graph: str, output: str, actual: np.ndarray, expected: np.ndarray) -> float:
    """Raise if an output of ONNX differs from PyTorch's by more than the tolerance.

    Args:
        graph: What the error calls the network.
        output: What the error calls the output.
        actual: The output from ONNX.
        expected: The output from PyTorch.

    Returns:
        The largest difference, relative to the size of the output.
    """
    # An output that stays below 1 is compared by its absolute difference.
    relative = float(np.abs(actual - expected).max() / max(np.abs(expected).max(), 1))
    if not relative <= TOLERANCE:  # NaN fails this too.
        raise ArtifactError(
            f"{graph} differs from PyTorch by {relative:.2g} in `{output}`, so no bundle was written. "
            "Install the PyTorch release in constraints.txt, and export again."
        )
    return relative
