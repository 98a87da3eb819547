"""Environments that hold only what one kind of user has.

Those that take long to make are kept in the user's cache, under a digest of their inputs. `make test` makes them
beforehand, with: python -m tests.environments
"""

import asyncio
import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import rattler
from filelock import FileLock
from packaging.requirements import Requirement

from retrieval.support.files import cache_folder
from triton_repo.environment import prepare

ROOT = Path(__file__).parent.parent
HTTP_DOCKERFILE = ROOT / "client/service/Dockerfile"
_COMPOSE = "docker-compose>=2.20"
_MINIO = "minio-server>=2025"


def instructions(dockerfile, keyword):
    """What follows each use of a keyword, such as RUN."""
    return re.findall(rf"^{keyword} (.*)", dockerfile.read_text().replace("\\\n", ""), re.MULTILINE)


def clean_variables():
    """This process's, without what would show another Python this checkout."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def docker_compose():
    """The program. Debian 12's is too old for `include`."""
    return _from_conda_forge("compose", _COMPOSE) / "docker-compose"


def minio():
    """The program, which is a server of S3's protocol."""
    return _from_conda_forge("minio", _MINIO) / "minio"


def _from_conda_forge(name, package):
    """The folder of a package's programs."""

    async def install(folder):
        packages = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(packages, folder, show_progress=False)

    return _cached(name, package, lambda folder: asyncio.run(install(folder))) / "bin"


def http_image():
    """The folder that the HTTP service's image has as /opt/polyrec."""
    inputs = [sys.version, sys.base_prefix, HTTP_DOCKERFILE.read_text(), _project()["dependencies"]]
    return _cached("http", inputs, build_http_image)


def build_http_image(folder):
    """Run the Dockerfile's first stage, with `folder` as /opt/polyrec. A second run installs only Polyrec again."""
    with tempfile.TemporaryDirectory() as source:
        for copy in instructions(HTTP_DOCKERFILE, "COPY"):
            *names, target = copy.replace("/source", source).split()
            if names[0].startswith("--from"):
                break
            for name in names:
                if (ROOT / name).is_dir():
                    shutil.copytree(ROOT / name, target, ignore=shutil.ignore_patterns("__pycache__"))
                else:
                    shutil.copy(ROOT / name, target)
        command = (
            instructions(HTTP_DOCKERFILE, "RUN")[0].replace("/source", source).replace("/opt/polyrec", str(folder))
        )
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = clean_variables() | {"PATH": path, "PIP_QUIET": "1"}
        subprocess.run(command, shell=True, check=True, cwd=source, env=variables)


def user_environment(folder, extra, *others):
    """The Python of a new environment that holds Polyrec with this extra, the `others`, and only what those require.

    The packages are links to this environment's, so nothing is downloaded.
    """
    venv.create(folder, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    project = _project()
    wanted = [*project["dependencies"], *project["optional-dependencies"][extra], *others]
    for name in _with_requirements(wanted):
        installed = distribution(name)
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (site_packages / top).exists():
                (site_packages / top).symlink_to(installed.locate_file(top))
    for marker in ROOT.glob("*/py.typed"):
        (site_packages / marker.parent.name).symlink_to(marker.parent)
    return folder / "bin/python"


def _with_requirements(lines):
    """The names of the packages that pip would install for these lines of requirements."""
    visited = set()
    waiting = [(line, "") for line in lines]
    while waiting:
        line, parents_extra = waiting.pop()
        requirement = Requirement(line)
        if requirement.marker is not None and not requirement.marker.evaluate({"extra": parents_extra}):
            continue
        for extra in ("", *requirement.extras):
            if (requirement.name, extra) not in visited:
                visited.add((requirement.name, extra))
                waiting += [(needed, extra) for needed in distribution(requirement.name).requires or ()]
    return {name for name, _ in visited}


def _project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def _cached(name, inputs, make):
    digest = hashlib.sha256(str(inputs).encode()).hexdigest()
    folder = cache_folder() / f"test-{name}-{digest[:12]}"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "ready").exists():
            make(folder)
            (folder / "ready").touch()
    return folder


if __name__ == "__main__":
    prepare()
    http_image()
    docker_compose()
    minio()
