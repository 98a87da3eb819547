"""How reading and fitting report their progress and their results to the caller."""

import logging
import warnings
from contextlib import AbstractContextManager, nullcontext

from retrieval.errors import PolyrecWarning
from retrieval.model.plan import FORECAST, POPULARITY, ScoringPlan
from retrieval.support.progress import Advance, unwatched
from training.data.source import Reading, in_words
from training.evaluation.figures import BUY_AGAIN, RULES, SEE_AGAIN
from training.fitting.progress import Outcome, Progress, Watcher, kept_and_dropped

_log = logging.getLogger("polyrec")


class Listener:
    """Receives what the library has to report. This one logs it, and raises a Python warning for what is doubtful.

    The commands use a subclass that prints, and `polyrec` one that adds progress bars.
    """

    def tell(self, label: str, text: str, *, result: bool = False) -> None:
        """Report one line.

        Args:
            label: A word that says what the line is about. It is empty for a line that continues the one before.
            text: The line.
            result: Whether it is something that the call was made for, as opposed to news of its progress.
        """
        if label:
            _log.info("%s: %s", label, text)
        else:
            _log.info("%s", text)

    def warn(self, text: str) -> None:
        """Report something that the user should look into."""
        warnings.warn(text, PolyrecWarning, stacklevel=2)

    def read(self, reading: Reading) -> None:
        """Report what was read from a log, with its notes, warnings and suggestions."""
        for label, text in reading.lines():
            self.tell(label, text)
        for note in reading.notes:
            self.tell("Note", note)
        for advice in reading.warnings:
            self.warn(advice.in_python())
        for advice in reading.suggestions:
            self.tell("Try", advice.in_python())

    def fitted(self, outcome: Outcome, plan: ScoringPlan) -> None:
        """Report a fit's `outcome` and the scoring `plan` that it learned, and warn if a simple rule does as well."""
        is_refit = outcome.new_events is not None
        # Only a hold-out in time gives a plan a horizon.
        if plan.horizon is not None and not is_refit:
            self.tell("Validated", f"on the last {in_words(plan.horizon)} of the log", result=True)
        if plan.trending and plan.counting.forecast is not None:
            self.tell("Trends", f"have a half-life of {in_words(plan.counting.forecast.half_life)}", result=True)
        if is_refit:
            self._tell_refit(outcome)
        else:
            self._tell_signals(outcome, plan)
            self._tell_fit(outcome)
        # A refit with too few new events has measured nothing, and its `earlier` figure is then None.
        has_figure = not is_refit or outcome.earlier is not None
        if has_figure:
            self._warn_if_weak(outcome, plan)

    def advancing(self, description: str) -> AbstractContextManager[Advance]:
        """Open a task with this `description`. The block gets a function to call with the work done and the total."""
        return nullcontext(unwatched)

    def watching(self) -> AbstractContextManager[Watcher]:
        """Open a fit. The block gets the watcher that the fit reports its steps to."""
        return nullcontext(Lines(self))

    def _tell_signals(self, outcome: Outcome, plan: ScoringPlan) -> None:
        kept, dropped = kept_and_dropped(outcome, plan)
        if kept:
            additions = ", ".join(f"{name} {addition:+.3f}" for name, addition in kept.items())
            self.tell("Signals", f"add to {outcome.metric}: {additions}", result=True)
        if any(column.startswith("context.") for column in plan.gains.no_history):
            self.tell("Guests", "start from what users with their attributes choose", result=True)
            dropped = [name for name in dropped if name != "context"]
        if dropped:
            self.tell("", f"not {', '.join(dropped)}: no help on validation events", result=True)

    def _tell_fit(self, outcome: Outcome) -> None:
        figure = f"{outcome.metric} {outcome.model:.3f}"
        rivals = _listed(_rival_figures(outcome))
        self.tell("Fitted", f"{outcome.steps:,} steps, {figure} on test events ({rivals})", result=True)

    def _tell_refit(self, outcome: Outcome) -> None:
        self.tell("Refitted", f"{outcome.steps:,} steps, for {outcome.new_events:,} new events", result=True)
        if outcome.earlier is None:
            self.tell("", "They cannot give a figure. `evaluate --bundle` on a later log can.", result=True)
            return
        figure = f"{outcome.metric} {outcome.model:.3f}"
        rivals = _listed({"the earlier run": outcome.earlier} | _rival_figures(outcome))
        self.tell("", f"{figure} on the newest of them, before it learned from those ({rivals})", result=True)

    def _warn_if_weak(self, outcome: Outcome, plan: ScoringPlan) -> None:
        rivals = _rival_figures(outcome)
        best_rule = max((BUY_AGAIN, SEE_AGAIN), key=lambda name: rivals.get(name, 0))
        if outcome.model <= outcome.popularity:
            self.warn(
                "The model is no better than popularity. The log may be too short, or hold nothing personal. "
                "Check the columns."
            )
        elif outcome.model <= rivals.get(best_rule, 0):
            self.warn(f'The model is no better than the rule "{best_rule}", which would serve this log as well.')
        elif plan.trending and not _is_personal(plan):
            self.warn("Nothing personal beat the trending list on validation events, so known users get that list too.")


def _rival_figures(outcome: Outcome) -> dict[str, float]:
    """Return the leading figure of popularity and of each simple rule that was measured, by name."""
    rivals = {"popularity": outcome.popularity}
    measured = outcome.quality.figures if outcome.quality else {}
    for rule in RULES:
        if rule in measured:
            leading_figure = next(iter(measured[rule].values()))
            rivals[rule] = leading_figure.value
    return rivals


def _listed(figures: dict[str, float]) -> str:
    return "; ".join(f"{name}: {figure:.3f}" for name, figure in figures.items())


def _is_personal(plan: ScoringPlan) -> bool:
    """Whether two users' usual lists can differ by more than the items that they have had."""
    columns = plan.gains.usual.keys() - {FORECAST, POPULARITY}
    if plan.repeats or plan.gains.own:
        return bool(columns)
    return any(not column.startswith("repeats.") for column in columns)


class Lines(Watcher):
    """Watches a fit, and tells a `listener` one line for each validation check."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._metric = ""
        self._reported_checks = 0

    def chose(self, verdicts: dict[str, str]) -> None:
        if not verdicts:
            return
        names_by_verdict: dict[str, list[str]] = {}
        for name, verdict in verdicts.items():
            names_by_verdict.setdefault(verdict, []).append(name)
        used = names_by_verdict.pop("used", ["none"])
        self._listener.tell("Features", ", ".join(used), result=True)
        for reason, names in names_by_verdict.items():
            self._listener.tell("", f"not {', '.join(names)}: {reason}", result=True)

    def began(self, device: str, metric: str, step: int) -> None:
        self._metric = metric
        resuming = f", resuming from step {step:,}" if step else ""
        self._listener.tell("Training", f"on {device}{resuming}")

    def stepped(self, progress: Progress, loss: float, last_step: int) -> None:
        if len(progress.checks) > self._reported_checks:
            self._reported_checks = len(progress.checks)
            check = progress.checks[-1]
            self._listener.tell("", f"step {check.step:,}: {self.status(progress, check.loss)}")

    def status(self, progress: Progress, loss: float) -> str:
        """Return the `loss` in words, with the latest validation figure if there is one."""
        if not progress.checks:
            return f"loss {loss:.3f}"
        return f"loss {loss:.3f}, {self._metric} {progress.checks[-1].validation:.3f}"


LOGGED = Listener()
