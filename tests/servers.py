"""Real Triton servers for the tests, on free ports of this machine."""

import socket
from contextlib import ExitStack, contextmanager

from client import Client
from retrieval import Recommender
from triton_repo.environment import prepare
from triton_repo.server import LOOPBACK, Listening, serving

PATHS = ["in process", "ensemble", "steps"]


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def address(at):
    return f"{at.host}:{at.grpc}"


@contextmanager
def triton(repository):
    at = Listening(LOOPBACK, *free_ports(3))
    with serving(prepare(), repository, at):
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
