"""The networks as ONNX graphs."""

import logging
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import onnx
import torch
from torch import nn

from retrieval.model.formats import network_file
from retrieval.model.networks import JOINED, OUTPUTS, Tensors
from training.models import Model
from triton_repo.configs import BY_INTEREST

# What the ONNX Runtime in Triton's containers accepts, back to release 24.10.
_OPSET = 18


def write_networks(model: Model, example: Tensors, folder: Path) -> None:
    """`example` holds real tensors of two or more queries."""
    for name, outputs in OUTPUTS.items():
        inputs = {key: example[key] for key in model.spec.inputs(name)}
        write_graph(model.network(name), inputs, outputs, network_file(folder, name), by_interest=BY_INTEREST)
    if model.spec.clusters_first:
        _write_joined(folder)


def _write_joined(folder: Path) -> None:
    """Write the two networks in `folder` as one graph, which spares a query one of its calls to ONNX Runtime."""
    encoder = onnx.load(network_file(folder, "encoder"))
    weigher = onnx.load(network_file(folder, "weights"))
    weigher = onnx.compose.add_prefix(weigher, "weights.", rename_inputs=False, rename_outputs=False)
    inputs = {port.name: port for port in [*encoder.graph.input, *weigher.graph.input]}
    for port in encoder.graph.output:
        del inputs[port.name]
    graph = onnx.helper.make_graph(
        nodes=[*encoder.graph.node, *weigher.graph.node],
        name=JOINED,
        inputs=list(inputs.values()),
        outputs=weigher.graph.output,
        initializer=[*encoder.graph.initializer, *weigher.graph.initializer],
    )
    model = onnx.helper.make_model(graph, opset_imports=encoder.opset_import, ir_version=encoder.ir_version)
    onnx.save(model, network_file(folder, JOINED))


def write_graph(
    network: nn.Module, example: Tensors, outputs: Sequence[str], path: Path, by_interest: Collection[str] = ()
) -> None:
    """One self-contained file. The batch axis is free, and so is the second of the inputs in `by_interest`."""
    batch, interests = torch.export.Dim("batch"), torch.export.Dim("interests")
    arguments, shapes = [], []
    for name, array in example.items():
        tensor = torch.tensor(array)
        # An axis whose example has length 1 would be frozen.
        arguments.append(torch.cat([tensor, tensor * 0], dim=1) if name in by_interest else tensor)
        shapes.append({0: batch, 1: interests} if name in by_interest else {0: batch})
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network.eval(),
            tuple(arguments),
            input_names=list(example),
            output_names=list(outputs),
            dynamic_shapes=shapes,
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    program.save(path, external_data=False)
