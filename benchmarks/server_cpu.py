"""A server's CPU time for each query, by how many callers are asking at once."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeAlias

import psutil
from tritonclient.grpc.aio import InferenceServerClient

from client.paths import pack
from retrieval.query import Query
from retrieval.support.wire import ENSEMBLE
from tests.servers import started
from tests.service import serving

MANY_CALLERS = 32
_QUERIES_IN_ROUND = 1024
_ROUNDS = 3

Caller: TypeAlias = Callable[[Sequence[str]], Awaitable[None]]
"""Asks for each of some users in turn, and waits for each answer."""


class CpuTimes(NamedTuple):
    """The milliseconds of CPU that a server takes for one query, over all of its processes."""

    with_one_caller: float
    with_many_callers: float


def over_http(bundle: Path, users: Sequence[str]) -> CpuTimes:
    """Measure the HTTP service with one worker, as it serves the `bundle` to these `users`."""
    with serving("--bundle", bundle, "--store", "none", read="", write="") as service:

        async def caller(share_of_users: Sequence[str]) -> None:
            reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
            for user in share_of_users:
                body = json.dumps({"user": user}).encode()
                writer.write(b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\n")
                writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
                await _read_reply(reader)
            writer.close()

        return asyncio.run(_in_turns(caller, users, psutil.Process(service.process.pid)))


def on_triton(bundle: Path, users: Sequence[str]) -> CpuTimes:
    """Measure Triton with one worker, as it serves the `bundle` to these `users`."""
    with started(bundle) as (process, port, _):

        async def measure() -> CpuTimes:
            async with InferenceServerClient(f"127.0.0.1:{port}") as triton:

                async def caller(share_of_users: Sequence[str]) -> None:
                    for user in share_of_users:
                        await triton.infer(ENSEMBLE, pack([Query(user)]))

                return await _in_turns(caller, users, psutil.Process(process.pid))

        return asyncio.run(measure())


async def _read_reply(reader: asyncio.StreamReader) -> None:
    status, *headers = (await reader.readuntil(b"\r\n\r\n")).lower().split(b"\r\n")
    assert status.split()[1] == b"200", status
    (length,) = [int(header.partition(b":")[2]) for header in headers if header.startswith(b"content-length")]
    await reader.readexactly(length)


async def _in_turns(caller: Caller, users: Sequence[str], server: psutil.Process) -> CpuTimes:
    """Return the medians of several rounds. One more round comes first to warm up."""
    asked = list(islice(cycle(users), _QUERIES_IN_ROUND))
    with_one = []
    with_many = []
    for _ in range(1 + _ROUNDS):
        with_one.append(await _milliseconds_per_query(caller, asked, server, caller_count=1))
        with_many.append(await _milliseconds_per_query(caller, asked, server, caller_count=MANY_CALLERS))
    return CpuTimes(median(with_one[1:]), median(with_many[1:]))


async def _milliseconds_per_query(
    caller: Caller, users: Sequence[str], server: psutil.Process, caller_count: int
) -> float:
    before = _cpu_seconds(server)
    await asyncio.gather(*(caller(users[number::caller_count]) for number in range(caller_count)))
    return 1000 * (_cpu_seconds(server) - before) / len(users)


def _cpu_seconds(server: psutil.Process) -> float:
    times = [process.cpu_times() for process in [server, *server.children(recursive=True)]]
    return sum(time.user + time.system for time in times)
