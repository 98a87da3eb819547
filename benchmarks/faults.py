"""Kills and swaps, at a size that the tests have no time for: python -m benchmarks.faults --help"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from benchmarks.commands import ONE_THREAD, command
from benchmarks.soak import agree
from benchmarks.tables import print_markdown
from client import Client
from retrieval import PolyrecError, Recommender
from retrieval.recommender import open_engine
from retrieval.support.console import make_app, run_app
from tests import stores
from tests.commands import attempt
from tests.servers import started

app = make_app(__doc__)


@app.command()
def kills(times: int = 100) -> None:
    """SIGKILL at random moments, for a writer and for Redis under the compose file's settings."""
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        found = {"A writer to SQLite": stores.kill_writers(stores.Sqlite(Path(one)), times)}
        for name, folder in {"A writer to Redis": one, "Redis itself": other}.items():
            with stores.Redis(Path(folder)) as redis:
                found[name] = stores.kill_writers(redis, times, kill_store=folder == other)
    print_markdown(
        [f"Killed {times} times", "Events acknowledged", "Writes lost or in part"],
        ([name, *(f"{count:,}" for count in counts)] for name, counts in found.items()),
    )
    sys.exit(int(any(lost for _, lost in found.values())))


@app.command()
def crowded(log: Path, steps: int = 200) -> None:
    """A fit beside one busy process, with the default threads and with one."""
    usual, seconds = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}, {}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            for name, own in {"default": usual, "one": ONE_THREAD}.items():
                flags = f"--set=steps={steps}", "--out", Path(folder, name)
                seconds[name] = command("retrieval-train", "fit", log, *flags, environment=own).seconds
        finally:
            busy.kill()
    print(
        f"The default threads took {seconds['default'] / seconds['one']:.2f} times one thread's {seconds['one']:.0f} s."
    )
    sys.exit(int(seconds["default"] > 1.5 * seconds["one"]))


@app.command()
def swaps(first: Path, second: Path, times: int = 10, callers: int = 8) -> None:
    """Deploy two bundles of one log in turn, under full load. The fifth is a damaged copy."""
    users = open_engine(first).users()[:50]
    local = [Recommender.load(bundle, store="none") for bundle in (first, second)]
    expected = {(a.bundle, user): a for own in local for user in users for a in [own.recommend(user)]}
    done, deployments = Event(), Counter[str]()

    def call(client: Client) -> Counter[str]:
        outcomes = Counter[str]()
        while not done.is_set():
            try:
                answer = client.recommend(user := users[outcomes.total() % len(users)])
                outcomes["right" if agree(answer, expected[answer.bundle, user]) else "MIXED"] += 1
            except PolyrecError:
                outcomes["FAILED"] += 1
        return outcomes

    with tempfile.TemporaryDirectory() as scratch, started(first, "--store=none") as (_, port, _):
        damaged = shutil.copytree(second, Path(scratch, "damaged"))
        (damaged / "items.vectors.npy").write_bytes(b"")
        turns = [(second, first)[turn % 2] for turn in range(times - 1)]
        with Client(f"127.0.0.1:{port}") as client, ThreadPoolExecutor(callers) as pool:
            running = [pool.submit(call, client) for _ in range(callers)]
            try:
                for bundle in [*turns[:4], damaged, *turns[4:]]:
                    result = attempt("retrieval-server", "deploy", bundle, "--grpc-port", port)
                    deployments["swapped" if "has replaced" in result.out else "refused"] += 1
            finally:
                done.set()
            outcomes = sum((own.result() for own in running), Counter[str]())
    print(f"Deployments: {dict(deployments)}. Requests: {dict(outcomes)}")
    sys.exit(int(set(outcomes) != {"right"} or deployments["refused"] != 1))


if __name__ == "__main__":
    run_app(app)
