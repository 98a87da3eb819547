"""Real Triton servers for the tests, on free ports of this machine."""

import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import psutil

from client import Client
from retrieval import Recommender
from tests.commands import program
from triton_repo.control import home_of
from triton_repo.environment import prepare
from triton_repo.last_deployed import forget_deployed
from triton_repo.server import LOOPBACK, Listening, serving

PATHS = ["in process", "ensemble", "steps"]


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def address(at):
    return f"{at.host}:{at.grpc}"


def moved(repository, target):
    """A copy of an exported repository, with one process for each step, so that it starts sooner."""
    shutil.copytree(repository, target)
    for config in target.glob("*/config.pbtxt"):
        config.write_text(re.sub(r"count: \d+", "count: 1", config.read_text()))
    return target


@contextmanager
def triton(repository, store="none"):
    at = Listening(LOOPBACK, *free_ports(3))
    with serving(prepare(), repository, at, store=store):
        yield at


@contextmanager
def path_to(path, made, server, kind):
    if path == "in process":
        yield Recommender.load(made(kind).bundle)
        return
    with Client(address(server(kind)), bundle=made(kind).bundle if path == "steps" else None, timeout=60) as client:
        yield client


def ids(answer):
    return [item.item for item in answer.items]


def layout(page):
    return [(row.heading, row.kind, row.name_parts, ids(row)) for row in page.rows]


def port_flags():
    ports = free_ports(3)
    return ports[0], [f"--{name}-port={port}" for name, port in zip(("grpc", "http", "metrics"), ports, strict=True)]


@contextmanager
def started(bundle, *more, ports=None, keep_deployed=False):
    """The command itself, once it has said that it is ready, with every process that it has started."""
    port, flags = ports or port_flags()
    command = [
        program("retrieval-server"),
        "--bundle",
        bundle,
        "--workers=1",
        *flags,
        *more,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Ready") for line in process.stdout)
            yield process, port, psutil.Process(process.pid).children(recursive=True)
        finally:
            process.terminate()
            if not keep_deployed:
                forget_deployed(home_of(port))
