"""The time that Polyrec and its peers take to answer one user.

    python -m benchmarks.latency LOG [LOG ...]

It times the models that `benchmarks.recall` has fitted on these logs, on one thread, for up to 500 users.
scikit-learn's Ward is timed too, as a measure of the machine. Run it on a quiet machine.
"""

import sys

import numpy as np
from sklearn.cluster import AgglomerativeClustering
from threadpoolctl import threadpool_limits

from benchmarks.logs import Log, LogPaths
from benchmarks.peers.environment import run_job
from benchmarks.peers.roster import PEERS
from benchmarks.recall import POLYREC
from benchmarks.tables import print_markdown
from benchmarks.timing import cycling, time_in_turns
from retrieval import Recommender
from retrieval.model.formats import load_ids
from retrieval.support.console import make_app, run_app

_WARD = "scikit-learn's Ward, 50 × 32"
_USERS = 500

app = make_app(__doc__)


@app.command()
def main(paths: LogPaths) -> None:
    """Time one user's answer from each model that `benchmarks.recall` has fitted."""
    logs = [Log.open(path) for path in paths]
    columns = []
    for log in logs:
        users = np.random.default_rng(0).permutation(log.split.users)[:_USERS]
        columns.append(_time_polyrec(log, users) | _time_peers(log, users))
    rows = []
    for name in (POLYREC, *PEERS, _WARD):
        cells = [f"{medians[name]:.2f}" if name in medians else "" for medians in columns]
        rows.append([name, *cells])
    print_markdown(["p50, ms", *(log.name for log in logs)], rows)


def _time_polyrec(log: Log, users: np.ndarray) -> dict[str, float]:
    """Return the median milliseconds of Polyrec's seed 0 for the `users`' rows, and those of Ward."""
    bundle = log.folder(f"{POLYREC}, seed 0") / "bundle"
    if not bundle.exists():
        sys.exit(f"There is no bundle of {log.name}. Run benchmarks.recall with --only {POLYREC} --seed 0 --again.")
    recommender = Recommender.load(bundle, device="cpu")
    points = np.random.default_rng(0).normal(size=(50, 32)).astype(np.float32)
    works = {
        POLYREC: cycling(recommender.recommend, load_ids(bundle, "users").take(users)),
        _WARD: lambda _: AgglomerativeClustering(n_clusters=5).fit(points),
    }
    with threadpool_limits(1):
        return {name: timing.p50 for name, timing in time_in_turns(works).items()}


def _time_peers(log: Log, users: np.ndarray) -> dict[str, float]:
    """Return the median milliseconds of each peer that has been fitted. The first fifth of its calls warms it up."""
    medians = {}
    for name in PEERS:
        model = log.folder(name) / "model.pickle"
        if model.exists():
            seconds = run_job("time_answers", model=model, users=users.tolist())["seconds"]
            medians[name] = 1000 * float(np.median(seconds[len(seconds) // 5 :]))
    return medians


if __name__ == "__main__":
    run_app(app)
