"""Progress bars where someone is watching: in a notebook or a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from retrieval.support.progress import Advance
from training.fitting.progress import Progress, Watcher
from training.listening import LOGGED, Lines, Listener


def choose_listener() -> Listener:
    """One that draws progress bars if someone is watching, and otherwise one that only logs."""
    is_watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    return _Bars() if is_watched else LOGGED


class _Bars(Listener):
    """Logs as usual, and also shows results and progress on standard error."""

    def tell(self, label: str, text: str, *, result: bool = False) -> None:
        super().tell(label, text)
        if result:
            tqdm.write(f"{label:<11}{text}", sys.stderr)

    @contextmanager
    def advancing(self, description: str) -> Iterator[Advance]:
        with tqdm(desc=description, leave=False, delay=1) as bar:
            yield lambda done, total: _move(bar, done, total)

    @contextmanager
    def watching(self) -> Iterator[Watcher]:
        with tqdm(desc="Fitting", unit=" steps", mininterval=0.5) as bar:
            yield _Steps(self, bar)


class _Steps(Lines):
    """Moves a bar with each training step."""

    def __init__(self, listener: Listener, bar: tqdm) -> None:
        super().__init__(listener)
        self._bar = bar

    def stepped(self, progress: Progress, loss: float, last_step: int) -> None:
        super().stepped(progress, loss, last_step)
        self._bar.set_postfix_str(self.status(progress, loss), refresh=False)
        _move(self._bar, progress.step, last_step)


def _move(bar: tqdm, done: int, total: int) -> None:
    bar.total = total
    bar.update(done - bar.n)
