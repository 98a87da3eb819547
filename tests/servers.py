"""Real Triton servers for the tests, on free ports of this machine."""

import socket
from contextlib import ExitStack, contextmanager

from triton_repo.environment import prepare
from triton_repo.server import LOOPBACK, Listening, serving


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
