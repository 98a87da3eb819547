"""Hosts that are not like the developer's: one that cannot be written to, and one with a GPU that cannot be used."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import retrieval
from retrieval import PolyrecError, Recommender
from retrieval.model import networks


def test_an_installation_in_which_nothing_can_be_cached(tmp_path):
    """A file stands where each cache folder would be made, which stops root too."""
    shutil.copytree(Path(retrieval.__file__).parent, tmp_path / "retrieval", ignore=lambda *_: ["__pycache__"])
    for folder in [tmp_path / "retrieval", *(tmp_path / "retrieval").glob("**/")]:
        (folder / "__pycache__").touch()
    script = "import numpy; from retrieval import Recommender, kernels; print(kernels.distinct(numpy.array([3, 3]))[0])"
    own = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG", "PYTHONPATH"))}
    own["HOME"] = os.devnull
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=own) == b"3\n"


@pytest.mark.skipif(networks.gpu_present(), reason="there is a GPU")
def test_a_gpu_that_cannot_be_used_is_explained_and_stdout_stays_clean(bundle, monkeypatch, capfd, caplog):
    monkeypatch.setattr(networks, "gpu_present", lambda: True)
    assert Recommender.load(bundle).device == "cpu"
    assert (capfd.readouterr().out, caplog.text.count("The networks run on the CPU, since")) == ("", 1)
    with pytest.raises(PolyrecError, match=r"CUDA was asked for, but .*CUDA"):
        Recommender.load(bundle, device="cuda")
