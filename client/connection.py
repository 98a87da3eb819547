"""A gRPC connection to Triton, with deadlines and with errors that say what to do."""

import math
import os
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.grpc import MAX_GRPC_MESSAGE_SIZE, InferInput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from retrieval.errors import ServerError
from retrieval.support.wire import failure_error

_CHANNEL = [
    ("grpc.max_send_message_length", MAX_GRPC_MESSAGE_SIZE),
    ("grpc.max_receive_message_length", MAX_GRPC_MESSAGE_SIZE),
    # By default gRPC waits up to two minutes before it tries a restarted server again.
    ("grpc.max_reconnect_backoff_ms", 1000),
    # With keepalive on, gRPC drops a connection whose data has gone unacknowledged for the timeout, where the system
    # would wait a quarter of an hour. Triton hangs up on a client that pings more often than every five minutes.
    ("grpc.keepalive_time_ms", 360_000),
    ("grpc.keepalive_timeout_ms", 10_000),
]


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca`, the system's roots are trusted. `cert` and `key` are for mutual TLS."""

    ca: str | PathLike[str] | None = None
    cert: str | PathLike[str] | None = None
    key: str | PathLike[str] | None = None


@dataclass(frozen=True)
class Endpoint:
    address: str
    timeout: float
    tls: Tls | None

    def __post_init__(self) -> None:
        match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", self.address)
        if not match or int(match[1]) > 65_535:
            raise ServerError(f"{self.address!r:.60} is not HOST:PORT. Give the gRPC address, as in localhost:8001.")
        if not 0 < self.timeout < math.inf:
            raise ServerError(f"The timeout must be a number of seconds above 0, not {self.timeout}.")

    def arguments(self) -> dict[str, Any]:
        """For tritonclient's constructors."""
        tls = self.tls or Tls()
        files = {"root_certificates": tls.ca, "certificate_chain": tls.cert, "private_key": tls.key}
        for file in filter(None, files.values()):
            if not Path(file).is_file():
                raise ServerError(f"There is no TLS file at {fspath(file)}. Check the path.")
        if (tls.cert is None) != (tls.key is None):
            raise ServerError("Mutual TLS needs both a certificate and its key.")
        if self.tls is not None and tls.ca is None and "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH" not in os.environ:
            # gRPC would trust the roots that it was built with, and none that this system has added.
            files["root_certificates"] = ssl.get_default_verify_paths().cafile
        return {"url": self.address, "ssl": self.tls is not None, "channel_args": _CHANNEL, **files}

    def deadline(self) -> float:
        return time.monotonic() + self.timeout

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except InferenceServerException as error:
            raise self._explain(str(error.status()), error.message()) from None

    def _explain(self, status: str, message: str) -> Exception:
        server = f"Triton at {self.address}"
        bad_query = failure_error(message)
        if bad_query is not None:
            return bad_query
        if "DEADLINE_EXCEEDED" in status or "CANCELLED" in status:
            return ServerError(f"{server} did not answer within {self.timeout:g} s. Check it, or raise the timeout.")
        if "unknown model" in message or "not ready" in message:
            return ServerError(f"{server} is still loading, or serves no Polyrec bundle. Wait, or check its log.")
        if "UNAVAILABLE" in status:
            cause = message.rpartition("last error: ")[2].partition(": ")[2] or message
            return ServerError(
                f"Cannot reach {server} ({cause:.150}). Check that it has started, that this is its gRPC port, "
                "and whether it uses TLS."
            )
        return ServerError(f"{server} failed: {message:.300}")


def time_left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 1e-6)


def infer_inputs(tensors: Mapping[str, np.ndarray]) -> list[InferInput]:
    return [
        InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in tensors.items()
    ]
