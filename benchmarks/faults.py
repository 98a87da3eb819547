"""Whether killed processes lose events, and whether deployments fail requests, at a size too slow for the tests.

    python -m benchmarks.faults kills
    python -m benchmarks.faults swaps FIRST_BUNDLE SECOND_BUNDLE

`kills` needs `redis-server`, and `swaps` needs Triton. Each starts servers of its own, and exits with status 1 if
anything is lost, failed or wrong.
"""

import shutil
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from threading import Event
from typing import Annotated

from typer import Argument, Exit, Option

from benchmarks.tables import print_markdown
from client import Client
from retrieval import PolyrecError, Recommender
from retrieval.answer import Answer
from retrieval.recommender import open_engine
from retrieval.support.console import make_app, run_app
from tests import stores
from tests.commands import attempt
from tests.servers import started

_USERS = 50
_DEPLOYMENTS_BEFORE_DAMAGED = 4
_SCORE_TOLERANCE = 1e-4

app = make_app(__doc__)


@app.command()
def kills(times: Annotated[int, Option(help="How many times to kill each process.")] = 100) -> None:
    """Send SIGKILL at random moments to a writer, or to Redis under the compose file's settings, and count losses."""
    counts = {}
    with tempfile.TemporaryDirectory() as scratch:
        counts["A writer to SQLite"] = stores.kill_writers(stores.Sqlite(Path(scratch)), times)
    with tempfile.TemporaryDirectory() as scratch, stores.Redis(Path(scratch)) as redis:
        counts["A writer to Redis"] = stores.kill_writers(redis, times)
    with tempfile.TemporaryDirectory() as scratch, stores.Redis(Path(scratch)) as redis:
        counts["Redis itself"] = stores.kill_writers(redis, times, kill_store=True)
    rows = [[name, f"{acknowledged:,}", f"{lost:,}"] for name, (acknowledged, lost) in counts.items()]
    print_markdown([f"Killed {times} times", "Events acknowledged", "Writes lost or in part"], rows)
    if any(lost for _, lost in counts.values()):
        raise Exit(1)


@app.command()
def swaps(
    first: Annotated[Path, Argument(help="The bundle that the server starts with.")],
    second: Annotated[Path, Argument(help="Another bundle of the same log.")],
    times: Annotated[int, Option(help="The number of deployments.")] = 10,
    callers: Annotated[int, Option(help="The number of threads that send queries back to back.")] = 8,
) -> None:
    """Deploy two bundles to Triton in turn under full load, and check every answer. The fifth is a damaged copy."""
    users = open_engine(first).users()[:_USERS]
    expected = _answers_in_process(first, users) | _answers_in_process(second, users)
    deployments = Counter[str]()
    requests = Counter[str]()
    stop = Event()
    with tempfile.TemporaryDirectory() as scratch, started(first, "--store=none") as (_, port, _):
        bundles = list(islice(cycle([second, first]), times - 1))
        bundles.insert(_DEPLOYMENTS_BEFORE_DAMAGED, _damaged_copy(second, Path(scratch, "damaged")))
        with Client(f"127.0.0.1:{port}") as client, ThreadPoolExecutor(callers) as pool:
            running = [pool.submit(_call_until, stop, client, users, expected) for _ in range(callers)]
            try:
                for bundle in bundles:
                    result = attempt("retrieval-server", "deploy", bundle, "--grpc-port", port)
                    deployments["swapped" if "has replaced" in result.out else "refused"] += 1
            finally:
                stop.set()
            for caller in running:
                requests += caller.result()
    print(f"Deployments: {dict(deployments)}. Requests: {dict(requests)}")
    if set(requests) != {"right"} or deployments["refused"] != 1:
        raise Exit(1)


def _answers_in_process(bundle: Path, users: list[str]) -> dict[tuple[str, str], Answer]:
    """Return each user's answer, by the bundle's id and the user's."""
    recommender = Recommender.load(bundle, store="none")
    answers = {user: recommender.recommend(user) for user in users}
    return {(answer.bundle, user): answer for user, answer in answers.items()}


def _damaged_copy(bundle: Path, copy: Path) -> Path:
    shutil.copytree(bundle, copy)
    (copy / "items.vectors.npy").write_bytes(b"")
    return copy


def _call_until(stop: Event, client: Client, users: list[str], expected: dict[tuple[str, str], Answer]) -> Counter[str]:
    """Ask for each of the `users` in turn until `stop` is set, and count the outcomes.

    An answer is mixed if it is not the one that is `expected` of the bundle that it names.
    """
    outcomes = Counter[str]()
    for user in cycle(users):
        if stop.is_set():
            break
        try:
            answer = client.recommend(user)
        except PolyrecError:
            outcomes["FAILED"] += 1
        else:
            outcomes["right" if _agree(answer, expected[answer.bundle, user]) else "MIXED"] += 1
    return outcomes


def _agree(answer: Answer, expected: Answer) -> bool:
    """Whether two answers have the same items, with nearly the same scores."""
    scores = {listed.item: listed.score for listed in answer.items}
    expected_scores = {listed.item: listed.score for listed in expected.items}
    if scores.keys() != expected_scores.keys():
        return False
    return all(abs(scores[item] - expected_scores[item]) <= _SCORE_TOLERANCE for item in scores)


if __name__ == "__main__":
    run_app(app)
