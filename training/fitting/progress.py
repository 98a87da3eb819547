"""How a fit is going, and how it went."""

from msgspec import Struct

from retrieval.storage.blend import Blend


class Check(Struct, frozen=True):
    """One point of the training curve. `loss` is the mean since the point before."""

    step: int
    stage: int
    loss: float
    validation: float


class Finish(Struct, frozen=True):
    """What is learned on validation events once the network is trained, and the figure with it."""

    figure: float
    neighbour_gains: list[float] = []
    """Empty where neighbours bring nothing."""
    blend: Blend | None = None


class Progress(Struct):
    """`stage` counts the model's own stages, and then the last pass."""

    step: int = 0
    stage: int = 0
    stage_began: int = 0
    best: float = -1.0
    best_step: int = 0
    checks: list[Check] = []
    finish: Finish | None = None


class Outcome(Struct, frozen=True):
    """The figures are on validation events, from before the model learned from them."""

    metric: str
    model: float
    popularity: float
    steps: int
    checks: list[Check]


class Watcher:
    """Hears how a fit is going. This one says nothing."""

    def began(self, device: str, metric: str, step: int) -> None:
        """`step` is 0 unless the fit has resumed."""

    def stepped(self, progress: Progress, loss: float, last_step: int) -> None:
        """`last_step` is the furthest that the current stage can go."""
