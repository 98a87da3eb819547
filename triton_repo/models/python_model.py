"""The Triton model behind every Python step. Its config says which, and where the bundle lies.

A request is a batch of queries, one in each *row*. A *light* one is answered at once. A *heavy* one would hold up the
others, so a thread answers it in *slices* of a few rows, with pauses between them. Work is measured as `wire.work_of`
does, in items of a plain list.
"""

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
# Light requests count as still coming for this long after the last one.
_RECENT_SECONDS = 1
# Otherwise the pause after a slice is this many seconds, which lets a waiting request take its turn.
_SHORTEST_PAUSE = 1e-4


class TritonPythonModel:
    """One process of one Python step. Triton finds the class and its methods by these names."""

    def initialize(self, arguments: dict[str, str]) -> None:
        """Import the serving code from the repository, open the bundle there, and warm the step up."""
        if not np.__version__.startswith("1."):
            raise triton.TritonModelException(
                f"With numpy {np.__version__}, Triton's Python backend returns wrong tensors. Install numpy 1.26."
            )
        config = json.loads(arguments["model_config"])
        step = config["parameters"]["step"]["string_value"]
        # This folder holds the serving code and the bundle, for all of the bundle's Python steps.
        home = Path(arguments["model_repository"], config["parameters"]["home"]["string_value"]).resolve()
        sys.path.insert(0, str(home))

        import python_steps  # type: ignore[import-not-found]  # The repository has it in `home`.

        from retrieval.support import wire

        engine = _open_engine(step, home / "bundle")
        if not arguments["model_name"].endswith(engine.bundle.id):
            other = engine.bundle.id
            raise triton.TritonModelException(f"{arguments['model_name']} was given another bundle, {other}.")
        self._step = getattr(python_steps.PythonSteps(engine), step)
        self._wire = wire
        self._queries_of = python_steps.queries_of
        self._outputs = [output["name"] for output in config["output"]]
        self._turn = threading.Lock()  # Whoever holds it may run the step.
        # Each heavy request takes a place here until it has been answered.
        self._room_for_heavy = threading.Semaphore(_MOST_HEAVY)
        self._last_light_time = 0.0
        # The thread that answers the heavy requests, one after another.
        self._background = ThreadPoolExecutor(1)

    def execute(self, requests: list[Any]) -> list[Any]:
        """Answer the light `requests` together, and leave each heavy one to a thread, which takes turns with them.

        Returns a response for each request, or None for one that the thread will answer.
        """
        responses: list[Any] = [None] * len(requests)
        light_requests = {}
        for place, request in enumerate(requests):
            tensors = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
            queries = self._queries_of(tensors)
            if self._is_light(queries):
                light_requests[place] = tensors
            elif self._room_for_heavy.acquire(blocking=False):
                copies = {name: array.copy() for name, array in tensors.items()}
                self._background.submit(self._answer_in_slices, request.get_response_sender(), copies, queries)
            else:
                busy = "The server holds too many large requests. Send it again later, or ask for less."
                responses[place] = _failure(busy, triton.TritonError.UNAVAILABLE)
        if light_requests:
            with self._turn:
                light_responses = self._answer_together(list(light_requests.values()))
            for place, response in zip(light_requests, light_responses, strict=True):
                responses[place] = response
            self._last_light_time = time.monotonic()
        return responses

    def finalize(self) -> None:
        """Wait for the heavy requests that are still being answered."""
        self._background.shutdown()

    def _is_light(self, queries: list[Any]) -> bool:
        """Whether a request's `queries` cost no more than ordinary ones do, plus one slice."""
        ordinary_work = self._wire.SLICE / self._wire.MAX_BATCH  # One query's share of a full batch.
        work = sum(map(self._wire.work_of, queries))
        return work <= len(queries) * ordinary_work + _SLICE

    def _answer_together(self, requests: list[dict[str, np.ndarray]]) -> list[Any]:
        """Run the inputs of several `requests` as one batch, and return a response for each."""
        try:
            outputs = self._step(_joined(requests))
        except Exception as error:
            if len(requests) > 1:  # One request must not fail those that were batched with it.
                return [self._answer_together([request])[0] for request in requests]
            return [_failure(str(error), triton.TritonError.INTERNAL)]
        responses = []
        start = 0
        for request in requests:
            end = start + _row_count(request)
            responses.append(self._response({name: outputs[name][start:end] for name in self._outputs}))
            start = end
        return responses

    def _answer_in_slices(self, sender: Any, tensors: dict[str, np.ndarray], queries: list[Any]) -> None:
        """Run a heavy request a few rows at a time, and give its response to the `sender`."""
        try:
            slice_outputs = []
            start = 0
            for slice_queries in self._wire.in_slices(queries, _SLICE):
                if sender.is_cancelled():
                    raise TimeoutError("The request was cancelled.")
                end = start + len(slice_queries)
                slice_outputs.append(self._run_slice({name: array[start:end] for name, array in tensors.items()}))
                start = end
            outputs = {}
            for name in self._outputs:
                outputs[name] = _stacked([part[name] for part in slice_outputs])
            response = self._response(outputs)
        except Exception as error:
            response = _failure(str(error), triton.TritonError.INTERNAL)
        self._room_for_heavy.release()
        sender.send(response, flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def _run_slice(self, tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Run the step, and then pause. While light requests are coming, they get half of the time."""
        began = time.monotonic()
        with self._turn:
            outputs = self._step(tensors)
        others_are_asking = began < self._last_light_time + _RECENT_SECONDS
        pause = time.monotonic() - began if others_are_asking else _SHORTEST_PAUSE
        time.sleep(pause)
        return outputs

    def _response(self, outputs: dict[str, np.ndarray]) -> Any:
        """Make one request's response from its `outputs`.

        A bad row has its refusal in place of an answer. The request fails only if every row is bad.
        """
        if self._wire.ANSWER in outputs:
            answers = outputs[self._wire.ANSWER][:, 0]
            if len(answers) > 1:
                self._name_bad_rows(answers)
            errors = [error for error in map(self._wire.refused, answers) if error is not None]
            if len(errors) == len(answers):
                return _failure(self._wire.failure_message(errors[0]), triton.TritonError.INVALID_ARG)
        return triton.InferenceResponse([triton.Tensor(name, array) for name, array in outputs.items()])

    def _name_bad_rows(self, answers: np.ndarray) -> None:
        """Add its row's number to each refusal among the `answers`, which are changed in place."""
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

    # The step `engine` runs a whole query. Only it and `retrieve` search for items, and so need the index's graph.
    bundle = load_bundle(folder, searchable=step in ("engine", "retrieve"))
    # Where the networks are steps of their own, lookup and retrieve run them only for a store's new items.
    device: Any = os.environ.get("POLYREC_DEVICE", "auto") if step == "engine" else "cpu"
    networks = LazyNetworks(lambda: load_networks(folder, device))
    if step == "clustering":
        return Engine(bundle, networks)
    engine = Engine(bundle, networks, open_live(bundle, os.environ.get(VARIABLE) or NO_STORE))
    engine.warm()  # Whatever the store holds, this does not fail: the answers are then degraded.
    return engine


def _failure(message: str, code: Any) -> Any:
    return triton.InferenceResponse(error=triton.TritonError(message, code))


def _row_count(tensors: dict[str, np.ndarray]) -> int:
    return len(next(iter(tensors.values())))


def _joined(requests: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Join the inputs of several `requests` along the batch axis."""
    batch = {}
    for name in requests[0]:
        batch[name] = np.concatenate([request[name] for request in requests])
    return batch


def _stacked(parts: list[np.ndarray]) -> np.ndarray:
    """Join one output of several slices. They may differ in their number of interests, so spare ones are 0."""
    largest_shape = np.max([part.shape for part in parts], axis=0)
    padded = []
    for part in parts:
        shortfalls = largest_shape - part.shape
        shortfalls[0] = 0  # The batch axis is not padded.
        padded.append(np.pad(part, [(0, shortfall) for shortfall in shortfalls]))
    return np.concatenate(padded)
