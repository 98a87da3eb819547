"""Replacing a folder's content, both for those who reach it by its path and for those who hold the folder itself.

A container's bind mount holds the folder, as does a shell that stands in it. They would not follow a new folder that
took the old one's name.
"""

import ctypes
import errno
import os
import shutil
import sys
from pathlib import Path

from retrieval.support.files import sync_folder

# Linux's constants for `renameat2`: that paths start at the working directory, and that the two names are swapped.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def replace_folder(new: Path, target: Path) -> None:
    """Give `target` the content of the folder `new`. What is then left at `new` is for the caller to remove.

    The path `target` leads to the whole old content or to the whole new one: `new` stands in under that name while
    the original folder is refilled.
    """
    if not target.exists():
        new.rename(target)
        return
    try:
        _exchange(new, target)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EXDEV):
            raise
        _refill(target, source=new)  # It is a mount point, which cannot step aside.
        return
    original = new  # After the exchange, that path leads to the original folder.
    _refill(original, source=target)
    _exchange(original, target)


def _exchange(one: Path, other: Path) -> None:
    """Swap the names of two folders. Linux does so in one step, on most file systems."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if renameat2 is not None and renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0:
        return
    aside = other.rename(other.with_name(f"{other.name}.replaced-{os.getpid()}"))
    try:
        one.rename(other)
    except OSError:
        aside.rename(other)
        raise
    aside.rename(one)


def _refill(folder: Path, source: Path) -> None:
    """Replace all that is in a `folder` with the content of `source`.

    Old files are unlinked, never overwritten, so a process that has one mapped goes on reading it.
    """
    for entry in list(folder.iterdir()):
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    _link_tree(source, folder)


def _link_tree(source: Path, folder: Path) -> None:
    for entry in source.iterdir():
        copy = folder / entry.name
        if entry.is_dir():
            copy.mkdir()
            _link_tree(entry, copy)
        else:
            _link_or_copy(entry, copy)
    sync_folder(folder)


def _link_or_copy(file: Path, copy: Path) -> None:
    try:
        copy.hardlink_to(file)
    except OSError:  # The file system has no hard links, or the two lie on different ones.
        shutil.copyfile(file, copy)
        with copy.open("rb+") as written:
            os.fsync(written.fileno())
