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
    """Bring the manifest of a run of format 1, which had no scoring plan, to format 2."""
    # By the kind of model: how its interests' scores are combined, and how a list is ordered. The default is HieRec's.
    plans = {"mip": ("mixture", "budget"), "mip-paper": ("max", "score")}
    combine, order = plans.get(content["settings"]["model"]["type"], ("hierarchy", "budget"))
    if combine == "mixture":
        content["settings"]["model"] |= {"merge_cost": 0, "older": 0}  # Format 1 had neither, and 0 turns each off.
    return content | {"plan": formats.plan_of_format_1(folder, combine, order)}


RUN = formats.FolderFormat(
    "run", version=3, made_by="retrieval-train fit", migrations=(_of_format_1, formats.run_of_format_2)
)
_WEIGHTS = "model.safetensors"


class _Contents(Struct, frozen=True):
    """What a run's manifest holds."""

    settings: Settings
    outcome: Outcome
    plan: ScoringPlan
    features: FeatureKind | None
    """Where the items' features came from, or None if they have none."""
    reading: Reading | None
    """The account of what was read from the log."""
    origin: dict[str, Any] | None = None
    """The tables and flags that the log was read with, so that a refresh can read it again."""


@dataclass(frozen=True)
class Run:
    """A fitted model, with its data, its settings, how the fit went, and the plan by which it scores items."""

    model: Model
    data: Dataset
    settings: Settings
    outcome: Outcome
    plan: ScoringPlan
    stored: dict[str, Signal] = field(default_factory=dict)
    """By name, the signals that the fit has counted."""
    id: str = ""
    """The id in the manifest of the folder that it was loaded from. It is empty for a run that was not loaded."""

    def engine(self) -> Engine:
        """Return an engine that serves this run through PyTorch, with exact search."""
        return self.model.engine(self.data.catalogue, self.data.histories, self.plan, self.stored)

    def save(self, target: Path) -> None:
        """Write the run to the folder `target`, which changes only once every file is written."""
        data = self.data
        with RUN.writing(target) as folder:
            (folder / _WEIGHTS).write_bytes(save(self.model.state_dict()))
            formats.save_parts(folder, data.catalogue, data.histories, data.traits, self.stored)
            if data.features is not None:
                formats.save_arrays(folder, "items", features=data.features)
            formats.save_text_encoder(folder, data.text)
            if data.kept is not None:
                data.kept.save(folder)
            contents = _Contents(
                settings=self.settings,
                outcome=self.outcome,
                plan=self.plan,
                features=data.feature_kind,
                reading=data.reading,
                origin=data.origin,
            )
            RUN.seal(folder, contents)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the run in a `folder`. Its model is on the CPU, in evaluation mode."""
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
            return cls(
                model=model.eval(),
                data=data,
                settings=contents.settings,
                outcome=contents.outcome,
                plan=contents.plan,
                stored=formats.load_signals(folder, contents.plan),
                id=identity,
            )
