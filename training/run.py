"""A run: a fitted model with the data that it needs, in one folder that never changes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from msgspec import Struct
from safetensors.torch import load_file, save

from retrieval.pipeline import Pipeline
from retrieval.storage.arrays import load_arrays, save_arrays
from retrieval.storage.catalogue import Catalogue
from retrieval.storage.folders import FolderFormat
from retrieval.storage.histories import Histories
from training.data.dataset import Dataset
from training.fitting.progress import Outcome
from training.models import Model, build_model
from training.settings import Settings

RUN = FolderFormat("run", version=1, made_by="retrieval-train fit")
_WEIGHTS = "model.safetensors"


class _Contents(Struct, frozen=True):
    settings: Settings
    outcome: Outcome
    features: bool


@dataclass(frozen=True)
class Run:
    model: Model
    data: Dataset
    settings: Settings
    outcome: Outcome

    def pipeline(self) -> Pipeline:
        return self.model.pipeline(self.data.catalogue, self.data.histories)

    def save(self, target: Path) -> None:
        with RUN.writing(target) as folder:
            (folder / _WEIGHTS).write_bytes(save(self.model.state_dict()))
            self.data.catalogue.save(folder)
            self.data.histories.save(folder)
            if self.data.features is not None:
                save_arrays(folder, "items", features=self.data.features)
            RUN.seal(folder, _Contents(self.settings, self.outcome, self.data.features is not None))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with RUN.reading(folder, _Contents) as (_, contents):
            features = load_arrays(folder, "items", "features")[0] if contents.features else None
            data = Dataset(Catalogue.load(folder), Histories.load(folder), features)
            model = build_model(contents.settings.model, data.histories.popularity(len(data.catalogue)), features)
            model.load_state_dict(load_file(folder / _WEIGHTS))
            return cls(model.eval(), data, contents.settings, contents.outcome)
