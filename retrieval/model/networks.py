"""The two networks, behind one protocol that PyTorch, ONNX Runtime and Triton each implement.

The *encoder* gives each event of a history a vector in its context, as `contexts`. Once the events are clustered, the
network `weights` gives each cluster its vector in `interests`, its share of the user's attention in `weights`, and in
`offsets` a number that is added to its scores so that they compare with the other interests'.
"""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from functools import cache, cached_property
from io import StringIO
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from retrieval.errors import DeviceError
from retrieval.query import Device

Tensors: TypeAlias = dict[str, np.ndarray]
Network = Literal["encoder", "weights"]
JOINED = "networks"
"""The name of the one graph that holds both networks, for a model whose clusters do not depend on the encoder."""

OUTPUTS: dict[Network, list[str]] = {"encoder": ["contexts"], "weights": ["interests", "weights", "offsets"]}


class Networks(Protocol):
    """A model's encoder and weight network, wherever they run."""

    @property
    def device(self) -> str:
        """Where the networks really run, for people to read."""

    def run(self, network: Network, tensors: Tensors) -> Tensors:
        """The network's `OUTPUTS`. It takes the inputs that it needs from `tensors`, by name."""

    def run_both(self, tensors: Tensors) -> Tensors:
        """The `OUTPUTS` of the weight network, from `tensors` that have the clusters already."""
        return self.run("weights", tensors | self.run("encoder", tensors))


class OnnxNetworks(Networks):
    """The ONNX `graphs` of the two networks by name, and perhaps the `JOINED` one, on this `device`.

    Each is opened when it is first run, since a query needs either the joined graph or the other two.
    """

    def __init__(self, graphs: Mapping[str, bytes], device: Device = "auto") -> None:
        self._graphs = graphs
        self._asked_device = device
        # By graph, the sessions that have been opened, each with the names of its inputs.
        self._sessions: dict[str, tuple[Any, list[str]]] = {}
        session, _ = self._session(JOINED if JOINED in graphs else "encoder")
        self._device = session_device(session)

    @property
    def device(self) -> str:
        return self._device

    def run(self, network: Network, tensors: Tensors) -> Tensors:
        return self._run(network, OUTPUTS[network], tensors)

    def run_both(self, tensors: Tensors) -> Tensors:
        if JOINED in self._graphs:
            return self._run(JOINED, OUTPUTS["weights"], tensors)
        return super().run_both(tensors)

    def _run(self, graph: str, outputs: list[str], tensors: Tensors) -> Tensors:
        session, inputs = self._session(graph)
        feed = {name: tensors[name] for name in inputs}
        return dict(zip(outputs, session.run(outputs, feed), strict=True))

    def _session(self, graph: str) -> tuple[Any, list[str]]:
        """The session that runs a `graph`, and the names of its inputs. It is opened when it is first asked for."""
        if graph not in self._sessions:
            session = open_session(self._graphs[graph], self._asked_device)
            self._sessions[graph] = session, [port.name for port in session.get_inputs()]
        return self._sessions[graph]


class LazyNetworks(Networks):
    """Networks that `load` opens when they are first used, for a process that may never run them."""

    def __init__(self, load: Callable[[], Networks]) -> None:
        self._load = load

    @cached_property
    def _networks(self) -> Networks:
        return self._load()

    @property
    def device(self) -> str:
        return self._networks.device

    def run(self, network: Network, tensors: Tensors) -> Tensors:
        return self._networks.run(network, tensors)

    def run_both(self, tensors: Tensors) -> Tensors:
        return self._networks.run_both(tensors)


def open_session(graph: Path | bytes, device: Device, threads: int = 1) -> Any:
    """An ONNX Runtime session. One thread suits a query: these graphs are too small to gain from more."""
    import onnxruntime

    if device not in ("auto", "cpu", "cuda"):
        raise DeviceError(f"Unknown device {device!r}. Choose auto, cpu or cuda.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    tries_gpu = device != "cpu" and gpu_present()
    why_not_cuda = "this build of ONNX Runtime has no CUDA" if tries_gpu else None
    if tries_gpu and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        # TF32 would move scores by more than the tolerance that export has checked.
        providers = [("CUDAExecutionProvider", {"use_tf32": 0}), "CPUExecutionProvider"]
        printed = StringIO()
        with redirect_stdout(printed):  # Both calls print their failures.
            onnxruntime.preload_dlls()  # Finds the CUDA libraries that were installed as Python packages.
            session = onnxruntime.InferenceSession(graph, options, providers=providers)
        if session_device(session) == "cuda":
            return session
        why_not_cuda = "ONNX Runtime cannot start CUDA, for which the driver or the GPU may be too old"
        if "Failed to load" in printed.getvalue():
            why_not_cuda = "CUDA's libraries are missing, which Polyrec's extra `gpu` brings"
    if device == "cuda":
        raise DeviceError(f"CUDA was asked for, but {why_not_cuda or 'there is no GPU'}. Use device cpu or auto.")
    if why_not_cuda:
        _say_once(f"The networks run on the CPU, since {why_not_cuda}.")
    slower = ["SkipLayerNormFusion"]  # This fused step takes three times as long as the two that it replaces.
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], disabled_optimizers=slower)


@cache
def _say_once(line: str) -> None:
    logging.getLogger(__name__).warning(line)


def session_device(session: Any) -> str:
    """Return where an ONNX Runtime `session` really runs: `cuda` or `cpu`."""
    # ONNX Runtime lists CUDA as available without a GPU, and drops to the CPU when it fails to load.
    return "cuda" if "CUDAExecutionProvider" in session.get_providers() else "cpu"


def gpu_present() -> bool:
    """Whether NVIDIA's driver is installed and sees a GPU."""
    import ctypes

    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    # CUDA's calls return 0 for success.
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
