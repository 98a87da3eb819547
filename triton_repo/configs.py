"""Triton's model configs. They use only fields that both the wheel's release and the container's know.

Each step of a query is a Triton model, and the *ensemble* is the model that passes a query through them. A *port* is
one input or output tensor of a model, as its config describes it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor

from retrieval.model.bundle import Bundle
from retrieval.model.networks import Tensors
from retrieval.support.wire import ANSWER, ENSEMBLE, EVENT_TYPES, MAX_BATCH, QUERY

Ports: TypeAlias = list[dict[str, Any]]

# The tensors whose first axis after the batch counts interests. Its length varies, since a query may choose it.
BY_INTEREST = ("membership", "levels", "interests", "weights", "offsets")


def ports(example: Tensors, names: Sequence[str]) -> Ports:
    """Describe the tensors with these `names` for a config, by their types and shapes in an `example`."""
    return [_port(name, example[name]) for name in names]


def step_config(
    name: str, backend: str, inputs: Ports, outputs: Ports, instances: int = 1, **parameters: str
) -> ModelConfig:
    """Return the config of one step of the ensemble.

    Args:
        name: The name of its model.
        backend: `python` or `onnxruntime`.
        inputs: The tensors that it takes, from `ports`.
        outputs: The tensors that it gives.
        instances: How many processes run a Python step.
        **parameters: Settings that the backend or the model reads from the config.
    """
    config = ModelConfig(
        name=name,
        backend=backend,
        max_batch_size=MAX_BATCH,
        input=inputs,
        output=outputs,
        # With no queue delay: requests that wait anyway are batched, and a lone one is not held up.
        dynamic_batching={},
        parameters={key: {"string_value": value} for key, value in parameters.items()},
    )
    # A network has no instance group, so that Triton gives it each GPU there is, or else the CPU.
    if backend == "python":
        config.instance_group.add(kind="KIND_CPU", count=instances)
    return config


def ensemble_config(steps: Sequence[ModelConfig], bundle: Bundle) -> ModelConfig:
    """Return the config that joins the `steps` by their tensors' names, and tells clients about the `bundle`."""
    schedule = [
        {
            "model_name": step.name,
            "model_version": 1,
            "input_map": {port.name: port.name for port in step.input},
            "output_map": {port.name: port.name for port in step.output},
        }
        for step in steps
    ]
    # An example of the ensemble's input and output, which are one string for each query.
    text = np.empty((1, 1), object)
    return ModelConfig(
        name=ENSEMBLE,
        platform="ensemble",
        max_batch_size=MAX_BATCH,
        input=[_port(QUERY, text)],
        output=[_port(ANSWER, text)],
        ensemble_scheduling={"step": schedule},
        parameters={
            "bundle": {"string_value": bundle.id},
            EVENT_TYPES: {"string_value": msgspec.json.encode(bundle.histories.event_types).decode()},
        },
    )


def write_model(repository: Path, config: ModelConfig, warm_ups: Mapping[str, Tensors]) -> Path:
    """Write a model's `config` and its `warm_ups`, which are requests by name. Returns its version folder."""
    folder = repository / config.name
    (folder / "1").mkdir(parents=True, exist_ok=True)  # Each model has only its version 1.
    for sample, tensors in warm_ups.items():
        (folder / "warmup").mkdir(exist_ok=True)
        inputs = {}
        for port in config.input:
            array = tensors[port.name]
            file = f"{sample}.{port.name}"
            data = serialize_byte_tensor(array).item() if array.dtype == object else array.tobytes()
            (folder / "warmup" / file).write_bytes(data)
            inputs[port.name] = {"data_type": port.data_type, "dims": array.shape[1:], "input_data_file": file}
        config.model_warmup.add(name=sample, batch_size=1, inputs=inputs)
    (folder / "config.pbtxt").write_text(text_format.MessageToString(config, use_short_repeated_primitives=True))
    return folder / "1"


def _port(name: str, example: np.ndarray) -> dict[str, Any]:
    data_type = np_to_triton_dtype(example.dtype).replace("BYTES", "STRING")
    dims = list(example.shape[1:])  # A config leaves out the batch axis.
    if name in BY_INTEREST:
        dims[0] = -1  # To Triton, that is an axis of any length.
    return {"name": name, "data_type": f"TYPE_{data_type}", "dims": dims}
