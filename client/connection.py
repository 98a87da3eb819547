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

_CHANNEL_OPTIONS = [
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
    """The certificates for an encrypted connection to a server. `Tls()` trusts the system's certificate authorities.

    Args:
        ca: A PEM file of the certificate authorities to trust, in place of the system's.
        cert: A PEM file of this client's certificate chain, for a server that asks for mutual TLS. It needs `key`.
        key: A PEM file of the private key that belongs to `cert`.
    """

    ca: str | PathLike[str] | None = None
    cert: str | PathLike[str] | None = None
    key: str | PathLike[str] | None = None


@dataclass(frozen=True)
class Endpoint:
    """How to reach a server: its gRPC `address`, the `timeout` of a query in seconds, and the `tls` files, if any."""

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
        """Check the TLS files, and return the keyword arguments that tritonclient's constructors take."""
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
        return {"url": self.address, "ssl": self.tls is not None, "channel_args": _CHANNEL_OPTIONS, **files}

    def deadline(self) -> float:
        """The time on the monotonic clock by which a query that starts now must have its answer."""
        return time.monotonic() + self.timeout

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Raise a failure of tritonclient's as a `QueryError` or a `ServerError` that says what to do."""
        try:
            yield
        except InferenceServerException as error:
            raise self._translated(str(error.status()), error.message()) from None

    def _translated(self, status: str, message: str) -> Exception:
        """Return the error for a failed call. gRPC gives only a `status` and a `message` to read the cause from."""
        server = f"Triton at {self.address}"
        bad_query = failure_error(message)
        if bad_query is not None:
            return bad_query
        if "DEADLINE_EXCEEDED" in status or "CANCELLED" in status:
            return ServerError(f"{server} did not answer within {self.timeout:g} s. Check it, or raise the timeout.")
        if "unknown model" in message or "not ready" in message:
            return ServerError(f"{server} is still loading, or serves no Polyrec bundle. Wait, or check its log.")
        if "UNAVAILABLE" in status:
            cause = _cause_in(message)
            return ServerError(
                f"Cannot reach {server} ({cause:.150}). Check that it has started, that this is its gRPC port, "
                "and whether it uses TLS."
            )
        return ServerError(f"{server} failed: {message:.300}")


def _cause_in(message: str) -> str:
    """The end of gRPC's `...; last error: STATUS: CAUSE`, or else the whole `message`."""
    _, _, last_error = message.rpartition("last error: ")
    _, _, cause = last_error.partition(": ")
    return cause or message


def time_left(deadline: float) -> float:
    """The seconds until a `deadline` on the monotonic clock. They stay above 0 once it has passed."""
    return max(deadline - time.monotonic(), 1e-6)


def infer_inputs(tensors: Mapping[str, np.ndarray]) -> list[InferInput]:
    """Wrap named arrays as the inputs of a request to Triton."""
    inputs = []
    for name, array in tensors.items():
        tensor = InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
        tensor.set_data_from_numpy(array)
        inputs.append(tensor)
    return inputs
