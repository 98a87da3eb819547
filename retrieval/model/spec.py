"""What serving must know of a model: the shape of its networks, and the plan by which their output becomes a list."""

import math
from typing import Literal

import msgspec
from msgspec import Struct

from retrieval.query import Order, Query
from retrieval.support.wire import Step

FeatureKind = Literal["given", "sentences", "words", "traits"]

NEIGHBOUR_SIGNALS = ("recent", "lasting")
FORECAST_SIGNALS = ("fast", "usual", "slow", "popularity", "age")
ITEM_SIGNALS = ("network", "bias", "popularity", "forecast", "factors")
_REPEAT_SIGNALS = (
    "own", "own items", "occasions", "loyalty", "last seen", "bought", "buys", "early", "overdue", "rate", "own rate",
)  # fmt: skip

_HIERARCHY_INPUTS = {
    "encoder": ("vectors", "subtopics"),
    "clustering": ("subtopics", "topics"),
    "weights": ("contexts", "membership", "levels", "subtopics", "topics"),
    "retrieve": ("interests", "weights", "offsets", "membership", "levels", "subtopics", "topics"),
}


class Spec(Struct, frozen=True, kw_only=True):
    """What the networks take."""

    model: str
    preset: str
    window: int
    """How many events the encoder reads."""
    older: int = 0
    """Of those, how many are spread over the earlier part of a longer history. The others are its newest."""
    interests: int
    """The most that a query gets unless it asks for more."""
    dim: int
    """The leading columns of an item vector that describe the item. A bias may follow them."""
    cluster_on: Literal["items", "contexts", "subtopics", "topics"]
    masked: bool = False
    """Whether the encoder attends within clusters, which must then be found before it runs."""
    typed: bool = False
    """Whether the encoder is told each event's type."""
    traits: bool = False
    """Whether clusters go by the items' traits too."""

    @property
    def hierarchical(self) -> bool:
        return self.cluster_on in ("subtopics", "topics")

    def inputs(self, step: Step) -> tuple[str, ...]:
        """The tensors that a step after lookup reads. For a network, they are in the order of its arguments."""
        traits = ("traits",) * (self.traits and step == "clustering")
        return ("types",) * (self.typed and step == "encoder") + self._inputs(step) + traits

    def _inputs(self, step: Step) -> tuple[str, ...]:
        if self.hierarchical:
            return _HIERARCHY_INPUTS[step]
        if step == "clustering":
            return ("groups",) if self.masked else ("contexts" if self.cluster_on == "contexts" else "vectors", "valid")
        if step == "weights":
            return "contexts", "membership", "ages"
        if step == "retrieve":
            return "interests", "weights", "offsets", "membership"
        if self.preset == "paper":
            return "vectors", "ages", "groups" if self.masked else "valid"
        return "vectors", "ages", "valid", "summary"


class Ranker(Struct, frozen=True):
    """How repeats and trends join the interests, under one learned score. Times are in milliseconds."""

    horizon: float
    """The length of the end of the log, on which the gains were learned."""
    repeats: bool
    """Whether a user's own targets are eligible unless a query says otherwise."""
    revisits: bool
    """Whether a user's own items are a group. They are, too, where some are viewed and not yet bought."""
    half_life: float | None = None
    forecast: dict[str, float] = {}
    """The gains of `FORECAST_SIGNALS`."""
    gains: dict[str, float] = {}

    def signals(self, types: int) -> list[str]:
        """With revisits, an item's signals stand once for new items and once for own ones, and the habits follow."""
        counts = (f"type {code}, {speed}" for code in range(types) for speed in FORECAST_SIGNALS[:3])
        own = [*(f"own {name}" for name in ITEM_SIGNALS), *_REPEAT_SIGNALS, *counts]
        return [*ITEM_SIGNALS, *own * self.revisits]


class ScoringPlan(Struct, frozen=True, kw_only=True):
    """Every constant that shapes an answer. It is stored with a model, so that no later release changes its lists."""

    combine: Literal["mixture", "max", "hierarchy"]
    """How the interests' scores for one item become one."""
    order: Order
    interests_per_root: float | None = None
    """A window of n events gets at most this many times √n interests."""
    merge_cost: tuple[float, float] = (0, 0)
    """In a window of n events, two clusters are one interest if merging them costs `first × n ** second` at most."""
    trait_share: float = 0.55
    """The share of the distance between two events that goes by their traits, where they have any."""
    calibration: float = 0
    """How far each interest favours items of its own kind, and how far weights follow the history's mix."""
    momentum: float = 0
    """The gain of an item's recent popularity. It is part of the item's bias in the index."""
    depth: int = 50
    """Candidates are fetched for a list this long at least, so that a shorter one is its prefix."""
    staged: bool = True
    """Whether that holds of longer lists too. Otherwise it does only for a query that has a rule, such as `offset`."""
    fetch: tuple[float, float, float] = (0.0, 1.0, 1.0)
    """An interest fetches `depth × (weight × first + second)` candidates, and the heaviest `depth × third` at least."""
    overall_share: float = 0.8
    """Under the mixture, an item's affinity to an interest falls this far towards its overall score, if that is lower.

    Of two items that suit an interest alike, the one that suits the user's other interests too is the likelier. It
    never rises, or a light interest would spend its budget on a heavy one's items.
    """
    shortlist: float = 1.25
    """Where an item has one owner, the interests split their slots among this many times as many of the best."""
    decay_per_day: float = 0.01
    """Of `weights="decay"`. It is PinnerSage's rate, which the MIP paper uses too (section 4.3)."""
    trending_depth: int = 4
    """This many times `depth` trending items are candidates, so that interests can lift the lesser ones."""
    neighbour_gains: dict[str, float] = {}
    """What each of `NEIGHBOUR_SIGNALS` adds to an item's log-probability."""
    about_gains: dict[str, float] = msgspec.field(
        default_factory=lambda: {"likeness": 6.0, "neighbours": 12.0, "taste": 6.0}
    )
    """The gains of an item's cosine to the nearest of `about`, of following them, and of its cosine to the user's."""
    recency_power: float = 1
    """How steeply the first of those favours the newest events."""
    ranker: Ranker | None = None

    @property
    def trending(self) -> bool:
        return self.ranker is not None and self.ranker.half_life is not None

    @property
    def repeats(self) -> bool:
        return self.ranker is not None and self.ranker.repeats

    def calibration_for(self, query: Query) -> float:
        return self.calibration if query.calibration is None else query.calibration

    def interests_for(self, events: int, most: int) -> int:
        """The most interests to look for in a window with this many events."""
        return min(most, math.ceil(self.interests_per_root * math.sqrt(events))) if self.interests_per_root else most


MIXTURE_PLAN = ScoringPlan(combine="mixture", order="budget", fetch=(4.0, 0.2, 2.0), recency_power=2.0)


class Intake(Struct, frozen=True):
    """How a bundle takes in new items: their features go through its item network."""

    features: FeatureKind
    width: int
    trained: int
    """Rows from this one on were added after training."""
    lift: float
    """What is added to their bias in the index, so that they are retrieved as often as the average item."""
