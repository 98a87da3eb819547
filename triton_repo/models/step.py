"""The Triton model behind every Python step. Its config says which, and where the bundle lies."""

import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import triton_python_backend_utils as triton

if TYPE_CHECKING:  # The serving code can be imported only once `initialize` has found it.
    from retrieval.engine import Engine

# How many heavy requests one process holds. It refuses the next.
_MOST_HEAVY = 16
# A heavy request is served in slices of this much work, or of one row.
_SLICE = 1000


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        if not np.__version__.startswith("1."):
            raise triton.TritonModelException(
                f"With numpy {np.__version__}, Triton's Python backend returns wrong tensors. Install numpy 1.26."
            )
        config = json.loads(arguments["model_config"])
        step = config["parameters"]["step"]["string_value"]
        home = Path(arguments["model_repository"], config["parameters"]["home"]["string_value"]).resolve()
        sys.path.insert(0, str(home))

        import served  # type: ignore[import-not-found]  # The repository has it in `home`.

        from retrieval.support import wire

        engine = _open_engine(step, home / "bundle")
        if not arguments["model_name"].endswith(engine.bundle.id):
            other = engine.bundle.id
            raise triton.TritonModelException(f"{arguments['model_name']} was given another bundle, {other}.")
        self._step = getattr(served.Served(engine), step)
        self._wire = wire
        self._queries_of = served.queries_of
        self._outputs = [output["name"] for output in config["output"]]
        self._turn = threading.Lock()
        self._room = threading.Semaphore(_MOST_HEAVY)
        self._last_light = 0.0
        self._background = ThreadPoolExecutor(1)

    def execute(self, requests: list[Any]) -> list[Any]:
        """Light requests are answered together. A heavy one is left to a thread, which takes turns with them."""
        responses: list[Any] = [None] * len(requests)
        light = {}
        for number, request in enumerate(requests):
            tensors = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
            queries = self._queries_of(tensors)
            if sum(map(self._wire.work_of, queries)) <= len(queries) * self._wire.SLICE / self._wire.MAX_BATCH + _SLICE:
                light[number] = tensors
            elif self._room.acquire(blocking=False):
                copies = {name: array.copy() for name, array in tensors.items()}
                self._background.submit(self._in_slices, request.get_response_sender(), copies, queries)
            else:
                busy = "The server holds too many large requests. Send it again later, or ask for less."
                responses[number] = _failure(busy, triton.TritonError.UNAVAILABLE)
        if light:
            with self._turn:
                for number, response in zip(light, self._together(list(light.values())), strict=True):
                    responses[number] = response
            self._last_light = time.monotonic()
        return responses

    def finalize(self) -> None:
        self._background.shutdown()

    def _together(self, parts: list[dict[str, np.ndarray]]) -> list[Any]:
        try:
            outputs = self._step({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        except Exception as error:
            if len(parts) > 1:  # One request must not fail those that were batched with it.
                return [response for part in parts for response in self._together([part])]
            return [_failure(str(error), triton.TritonError.INTERNAL)]
        responses, start = [], 0
        for part in parts:
            rows = slice(start, start := start + len(next(iter(part.values()))))
            responses.append(self._response({name: outputs[name][rows] for name in self._outputs}))
        return responses

    def _in_slices(self, sender: Any, tensors: dict[str, np.ndarray], queries: list[Any]) -> None:
        try:
            parts, start = [], 0
            for some in self._wire.in_slices(queries, _SLICE):
                if sender.is_cancelled():
                    raise TimeoutError("The request was cancelled.")
                rows, began = slice(start, start := start + len(some)), time.monotonic()
                with self._turn:
                    parts.append(self._step({name: array[rows] for name, array in tensors.items()}))
                # While others are asking, they get half of the time.
                time.sleep(time.monotonic() - began if began < self._last_light + 1 else 1e-4)
            response = self._response({name: _stacked([part[name] for part in parts]) for name in self._outputs})
        except Exception as error:
            response = _failure(str(error), triton.TritonError.INTERNAL)
        self._room.release()
        sender.send(response, flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def _response(self, outputs: dict[str, np.ndarray]) -> Any:
        """A bad row has its refusal in place of an answer. The request fails only if every row is bad."""
        if self._wire.ANSWER in outputs:
            answers = outputs[self._wire.ANSWER][:, 0]
            if len(answers) > 1:
                self._name_bad_rows(answers)
            errors = [error for error in map(self._wire.refused, answers) if error is not None]
            if len(errors) == len(answers):
                return _failure(self._wire.failure_message(errors[0]), triton.TritonError.INVALID_ARG)
        return triton.InferenceResponse([triton.Tensor(name, array) for name, array in outputs.items()])

    def _name_bad_rows(self, answers: np.ndarray) -> None:
        from retrieval.errors import QueryError

        for row, answer in enumerate(answers):
            error = self._wire.refused(answer)
            if error is not None:
                message = f"{error} That is row {row} of the request, counted from 0."
                answers[row] = self._wire.refusal(QueryError(message, field=error.field))


def _open_engine(step: str, folder: Path) -> "Engine":
    """An engine on the bundle in `folder`, with only the parts that this step uses."""
    from retrieval.engine import Engine
    from retrieval.live import open_live
    from retrieval.model.formats import load_bundle, load_networks
    from retrieval.model.networks import LazyNetworks
    from retrieval.store.opening import NO_STORE, VARIABLE

    bundle = load_bundle(folder, searchable=step in ("engine", "retrieve"))
    # Where the networks are steps of their own, lookup and retrieve run them only to place a store's new items.
    device: Any = os.environ.get("POLYREC_DEVICE", "auto") if step == "engine" else "cpu"
    networks = LazyNetworks(lambda: load_networks(folder, device))
    if step == "clustering":
        return Engine(bundle, networks)
    engine = Engine(bundle, networks, open_live(bundle, os.environ.get(VARIABLE) or NO_STORE))
    engine.warm()  # Whatever the store holds, this does not fail: the answers are then degraded.
    return engine


def _failure(message: str, code: Any) -> Any:
    return triton.InferenceResponse(error=triton.TritonError(message, code))


def _stacked(parts: list[np.ndarray]) -> np.ndarray:
    """Slices may differ in their number of interests. Spare ones are 0."""
    shape = np.max([part.shape for part in parts], axis=0)
    return np.concatenate([np.pad(part, [(0, 0), *((0, n) for n in (shape - part.shape)[1:])]) for part in parts])
