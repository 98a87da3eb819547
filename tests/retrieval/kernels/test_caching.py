"""Compiled kernels that an earlier process has left: after an upgrade, on another CPU, and damaged."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import retrieval

ROOT = Path(retrieval.__file__).parent.parent
# Its helper and its constant each come from another file, as those of training's kernels do.
PROBE = """
from retrieval.kernels import LANES
from retrieval.kernels.basics import kernel, row_of

@kernel
def probe():
    return row_of(0xFFFFFFFF - 7), LANES
"""
ASK = "from probe import probe; print(*probe(), 'loaded' if probe.stats.cache_hits else 'compiled')"
ON_A_CPU_WITH = """
from llvmlite import binding
features = binding.get_host_cpu_features()
features["avx512f"] = {avx512}
binding.get_host_cpu_features = lambda: features
"""


@pytest.fixture
def install(tmp_path):
    folder = tmp_path / "install"
    shutil.copytree(ROOT / "retrieval", folder / "retrieval", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "probe.py").write_text(PROBE)
    return folder


def ask(install, before="", **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
    command = [sys.executable, "-B", "-c", before + ASK]
    return subprocess.check_output(command, cwd=install, env=inherited | variables, text=True).split()


def test_a_changed_helper_in_another_file_is_compiled_in(install):
    assert ask(install)[::2] == ["7", "compiled"]
    helpers = install / "retrieval/kernels/basics.py"
    helpers.write_text(helpers.read_text().replace("return LOW_HALF - (key", "return LOW_HALF + 1 - (key"))
    assert ask(install)[::2] == ["8", "compiled"]


def test_a_cache_serves_a_copy_of_the_code_but_not_another_cpu(install, tmp_path):
    """`generic` is numba's advice for a cache that moves, and leaves it blind to the real CPU."""
    portable = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    wide, narrow = ON_A_CPU_WITH.format(avx512=True), ON_A_CPU_WITH.format(avx512=False)
    assert ask(install, wide, **portable) == ["7", "32", "compiled"]
    assert ask(install, narrow, **portable) == ["7", "16", "compiled"]
    moved = install.rename(tmp_path / "moved")
    assert ask(moved, wide, **portable) == ["7", "32", "loaded"]

    for file in (tmp_path / "cache").rglob("*.nb?"):  # As an interrupted copy leaves them.
        file.write_bytes(file.read_bytes()[:40])
    assert ask(moved, wide, **portable) == ["7", "32", "compiled"]


def test_no_kernel_uses_numbas_own_cache():
    sources = [file for marker in ROOT.glob("*/py.typed") for file in marker.parent.rglob("*.py")]
    assert [file.name for file in sources if re.search(r"\bcache=True", file.read_text())] == ["caching.py"]
