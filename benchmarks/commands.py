"""Running Polyrec's commands as a user would, and measuring what they cost."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
WORK = ROOT / "artifacts" / "benchmarks"
"""Where fitted models and the peers' environment are kept."""
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
"""An environment in which numerical libraries use one thread."""


@dataclass(frozen=True)
class Cost:
    """What a finished process used."""

    cpu_seconds: float
    peak_gigabytes: float


def run_command(name: str, *arguments: object, environment: dict[str, str] | None = None) -> Cost:
    """Run one of Polyrec's commands, and exit if it fails.

    Its output goes to stderr, so that stdout holds only the benchmark's tables.

    Args:
        name: The command, such as `retrieval-train`. It must be installed beside this Python.
        arguments: Its arguments, each of which is turned into text.
        environment: Its environment variables. None passes on this process's.
    """
    program = Path(sys.executable).parent / name
    process = subprocess.Popen([program, *map(str, arguments)], stdout=sys.stderr, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed.")
    return Cost(cpu_seconds=usage.ru_utime + usage.ru_stime, peak_gigabytes=usage.ru_maxrss / 1e6)


def fit_and_export(folder: Path, *arguments: object) -> Path:
    """Fit a model into `folder/run`, export it to `folder/bundle`, and return the bundle's path.

    The `arguments` go to `retrieval-train fit`. The fit validates on each user's last events, since the logs that
    come here are split by user and do not end at one moment.
    """
    run_command("retrieval-train", "fit", *arguments, "--holdout", "user", "--out", folder / "run")
    run_command("retrieval-export", "--run", folder / "run", "--out", folder / "bundle")
    return folder / "bundle"
