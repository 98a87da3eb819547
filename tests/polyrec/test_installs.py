"""Polyrec as users have it: with only what the docs ask for, among their own files, and without POSIX."""

import re
import subprocess
import sys
import tomllib

import pytest

from tests import planted
from tests.commands import refusal
from tests.environments import ROOT, clean_variables, user_environment

# What Python lacks on Windows. The libraries that choose by `os.name` are loaded first, and keep what they have.
WITHOUT_POSIX = """
import os, signal, sys
import filelock
sys.modules["fcntl"] = None
del signal.SIGHUP, os.fork, os.killpg, os.sched_getaffinity
"""
BRIEFLY = """
import functools, polyrec
polyrec.fit = functools.partial(polyrec.fit, settings={"steps": 2, "batch": 8, "window": 8, "last_pass": 0})
"""
# How each library reads a file, and what it is given a table of recommendations by.
LIBRARIES = {
    "pandas": ("from pandas import read_csv", "to_pandas"),
    "polars": ("from polars import read_csv", "to_polars"),
    "pyarrow": ("from pyarrow.csv import read_csv", "to_arrow"),
}


def python(script, folder, executable=sys.executable, variables=None):
    variables = variables or clean_variables() | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([executable, "-c", script], cwd=folder, env=variables, capture_output=True, text=True)


def command(name, *arguments):
    """A script that does what the console script of this name does."""
    module, function = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"][name].split(":")
    return f"import sys; sys.argv = {[name, *map(str, arguments)]}; from {module} import {function}; {function}()"


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_readmes_example_needs_only_the_frames_own_library(library, tmp_path):
    """It runs beside a folder named `triton`, as export leaves one, and without what Windows lacks."""
    executable = user_environment(tmp_path / "venv", "train", library)
    (tmp_path / "triton").mkdir()
    planted.write_csv(tmp_path / "events.csv", ["user", "item", "time"], planted.events(users=50, length=8))
    planted.write_items(tmp_path / "products.csv")
    example = re.search(r"```py\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    importing, converter = LIBRARIES[library]
    script = [
        WITHOUT_POSIX,
        BRIEFLY,
        importing,
        re.sub(r'"\w+\.csv"', r"read_csv(\g<0>)", example),
        'users = read_csv("events.csv")["user"].unique()',
        f"assert len(recommender.recommend_many(users, k=3).{converter}()) == 150",
        'assert recommender.store.record_many(read_csv("events.csv")[:5]).recorded == 5',
        "from importlib.util import find_spec",
        f"assert [name for name in {list(LIBRARIES)} if find_spec(name)] == [{library!r}]",
    ]
    done = python("\n".join(script), tmp_path, executable, clean_variables())
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 10 + 4  # A list of ten, and a page of four rows.
    assert (tmp_path / "artifacts/triton/Dockerfile").is_file()


def test_a_repository_is_written_without_posix(bundle, tmp_path):
    (tmp_path / "out").mkdir()
    script = command("retrieval-server", "--bundle", bundle, "--triton-out", "out")
    done = python(WITHOUT_POSIX + script, tmp_path)
    assert (done.stdout, done.stderr) == ("Wrote out\n", "")


def test_a_system_that_triton_does_not_run_on_is_named(tmp_path):
    elsewhere = "import platform; platform.machine = lambda: 'AMD64'\n"
    done = python(WITHOUT_POSIX + elsewhere + command("retrieval-server"), tmp_path)
    assert done.stderr.startswith("Error: NVIDIA's Triton wheel needs Linux")


def test_a_triton_folder_that_appears_later_is_not_imported(tmp_path):
    script = "import importlib, os, training; os.mkdir('triton'); importlib.invalidate_caches(); import triton"
    assert "ModuleNotFoundError" in python(script, tmp_path).stderr


def test_pytorchs_own_triton_is_left_to_it(tmp_path):
    (tmp_path / "triton/language").mkdir(parents=True)
    (tmp_path / "triton/__init__.py").touch()
    done = python("import training, triton.language; training.check_triton_name()", tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("file", "script"),
    [
        ("training.py", "import polyrec"),
        ("training/__init__.py", "import polyrec"),
        ("retrieval.py", "import polyrec"),
        ("retrieval.py", "from client import Client"),
        ("export.py", "import polyrec; polyrec.fit('events.csv')"),
        ("triton.py", "import polyrec; polyrec.fit('events.csv')"),
        ("training/__init__.py", command("retrieval-train", "--help")),
        ("export.py", command("retrieval-export", "--help")),
        ("triton_repo.py", command("retrieval-server", "--help")),
        ("client.py", command("retrieval-client", "--help")),
    ],
    ids=lambda text: text[:32],
)
def test_a_file_that_is_in_the_way_is_named_and_not_run(tmp_path, file, script):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("print('it ran')")
    done = python(script, tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{tmp_path / file.removesuffix('/__init__.py')} is in the way" in done.stderr.splitlines()[-1]


def test_a_file_that_rays_workers_would_import_is_named(tmp_path, monkeypatch):
    (tmp_path / "client.py").touch()
    monkeypatch.chdir(tmp_path)
    assert f"{tmp_path / 'client.py'} is in the way" in refusal("retrieval-client", "batch", "--ray=local", "--out=o")


def test_a_file_that_hides_only_what_a_program_may_not_use_is_a_warning(tmp_path):
    (tmp_path / "client.py").touch()
    (tmp_path / "training").mkdir()  # A folder without an __init__.py gives way to the package.
    done = python("import polyrec", tmp_path)
    assert done.returncode == 0
    assert f"{tmp_path / 'client.py'} is in the way" in done.stderr
