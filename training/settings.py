"""Every setting of a fit, the presets, and `--set name=value`.

A *check* measures the model on the validation events. A *stage* is a part of training with its own choice of what is
learned. A history's *window* is the events that the model reads.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct, structs

from retrieval.errors import DataError
from retrieval.query import MAX_INTERESTS, located

ModelName = Literal["mip", "hierec"]
Preset = Literal["default", "paper"]
Protocol = Literal["time", "user", "paper"]
Holdout = Literal["time", "user"]

_Count = Annotated[int, Meta(ge=1, le=1_000_000_000)]
_Size = Annotated[int, Meta(ge=1, le=1024)]
_Interests = Annotated[int, Meta(ge=1, le=MAX_INTERESTS)]
_Share = Annotated[float, Meta(ge=0, lt=1)]
_Portion = Annotated[float, Meta(ge=0, le=1)]
_Amount = Annotated[float, Meta(ge=0, le=1000)]


class Schedule(Struct, frozen=True, kw_only=True):
    """How any model is trained. Most models have one stage of training, and a few have two."""

    steps: _Count = 4000
    """The most steps that one stage may take. It is a count and not a time, so that a seed gives one model."""
    batch: Annotated[int, Meta(ge=1, le=65_536)] = 128
    """How many histories each step learns from."""
    learning_rate: _Amount = 0.003
    """How far each step moves the weights."""
    weight_decay: _Amount = 1.0
    """How hard each step draws the weights towards 0, against overfitting."""
    check_every: _Count = 100
    """How many steps pass between two checks on the validation events."""
    patience: _Count = 4
    """A stage ends after this many checks without a better figure."""
    average: _Share = 0.99
    """The model that is checked and kept is this moving average of the one that trains."""
    tie: _Share = 0.0
    """A later model is kept if it is within this share of the best, as it has learned the rarer tastes better."""
    last_pass: _Amount = 0.25
    """How long the last pass over every event is, as a share of the steps before it."""


class Mip(Struct, frozen=True, kw_only=True, tag="mip"):
    """MIP's preset `default`."""

    dim: _Size = 64
    """How many numbers an item's vector has."""
    window: _Size = 50
    """How many of a history's events the model reads."""
    interests: _Interests = 8
    """The most interests that a user may have."""
    merge_cost: _Amount = 0.8
    """The larger it is, the further apart two clusters must be to count as two. At 0, n events get 1.5 √n interests."""
    older: _Share = 0.2
    """The share of a long history's window that is spread over its earlier events, so that old tastes are in it."""
    heads: _Size = 2
    """How many heads the attention has."""
    feed_forward: bool = False
    """Whether the attention block has its second half. It pays on short histories, and costs a third on long ones."""
    dropout: _Share = 0.2
    """The share of the network's values that each step hides, against overfitting."""
    event_dropout: _Share = 0.3
    """The share of a history's events that each step hides. The newest always stays."""
    whole_baskets: _Portion = 0.5
    """The share of training examples that end between two baskets. The networks are told when one ends within one."""
    targets: _Size = 30
    """How many of the next items each history is trained to find."""
    negatives: _Count = 2048
    """How many draws stand for the catalogue in each step's softmax. A smaller catalogue is taken whole."""
    dense_items: _Count = 20_000
    """The vectors of a larger catalogue are updated only where a step has touched them."""
    item_length: _Amount = 0.0
    """Above 0, every item's vector has this length. A rare item's otherwise stays too short to be found."""
    neighbours: Annotated[int, Meta(ge=0, le=1000)] = 50
    """How many followers of each item are kept, to lift the network's candidates."""
    with_ids: bool = False
    """Whether items that have text or given vectors also learn a vector of their own."""
    id_dropout: _Share = 0.2
    """With both features and ids, the share of items that each step knows by their features alone."""

    @property
    def older_events(self) -> int:
        """How many places of the window go to a long history's earlier events."""
        return int(self.older * self.window)


class PaperMip(Struct, frozen=True, kw_only=True, tag="mip-paper"):
    """MIP's preset `paper`."""

    dim: _Size = 32
    """How many numbers an item's vector has."""
    window: _Size = 50
    """How many of a history's events the model reads."""
    interests: _Interests = 5
    """How many interests each user has."""
    heads: _Size = 8
    """How many heads the attention has."""
    dropout: _Share = 0.1
    """The share of the network's values that each step hides, against overfitting."""
    targets: _Size = 50
    """How many of the next items each history is trained to find."""
    time_encoding: Literal["sinusoid", "one-hot", "two-hot", "none"] = "sinusoid"
    """How the network is told each event's age."""
    positions: bool = True
    """Whether the network is told each event's place in the history."""
    loss: Literal["nll", "triplet"] = "nll"
    """Which of the paper's two losses it is trained with."""
    margin: _Amount = 0.5
    """How far the loss `triplet` wants a chosen item above another."""
    training: Literal["two-stage", "joint"] = "two-stage"
    """Whether the interests' weights are learned after the interests, or with them."""
    with_ids: bool = False
    """Whether items that have text or given vectors also learn a vector of their own."""


