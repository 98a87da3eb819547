"""What serving must know of a model's networks.

A query passes through the steps `lookup`, `encoder`, `clustering`, `weights` and `retrieve`. The *window* is the events
of its history that the encoder reads. The steps pass these tensors on, each with a first axis for the batch:

    vectors              the vector of each event's item
    ages                 each event's age in days, before the history's last event
    valid                False where the window is padding
    summary              one vector for the whole history, and not for the window alone
    types, traits        the codes of each event's type, and of its item's traits
    subtopics, topics    the codes of each event's item in HieRec's tree
    groups               each event's cluster, where the encoder is `masked`
    contexts             the encoder's vector for each event
    membership           1 where an event is in an interest
    levels               whether each of HieRec's interests is a subtopic, a topic or the whole user
    interests, weights   each interest's vector, and its share of the user's attention
    offsets              what is added to each interest's scores, so that they compare with the others'
"""

from typing import Literal

from msgspec import Struct

from retrieval.support.wire import Step

FeatureKind = Literal["given", "sentences", "words", "traits"]
"""What a model reads of an item: the user's own vector, its title by a sentence model or by words, or its traits."""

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
    """The named settings that the `model` was built with, such as `default` or `paper`."""
    window: int
    """How many events the encoder reads."""
    older: int = 0
    """How many of the window's events are spread over the earlier part of a longer history. The rest are its newest."""
    interests: int
    """The most interests that a query gets unless it asks for more."""
    dim: int
    """How many leading columns of an item's vector describe the item. A bias may follow them."""
    cluster_on: Literal["items", "contexts", "subtopics", "topics"]
    """What events are grouped by: their items' vectors, the encoder's vectors, or their items' places in the tree."""
    masked: bool = False
    """Whether the encoder attends within clusters, which must then be found before it runs."""
    typed: bool = False
    """Whether the encoder is told each event's type."""
    traits: bool = False
    """Whether clusters go by the items' traits too."""

    @property
    def hierarchical(self) -> bool:
        """Whether the interests follow the items' topics, as HieRec's do."""
        return self.cluster_on in ("subtopics", "topics")

    @property
    def clusters_first(self) -> bool:
        """Whether the clusters can be found before the encoder has run."""
        return self.masked or self.cluster_on != "contexts"

    def inputs(self, step: Step) -> tuple[str, ...]:
        """The tensors that a step after lookup reads. For a network, they are in the order of its arguments."""
        if step == "encoder" and self.typed:
            return "types", *self._inputs(step)
        if step == "clustering" and self.traits:
            return *self._inputs(step), "traits"
        return self._inputs(step)

    def _inputs(self, step: Step) -> tuple[str, ...]:
        if self.hierarchical:
            return _HIERARCHY_INPUTS[step]
        if step == "clustering":
            if self.masked:
                return ("groups",)
            points = "contexts" if self.cluster_on == "contexts" else "vectors"
            return points, "valid"
        if step == "weights":
            return "contexts", "membership", "ages"
        if step == "retrieve":
            return "interests", "weights", "offsets", "membership"
        if self.preset == "paper":
            return "vectors", "ages", "groups" if self.masked else "valid"
        return "vectors", "ages", "valid", "summary"


class Intake(Struct, frozen=True):
    """How a bundle takes in new items: their features go through its item network."""

    features: FeatureKind
    width: int
    """How many features an item has."""
    trained: int
    """Rows from this one on were added after training."""
    lift: float
    """What is added to a new item's bias in the index, so that new items are retrieved as often as the average item."""
