"""Output files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import permutations
from pathlib import Path
from typing import IO

from retrieval.errors import ArtifactError

STORE_NOTE = ".store"
"""The file in a bundle's folder that names its store. It is no part of the bundle."""


@contextmanager
def writing(target: Path) -> Iterator[Path]:
    """Yield a path to write to, whose file replaces `target` if the block ends well."""
    if target.is_dir():
        raise ArtifactError(f"{target} is a folder. Give the name of a file.")
    if target.exists() and not target.is_file():  # A pipe or a device, which must not be replaced.
        yield target
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}-{secrets.token_hex(4)}")
    try:
        draft.touch()
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def open_private(path: Path, mode: str) -> IO[bytes]:
    """Open a file in a binary `mode`, with no buffer. If that makes the file, only its owner may read it."""
    return open(path, mode, buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))


def check_apart(folders: dict[str, Path]) -> None:
    """Refuse folders, named by their flags, of which one is another or lies within it."""
    for (flag, folder), (other_flag, other) in permutations(folders.items(), 2):
        if folder.resolve().is_relative_to(other.resolve()):
            raise ArtifactError(f"{flag} {folder} is within {other_flag} {other}. Give each a folder of its own.")


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def cache_folder() -> Path:
    """Return Polyrec's folder in the user's cache. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "polyrec"
