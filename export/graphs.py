"""The networks as ONNX graphs.

A model has two: the `encoder`, which gives each event of a history a vector in its context, and the network `weights`,
which gives each interest its vector and its weight.
"""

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
    """Write the `model`'s networks into `folder`. `example` holds real tensors of two or more queries."""
    for name, outputs in OUTPUTS.items():
        inputs = {key: example[key] for key in model.spec.inputs(name)}
        write_graph(model.network(name), inputs, outputs, network_file(folder, name), by_interest=BY_INTEREST)
    # The networks can be joined only if no clustering has to run between them.
    if model.spec.clusters_first:
        _write_joined(folder)


def _write_joined(folder: Path) -> None:
    """Write the two networks in `folder` as one graph, which spares a query one of its calls to ONNX Runtime."""
    encoder = onnx.load(network_file(folder, "encoder"))
    weigher = onnx.load(network_file(folder, "weights"))
    # The prefix keeps the two graphs' inner names apart.
    weigher = onnx.compose.add_prefix(weigher, "weights.", rename_inputs=False, rename_outputs=False)
    inputs = {port.name: port for port in [*encoder.graph.input, *weigher.graph.input]}
    for port in encoder.graph.output:  # These now pass between the two networks inside the graph.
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
    """Write a network as one self-contained ONNX file, whose batch axis may have any length.

    Args:
        network: The module to export.
        example: A value for each of its inputs, by name and in the order that it takes them.
        outputs: The names of its outputs.
        path: The file to write.
        by_interest: The inputs whose second axis counts interests, and so may have any length too.
    """
    batch = torch.export.Dim("batch")
    interests = torch.export.Dim("interests")
    arguments = []
    free_axes = []
    for name, array in example.items():
        tensor = torch.tensor(array)
        axes = {0: batch}
        if name in by_interest:
            # PyTorch would fix the length of an axis whose example has length 1, so the example is doubled.
            tensor = torch.cat([tensor, torch.zeros_like(tensor)], dim=1)
            axes[1] = interests
        arguments.append(tensor)
        free_axes.append(axes)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network.eval(),
            tuple(arguments),
            input_names=list(example),
            output_names=list(outputs),
            dynamic_shapes=free_axes,
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    program.save(path, external_data=False)
