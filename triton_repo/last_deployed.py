"""The bundle that was last deployed to a server, kept so that a restart goes on serving it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from retrieval.errors import ArtifactError
from retrieval.model.formats import BUNDLE, FolderFormat

_DEPLOYMENT = FolderFormat("deployment", version=1, made_by="retrieval-server deploy")


class _Overridden(msgspec.Struct):
    """The server's `--bundle`, as it was at the deployment. `id` is None if the folder held no bundle."""

    path: str
    id: str | None


@contextmanager
def remembering(bundle: Path, flagged: Path, home: Path) -> Iterator[None]:
    """Keep a copy of `bundle` as the last deployed, if the block ends well.

    `flagged` is the server's `--bundle`, and `home` its folder.
    """
    with _DEPLOYMENT.writing(_folder(home)) as folder:
        folder.chmod(0o700)  # As the server's own folder is: a bundle holds users' histories.
        shutil.copytree(bundle, folder / "bundle")
        _DEPLOYMENT.seal(folder, _Overridden(str(flagged), _identity(flagged)))
        yield


def last_deployed(flagged: Path, home: Path) -> Path | None:
    """The copy to serve in place of `flagged`, which is the `--bundle` of the server whose folder is `home`.

    None if nothing was deployed, or if `flagged` is another folder than it was then, or now holds another bundle.
    """
    folder = _folder(home)
    if not folder.exists():
        return None
    try:
        with _DEPLOYMENT.reading(folder, _Overridden) as (_, overridden):
            same_folder = overridden.path == str(flagged.resolve())
            # A folder that has been removed since has no newer bundle to offer.
            unchanged = _identity(flagged) in (overridden.id, None)
    except ArtifactError:
        raise ArtifactError(
            f"The copy of the last deployed bundle is damaged. Remove {folder}, and start with the --bundle to serve."
        ) from None
    return folder / "bundle" if same_folder and unchanged else None


def forget_deployed(home: Path) -> None:
    """Remove the copy, once the server whose folder is `home` serves its `--bundle` instead."""
    shutil.rmtree(_folder(home), ignore_errors=True)


def _folder(home: Path) -> Path:
    """Return where the copy is kept. It is beside the server's folder `home`, which goes when the server stops."""
    return home.with_name(f"deployed-to-{home.name}")


def _identity(bundle: Path) -> str | None:
    try:
        return BUNDLE.identity(bundle)
    except ArtifactError:
        return None
