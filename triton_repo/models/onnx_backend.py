"""Stands in for Triton's `onnxruntime` backend, which NVIDIA's wheel lacks. The container has the native one."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        identity = arguments["model_name"].rpartition("_")[2]
        (code,) = Path(arguments["model_repository"]).parent.glob(f"*_{identity}/1/retrieval")
        sys.path.insert(0, str(code.parent))
        from retrieval.model.networks import open_session, session_device

        device: Any = os.environ["POLYREC_DEVICE"]
        self._session = open_session(
            Path(arguments["model_repository"], arguments["model_version"], "model.onnx"), device
        )
        self._outputs = [output["name"] for output in json.loads(arguments["model_config"])["output"]]
        if arguments["model_instance_name"].endswith("_0"):
            print(f"{arguments['model_name']} runs on {session_device(self._session)}", file=sys.stderr)

    def execute(self, requests: list[Any]) -> list[Any]:
        parts = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
        outputs = self._session.run(self._outputs, {n: np.concatenate([p[n] for p in parts]) for n in parts[0]})
        responses, start = [], 0
        for part in parts:
            rows = slice(start, start := start + len(next(iter(part.values()))))
            tensors = [triton.Tensor(name, array[rows]) for name, array in zip(self._outputs, outputs, strict=True)]
            responses.append(triton.InferenceResponse(tensors))
        return responses
