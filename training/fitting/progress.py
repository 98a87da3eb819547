"""How a fit is going, and how it went.

A *check* measures the model on the validation events, and a *figure* is the value of the fit's metric, such as
recall@50. A *stage* is a part of training with its own choice of what is learned. Most models have one.
"""

from msgspec import Struct

from retrieval.model.plan import ScoringPlan
from training.evaluation.figures import Quality


class Check(Struct, frozen=True):
    """One point of the training curve. `loss` is the mean since the point before."""

    step: int
    stage: int
    loss: float
    validation: float
    """The figure on the validation events."""


class TestedPlan(Struct, frozen=True):
    """The rest of the score, which is learned from held-out events once the network is trained."""

    figure: float
    """The model's figure on the test events."""
    plan: ScoringPlan
    additions: dict[str, float] = {}
    """For each signal that was tried, the recall that is lost without it."""


class Progress(Struct):
    """How far a fit has come. A checkpoint saves it."""

    step: int = 0
    stage: int = 0
    """Counts the model's own stages, and then the last pass."""
    stage_began: int = 0
    """The step at which this stage began."""
    best: float = -1.0
    """The best validation figure so far, or -1 before the first."""
    best_step: int = 0
    """The step of the best figure, from which patience is counted."""
    kept_step: int = 0
    """The step of the model to go back to, which is the last one that was close to the best."""
    checks: list[Check] = []
    tested: TestedPlan | None = None
    """The learned rest of the score. It is None until the model's own stages are over."""
    quality: Quality | None = None
    """The report's figures, once they are measured."""
    earlier: float = -1.0
    """In a refit, the figure of the weights that it started from. It is -1 until that is measured."""


class Outcome(Struct, frozen=True):
    """How a fit went. `model` and `popularity` are figures on the test events, before the model learned from them.

    After a refit, `checks` and `full_steps` are those of the last fit from scratch. If the refit held no events back,
    `earlier` is None and the figures are carried over from the run before it.
    """

    metric: str
    """The name of the figures, such as `recall@50`."""
    model: float
    popularity: float
    """The figure of listing the most popular items."""
    checks: list[Check]
    full_steps: int
    """How many steps the last fit from scratch took. A refit takes a share of those."""
    steps: int
    """How many steps this fit took."""
    quality: Quality | None = None
    """The report's figures, if they were measured."""
    new_events: int | None = None
    """How many events the earlier run lacked. None for a fit from scratch."""
    earlier: float | None = None
    """The figure of the model that a refit started from, on the same events."""
    additions: dict[str, float] = {}
    """For each signal that the last fit from scratch has tried, the recall that was lost without its terms."""


def kept_and_dropped(outcome: Outcome, plan: ScoringPlan) -> tuple[dict[str, float], list[str]]:
    """Return the recall that each signal with a gain adds, largest first, and the names of the dropped signals."""
    columns = plan.gains.usual.keys() | plan.gains.own.keys()  # Each is named `signal.column`.
    used = {column.partition(".")[0] for column in columns}
    by_addition = sorted(outcome.additions.items(), key=lambda pair: -pair[1])
    kept = {name: addition for name, addition in by_addition if name in used}
    return kept, [name for name in outcome.additions if name not in used]


class Watcher:
    """Hears how a fit is going. This one says nothing."""

    def chose(self, verdicts: dict[str, str]) -> None:
        """Hear the verdict on each attribute and each part of the title: `used`, or why it is not."""

    def began(self, device: str, metric: str, step: int) -> None:
        """Hear that training begins. `step` is 0 unless the fit has resumed."""

    def stepped(self, progress: Progress, loss: float, last_step: int) -> None:
        """Hear that a step was taken. `last_step` is the furthest that the current stage can go."""
