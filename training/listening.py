"""Where the library's news goes. By default it is logged, and what is doubtful is a Python warning."""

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
    """The commands print all of this, and `polyrec` adds a progress bar."""

    def tell(self, label: str, text: str, *, result: bool = False) -> None:
        """A `result` is what the call was made for, and the rest is how it is going."""
        _log.info("%s: %s", label, text) if label else _log.info("%s", text)

    def warn(self, text: str) -> None:
        warnings.warn(text, PolyrecWarning, stacklevel=2)

    def read(self, reading: Reading) -> None:
        for label, text in [*reading.lines(), *(("Note", note) for note in reading.notes)]:
            self.tell(label, text)
        for advice in reading.warnings:
            self.warn(advice.in_python())
        for advice in reading.suggestions:
            self.tell("Try", advice.in_python())

    def fitted(self, outcome: Outcome, plan: ScoringPlan) -> None:
        if plan.horizon is not None and outcome.new_events is None:
            self.tell("Validated", f"on the last {in_words(plan.horizon)} of the log", result=True)
        if plan.trending and plan.counting.forecast is not None:
            self.tell("Trends", f"have a half-life of {in_words(plan.counting.forecast.half_life)}", result=True)
        if outcome.new_events is None:
            self._tell_signals(outcome, plan)
        measured = outcome.quality.figures if outcome.quality else {}
        rivals = {"popularity": outcome.popularity}
        rivals |= {name: next(iter(measured[name].values())).value for name in RULES if name in measured}
        figure, others = f"{outcome.metric} {outcome.model:.3f}", "; ".join(f"{n}: {v:.3f}" for n, v in rivals.items())
        if outcome.new_events is None:
            self.tell("Fitted", f"{outcome.steps:,} steps, {figure} on validation events ({others})", result=True)
        else:
            self.tell("Refitted", f"{outcome.steps:,} steps, for {outcome.new_events:,} new events", result=True)
            if outcome.earlier is None:
                return self.tell("", "They cannot give a figure. `evaluate --bundle` on a later log can.", result=True)
            others = f"the earlier run: {outcome.earlier:.3f}; {others}"
            self.tell("", f"{figure} on the newest of them, before it learned from those ({others})", result=True)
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

    def advancing(self, description: str) -> AbstractContextManager[Advance]:
        return nullcontext(unwatched)

    def watching(self) -> AbstractContextManager[Watcher]:
        return nullcontext(Lines(self))


def _is_personal(plan: ScoringPlan) -> bool:
    """Whether two users' usual lists can differ by more than the items that they have had."""
    columns = plan.gains.usual.keys() - {FORECAST, POPULARITY}
    if plan.repeats or plan.gains.own:
        return bool(columns)
    return any(not column.startswith("repeats.") for column in columns)


class Lines(Watcher):
    """A line for each check."""

    def __init__(self, listener: Listener) -> None:
        self._listener, self._metric, self._checks = listener, "", 0

    def chose(self, verdicts: dict[str, str]) -> None:
        names = {why: ", ".join(name for name in verdicts if verdicts[name] == why) for why in verdicts.values()}
        if names:
            self._listener.tell("Features", names.pop("used", "none"), result=True)
        for why, own in names.items():
            self._listener.tell("", f"not {own}: {why}", result=True)

    def began(self, device: str, metric: str, step: int) -> None:
        self._metric = metric
        self._listener.tell("Training", f"on {device}" + (f", resuming from step {step:,}" if step else ""))

    def stepped(self, progress: Progress, loss: float, last_step: int) -> None:
        if len(progress.checks) > self._checks:
            self._checks, check = len(progress.checks), progress.checks[-1]
            self._listener.tell("", f"step {check.step:,}: {self.status(progress, check.loss)}")

    def status(self, progress: Progress, loss: float) -> str:
        return f"loss {loss:.3f}" + (
            f", {self._metric} {progress.checks[-1].validation:.3f}" if progress.checks else ""
        )


LOGGED = Listener()
