"""A full disk or a kill leaves earlier data whole."""

import resource
import shutil
import subprocess
import time

import pytest

from retrieval import Store
from retrieval.support.files import STORE_NOTE
from tests import planted
from tests.commands import program
from tests.stores import stored

COMMANDS = {
    "fit": ["retrieval-train", "fit", "log.csv", "--set=steps=1", "--out=run"],
    "export": ["retrieval-export", "--run=run", "--out=bundle"],
    "add-items": ["retrieval-client", "add-items", "new.npz", "--bundle=bundle"],
    "record": ["retrieval-client", "record", "log.csv", "--store=store"],
}


@pytest.fixture
def folder(made, tmp_path):
    for name in ("run", "bundle"):
        shutil.copytree(getattr(made("default-vectors"), name), tmp_path / name)
    planted.write_log(tmp_path / "log.csv", planted.events(users=80))
    planted.write_vectors(tmp_path / "new.npz", ["jazz-100", "jazz-101"])
    Store(tmp_path / "store").record("u", "a", 1)
    return tmp_path


def contents(folder):
    paths = [*(folder / "run").iterdir(), *(folder / "bundle").iterdir()]
    files = {path: path.read_bytes() for path in paths if path.name != STORE_NOTE}
    return files, stored(str(folder / "store"))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_write_that_runs_out_of_room(folder, name):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (80_000, 80_000))

    before, (command, *flags) = contents(folder), COMMANDS[name]
    done = subprocess.run(
        [program(command), *flags], cwd=folder, preexec_fn=little_room, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.splitlines()[-1][:7]) == (1, "Error: "), done.stderr
    assert contents(folder) == before


def test_a_kill_while_a_bundle_is_being_written(folder):
    before, (command, *flags) = contents(folder), COMMANDS["export"]
    with subprocess.Popen([program(command), *flags], cwd=folder) as process:
        while process.poll() is None and not list(folder.glob(".bundle-*/bundle/*")):
            time.sleep(0.01)
        process.kill()
    assert (process.returncode, contents(folder)) == (-9, before)
