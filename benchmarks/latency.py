"""One user's answer, from Polyrec and from its peers: python -m benchmarks.latency LOG [LOG ...]

It times the models that `benchmarks.recall` has fitted, on one thread. Run it on a quiet machine.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.cluster import AgglomerativeClustering
from threadpoolctl import threadpool_limits

from benchmarks.logs import Log
from benchmarks.peers.environment import in_peers
from benchmarks.peers.roster import PEERS
from benchmarks.recall import POLYREC, Logs
from benchmarks.tables import print_markdown
from benchmarks.timing import Work, in_turns
from retrieval import Recommender
from retrieval.model.formats import load_ids
from retrieval.support.console import make_app, run_app

SCIKIT_WARD = "scikit-learn's Ward, 50 × 32"
_USERS = 500


def own_works(bundle: Path, users: np.ndarray) -> dict[str, Work]:
    recommender, ids = Recommender.load(bundle, device="cpu"), load_ids(bundle, "users").take(users)
    points = np.random.default_rng(0).normal(size=(50, 32)).astype(np.float32)
    return {
        POLYREC: lambda n: recommender.recommend(ids[n % len(ids)]),
        SCIKIT_WARD: lambda n: AgglomerativeClustering(n_clusters=5).fit(points),
    }


def milliseconds(log: Log) -> dict[str, float]:
    """The median of everything that has been fitted."""
    users, bundle = np.random.default_rng(0).permutation(log.split.users), log.folder(f"{POLYREC}, seed 0") / "bundle"
    if not bundle.exists():
        sys.exit(f"There is no bundle of {log.name}. Run benchmarks.recall with --only {POLYREC} --seed 0 --again.")
    with threadpool_limits(1):
        found = {name: timed.p50 for name, timed in in_turns(own_works(bundle, users[:_USERS])).items()}
    for name in PEERS:
        if (model := log.folder(name) / "model.pickle").exists():
            seconds = in_peers("answer", model=model, users=users[:_USERS].tolist())["seconds"]
            found[name] = 1000 * float(np.median(seconds[len(seconds) // 5 :]))
    return {name: round(value, 3) for name, value in found.items()}


def show(found: dict[str, dict[str, float]]) -> None:
    def line(label: str, values: list[float | None], form: str) -> list[str]:
        return [label, *("" if value is None else format(value, form) for value in values)]

    times = list(found.values())
    names = [POLYREC, *PEERS, SCIKIT_WARD]
    print_markdown(["p50, ms", *found], (line(name, [own.get(name) for own in times], ".2f") for name in names))
    ratios = {
        "SASRec / Polyrec": [own["SASRec"] / own[POLYREC] if "SASRec" in own else None for own in times],
        "Polyrec / scikit-learn's Ward": [own[POLYREC] / own[SCIKIT_WARD] for own in times],
    }
    print_markdown(["Ratio", *found], (line(label, values, ".2f") for label, values in ratios.items()))


app = make_app(__doc__)


@app.command()
def main(logs: Logs) -> None:
    show({log.name: milliseconds(log) for log in map(Log.open, logs)})


if __name__ == "__main__":
    run_app(app)
