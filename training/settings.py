"""Every setting of a fit, the presets, and `--set name=value`."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct

from retrieval.errors import DataError
from retrieval.query import MAX_INTERESTS

ModelName = Literal["mip"]
Preset = Literal["default", "paper"]
Protocol = Literal["time", "user", "paper"]

_Count = Annotated[int, Meta(ge=1, le=1_000_000_000)]
_Size = Annotated[int, Meta(ge=1, le=1024)]
_Interests = Annotated[int, Meta(ge=1, le=MAX_INTERESTS)]
_Share = Annotated[float, Meta(ge=0, lt=1)]
_Amount = Annotated[float, Meta(ge=0, le=1000)]


class Schedule(Struct, frozen=True, kw_only=True):
    steps: _Count = 4000
    """The most that one stage may take. A count, not a time, so that a seed gives one model."""
    batch: Annotated[int, Meta(ge=1, le=65_536)] = 128
    learning_rate: _Amount = 0.003
    weight_decay: _Amount = 1.0
    check_every: _Count = 100
    patience: _Count = 4
    """Checks without a better validation figure before a stage ends."""
    average: _Share = 0.99
    """The model that is checked and kept is this moving average of the one that trains."""
    last_pass: _Amount = 0.25
    """Steps on all events, validation's included, as a share of the steps before them."""


class Mip(Struct, frozen=True, kw_only=True, tag="mip"):
    dim: _Size = 64
    window: _Size = 50
    interests: _Interests = 5
    heads: _Size = 2
    dropout: _Share = 0.2
    targets: _Size = 30
    """How many of the next items each history is trained to find."""
    full_softmax: _Count = 20_000
    """Larger catalogues are sampled, `negatives` items a step, and their vectors updated sparsely."""
    negatives: _Count = 4096
    with_ids: bool = False


class PaperMip(Struct, frozen=True, kw_only=True, tag="mip-paper"):
    dim: _Size = 32
    window: _Size = 50
    interests: _Interests = 5
    heads: _Size = 8
    dropout: _Share = 0.1
    targets: _Size = 50
    time_encoding: Literal["sinusoid", "one-hot", "two-hot", "none"] = "sinusoid"
    positions: bool = True
    loss: Literal["nll", "triplet"] = "nll"
    margin: _Amount = 0.5
    training: Literal["two-stage", "joint"] = "two-stage"
    with_ids: bool = False


ModelSettings: TypeAlias = Mip | PaperMip


class Settings(Struct, frozen=True):
    model: ModelSettings
    schedule: Schedule
    seed: int = 0


class Profile(Struct, frozen=True):
    """All that a preset may know of a log."""

    typical_history: float
    """The median number of distinct items among the users who have any."""


def choose_settings(model: ModelName, preset: Preset, log: Profile, seed: int = 0) -> Settings:
    if preset == "paper":
        schedule = Schedule(steps=2000, learning_rate=0.01, weight_decay=0, average=0)
        return Settings(PaperMip(), schedule, seed)
    if log.typical_history < 12:
        return Settings(Mip(window=12, interests=3, dropout=0.4, targets=10), Schedule(batch=256), seed)
    return Settings(Mip(), Schedule(), seed)


def override(settings: Settings, assignments: Sequence[str]) -> Settings:
    """Apply `name=value` texts. A name is a field of the model's settings or of the schedule."""
    plain = msgspec.to_builtins(settings)
    homes = {name: plain[part] for part in ("model", "schedule") for name in plain[part] if name != "type"}
    for assignment in assignments:
        name, equals, value = (text.strip() for text in assignment.partition("="))
        name = name.replace("-", "_")
        if name not in homes or not equals:
            raise DataError(f"--set {assignment} is not name=value with one of: {', '.join(sorted(homes))}.")
        homes[name][name] = value
        try:
            settings = msgspec.convert(plain, Settings, strict=False)
        except msgspec.ValidationError as error:
            raise DataError(f"--set {assignment}: {str(error).partition(' - at')[0]}.") from None
    return settings
