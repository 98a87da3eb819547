"""This checkout against release 0.1, on models that 0.1 has fitted: python -m benchmarks.speed --help

Release 0.1 is installed from git into an environment of its own. Run it on a quiet machine.
"""

import csv
import json
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.commands import ONE_THREAD, ROOT, WORK, command
from benchmarks.logs import Log
from benchmarks.tables import print_markdown
from benchmarks.timing import in_turns
from client.commands.bench import sample_queries, under_load
from client.connection import Endpoint
from client.paths import Ensemble
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.support.console import make_app, run_app
from tests.servers import started
from training.evaluation.metrics import stack_lists

OLD, NEW = "0.1", "now"
_COMMIT = "bb74999"

app = make_app(__doc__)


def programs(release: str) -> Path:
    if release == NEW:
        return Path(sys.executable).parent
    if not ((home := WORK / f"release-{OLD}") / "bin/retrieval-client").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        install = [home / "bin/pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt"]
        subprocess.run([*install, f"polyrec[train] @ git+file://localhost{ROOT.resolve()}@{_COMMIT}"], check=True)
    return home / "bin"


def bundles(log: Log) -> dict[str, Path]:
    """One run, as each release exports it."""
    folder = log.folder(f"release {OLD}")
    if not (folder / "run").exists():
        command(programs(OLD) / "retrieval-train", "fit", log.train, "--out", folder / "run", environment=ONE_THREAD)
    for release in (OLD, NEW):
        if not (folder / release).exists():
            command(
                programs(release) / "retrieval-export", "--run", folder / "run", "--out", folder / release / "bundle"
            )
    return {release: folder / release / "bundle" for release in (OLD, NEW)}


def _recall(log: Log, file: Path) -> float:
    lists = defaultdict(list)
    with file.open(newline="", encoding="utf-8") as rows:
        for row in csv.DictReader(rows):
            lists[row["user"]].append(row["item"])
    rows = (log.catalogue.ids.find(lists[user]) for user in log.split.past.users.take(log.split.users))
    return log.figures(stack_lists(rows, len(log.split.users), Query().k))["recall"]


@app.command()
def local(logs: list[Path]) -> None:
    """A query against scikit-learn's Ward, and the whole of `batch` on one core, with its recall."""
    table = []
    for log in map(Log.open, logs):
        for release, bundle in bundles(log).items():
            client, out = programs(release) / "retrieval-client", bundle.parent / "lists.csv"
            bench = [client, "bench", "--bundle", bundle, "--concurrency=1", "--json"]
            timed = json.loads(subprocess.check_output(bench, env=ONE_THREAD))
            p50, ward = timed["paths"]["in process"]["whole"]["p50"], timed["scikit_learn_ward"]["p50"]
            cost = command(client, "batch", "--bundle", bundle, "--workers=1", "--out", out, environment=ONE_THREAD)
            figures = f"{p50:.2f}", f"{p50 / ward:.2f}", f"{len(log.split.past) / cost.seconds:,.0f}"
            table.append([log.name, release, *figures, f"{_recall(log, out):.4f}"])
    print_markdown(["Log", "Release", "p50, ms", "Times Ward", "`batch`, users a second", "Recall@50"], table)


@app.command()
def triton(log: Path) -> None:
    """Each release's server with its defaults, and this one's in five steps, asked by one client in turns."""
    own = bundles(Log.open(log))
    setups = {OLD: (OLD,), "One step": (NEW,), "Five steps": (NEW, "--layout=split")}
    queries, servers = sample_queries(open_engine(own[NEW]), Query()), {}
    with ExitStack() as stack:
        for name, (release, *flags) in setups.items():
            _, port, _ = stack.enter_context(
                started(own[release], *flags, server=programs(release) / "retrieval-server")
            )
            servers[name] = Ensemble(Endpoint(f"127.0.0.1:{port}", 60, None))
        works = {name: lambda n, s=server: s.answer(queries[n % len(queries)]) for name, server in servers.items()}
        p50 = {name: timed.p50 for name, timed in in_turns(works, rounds=8).items()}
        rounds = [
            [under_load(server, (queries * 3)[:1500], 16).per_second for server in servers.values()] for _ in range(3)
        ]
    rates = dict(zip(servers, np.median(rounds, axis=0), strict=True))
    print_markdown(
        ["", "p50, ms", "Times as quick", "Queries a second, 16 callers", "Times as many"],
        (
            [n, f"{p50[n]:.2f}", f"{p50[OLD] / p50[n]:.1f}", f"{rates[n]:,.0f}", f"{rates[n] / rates[OLD]:.1f}"]
            for n in p50
        ),
    )


@app.command()
def export(run: Path) -> None:
    """Of a run of release 0.1, on one thread for PyTorch and every core for hnswlib."""
    flags = ["--run", run, "--out"]
    costs = {r: command(programs(r) / "retrieval-export", *flags, run.parent / r / "bundle") for r in (NEW, OLD)}
    print_markdown(
        ["Release", "Seconds", "Core-seconds", "Peak memory, GB"],
        ([r, f"{c.seconds:.0f}", f"{c.core_seconds:.0f}", f"{c.gigabytes:.1f}"] for r, c in costs.items()),
    )


if __name__ == "__main__":
    run_app(app)
