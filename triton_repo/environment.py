"""NVIDIA's Triton from its wheel, in a Python environment of its own that holds exactly the image's packages.

The *image* is the container that Polyrec would otherwise be served from, whose files are in `container/`.
"""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from retrieval.errors import ServerError
from retrieval.model.networks import gpu_present
from retrieval.support.files import cache_folder
from triton_repo.repository import CONTAINER, MODELS

# It holds Triton 2.51, of container release 24.10.
_WHEEL = "nvidia-pytriton==0.7.0"
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_ONNX_BACKEND = MODELS / "onnx_backend.py"


@dataclass(frozen=True)
class Environment:
    """A virtual environment in `folder`, which also holds NVIDIA's wheel. `prepare` makes one."""

    folder: Path

    @property
    def triton(self) -> Path:
        """The folder with Triton's program and its backends."""
        return self.folder / "wheel/pytriton/tritonserver"

    def variables(self) -> dict[str, str]:
        """The environment variables under which Triton runs its Python models in this environment."""
        defaults = {
            # Each step is a process, and their thread pools would only take the cores from one another.
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "NUMBA_CACHE_DIR": str(self.folder / "numba"),
        }
        variables = defaults | _without_python_paths()
        # The Python backend takes the first Python on the path, and links to its shared library.
        firsts = {"PATH": str(self.folder / "bin"), "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR")}
        for name, first in firsts.items():
            variables[name] = os.pathsep.join(filter(None, [first, variables.get(name)]))
        return variables


def check_platform() -> None:
    """Refuse a system on which NVIDIA's wheel does not run."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or sys.version_info >= (3, 13):
        raise ServerError("NVIDIA's Triton wheel needs Linux on x86-64, and Python 3.11 or 3.12. Use the container.")


def prepare(setting_up: Callable[[Path], None] = lambda folder: None) -> Environment:
    """The environment in the user's cache. If it has to be made first, `setting_up` is called with its folder."""
    check_platform()
    packages = _packages()
    # The folder is named after all that goes into it, so a change to any of that makes a new environment.
    recipe = [sys.version, sys.base_prefix, _WHEEL, packages, _ONNX_BACKEND.read_text(encoding="utf-8")]
    digest = hashlib.sha256(str(recipe).encode()).hexdigest()
    environment = Environment(cache_folder() / f"triton-{digest[:12]}")
    ready = environment.folder / "ready"
    with FileLock(environment.folder.with_suffix(".lock")):
        if not ready.exists():
            setting_up(environment.folder)
            _install(environment, packages)
            ready.touch()
    return environment


def _packages() -> list[str]:
    """Return the requirements of the container's image.

    With a GPU, ONNX Runtime is its CUDA build, since here it also stands in for Triton's backend.
    """
    lines = (CONTAINER / "requirements.txt").read_text(encoding="utf-8").splitlines()
    packages = [line for line in lines if not line.startswith("#")]
    if gpu_present():
        return [package.replace("onnxruntime", "onnxruntime-gpu[cuda,cudnn]") for package in packages]
    return packages


def _install(environment: Environment, packages: list[str]) -> None:
    folder = environment.folder
    # -P keeps the files of the working directory from being taken for modules.
    pip = [str(folder / "bin/python"), "-P", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    _run(sys.executable, "-P", "-m", "venv", "--clear", folder)
    _run(*pip, *packages)
    _run(*pip, "--no-deps", "--target", folder / "wheel", _WHEEL)
    backends = environment.triton / "backends"
    # Triton runs each Python model through a stub program. The wheel has one for each release of Python.
    stub = environment.triton / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub"
    shutil.copy(stub, backends / "python")
    # The wheel has no backend for ONNX Runtime, so one that is written in Python takes its name.
    (backends / "onnxruntime").mkdir()
    shutil.copyfile(_ONNX_BACKEND, backends / "onnxruntime/model.py")


def _run(*command: str | Path) -> None:
    # As in the image, hnswlib is compiled for any CPU.
    variables = _without_python_paths() | {"HNSWLIB_NO_NATIVE": "1"}
    done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        last_line = done.stdout.strip().rpartition("\n")[2]
        raise ServerError(f"Cannot set up Triton ({last_line:.300}). It needs a package index and a C++ compiler.")


def _without_python_paths() -> dict[str, str]:
    """This process's environment variables, without those that would lead another Python to this one's packages."""
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONHOME", "PYTHONPATH")}
