"""The HTTP service: `python -m benchmarks.service speed BUNDLE`, which needs wrk, and `… soak BUNDLE OTHER`."""

import json
import random
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from itertools import cycle
from pathlib import Path
from statistics import median

import psutil
from typer import Exit

from retrieval import Recommender, Store
from retrieval.model.formats import load_bundle
from retrieval.support.console import make_app, run_app
from tests.service import READ, Service, serving
from tests.stores import stored

app = make_app("Measure the HTTP service.")
ROUNDS, SECONDS = 6, 2
MOST_EMPTY_ROUTES, LEAST_RATE, MOST_GROWTH = 1.5, 0.6, 1.05
MALFORMED = [b"{", b'{"k": 10001}', b'{"history": ' + b"[" * 9999, b"\xff", b'{"events": [{"user": 1}]}']
SCRIPT = """
local bodies, turn = {%s}, 0
function init() for n, body in ipairs(bodies) do bodies[n] = wrk.format("POST", nil, nil, body) end end
function request() turn = turn + 1 return bodies[turn %% #bodies + 1] end
"""


def wrk(url: str, callers: int, *flags: str) -> tuple[float, float]:
    """The median in milliseconds, and requests a second."""
    command = ["wrk", "-t1", f"-c{callers}", f"-d{SECONDS}s", "--latency", f"-HAuthorization: Bearer {READ}"]
    text = subprocess.check_output([*command, *flags, url], text=True)
    assert "Non-2xx" not in text and "Socket errors" not in text, text
    (number, unit), rate = re.findall(r"50%\s+([\d.]+)(\w+)", text)[0], re.findall(r"Requests/sec:\s+(\S+)", text)[0]
    return float(number) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit], float(rate)


def loop(recommender: Recommender, users: list[str]) -> tuple[float, float]:
    seconds, until, asked = [], time.perf_counter() + SECONDS, cycle(users)
    while (start := time.perf_counter()) < until:
        recommender.recommend(next(asked))
        seconds.append(time.perf_counter() - start)
    return 1e3 * median(seconds), len(seconds) / sum(seconds)


@app.command()
def speed(bundle: Path) -> None:
    """One worker with a key and a SQLite store, against the same queries in process. They take turns."""
    users = load_bundle(bundle).histories.users.take(slice(500))
    with tempfile.TemporaryDirectory() as scratch:
        store, script = Path(scratch, "store.sqlite"), Path(scratch, "queries.lua")
        Store(store).record("someone", "something")
        script.write_text(SCRIPT % ", ".join(f"[==[{json.dumps({'user': user})}]==]" for user in users))
        recommender = Recommender.load(bundle, store=store)
        with serving("--bundle", bundle, "--store", store) as service:
            works = {
                "in process": lambda: loop(recommender, users),
                "empty route": lambda: wrk(f"{service.url}/healthz", 1),
                "1 caller": lambda: wrk(f"{service.url}/v1/recommend", 1, f"-s{script}"),
                "32 callers": lambda: wrk(f"{service.url}/v1/recommend", 32, f"-s{script}"),
            }
            rounds = [{name: work() for name, work in works.items()} for _ in range(ROUNDS + 1)][1:]
    p50, rate = ({name: median(own[name][part] for own in rounds) for name in works} for part in (0, 1))
    for name in works:
        print(f"{name:<12} p50 {p50[name]:7.3f} ms {rate[name]:8,.0f} a second")
    added, share = (p50["1 caller"] - p50["in process"]) / p50["empty route"], rate["32 callers"] / rate["in process"]
    print(f"HTTP adds {added:.2f} empty routes to a query, and keeps {share:.0%} of the rate")
    raise Exit(added > MOST_EMPTY_ROUTES or share < LEAST_RATE)


def call(service: Service, bundle: Path, seed: int, until: float, pause: float) -> tuple[Counter[str], set[tuple]]:
    """What became of the requests, and the events that were acknowledged."""
    draw, outcomes, acknowledged, opened = random.Random(seed), Counter[str](), set(), load_bundle(bundle)
    users, items = opened.histories.users.take(), opened.catalogue.ids.take()
    while time.monotonic() < until:
        time.sleep(pause)
        kind, user, item = draw.random(), draw.choice(users), draw.choice(items)
        event = {"user": user, "item": item, "time": time.time_ns() // 10**6}
        if kind < 0.1:
            route, body, status = draw.choice(["recommend", "events"]), draw.choice(MALFORMED), 400
        elif kind < 0.3:
            route, body, status = "events", {"events": [event]}, 200
        elif kind < 0.32:
            route, body, status = draw.choice(["withdraw", "restore"]), {"items": [draw.choice(items[:20])]}, 200
        elif kind < 0.33:
            route, body, status = "items", {"items": [{"item": item, "price": draw.randrange(100)}]}, 200
        else:
            route, body, status = "recommend", {"user": user}, 200
        try:
            right = service.ask(f"/v1/{route}", body).status == status
        except (OSError, HTTPException):
            outcomes["cut off"] += 1
            continue
        outcomes[f"{route} {status}" if right else "WRONG"] += 1
        if right and (route, status) == ("events", 200):
            acknowledged.add(tuple(event.values()))
    return outcomes, acknowledged


@app.command()
def soak(bundle: Path, other: Path, minutes: float = 10, callers: int = 4, pause: float = 0.1) -> None:
    """Two workers take reads, writes and one malformed request in ten, through three swaps and a killed worker."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(callers) as pool:
        folder, store, megabytes = shutil.copytree(bundle, Path(scratch, "bundle")), f"{scratch}/store.sqlite", []
        with serving("--bundle", folder, "--store", store, workers=2) as service:
            until = time.monotonic() + 60 * minutes
            running = [pool.submit(call, service, bundle, seed, until, pause) for seed in range(callers)]
            for tenth in range(10):
                if tenth in (1, 3, 7):
                    shutil.rmtree(folder)
                    shutil.copytree(bundle if tenth == 3 else other, folder)
                if tenth == 5:
                    psutil.Process(service.logged("Ready")[0]["worker"]).kill()
                time.sleep(6 * minutes)
                family = psutil.Process(service.process.pid).children(recursive=True)
                usages = [process.memory_info() for process in family]
                megabytes.append(round(sum(usage.rss - usage.shared for usage in usages) / 1e6))
            results, swaps = [caller.result() for caller in running], len(service.logged("Took"))
        outcomes = sum((own for own, _ in results), Counter[str]())
        lost = set().union(*(own for _, own in results)) - {event[:3] for event in stored(store)}
    print(f"{dict(outcomes)}; {len(lost)} acknowledged events lost; {swaps} swaps in the two workers")
    print(f"The workers' and helpers' memory, without mapped files, after each tenth, in MB: {megabytes}")
    grew = megabytes[-1] > MOST_GROWTH * megabytes[2]
    raise Exit(bool(lost or outcomes["WRONG"] or outcomes["cut off"] > callers or swaps != 6 or grew))


if __name__ == "__main__":
    run_app(app)