class _Hierarchy(Struct, frozen=True, kw_only=True):
    """What both of HieRec's presets have."""

    window: _Size = 50
    """How many of a history's clicks the model reads."""
    subtopic_lambda: _Portion = 0.7
    """How much the subtopic counts in a score. It is Eq. 4's λs, as in the authors' code."""
    topic_lambda: _Portion = 0.15
    """How much the topic counts in a score, which is λt. The user's level takes the rest."""
    subtopic_budget: _Portion = 0.4
    """The subtopics' share of an answer."""
    topic_budget: _Portion = 0.45
    """The topics' share of an answer. The user's level takes the rest."""
    trained_levels: Literal["all", "user"] = "all"
    """With `user`, the other two terms of Eq. 4 come in only when scoring."""


class HieRec(_Hierarchy, frozen=True, kw_only=True, tag="hierec"):
    """HieRec's preset `default`."""

    dim: _Size = 64
    """How many learned numbers an item's vector has, after those of its features."""
    attention: _Size = 32
    """The width of the layers that weigh clicks, subtopics and topics."""
    targets: _Size = 8
    """How many of the next items each history is trained to find."""
    negatives: _Size = 48
    """How many other items a chosen one is set against."""
    with_ids: bool = True
    """Whether items also learn a vector of their own, beside their text."""
    id_dropout: _Share = 0.2
    """The share of items that each step knows by their text alone."""


class PaperHieRec(_Hierarchy, frozen=True, kw_only=True, tag="hierec-paper"):
    """HieRec's preset `paper`."""

    dim: _Size = 400
    """How many numbers an article's vector has."""
    word_dim: _Size = 300
    """How many numbers a word's vector has."""
    entity_dim: _Size = 100
    """How many numbers an entity's vector has."""
    heads: _Size = 20
    """How many heads the attention over a title has."""
    attention: _Size = 200
    """The width of the layers that weigh words, clicks, subtopics and topics."""
    dropout: _Share = 0.2
    """The share of the network's values that each step hides, against overfitting."""
    targets: _Size = 1
    """How many of the next items each history is trained to find."""
    negatives: _Size = 4
    """How many other items a chosen one is set against."""


ModelSettings: TypeAlias = Mip | PaperMip | HieRec | PaperHieRec


class Aims(Struct, frozen=True):
    """What a model is to find."""

    repeats: bool = False
    """Whether a user's own items count too."""
    trending: bool = False
    """Whether it follows what is popular now."""
    holdout: Holdout | None = None
    """Which events validate the fit. `holdout.decide` sets it to `time` where it can. None after that means by user."""


class Features(Struct, frozen=True):
    """Which attributes MIP's preset `default` learns from. The title counts as one."""

    only: tuple[str, ...] | None = None
    """The attributes to use. None leaves the choice to validation."""
    ignore: tuple[str, ...] = ()
    """The attributes never to use."""


class Settings(Struct, frozen=True):
    """Everything that decides a fit, beside its data."""

    model: ModelSettings
    schedule: Schedule
    seed: int = 0
    aims: Aims = Aims()
    features: Features = Features()


class Profile(Struct, frozen=True):
    """All that a preset may know of a log."""

    typical_history: float
    """The median number of distinct items among the users who are to be served."""
    items: int
    """How many items the catalogue has."""
    examples: int
    """How many clicks its impressions have, or else how many events it has."""
    impressions: bool
    """Whether it is a log of impressions."""
    token_widths: dict[str, int]
    """How many numbers the given vectors of `words` and of `entities` have."""


# For each this many items of the catalogue, a hundred steps pass between two checks.
_ITEMS_PER_100_STEPS = 40_000
# After a hold-out in time the last pass is twice as long, up to this many steps.
_LONG_LAST_PASS = 1250
# Up to this many events the weights decay at the full rate. Beyond, they halve once in the same share of an epoch.
_FULL_DECAY_EVENTS = 200_000
# Up to this many events, a log of long histories gets a higher learning rate and more frequent checks.
_SMALL_LOG_EVENTS = 150_000
# What changes in MIP's settings where the typical history has fewer than 12 different items.
_SHORT_HISTORIES = {
    "window": 12,
    "interests": 6,
    "feed_forward": True,
    "dropout": 0.3,
    "whole_baskets": 0.0,
    "targets": 10,
    "neighbours": 100,
}


