"""An unfinished fit, kept beside its output so that it can resume.

The `Learner` is the model with its optimisers and its moving average. The `Progress` is how far the fit has come.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from retrieval.errors import ArtifactError
from training.fitting.learner import Learner
from training.fitting.progress import Progress


@dataclass(frozen=True)
class Checkpoint:
    """One safetensors file, with the learner's state as its tensors and the progress in its metadata."""

    path: Path
    fingerprint: str
    """A hash of the fit's log and settings. A file with another fingerprint belongs to another fit."""

    def save(self, learner: Learner, progress: Progress) -> None:
        """Replace the file with the state of `learner` and with `progress`.

        A draft is written first and then renamed, so an interruption leaves the last checkpoint whole.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        metadata = {"fingerprint": self.fingerprint, "progress": msgspec.json.encode(progress).decode()}
        try:
            save_file(learner.state(), self._draft, metadata)
        except SafetensorError as error:
            raise ArtifactError(f"Cannot write {self.path}: {error}. Free some space and run again.") from None
        self._draft.replace(self.path)

    def load(self) -> tuple[dict[str, Tensor], Progress] | None:
        """Read the checkpoint.

        Returns:
            The tensors for `Learner.restore`, and the progress. None if the file is missing or damaged, or belongs to
            a fit with another log or other settings.
        """
        try:
            with safe_open(self.path, "pt") as file:
                metadata = file.metadata() or {}
                if metadata.get("fingerprint") != self.fingerprint:
                    return None
                state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (FileNotFoundError, SafetensorError):
            return None
        progress = msgspec.json.decode(metadata["progress"], type=Progress)
        return state, progress

    def remove(self) -> None:
        """Delete the file, and any draft that an interruption has left."""
        self.path.unlink(missing_ok=True)
        self._draft.unlink(missing_ok=True)

    @property
    def _draft(self) -> Path:
        return self.path.with_name(f"{self.path.name}.new")


def fingerprint(description: object, *arrays: np.ndarray) -> str:
    """The SHA-256, in hexadecimal, of `description` as JSON and of the bytes of `arrays`."""
    digest = hashlib.sha256(msgspec.json.encode(description))
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
