"""An unfinished fit, kept beside its output so that it can resume."""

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
    path: Path
    fingerprint: str

    def save(self, learner: Learner, progress: Progress) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        notes = {"fingerprint": self.fingerprint, "progress": msgspec.json.encode(progress).decode()}
        try:
            save_file(learner.state(), self._draft, notes)
        except SafetensorError as error:
            raise ArtifactError(f"Cannot write {self.path}: {error}. Free some space and run again.") from None
        self._draft.replace(self.path)

    def load(self) -> tuple[dict[str, Tensor], Progress] | None:
        """The learner's state and the progress, if the file is of a fit with the same log and settings."""
        try:
            with safe_open(self.path, "pt") as file:
                notes = file.metadata() or {}
                if notes.get("fingerprint") != self.fingerprint:
                    return None
                state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (FileNotFoundError, SafetensorError):
            return None
        return state, msgspec.json.decode(notes["progress"], type=Progress)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self._draft.unlink(missing_ok=True)

    @property
    def _draft(self) -> Path:
        return self.path.with_name(f"{self.path.name}.new")


def fingerprint(description: object, *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(msgspec.json.encode(description))
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
