"""A folder that is written again, as a container sees it through a bind mount."""

import errno
import os
import sys
from pathlib import Path

import pytest

from retrieval.model.formats import FolderFormat

THING = FolderFormat("thing", 1, "make thing")


def write(target, name, text):
    with THING.writing(target) as folder:
        (folder / name).mkdir()
        (folder / name / "file").write_text(text)
        THING.seal(folder, {})


def failing_with(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("host", ["linux", "no exchange", "no hard links", "a mount point"])
def test_whoever_holds_the_folder_sees_the_new_content(tmp_path, monkeypatch, host):
    target = tmp_path / "out"
    write(target, "old", "before")
    monkeypatch.chdir(target)  # The working directory keeps to the folder itself, as a mount does.
    if host != "linux":
        monkeypatch.setattr(sys, "platform", "darwin")
    if host == "no hard links":
        monkeypatch.setattr(Path, "hardlink_to", failing_with(errno.EPERM))
    if host == "a mount point":
        monkeypatch.setattr(Path, "rename", failing_with(errno.EBUSY))
    with (target / "old/file").open() as opened_before:
        write(target, "new", "after")
        assert opened_before.read() == "before"
    for folder in (Path(), target):
        assert sorted(path.name for path in folder.iterdir()) == ["manifest.json", "new"]
        with THING.reading(folder, dict):
            assert (folder / "new/file").read_text() == "after"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_write_that_is_interrupted_while_it_refills_leaves_a_whole_folder(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write(tmp_path / "out", "old", "before")
    monkeypatch.setattr(Path, "hardlink_to", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "out", "new", "after")
    with THING.reading(tmp_path / "out", dict):
        assert (tmp_path / "out/new/file").read_text() == "after"
