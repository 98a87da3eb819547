"""Stands in for Triton's `onnxruntime` backend, which NVIDIA's wheel lacks. The container has the native one."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    """One network of a bundle, on ONNX Runtime. Triton finds the class and its methods by these names."""

    def initialize(self, arguments: dict[str, str]) -> None:
        """Open the model's graph, with the serving code that its bundle's first Python step holds."""
        identity = arguments["model_name"].rpartition("_")[2]
        (code,) = Path(arguments["model_repository"]).parent.glob(f"*_{identity}/1/retrieval")
        sys.path.insert(0, str(code.parent))
        from retrieval.model.networks import open_session, session_device

        device: Any = os.environ["POLYREC_DEVICE"]
        graph = Path(arguments["model_repository"], arguments["model_version"], "model.onnx")
        self._session = open_session(graph, device)
        config = json.loads(arguments["model_config"])
        self._outputs = [output["name"] for output in config["output"]]
        is_first_instance = arguments["model_instance_name"].endswith("_0")
        if is_first_instance:
            print(f"{arguments['model_name']} runs on {session_device(self._session)}", file=sys.stderr)

    def execute(self, requests: list[Any]) -> list[Any]:
        """Run the `requests` as one batch, and return a response for each."""
        parts = [_inputs_of(request) for request in requests]
        batch = {}
        for name in parts[0]:
            batch[name] = np.concatenate([part[name] for part in parts])
        outputs = dict(zip(self._outputs, self._session.run(self._outputs, batch), strict=True))

        responses = []
        start = 0
        for part in parts:
            end = start + _row_count(part)
            tensors = [triton.Tensor(name, array[start:end]) for name, array in outputs.items()]
            responses.append(triton.InferenceResponse(tensors))
            start = end
        return responses


def _inputs_of(request: Any) -> dict[str, np.ndarray]:
    return {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}


def _row_count(tensors: dict[str, np.ndarray]) -> int:
    return len(next(iter(tensors.values())))
