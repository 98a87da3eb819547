"""The networks as ONNX graphs."""

import logging
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import torch
from torch import nn

from retrieval.model.formats import network_file
from retrieval.model.networks import OUTPUTS, Tensors
from training.models import Model
from triton_repo.configs import BY_INTEREST

# What the ONNX Runtime in Triton's containers accepts, back to release 24.10.
_OPSET = 18


def write_networks(model: Model, example: Tensors, folder: Path) -> None:
    """`example` holds real tensors of two or more queries."""
    for name, outputs in OUTPUTS.items():
        inputs = {key: example[key] for key in model.spec.inputs(name)}
        write_graph(model.network(name), inputs, outputs, network_file(folder, name), by_interest=BY_INTEREST)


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
