"""Swapping bundles under traffic.

Triton reloads one model at a time. So the new steps load beside the old ones, under names of their own, and then
the ensemble alone is reloaded: each request passes through the old steps or the new ones.

A *step* is the Triton model for one part of a query, and the *ensemble* is the model that clients call, which passes a
query through the steps. `old` and `new` are bundles' ids.
"""

import shutil
import tempfile
import time
from pathlib import Path

from retrieval.errors import ServerError
from retrieval.support.wire import ENSEMBLE, step_model
from triton_repo.control import Control, controlling
from triton_repo.last_deployed import remembering
from triton_repo.repository import link_repository

# The server's model repository, within its folder.
MODELS = "models"
_CONFIG = Path(ENSEMBLE, "config.pbtxt")
# The old steps stay loaded this long, for requests that the old ensemble has taken and not yet started.
_GRACE_SECONDS = 1
_UNLOAD_SECONDS = 60


def deploy(bundle: Path, home: Path) -> tuple[str, str]:
    """Have the server whose folder is `home` serve `bundle`, now and after a restart.

    Returns the ids of the bundle that was served, and of the one that is.
    """
    repository = home / MODELS
    with controlling(home) as control, tempfile.TemporaryDirectory(dir=home) as scratch:
        draft = Path(scratch)
        old = control.serving()
        # This writes the new bundle's models into `draft`, with a copy of the bundle among them.
        new = link_repository(bundle, draft, control.layout)
        _retire_all_but(old, control, repository)  # What an interrupted deployment has left.
        copy = control.layout.home(draft, new) / "bundle"
        # If the swap succeeds, the copy is kept, so that a restart serves it and not the server's `--bundle`.
        with remembering(copy, Path(control.flagged_bundle), home):
            if new != old:
                _swap(old, new, draft, repository, control, bundle)
        if new != old:
            time.sleep(_GRACE_SECONDS)
            _retire_all_but(new, control, repository)
    return old, new


def _swap(old: str, new: str, draft: Path, repository: Path, control: Control, bundle: Path) -> None:
    """Move the steps of bundle `new` from `draft` into the server's `repository`, and turn the ensemble to them."""
    old_config = (repository / _CONFIG).read_bytes()
    try:
        for name in _steps(new, control):
            (draft / name).rename(repository / name)
            control.ask(f"repository/models/{name}/load", {})  # It returns once the step is warm.
        (draft / _CONFIG).replace(repository / _CONFIG)
        control.ask(f"repository/models/{ENSEMBLE}/load", {})
    except ServerError as error:
        # If the new bundle serves despite the error, the swap has happened all the same.
        if control.serving() == old:
            (repository / _CONFIG).write_bytes(old_config)
            _retire_all_but(old, control, repository)
            raise ServerError(f"{bundle} was not deployed, and bundle {old} still serves. {error}") from None
    if control.serving() != new:
        raise ServerError(f"Triton loaded {bundle}, and still serves bundle {old}. Deploy it again.")


def _steps(identity: str, control: Control) -> list[str]:
    """Return the names of the models that serve the bundle with this id."""
    return [step_model(step, identity) for step in control.layout.models]


def _retire_all_but(identity: str, control: Control, repository: Path) -> None:
    """Unload and remove the steps of every bundle but the one with this id."""
    names = {folder.name for folder in repository.iterdir()} - {ENSEMBLE, *_steps(identity, control)}
    for name in names & control.loaded():
        control.ask(f"repository/models/{name}/unload", {})
    deadline = time.monotonic() + _UNLOAD_SECONDS
    while names & control.loaded() and time.monotonic() < deadline:
        time.sleep(0.1)
    for name in names:
        shutil.rmtree(repository / name)
