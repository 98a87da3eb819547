"""What HTTP adds to a query, and how many queries a second one worker of the service answers.

    python -m benchmarks.service speed BUNDLE

One worker serves the bundle with a key and a SQLite store. The load comes from `wrk`, which must be installed. It
takes turns with a loop of the same queries in process. The command exits with status 1 if HTTP adds more than 1.5
times what an empty route takes, or if 32 callers get under 60% of the loop's rate. Run it on a quiet machine.
"""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Annotated, NamedTuple

from typer import Argument, Exit

from retrieval import Recommender, Store
from retrieval.model.formats import load_bundle
from retrieval.support.console import make_app, run_app
from tests.service import READ, serving

_USERS = 500
_ROUNDS = 6
_SECONDS_IN_TURN = 2
_MOST_EMPTY_ROUTES = 1.5
_LEAST_SHARE_OF_RATE = 0.6
_MILLISECONDS_IN_UNIT = {"us": 0.001, "ms": 1, "s": 1000}
_WRK_SCRIPT = """
local bodies, turn = {%s}, 0
function init() for n, body in ipairs(bodies) do bodies[n] = wrk.format("POST", nil, nil, body) end end
function request() turn = turn + 1 return bodies[turn %% #bodies + 1] end
"""

app = make_app(__doc__)


class Speed(NamedTuple):
    """The median milliseconds of a request, and the requests that were answered in a second."""

    p50: float
    rate: float


@app.callback()
def commands() -> None:
    """Measure the HTTP service."""


@app.command()
def speed(bundle: Annotated[Path, Argument(help="The bundle to serve.")]) -> None:
    """Time queries over HTTP, from one caller and from 32, against the same queries in process."""
    users = load_bundle(bundle).histories.users.take(slice(_USERS))
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "store.sqlite")
        Store(store).record("someone", "something")
        script = _write_script(Path(scratch, "queries.lua"), users)
        recommender = Recommender.load(bundle, store=store)
        with serving("--bundle", bundle, "--store", store) as service:
            recommend_url = f"{service.url}/v1/recommend"
            cases = {
                "in process": partial(_loop, recommender, users),
                "empty route": partial(_wrk, f"{service.url}/healthz", callers=1),
                "1 caller": partial(_wrk, recommend_url, callers=1, script=script),
                "32 callers": partial(_wrk, recommend_url, callers=32, script=script),
            }
            speeds = _measure_in_turns(cases)
    for name, (p50, rate) in speeds.items():
        print(f"{name:<12} p50 {p50:7.3f} ms {rate:8,.0f} a second")
    empty_routes_added = (speeds["1 caller"].p50 - speeds["in process"].p50) / speeds["empty route"].p50
    share_of_rate = speeds["32 callers"].rate / speeds["in process"].rate
    print(f"HTTP adds {empty_routes_added:.2f} empty routes to a query, and keeps {share_of_rate:.0%} of the rate")
    if empty_routes_added > _MOST_EMPTY_ROUTES or share_of_rate < _LEAST_SHARE_OF_RATE:
        raise Exit(1)


def _measure_in_turns(cases: Mapping[str, Callable[[], Speed]]) -> dict[str, Speed]:
    """Return each case's median over several rounds. One more round comes first to warm up."""
    rounds: dict[str, list[Speed]] = {name: [] for name in cases}
    for _ in range(1 + _ROUNDS):
        for name, measure in cases.items():
            rounds[name].append(measure())
    speeds = {}
    for name, (_, *counted) in rounds.items():
        speeds[name] = Speed(p50=median(turn.p50 for turn in counted), rate=median(turn.rate for turn in counted))
    return speeds


def _write_script(path: Path, users: list[str]) -> Path:
    """Write a Lua script that has wrk ask for each of the `users` in turn, and return its `path`."""
    bodies = [json.dumps({"user": user}) for user in users]
    path.write_text(_WRK_SCRIPT % ", ".join(f"[==[{body}]==]" for body in bodies))
    return path


def _wrk(url: str, callers: int, script: Path | None = None) -> Speed:
    """Run wrk for one turn. Without a `script`, it sends GET requests."""
    command = ["wrk", "-t1", f"-c{callers}", f"-d{_SECONDS_IN_TURN}s", "--latency", f"-HAuthorization: Bearer {READ}"]
    if script is not None:
        command.append(f"-s{script}")
    report = subprocess.check_output([*command, url], text=True)
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    p50, unit = re.findall(r"50%\s+([\d.]+)(\w+)", report)[0]
    rate = re.findall(r"Requests/sec:\s+(\S+)", report)[0]
    return Speed(p50=float(p50) * _MILLISECONDS_IN_UNIT[unit], rate=float(rate))


def _loop(recommender: Recommender, users: list[str]) -> Speed:
    """Ask for each of the `users` in process, over and over, for one turn."""
    seconds = []
    deadline = perf_counter() + _SECONDS_IN_TURN
    for user in cycle(users):
        start = perf_counter()
        if start >= deadline:
            break
        recommender.recommend(user)
        seconds.append(perf_counter() - start)
    return Speed(p50=1000 * median(seconds), rate=len(seconds) / sum(seconds))


if __name__ == "__main__":
    run_app(app)
