"""What `retrieval-train` shows."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING

from retrieval.support.console import advancing, print_table, progress_bar, say
from retrieval.support.progress import Advance
from training.data.source import Reading
from training.evaluation.figures import Evaluation
from training.fitting.progress import Progress, Watcher
from training.listening import Lines, Listener

if TYPE_CHECKING:
    import rich.progress


class Printer(Listener):
    """With `aside`, everything goes to stderr, which leaves stdout to the command's own result."""

    def __init__(self, *, aside: bool = False) -> None:
        self._aside = aside

    def tell(self, label: str, text: str, *, result: bool = False) -> None:
        say(f"{label:<11}{text}", stderr=self._aside or not result)

    def warn(self, text: str) -> None:
        say(f"Warning: {text}", style="yellow", stderr=True)

    def read(self, reading: Reading) -> None:
        for label, text in [*reading.lines(), *(("Note", note) for note in reading.notes)]:
            self.tell(label, text, result=True)
        for label, own in [*(("Warning", a) for a in reading.warnings), *(("Try", a) for a in reading.suggestions)]:
            say(f"{label:<11}{own.text}", style="yellow", stderr=self._aside)
            if own.flags:
                self.tell("", own.flags, result=True)

    def advancing(self, description: str) -> AbstractContextManager[Advance]:
        return advancing(description)

    @contextmanager
    def watching(self) -> Iterator[Watcher]:
        with progress_bar() as bar:
            yield Lines(self) if bar.disable else _Bar(self, bar)


def show_evaluation(result: Evaluation) -> None:
    held = {
        "time": f"from {result.cut} on" if result.cut else "that no bundle has learned from",
        "user": "at the end of each history",
        "paper": "each sequence's last 50, ranked against 50 sampled items",
    }
    if result.protocol == "impressions":
        since = f", from {result.cut} on" if result.cut else ""
        say(f"{'Held out':<11}{result.impressions:,} impressions of {result.users:,} users{since}")
    else:
        say(f"{'Held out':<11}{result.events:,} events of {result.users:,} users, {held[result.protocol]}")
    if result.new_users or result.new_item_events:
        misses = f"{result.new_item_events:,} events are on new items, and are misses"
        say(f"{'':<11}{result.new_users:,} users are new; {misses}")
    for header, rows in result.tables():
        say()
        print_table(header, rows)
    say("± is a 95% confidence interval.", style="dim")
    if result.verdict is not None:
        standing = {"better": "better than", "level": "not clearly better than", "worse": "worse than"}[result.verdict]
        rivals = result.rivals[0] if len(result.rivals) == 1 else "the best of the others"
        say(f"{'Verdict':<11}{next(iter(result.figures))} is {standing} {rivals}")


@contextmanager
def silenced() -> Iterator[None]:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield


class _Bar(Lines):
    def __init__(self, listener: Listener, bar: "rich.progress.Progress") -> None:
        super().__init__(listener)
        self._bar, self._task = bar, bar.add_task("Starting", total=None)

    def stepped(self, progress: Progress, loss: float, last_step: int) -> None:
        self._bar.update(self._task, completed=progress.step, total=last_step, description=self.status(progress, loss))
