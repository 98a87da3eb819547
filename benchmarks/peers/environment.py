"""Making the peers' environment, and running a job in it."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.commands import ONE_THREAD, ROOT, WORK

_HOME = WORK / "peers"
_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_PYTHON = str(_HOME / "bin" / "python")


def run_job(job: str, **request: Any) -> dict[str, Any]:
    """Call the function of `worker.py` that is named `job` with the keywords of `request`, and return its reply.

    The first job makes the environment, which downloads the peers' packages.
    """
    _install_if_needed()
    arguments = [_PYTHON, "-m", "benchmarks.peers.worker", job, json.dumps(request, default=str)]
    process = subprocess.run(arguments, cwd=ROOT, env=ONE_THREAD, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{process.stderr[-3000:]}\nA peer failed: {request}")
    return json.loads(process.stdout)


def _install_if_needed() -> None:
    """Make the environment, unless it was made from the same requirements."""
    requirements = _REQUIREMENTS.read_text()
    installed = _HOME / _REQUIREMENTS.name
    if installed.exists() and installed.read_text() == requirements:
        return
    subprocess.run([sys.executable, "-m", "venv", _HOME], check=True)
    install = [_PYTHON, "-m", "pip", "install", "--quiet", "--constraint", str(ROOT / "constraints.txt")]
    subprocess.run([*install, "--requirement", _REQUIREMENTS], check=True)
    # RecTools brings a fork of implicit, which installs over the same files.
    (implicit,) = [line for line in requirements.splitlines() if line.startswith("implicit")]
    subprocess.run([*install, "--force-reinstall", "--no-deps", implicit], check=True)
    installed.write_text(requirements)
