"""Running Polyrec's commands as a user would, with their cost."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float


def command(name: str, *arguments: object) -> Cost:
    start = time.monotonic()
    process = subprocess.Popen([Path(sys.executable).with_name(name), *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed.")
    return Cost(time.monotonic() - start, usage.ru_maxrss / 1e6)


def fit_and_export(folder: Path, *arguments: object) -> tuple[Path, Cost]:
    """The bundle, and what the fit cost."""
    cost = command("retrieval-train", "fit", *arguments, "--out", folder / "run")
    command("retrieval-export", "--run", folder / "run", "--out", folder / "bundle")
    return folder / "bundle", cost
