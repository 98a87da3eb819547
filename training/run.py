"""A run: a fitted model with the data that it needs, in one folder that never changes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from msgspec import Struct
from safetensors.torch import load_file, save

from retrieval.features import load_text_encoder
from retrieval.pipeline import Pipeline
from retrieval.signals.learned import NO_SIGNALS, Signals
from retrieval.storage.arrays import load_arrays, save_arrays
from retrieval.storage.bundle import FeatureKind
from retrieval.storage.catalogue import Catalogue
from retrieval.storage.folders import FolderFormat
from retrieval.storage.histories import Histories
from training.data.dataset import Dataset
from training.data.source import Reading
from training.fitting.progress import Outcome
from training.models import Model, build_model
from training.settings import Settings

RUN = FolderFormat("run", version=1, made_by="retrieval-train fit")
_WEIGHTS = "model.safetensors"


class _Contents(Struct, frozen=True):
    settings: Settings
    outcome: Outcome
    features: FeatureKind | None
    reading: Reading | None


@dataclass(frozen=True)
class Run:
    model: Model
    data: Dataset
    settings: Settings
    outcome: Outcome
    signals: Signals = NO_SIGNALS
    id: str = ""

    def pipeline(self) -> Pipeline:
        return self.model.pipeline(self.data.catalogue, self.data.histories, self.signals)

    def save(self, target: Path) -> None:
        with RUN.writing(target) as folder:
            (folder / _WEIGHTS).write_bytes(save(self.model.state_dict()))
            self.data.catalogue.save(folder)
            self.data.histories.save(folder)
            features, text = self.data.features, self.data.text
            if features is not None:
                save_arrays(folder, "items", features=features)
            if text is not None:
                text.save(folder)
            self.signals.save(folder)
            RUN.seal(folder, _Contents(self.settings, self.outcome, self.data.feature_kind, self.data.reading))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with RUN.reading(folder, _Contents) as (identity, contents):
            features = load_arrays(folder, "items", "features")[0] if contents.features else None
            text = load_text_encoder(folder, contents.features)
            data = Dataset(Catalogue.load(folder), Histories.load(folder), features, text, reading=contents.reading)
            model = build_model(contents.settings.model, data, data.histories.popularity(len(data.catalogue)))
            model.load_state_dict(load_file(folder / _WEIGHTS))
            return cls(model.eval(), data, contents.settings, contents.outcome, Signals.load(folder), identity)
