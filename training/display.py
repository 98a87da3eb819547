"""What `retrieval-train` shows."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING

from retrieval.support.console import advancing, print_table, progress_bar, say
from retrieval.support.progress import Advance
from training.data.source import Advice, Reading
from training.evaluation.figures import Evaluation
from training.fitting.progress import Progress, Watcher
from training.listening import Lines, Listener

if TYPE_CHECKING:
    import rich.progress

_VERDICT_WORDS = {"better": "better than", "level": "not clearly better than", "worse": "worse than"}


class Printer(Listener):
    """The listener of the commands, which prints results to stdout and progress to stderr.

    Args:
        aside: Whether to print everything to stderr, which leaves stdout to the command's own result.
    """

    def __init__(self, *, aside: bool = False) -> None:
        self._aside = aside

    def tell(self, label: str, text: str, *, result: bool = False) -> None:
        say(f"{label:<11}{text}", stderr=self._aside or not result)

    def warn(self, text: str) -> None:
        say(f"Warning: {text}", style="yellow", stderr=True)

    def read(self, reading: Reading) -> None:
        for label, text in reading.lines():
            self.tell(label, text, result=True)
        for note in reading.notes:
            self.tell("Note", note, result=True)
        for advice in reading.warnings:
            self._show_advice("Warning", advice)
        for advice in reading.suggestions:
            self._show_advice("Try", advice)

    def advancing(self, description: str) -> AbstractContextManager[Advance]:
        return advancing(description)

    @contextmanager
    def watching(self) -> Iterator[Watcher]:
        with progress_bar() as bar:
            yield Lines(self) if bar.disable else _Bar(self, bar)

    def _show_advice(self, label: str, advice: Advice) -> None:
        say(f"{label:<11}{advice.text}", style="yellow", stderr=self._aside)
        if advice.flags:
            self.tell("", advice.flags, result=True)


def show_evaluation(result: Evaluation) -> None:
    """Print what an evaluation held out, its tables of figures, and its verdict."""
    say(f"{'Held out':<11}{_describe_held_out(result)}")
    if result.new_users or result.new_item_events:
        misses = f"{result.new_item_events:,} events are on new items, and are misses"
        say(f"{'':<11}{result.new_users:,} users are new; {misses}")
    for header, rows in result.tables():
        say()
        print_table(header, rows)
    say("± is a 95% confidence interval.", style="dim")
    if result.verdict is not None:
        judged = next(iter(result.figures))
        rivals = result.rivals[0] if len(result.rivals) == 1 else "the best of the others"
        say(f"{'Verdict':<11}{judged} is {_VERDICT_WORDS[result.verdict]} {rivals}")


def _describe_held_out(result: Evaluation) -> str:
    if result.protocol == "impressions":
        since = f", from {result.cut} on" if result.cut else ""
        return f"{result.impressions:,} impressions of {result.users:,} users{since}"
    which_events = {
        "time": f"from {result.cut} on" if result.cut else "that no bundle has learned from",
        "user": "at the end of each history",
        "paper": "each sequence's last 50, ranked against 50 sampled items",
    }
    return f"{result.events:,} events of {result.users:,} users, {which_events[result.protocol]}"


@contextmanager
def silenced() -> Iterator[None]:
    """Discard whatever is printed inside the block."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield


class _Bar(Lines):
    """Shows a fit as a progress bar, in place of a line for each check."""

    def __init__(self, listener: Listener, bar: "rich.progress.Progress") -> None:
        super().__init__(listener)
        self._bar = bar
        self._task = bar.add_task("Starting", total=None)

    def stepped(self, progress: Progress, loss: float, last_step: int) -> None:
        self._bar.update(self._task, completed=progress.step, total=last_step, description=self.status(progress, loss))
