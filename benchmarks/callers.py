"""A server's CPU time for each query, by how many callers are asking at once."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import TypeAlias

import psutil
from tritonclient.grpc.aio import InferenceServerClient

from client.paths import pack
from retrieval.query import Query
from retrieval.support.wire import ENSEMBLE
from tests.servers import started
from tests.service import serving

CALLERS = (1, 32)
_QUERIES_IN_ROUND = 1024
_ROUNDS = 3

Caller: TypeAlias = Callable[[Sequence[str]], Awaitable[None]]
"""Asks for each of some users in turn, and waits for each answer."""


def over_http(bundle: Path, users: Sequence[str]) -> Mapping[int, float]:
    """For each of `CALLERS`, the milliseconds of CPU that one worker on this `bundle` takes for one of the `users`."""
    with serving("--bundle", bundle, "--store", "none", read="", write="") as service:

        async def caller(own_users: Sequence[str]) -> None:
            reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
            for user in own_users:
                body = json.dumps({"user": user}).encode()
                writer.write(b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\n")
                writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
                await _read_reply(reader)
            writer.close()

        return asyncio.run(_in_turns(caller, users, psutil.Process(service.process.pid)))


def on_triton(bundle: Path, users: Sequence[str]) -> Mapping[int, float]:
    """The same for Triton with one worker, counting all of its processes."""
    with started(bundle) as (process, port, _):

        async def measure() -> Mapping[int, float]:
            async with InferenceServerClient(f"127.0.0.1:{port}") as triton:

                async def caller(own_users: Sequence[str]) -> None:
                    for user in own_users:
                        await triton.infer(ENSEMBLE, pack([Query(user)]))

                return await _in_turns(caller, users, psutil.Process(process.pid))

        return asyncio.run(measure())


async def _read_reply(reader: asyncio.StreamReader) -> None:
    status, *headers = (await reader.readuntil(b"\r\n\r\n")).lower().split(b"\r\n")
    assert status.split()[1] == b"200", status
    (length,) = [int(header.partition(b":")[2]) for header in headers if header.startswith(b"content-length")]
    await reader.readexactly(length)


async def _in_turns(caller: Caller, users: Sequence[str], server: psutil.Process) -> Mapping[int, float]:
    """The first round only warms up."""
    asked = [user for user, _ in zip(cycle(users), range(_QUERIES_IN_ROUND))]
    milliseconds: dict[int, list[float]] = {count: [] for count in CALLERS}
    for _ in range(1 + _ROUNDS):
        for count in CALLERS:
            before = _cpu_seconds(server)
            await asyncio.gather(*(caller(asked[number::count]) for number in range(count)))
            milliseconds[count].append(1000 * (_cpu_seconds(server) - before) / len(asked))
    return {count: median(rounds[1:]) for count, rounds in milliseconds.items()}


def _cpu_seconds(server: psutil.Process) -> float:
    times = [process.cpu_times() for process in [server, *server.children(recursive=True)]]
    return sum(time.user + time.system for time in times)