def choose_settings(model: ModelName, preset: Preset, log: Profile, seed: int = 0, aims: Aims = Aims()) -> Settings:
    """Adapt a preset to a log.

    Args:
        model: Which model to train.
        preset: Which of its presets to start from.
        log: The log's size and shape.
        seed: The fit's seed.
        aims: What the model is to find, after `holdout.decide` has looked at the log.
    """
    settings = _hierec(preset, log, seed) if model == "hierec" else _mip(preset, log, seed, aims)
    schedule = settings.schedule
    if aims.holdout == "time" or aims.trending:
        # The last pass alone meets the log's last stretch, so it is longer, and the average follows it sooner.
        longer_pass = min(2 * schedule.last_pass, round(_LONG_LAST_PASS / schedule.steps, 2))
        last_pass = max(schedule.last_pass, longer_pass)
        schedule = structs.replace(schedule, last_pass=last_pass, average=min(schedule.average, 0.99))
    return structs.replace(settings, schedule=schedule, aims=aims)


def _mip(preset: Preset, log: Profile, seed: int, aims: Aims) -> Settings:
    if preset == "paper":
        schedule = Schedule(steps=2000, learning_rate=0.01, weight_decay=0, average=0)
        return Settings(PaperMip(), schedule, seed)
    is_short = log.typical_history < 12
    scarcity = _scarcity(log.examples)
    if is_short:
        mip = structs.replace(Mip(), **_SHORT_HISTORIES, event_dropout=0.2 if scarcity else 0.1)
    else:
        mip = Mip(dropout=0.2 if scarcity else 0.1, event_dropout=round(0.3 * scarcity, 2))
    if log.items > mip.dense_items:
        # With trends, a target's contemporaries are its hard negatives, so fewer others will do.
        mip = structs.replace(mip, item_length=1.5, negatives=1024 if aims.trending else mip.negatives)

    # A step on long histories has more targets, and takes longer.
    most_steps = 8000 if is_short else 5000
    # One step for each 125 events, and 2,000 at least.
    steps = min(max(log.examples // 125, 2000), most_steps)
    # A check scores every item, and saves them all, so a large catalogue is checked less often: every 1,000 steps at
    # the rarest. Otherwise the steps are divided among 20 checks.
    least_check_every = 100 * min(log.items // _ITEMS_PER_100_STEPS, 10)
    schedule = Schedule(
        steps=steps,
        batch=256 if is_short else 128,
        weight_decay=round(min(_FULL_DECAY_EVENTS / log.examples, 1), 3),
        check_every=max(steps // 20, least_check_every),
        # One lucky check would otherwise end a fit whose recall is still rising slowly.
        patience=6,
        average=0.998,
        tie=0.01,
    )
    if log.examples <= _SMALL_LOG_EVENTS and not is_short:
        # A batch is a good part of so small a log, so its gradient is steady enough for steps three times as large.
        schedule = structs.replace(schedule, learning_rate=0.01, check_every=40, patience=5)
    return Settings(mip, schedule, seed)


def _scarcity(events: int) -> float:
    """Return how scarce the `events` are, from 1 at 100,000 to 0 at 500,000. A larger log needs less dropout."""
    return min(max(math.log(500_000 / events, 5), 0), 1)


def _hierec(preset: Preset, log: Profile, seed: int) -> Settings:
    if preset == "default":
        # A short log is overfitted within a hundred steps, so it is checked more often: after one step for each 500
        # examples, from 10 to 100 steps. Its patience is then more checks, to make about a hundred steps at least.
        every = min(max(log.examples // 500, 10), 100)
        schedule = Schedule(steps=1500, check_every=every, patience=max(4, 100 // every))
        return Settings(HieRec(negatives=16 if log.impressions else 48), schedule, seed)
    epochs = 5
    batch = 32
    epoch_steps = math.ceil(log.examples / batch)
    schedule = Schedule(
        steps=epochs * epoch_steps,
        batch=batch,
        learning_rate=1e-4,
        weight_decay=0,
        average=0,
        check_every=math.ceil(epoch_steps / 4),
        patience=4 * epochs,  # With four checks in an epoch, it never stops early.
        last_pass=0.05,
    )
    hierec = PaperHieRec(word_dim=log.token_widths.get("words", 300), entity_dim=log.token_widths.get("entities", 100))
    return Settings(hierec, schedule, seed)


def override(settings: Settings, assignments: Sequence[str]) -> Settings:
    """The `settings` with some `assignments`, such as `steps=500`. Each names a field of the model or the schedule."""
    plain = msgspec.to_builtins(settings)
    part_of_name: dict[str, str] = {}
    for part in ("model", "schedule"):
        part_of_name |= dict.fromkeys(plain[part], part)
    del part_of_name["type"]  # msgspec's tag for the kind of model.

    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        name = name.strip().replace("-", "_")
        if name not in part_of_name or not equals:
            raise DataError(f"--set {assignment} is not name=value with one of: {', '.join(sorted(part_of_name))}.")
        plain[part_of_name[name]][name] = value.strip()
        try:
            settings = msgspec.convert(plain, Settings, strict=False)
        except msgspec.ValidationError as error:
            problem, _ = located(error)
            raise DataError(f"--set {assignment}: {problem}.") from None
    return settings
