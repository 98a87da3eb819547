"""One job in the peers' environment. It reads a JSON request from its argument, and prints a JSON reply."""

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

_AT_ONCE = 1024
_PATIENCE = 3


def fit(maker: str, settings: dict[str, Any], seconds: float, events: str, model: str | None) -> dict[str, Any]:
    module, _, name = maker.partition(".")
    make = getattr(importlib.import_module(f"benchmarks.peers.{module}"), name)
    with np.load(events) as given:
        task, asked = Task(given["users"], given["items"], given["times"], settings, seconds), given["asked"]
    start = time.monotonic()
    fitted: Fitted = make(task)
    seconds = time.monotonic() - start
    start = time.monotonic()
    lists = [fitted.recommend(users) for users in np.split(asked, range(_AT_ONCE, len(asked), _AT_ONCE))]
    listing_seconds = time.monotonic() - start
    if model is not None:
        Path(model).write_bytes(pickle.dumps(fitted))
    return {
        "lists": np.concatenate(lists).tolist(),
        "seconds": seconds,
        "listing_seconds": listing_seconds,
        "epochs": fitted.epochs,
    }


def answer(model: str, users: list[int]) -> dict[str, Any]:
    """The seconds that each user takes alone. A slow peer is not asked about them all."""
    fitted: Fitted = pickle.loads(Path(model).read_bytes())
    seconds = []
    for user in np.array(users)[:, None]:
        start = time.perf_counter()
        fitted.recommend(user)
        seconds.append(time.perf_counter() - start)
        if sum(seconds) > _PATIENCE and len(seconds) >= 5:
            break
    return {"seconds": seconds}


def draw(rows: list[dict[str, Any]], out: str) -> dict[str, Any]:
    """Write a chart of each row's `recall` against its `milliseconds` to `out`, with a panel for each `log`."""
    from matplotlib.figure import Figure

    logs = list(dict.fromkeys(row["log"] for row in rows))
    figure = Figure(figsize=(3 * len(logs), 3.2), layout="constrained")
    times = [row["milliseconds"] for row in rows]
    for panel, log in zip(figure.subplots(1, len(logs), squeeze=False)[0], logs, strict=True):
        points = [row for row in rows if row["log"] == log]
        for row in points:
            place = row["milliseconds"], row["recall"]
            panel.scatter(*place, color="tab:blue" if row["recommender"] == "Polyrec" else "tab:grey")
            panel.annotate(row["recommender"], place, xytext=(6, 0), textcoords="offset points", va="center")
        highest = max(row["recall"] for row in points)
        panel.set(title=log, xlim=(0, 1.35 * max(times)), ylim=(0, 1.2 * highest))
    figure.supxlabel("Milliseconds for each user, in a batch on one core")
    figure.supylabel("Recall@50")
    figure.savefig(out, dpi=110)
    return {}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        reply = {"fit": fit, "answer": answer, "draw": draw}[sys.argv[1]](**json.loads(sys.argv[2]))
    json.dump(reply, sys.stdout)
