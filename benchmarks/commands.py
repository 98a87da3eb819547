"""Running Polyrec's commands as a user would, with their cost."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
WORK = ROOT / "artifacts" / "benchmarks"
"""Fitted models and the peers' environment."""
ONE_THREAD = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float
    core_seconds: float


def command(name: str | Path, *arguments: object, environment: dict[str, str] | None = None) -> Cost:
    start = time.monotonic()
    program = Path(sys.executable).parent / name
    process = subprocess.Popen([program, *map(str, arguments)], stdout=sys.stderr, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed.")
    return Cost(time.monotonic() - start, usage.ru_maxrss / 1e6, usage.ru_utime + usage.ru_stime)


def fit_and_export(folder: Path, *arguments: object) -> tuple[Path, Cost]:
    """The bundle, and what the fit cost. The logs that come here are split by user, and have no common present."""
    cost = command("retrieval-train", "fit", *arguments, "--holdout", "user", "--out", folder / "run")
    command("retrieval-export", "--run", folder / "run", "--out", folder / "bundle")
    return folder / "bundle", cost
