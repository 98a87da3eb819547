"""Making the peers' environment, and running a job in it."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.commands import ONE_THREAD, ROOT, WORK

_HOME = WORK / "peers"
_REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def in_peers(job: str, **request: Any) -> dict[str, Any]:
    """The reply of a function of `worker.py`."""
    arguments = [_python(), "-m", "benchmarks.peers.worker", job, json.dumps(request, default=str)]
    done = subprocess.run(arguments, cwd=ROOT, env=ONE_THREAD, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr[-3000:]}\nA peer failed: {request}")
    return json.loads(done.stdout)


def _python() -> Path:
    python, installed, wanted = _HOME / "bin" / "python", _HOME / _REQUIREMENTS.name, _REQUIREMENTS.read_text()
    if not installed.exists() or installed.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", _HOME], check=True)
        install = [python, "-m", "pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt"]
        subprocess.run([*install, "--requirement", _REQUIREMENTS], check=True)
        # RecTools brings a fork of implicit, which installs over the same files.
        subprocess.run([*install, "--force-reinstall", "--no-deps", wanted.split()[0]], check=True)
        installed.write_text(wanted)
    return python
