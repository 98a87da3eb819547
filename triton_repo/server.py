"""Starting and stopping a Triton server."""

import ctypes
import errno
import http.client
import os
import re
import secrets
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import IO

from retrieval.errors import DeviceError, ServerError
from retrieval.model.networks import gpu_present
from retrieval.query import Device
from retrieval.store.opening import NO_STORE, VARIABLE
from triton_repo.environment import Environment

LOOPBACK = "127.0.0.1"
# How long Triton has to stop before it is killed. It gives its requests half of that to finish.
_GRACE_SECONDS = 10
# Linux's option of `prctl` that sends a process a signal when its parent ends.
_PR_SET_PDEATHSIG = 1
# Triton's endpoints that change the server. They are locked with a key that no one is told.
_LOCKED = "shared-memory,trace,logging"


@dataclass(frozen=True)
class Listening:
    """Where a server listens. With a certificate, gRPC uses TLS, and HTTP, which cannot, stays on this machine."""

    host: str
    grpc: int
    http: int
    metrics: int
    cert: Path | None = None
    key: Path | None = None

    @property
    def http_host(self) -> str:
        """The address that HTTP listens on."""
        return self.host if self.cert is None else LOOPBACK

    def check(self) -> None:
        """Raise a `ServerError` if a port cannot be listened on, or if the files for TLS cannot be used."""
        ports = {"grpc": self.grpc, "http": self.http, "metrics": self.metrics}
        if len(set(ports.values())) < len(ports):
            raise ServerError("gRPC, HTTP and metrics each need a port of their own. Check the flags.")
        for name, port in ports.items():
            _check_free(self.http_host if name == "http" else self.host, port, f"--{name}-port")
        if (self.cert is None) != (self.key is None):
            raise ServerError("TLS needs both --tls-cert and --tls-key.")
        if self.cert is not None:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.cert, self.key, password="")
            except OSError as error:
                raise ServerError(
                    f"{self.cert} and {self.key} are not a PEM certificate and its unencrypted key: {error.strerror}."
                ) from None

    def flags(self) -> list[str]:
        """Return the arguments that make `tritonserver` listen here."""
        flags = [
            f"--grpc-address={self.host}",
            f"--grpc-port={self.grpc}",
            f"--http-address={self.http_host}",
            f"--http-port={self.http}",
            f"--metrics-address={self.host}",
            f"--metrics-port={self.metrics}",
        ]
        if self.cert is not None:
            flags += ["--grpc-use-ssl=true", f"--grpc-server-cert={self.cert}", f"--grpc-server-key={self.key}"]
        return flags


def check_device(device: Device) -> None:
    """Raise a `DeviceError` if the `device` is CUDA and this machine has no GPU."""
    if device == "cuda" and not gpu_present():
        raise DeviceError("CUDA was asked for, but there is no GPU here. Use --device cpu or auto.")


@contextmanager
def serving(
    environment: Environment,
    repository: Path,
    listening: Listening,
    device: Device = "auto",
    store: str = NO_STORE,
    key: str | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a Triton server, which is ready inside the block, and gone with all its processes after it.

    Args:
        environment: Where Triton and its Python are installed.
        repository: The model repository to serve.
        listening: Its addresses and ports.
        device: Where the networks run.
        store: The location of the store that the steps read.
        key: Whoever has it can load and unload models over HTTP. Without one, nobody can.

    Yields:
        Triton's process.
    """
    # Python must write no .pyc file, since Triton would take one for a change to the model, and load it again.
    variables = environment.variables() | {"POLYREC_DEVICE": device, VARIABLE: store, "PYTHONDONTWRITEBYTECODE": "1"}
    if device == "cpu":
        variables["CUDA_VISIBLE_DEVICES"] = ""
    process = _start(_command(environment, repository, listening, key), variables)
    on_cpu = device == "cpu" or not gpu_present()
    relay = Thread(target=_relay, args=(process.stdout, on_cpu), daemon=True)
    relay.start()
    try:
        while not _ready(listening):
            if process.poll() is not None:
                raise ServerError("Triton stopped while it was starting. Its messages above say why.")
            time.sleep(0.1)
        yield process
    finally:
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            relay.join(1)


def _command(environment: Environment, repository: Path, listening: Listening, key: str | None) -> list[str]:
    """Return the command line of `tritonserver`. With a `key`, whoever has that can load and unload its models."""
    unknown_key = secrets.token_hex(16)
    model_control = []
    if key:
        # A model that fails to load must not mark the whole server as unready.
        model_control = ["--model-control-mode=explicit", "--load-model=*", "--strict-readiness=false"]
    return [
        str(environment.triton / "bin/tritonserver"),
        f"--model-repository={repository}",
        f"--backend-directory={environment.triton / 'backends'}",
        *listening.flags(),
        *model_control,
        f"--grpc-restricted-protocol=model-repository,{_LOCKED}:key={unknown_key}",
        f"--http-restricted-api={_LOCKED}:key={unknown_key}",
        f"--http-restricted-api=model-repository:key={key or unknown_key}",
        # The configs are complete, and completing them would start every Python model twice.
        "--disable-auto-complete-config",
        f"--exit-timeout-secs={_GRACE_SECONDS // 2}",
        "--allow-gpu-metrics=false",
        "--log-info=false",
    ]


def _start(command: list[str], variables: dict[str, str]) -> subprocess.Popen[bytes]:
    """Start Triton in a process group of its own, with its messages in a pipe."""
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        command,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        # So that Triton ends when this process is killed outright. On SIGTERM it can hang, with no one left to kill it.
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )


def _relay(messages: IO[bytes], on_cpu: bool) -> None:
    """Pass on Triton's warnings and errors, but for those that only say that there is no GPU."""
    with messages:
        for line in messages:
            without_paths = re.sub(rb"\S*/\S*", b"", line)  # A real error may name a folder such as `envs/cuda12`.
            if not (on_cpu and b"cuda" in without_paths.lower()):
                print(line.decode(errors="replace"), end="", file=sys.stderr)


def _ready(listening: Listening) -> bool:
    with closing(http.client.HTTPConnection(listening.http_host, listening.http, timeout=1)) as connection:
        try:
            connection.request("GET", "/v2/health/ready")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False


def _check_free(host: str, port: int, flag: str) -> None:
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ServerError(f"Port {port} is in use. Stop what holds it, or choose another with {flag}.") from None
        raise ServerError(f"Cannot listen on {host}:{port}: {error.strerror}. Check --host and {flag}.") from None
