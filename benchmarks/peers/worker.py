"""One job in the peers' environment. Its arguments are the job's name and a JSON request. It prints a JSON reply."""

import importlib
import json
import pickle
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers.task import Fitted, Task

_USERS_AT_ONCE = 1024
_ENOUGH_SECONDS = 3
_FEWEST_ANSWERS = 5


def fit(maker: str, settings: dict[str, Any], seconds: float, events: str, model: str | None) -> dict[str, Any]:
    """Fit a peer on the `events` file and make its lists. `roster.fit_peer` describes the request and the reply."""
    module, _, name = maker.partition(".")
    make = getattr(importlib.import_module(f"benchmarks.peers.{module}"), name)
    with np.load(events) as arrays:
        task = Task(arrays["users"], arrays["items"], arrays["times"], settings, seconds)
        asked = arrays["asked"]

    start = time.monotonic()
    fitted: Fitted = make(task)
    fitting_seconds = time.monotonic() - start

    start = time.monotonic()
    lists = [fitted.recommend(asked[first : first + _USERS_AT_ONCE]) for first in range(0, len(asked), _USERS_AT_ONCE)]
    listing_seconds = time.monotonic() - start

    if model is not None:
        Path(model).write_bytes(pickle.dumps(fitted))
    return {
        "lists": np.concatenate(lists).tolist(),
        "seconds": fitting_seconds,
        "listing_seconds": listing_seconds,
        "epochs": fitted.epochs,
    }


def time_answers(model: str, users: list[int]) -> dict[str, Any]:
    """Return the `seconds` that a pickled `model` takes for each user alone. A slow one is not asked for them all."""
    fitted: Fitted = pickle.loads(Path(model).read_bytes())
    seconds = []
    for user in np.array(users)[:, None]:
        start = time.perf_counter()
        fitted.recommend(user)
        seconds.append(time.perf_counter() - start)
        if sum(seconds) > _ENOUGH_SECONDS and len(seconds) >= _FEWEST_ANSWERS:
            break
    return {"seconds": seconds}


def draw_throughput(rows: list[dict[str, Any]], out: str) -> dict[str, Any]:
    """Write a chart of each row's `recall` against its `milliseconds` to `out`, with a panel for each `log`."""
    from matplotlib.figure import Figure

    logs = list(dict.fromkeys(row["log"] for row in rows))
    figure = Figure(figsize=(3 * len(logs), 3.2), layout="constrained")
    times = [row["milliseconds"] for row in rows]
    for panel, log in zip(figure.subplots(1, len(logs), squeeze=False)[0], logs, strict=True):
        points = [row for row in rows if row["log"] == log]
        for row in points:
            colour = "tab:blue" if row["recommender"] == "Polyrec" else "tab:grey"
            panel.scatter(row["milliseconds"], row["recall"], color=colour)
            place = (row["milliseconds"], row["recall"])
            panel.annotate(row["recommender"], place, xytext=(6, 0), textcoords="offset points", va="center")
        highest = max(row["recall"] for row in points)
        panel.set(title=log, xlim=(0, 1.35 * max(times)), ylim=(0, 1.2 * highest))
    figure.supxlabel("Milliseconds for each user, in a batch on one core")
    figure.supylabel("Recall@50")
    figure.savefig(out, dpi=110)
    return {}


def main(job: str, request: str) -> None:
    """Run one job. What its packages print goes to stderr, so that stdout holds only the reply."""
    jobs = {"fit": fit, "time_answers": time_answers, "draw_throughput": draw_throughput}
    with redirect_stdout(sys.stderr):
        reply = jobs[job](**json.loads(request))
    json.dump(reply, sys.stdout)


if __name__ == "__main__":
    main(job=sys.argv[1], request=sys.argv[2])
