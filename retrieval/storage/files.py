"""Output files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from retrieval.errors import ArtifactError


@contextmanager
def writing_text(target: Path) -> Iterator[TextIO]:
    if target.is_dir():
        raise ArtifactError(f"{target} is a folder. Give the name of a file.")
    if target.exists() and not target.is_file():  # A pipe or a device, which must not be replaced.
        with target.open("w", encoding="utf-8", newline="") as file:
            yield file
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}-{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
