"""The copies that bundles are served from.

A bundle is memory-mapped, so one that was overwritten in place would take the served one with it. The workers therefore
share a verified copy in a scratch folder, from which a new worker can also start.
"""

import os
import shutil
import tempfile
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

from retrieval.errors import ArtifactError
from retrieval.model.formats import BUNDLE, MANIFEST, Contents
from retrieval.support.files import writing

# Within the scratch folder: the copies, each named by its bundle's id, and a file with the id of the last one served.
_COPIES = "bundles"
_LAST = "last"


class BundleCopy:
    """The copy in `scratch` of the bundle that has this `bundle_id`.

    It keeps the files open, so that it can write them again after a cleaner of temporary folders has removed them.
    """

    def __init__(self, scratch: Path, bundle_id: str) -> None:
        self.id = bundle_id
        self.folder = scratch / _COPIES / bundle_id
        # When the bundle was written, in epoch seconds. Copying keeps a file's time.
        self.written = (self.folder / MANIFEST).stat().st_mtime
        self._scratch = scratch
        closing = ExitStack()
        weakref.finalize(self, closing.close)
        paths = [path for path in self.folder.rglob("*") if path.is_file()]
        self._files = {path: closing.enter_context(path.open("rb")) for path in paths}

    def mend(self) -> bool:
        """Write any missing files again. Returns whether there were some."""
        if all(path.exists() for path in self._files):
            return False
        with _locked(self._scratch):
            for path, file in self._files.items():
                if not path.exists():
                    file.seek(0)
                    with writing(path) as draft, draft.open("wb") as target:
                        shutil.copyfileobj(file, target)
            os.utime(self.folder / MANIFEST, (self.written, self.written))
            if not (self._scratch / _LAST).exists():
                (self._scratch / _LAST).write_text(self.id)
        return True

    def mark_served(self, earlier: "BundleCopy | None") -> None:
        """Make this the copy that new workers start from, and remove the others.

        The `earlier` one stays, since other workers may not have left it yet.
        """
        with _locked(self._scratch):
            (self._scratch / _LAST).write_text(self.id)
            for folder in self.folder.parent.iterdir():
                if folder != self.folder and (earlier is None or folder != earlier.folder):
                    shutil.rmtree(folder, ignore_errors=True)

    def remove(self) -> None:
        """Remove a copy that could not be served."""
        with _locked(self._scratch):
            shutil.rmtree(self.folder, ignore_errors=True)


def copy_bundle(source: Path, scratch: Path) -> BundleCopy:
    """Verify the bundle in `source`, and copy it into `scratch` unless another worker has done so."""
    with _locked(scratch), tempfile.TemporaryDirectory(dir=scratch) as drafts:
        draft = Path(drafts, "bundle")
        with BUNDLE.reading(source, Contents) as (bundle_id, _):
            folder = scratch / _COPIES / bundle_id
            if not _is_whole(folder):
                shutil.copytree(source, draft)
        if draft.exists():
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
        return BundleCopy(scratch, bundle_id)


def last_served(scratch: Path) -> BundleCopy | None:
    """The copy in `scratch` that a worker took last, if it is still whole."""
    with _locked(scratch), suppress(FileNotFoundError):
        bundle_id = (scratch / _LAST).read_text()
        if _is_whole(scratch / _COPIES / bundle_id):
            return BundleCopy(scratch, bundle_id)
    return None


def remove_scratch(scratch: Path) -> None:
    """Remove whatever is left of the `scratch` folder, when the service ends."""
    shutil.rmtree(scratch, ignore_errors=True)


def _is_whole(folder: Path) -> bool:
    try:
        with BUNDLE.reading(folder, Contents):
            return True
    except ArtifactError:
        return False


def _locked(scratch: Path) -> BaseFileLock:
    """The workers' lock on the scratch folder, which is made again if it has been removed."""
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Once it has been removed, anyone can make a folder of its name.
    if hasattr(os, "getuid") and scratch.lstat().st_uid != os.getuid():
        raise ArtifactError(f"{scratch} now belongs to another user. Remove it, or start the service again.")
    scratch.chmod(0o700)  # A bundle holds users' histories.
    (scratch / _COPIES).mkdir(exist_ok=True)
    return FileLock(scratch / "lock")
