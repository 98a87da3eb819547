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
    lists = [fitted.recommend(users) for users in np.split(asked, range(_AT_ONCE, len(asked), _AT_ONCE))]
    if model is not None:
        Path(model).write_bytes(pickle.dumps(fitted))
    return {"lists": np.concatenate(lists).tolist(), "seconds": seconds, "epochs": fitted.epochs}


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


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        reply = {"fit": fit, "answer": answer}[sys.argv[1]](**json.loads(sys.argv[2]))
    json.dump(reply, sys.stdout)
