"""A run: a fitted model with the data that it needs, in one folder that never changes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from msgspec import Struct
from safetensors.torch import load_file, save

from retrieval.engine import Engine
from retrieval.model import formats
from retrieval.model.plan import ScoringPlan
from retrieval.model.spec import FeatureKind
from retrieval.signals.protocol import Signal
from training.data.dataset import Dataset
from training.data.source import Reading
from training.fitting.progress import Outcome
from training.models import Model, build_model
from training.settings import Settings


def _of_format_1(folder: Path, content: dict[str, Any]) -> dict[str, Any]:
    plans = {"mip": ("mixture", "budget"), "mip-paper": ("max", "score")}
    combine, order = plans.get(content["settings"]["model"]["type"], ("hierarchy", "budget"))
    if combine == "mixture":
        content["settings"]["model"] |= {"merge_cost": 0, "older": 0}
    return content | {"plan": formats.plan_of_format_1(folder, combine, order)}


RUN = formats.FolderFormat(
    "run", version=3, made_by="retrieval-train fit", migrations=(_of_format_1, formats.run_of_format_2)
)
_WEIGHTS = "model.safetensors"


class _Contents(Struct, frozen=True):
    settings: Settings
    outcome: Outcome
    plan: ScoringPlan
    features: FeatureKind | None
    reading: Reading | None
    origin: dict[str, Any] | None = None


@dataclass(frozen=True)
class Run:
    model: Model
    data: Dataset
    settings: Settings
    outcome: Outcome
    plan: ScoringPlan
    stored: dict[str, Signal] = field(default_factory=dict)
    """By name, the signals that the fit has counted."""
    id: str = ""

    def engine(self) -> Engine:
        return self.model.engine(self.data.catalogue, self.data.histories, self.plan, self.stored)

    def save(self, target: Path) -> None:
        with RUN.writing(target) as folder:
            (folder / _WEIGHTS).write_bytes(save(self.model.state_dict()))
            formats.save_parts(folder, self.data.catalogue, self.data.histories, self.data.traits, self.stored)
            if self.data.features is not None:
                formats.save_arrays(folder, "items", features=self.data.features)
            formats.save_text_encoder(folder, self.data.text)
            if self.data.kept is not None:
                self.data.kept.save(folder)
            data = self.data
            RUN.seal(
                folder, _Contents(self.settings, self.outcome, self.plan, data.feature_kind, data.reading, data.origin)
            )

    @classmethod
    def load(cls, folder: Path) -> Self:
        with RUN.reading(folder, _Contents) as (identity, contents):
            features = formats.load_arrays(folder, "items", "features")[0] if contents.features else None
            text = formats.load_text_encoder(folder, contents.features)
            catalogue = formats.load_catalogue(folder)
            histories = formats.load_histories(folder)
            traits = formats.load_traits(folder)
            data = Dataset(
                catalogue, histories, features, text, reading=contents.reading, traits=traits, origin=contents.origin
            )
            model = build_model(contents.settings.model, data, data.histories.popularity(len(data.catalogue)))
            model.load_state_dict(load_file(folder / _WEIGHTS))
            stored = formats.load_signals(folder, contents.plan)
            return cls(model.eval(), data, contents.settings, contents.outcome, contents.plan, stored, identity)
