"""Output folders that appear whole or not at all, and are checked when opened."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from retrieval.errors import ArtifactError
from retrieval.model.formats.replacing import replace_folder
from retrieval.support.files import STORE_NOTE, sync_folder

MANIFEST = "manifest.json"
LITTER = ("__pycache__", ".DS_Store", STORE_NOTE, f".*{STORE_NOTE}")
"""What using a folder leaves in it, and is no part of it. The last two are a bundle's notes of its store."""
_Content = TypeVar("_Content")


class Manifest(msgspec.Struct):
    """What a folder holds. `id` is a digest of the `content` and of every file, so equal ids mean equal folders."""

    kind: str
    format: int
    id: str = ""
    content: Any = None
    files: dict[str, str] = {}
    """The SHA-256 of each file, by its path within the folder."""


@dataclass(frozen=True)
class FolderFormat:
    """One kind of output folder, at the format version that this release writes."""

    kind: str
    version: int
    made_by: str
    """The command that makes such a folder, for an error to name."""
    migrations: Sequence[Callable[[Path, Any], Any]] = ()
    """Functions of a folder and its manifest's content. The first turns format 1 into format 2, and so on."""

    def check_target(self, target: Path) -> None:
        """Refuse a target that holds anything but an earlier folder of this kind."""
        if not target.exists() or (target.is_dir() and not any(target.iterdir())):
            return
        try:
            manifest = self._manifest(target)
        except ArtifactError:
            raise ArtifactError(
                f"{target} exists and is not a Polyrec {self.kind}. Choose another folder, or remove it."
            ) from None
        strangers = sorted(set(_files(target)) - set(manifest.files))
        if strangers:
            raise ArtifactError(
                f"{target} holds {strangers[0]}, which is not part of the {self.kind}. "
                "Move it away, or choose another folder."
            )

    @contextmanager
    def writing(self, target: Path) -> Iterator[Path]:
        """Yield an empty folder, which replaces `target` if the block ends well. The block must `seal` it."""
        self.check_target(target)
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}-", dir=target.parent) as scratch:
            folder = Path(scratch) / target.name
            folder.mkdir()
            yield folder
            self.check_target(target)  # Something may have been put there while the block ran.
            sync_folder(folder)
            replace_folder(folder, target)
            sync_folder(target.parent)

    def seal(self, folder: Path, content: object) -> None:
        """Write the manifest, and make everything in the folder durable."""
        files = {name: _digest(folder / name) for name in _files(folder)}
        plain = msgspec.json.decode(msgspec.json.encode(content))
        manifest = Manifest(
            kind=f"polyrec-{self.kind}", format=self.version, id=_identity(plain, files), content=plain, files=files
        )
        (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
        for name in (*files, MANIFEST):
            with (folder / name).open("rb+") as file:
                os.fsync(file.fileno())

    @contextmanager
    def reading(self, folder: Path, content: type[_Content]) -> Iterator[tuple[str, _Content]]:
        """Verify the folder, and yield its id and its manifest's content while the block loads the files."""
        manifest = self._manifest(folder)
        if manifest.format > self.version:
            raise ArtifactError(
                f"{folder} has {self.kind} format {manifest.format}, and this release reads up to "
                f"{self.version}. Upgrade polyrec."
            )
        if manifest.id != _identity(manifest.content, manifest.files):
            raise self._damaged(folder, f"{MANIFEST} has changed")
        for name, digest in manifest.files.items():
            if not (folder / name).is_file():
                raise self._damaged(folder, f"{name} is missing")
            if _digest(folder / name) != digest:
                raise self._damaged(folder, f"{name} has changed")
        plain = manifest.content
        # Formats count from 1, so these are the migrations from the folder's format on.
        for migrate in self.migrations[manifest.format - 1 :]:
            plain = migrate(folder, plain)
        yield manifest.id, msgspec.convert(plain, content, str_keys=True)
        if self._manifest(folder).id != manifest.id:
            raise ArtifactError(f"{folder} was replaced while it was being read. Try again.")

    def copy(self, source: Path, target: Path) -> None:
        """Verify the folder `source`, and put a durable copy of it in the place of `target`."""
        with self.writing(target) as folder, self.reading(source, object):
            for name in (*self._manifest(source).files, MANIFEST):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, folder / name)
                with (folder / name).open("rb+") as file:
                    os.fsync(file.fileno())

    def identity(self, folder: Path) -> str:
        """Return the id in a `folder`'s manifest, without verifying its files."""
        return self._manifest(folder).id

    def _manifest(self, folder: Path) -> Manifest:
        if not (folder / MANIFEST).is_file():
            raise ArtifactError(f"There is no {self.kind} at {folder}. Make one with `{self.made_by}`.")
        try:
            manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
        except (msgspec.DecodeError, UnicodeError):
            raise self._damaged(folder, f"{MANIFEST} cannot be read") from None
        if manifest.kind != f"polyrec-{self.kind}":
            raise ArtifactError(
                f"{folder} is a {manifest.kind.removeprefix('polyrec-')}, not a {self.kind}. "
                f"Make a {self.kind} with `{self.made_by}`."
            )
        return manifest

    def _damaged(self, folder: Path, how: str) -> ArtifactError:
        return ArtifactError(
            f"The {self.kind} at {folder} is damaged: {how}. Copy it again, or remake it with `{self.made_by}`."
        )


def _files(folder: Path) -> list[str]:
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(name.as_posix() for name in names if name != Path(MANIFEST) and not _is_litter(name))


def _is_litter(name: Path) -> bool:
    return any(fnmatchcase(part, pattern) for part in name.parts for pattern in LITTER)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _identity(content: object, files: dict[str, str]) -> str:
    return hashlib.sha256(msgspec.json.encode([content, files], order="sorted")).hexdigest()[:16]
