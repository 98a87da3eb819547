"""Real stores that can be taken out of reach and brought back, and a writer to kill."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import redis
import yaml

import triton_repo
from retrieval import PolyrecError, Store
from retrieval.store.backend import Versions
from retrieval.store.changing import texts_of
from retrieval.store.opening import open_backend
from tests.servers import free_ports

FIRST_RELEASE = Path(__file__).parent / "releases/0.1"
COMPOSE = Path(triton_repo.__file__).with_name("container") / "compose.yaml"


class Sqlite:
    def __init__(self, folder):
        self.path = folder / "store.sqlite"
        self.location = str(self.path)

    def stop(self):
        self.path.rename(self.path.with_name("away"))

    def start(self):
        self.path.with_name("away").rename(self.path)

    def wreck(self):
        """Its -wal file stays."""
        self.stop()
        self.path.write_text("damaged " * 1000)


class Redis:
    """Under the persistence settings of the compose file, unless `flags` go over them."""

    def __init__(self, folder, *flags, socket=False):
        self.flags = [*flags, *["--unixsocket", "s"] * socket]
        (self.port,), self.folder = free_ports(1), folder
        self.location = f"redis://127.0.0.1:{self.port}"

    def start(self):
        command = yaml.safe_load(COMPOSE.read_text())["services"]["redis"]["command"]
        own = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", self.folder, *self.flags]
        self.process = subprocess.Popen([*command, *own], stdout=subprocess.DEVNULL)
        while self.process.poll() is None:
            with suppress(redis.ConnectionError), redis.Redis.from_url(self.location, retry=None) as client:
                if client.ping():
                    return
            time.sleep(0.01)
        raise RuntimeError("Redis stopped while it was starting.")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def wreck(self):
        redis.Redis.from_url(self.location).flushall()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


def stored(location):
    return [event[1:5] for event in open_backend(location).events_after(0, 10**9)]


def stored_items(location):
    return {own.key: texts_of(own) for own in open_backend(location).changes(Versions(), ["item"]).changes}


def thaw(release, backing):
    """Put a release's frozen store in the place of an empty one."""
    if isinstance(backing, Sqlite):
        shutil.copyfile(release / "store.sqlite", backing.path)
        return
    with redis.Redis.from_url(backing.location) as client:
        for key, (kind, value) in json.loads((release / "redis.json").read_text()).items():
            if kind == "set":
                client.sadd(key, *value)
            else:
                client.hset(key, mapping=value) if kind == "hash" else client.zadd(key, value)


def _write(location, turn, acknowledge):
    """Three events at a time, so that a write that is not whole shows."""
    store = Store(location)
    with suppress(PolyrecError):
        for number in count():
            store.record_many([(f"{turn}-{number}", item) for item in "abc"])
            acknowledge.send_bytes(f"{turn}-{number}".encode())


def kill_writers(backing, times, kill_store=False):
    """Returns how many events were acknowledged, and how many writes were then lost or in part."""
    context, draw, acknowledged = get_context("forkserver"), random.Random(0), set()
    context.set_forkserver_preload([__name__, "retrieval.store.in_redis", "retrieval.store.in_sqlite"])
    for turn in range(times):
        reader, sender = context.Pipe(duplex=False)
        writer = context.Process(target=_write, args=(backing.location, turn, sender))
        writer.start()
        sender.close()
        acknowledged.add(reader.recv_bytes().decode())
        time.sleep(draw.uniform(0, 0.02))
        if kill_store:
            backing.stop()
        with suppress(ProcessLookupError):
            os.kill(writer.pid, signal.SIGKILL)
        writer.join()
        with suppress(EOFError):
            while True:
                acknowledged.add(reader.recv_bytes().decode())
        if kill_store:
            backing.start()
    items = dict.fromkeys(acknowledged, "")
    for user, item, *_ in stored(backing.location):
        items[user] = items.get(user, "") + item
    return 3 * len(acknowledged), sum(own != "abc" for own in items.values())
