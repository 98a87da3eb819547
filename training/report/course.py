"""The course of a fit from scratch, read from its checks: which model it kept, and why it stopped.

A *check* measures the model on the validation events. A *stage* of training ends at its limit of steps, or when it runs
out of *patience*, after several checks without a better figure. Checks *tie* if they are within the share
`Schedule.tie` of the best.
"""

from msgspec import Struct

from training.fitting.progress import Check, Outcome
from training.settings import Schedule


class Course(Struct, frozen=True):
    """How the checks of a fit ended."""

    kept: Check | None
    """The best check, or the last that ties with it. None where the untrained model was better than any."""
    stopped: int
    """The step of the last check, after which comes the last pass."""
    at_limit: bool
    """Whether the last stage took all the steps that it may, and did not run out of patience first."""


def course_of(outcome: Outcome, schedule: Schedule) -> Course:
    """Work out the course from the `outcome` of a fit from scratch, and the `schedule` that it had."""
    last = outcome.checks[-1]
    stage_began = max((check.step for check in outcome.checks if check.stage < last.stage), default=0)
    at_limit = last.step - stage_began >= schedule.steps
    # The last pass is a share of the steps up to the kept model. If it took none, the untrained model was kept.
    if outcome.full_steps == last.step and schedule.last_pass > 0:
        return Course(kept=None, stopped=last.step, at_limit=at_limit)
    best = max(outcome.checks, key=lambda check: check.validation)
    ties = [check for check in outcome.checks if check.validation > best.validation * (1 - schedule.tie)]
    kept = ties[-1] if ties else best
    return Course(kept=kept, stopped=last.step, at_limit=at_limit)
