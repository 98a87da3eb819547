"""Making a kept generation the live one, on the HTTP service and on Triton, wholly or not at all.

The bundle is replaced last, and the service takes it from there. So a switch has happened if the live bundle is the
new one. A note lies among the generations while a switch is under way. If the process is killed, the next refresh or
rollback finds the note, and puts back whatever had been changed.

A *generation* is a numbered folder under `generations/`, with a copy of a run and its bundle. The `Home` is the folder
that holds those, beside the live `run` and `bundle`. `home_of(port)` is another thing: the folder through which the
Triton server on that port is controlled.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock, Timeout

from retrieval.errors import ArtifactError, PolyrecError
from retrieval.model.formats import BUNDLE
from retrieval.model.formats.generations import GENERATIONS, generations_in
from retrieval.support.files import sync_folder, writing
from training.nightly.outcome import BusyError
from training.run import RUN
from triton_repo.control import controlling, home_of, ports_serving
from triton_repo.deploy import deploy
from triton_repo.last_deployed import forget_deployed
from triton_repo.repository import REPOSITORY, write_repository

_LOCK = ".refresh.lock"
_SCRATCH = ".refresh"
_NOTE = "switching.json"


class Identity(NamedTuple):
    """The id of a run, and that of the bundle beside it."""

    run: str
    bundle: str


def identity_of(folder: Path) -> Identity:
    """The ids of the run and the bundle in a `folder`, which is a generation or the live one."""
    return Identity(RUN.identity(folder / "run"), BUNDLE.identity(folder / "bundle"))


class _Switch(msgspec.Struct, frozen=True):
    """The note of a switch from one generation to another, which it names by their folders."""

    old: str
    new: str
    is_fresh: bool
    """Whether the new generation has never been live, and so is not to be kept if the switch fails."""


@dataclass(frozen=True)
class Home:
    """The `folder` with the live `run` and `bundle`, while this process has it to itself. `take_home` makes one."""

    folder: Path
    more_ports: Sequence[int]
    """The gRPC ports of the Triton servers to switch, beside those that were started on this folder's bundle."""

    @property
    def scratch(self) -> Path:
        """The folder for drafts. It is emptied before and after each job."""
        return self.folder / _SCRATCH

    def check_replaceable(self) -> None:
        """Refuse the servers and folders that a switch would fail on, before any time is spent."""
        for port in self.more_ports:
            with controlling(home_of(port)) as control:
                # It raises an error if the server does not answer.
                control.serving()
        RUN.check_target(self.folder / "run")
        BUNDLE.check_target(self.folder / "bundle")
        REPOSITORY.check_target(self.folder / "triton")

    def live_generation(self) -> Path | None:
        """The generation that is a copy of what is live. There is none after a fit or an export by hand."""
        live = identity_of(self.folder)
        return next((kept for kept in generations_in(self.folder) if identity_of(kept) == live), None)

    def switch_to_draft(self, draft: Path) -> list[int]:
        """Keep the folder `draft` as the newest generation, and make it live. Returns the switched servers' ports."""
        old = self._keep_live()
        return self._switch(old, self._next_folder(), draft)

    def switch_to(self, generation: Path) -> list[int]:
        """Make a kept `generation` live. Returns the switched servers' ports."""
        return self._switch(self._keep_live(), generation)

    def drop_generations(self, previous: Identity, keep: int) -> None:
        """Remove all but the newest `keep` generations.

        `previous` is what was live before the newest. A generation between the two was rolled back from, and is removed
        in any case.
        """
        *earlier, newest = generations_in(self.folder)
        identities = [identity_of(folder) for folder in earlier]
        # `previous` is among them, since a switch first keeps what is live as a generation.
        up_to_previous = earlier[: identities.index(previous) + 1]
        wanted = [*up_to_previous, newest][-keep:]
        for folder in earlier:
            if folder not in wanted:
                self._drop(folder)

    def settle(self) -> None:
        """If a switch was cut off before it had replaced the bundle, undo the rest of it."""
        note = self.folder / GENERATIONS / _NOTE
        if not note.exists():
            return
        switch = msgspec.json.decode(note.read_bytes(), type=_Switch)
        old = note.with_name(switch.old)
        new = note.with_name(switch.new)
        live = identity_of(self.folder)
        if new.exists() and live != identity_of(new):
            runs_of_switch = (identity_of(old).run, identity_of(new).run)
            # If what is live is neither of the two, someone has fitted or exported since, and their work stands.
            if live.bundle == identity_of(old).bundle and live.run in runs_of_switch:
                # The servers that this job was given may not be those of the job that was cut off, so they need not be
                # running.
                self._install(old, ports_serving(self.folder / "bundle"), self.more_ports)
            if switch.is_fresh:
                self._drop(new)
        note.unlink()

    def _switch(self, old: Path, new: Path, draft: Path | None = None) -> list[int]:
        """Go from generation `old` to `new`, which a `draft` becomes first. Returns the switched servers' ports."""
        ports = sorted({*ports_serving(self.folder / "bundle"), *self.more_ports})
        note = self.folder / GENERATIONS / _NOTE
        with writing(note) as file:
            file.write_bytes(msgspec.json.encode(_Switch(old.name, new.name, is_fresh=draft is not None)))
        try:
            if draft is not None:
                draft.rename(new)
            sync_folder(new.parent)
            self._install(new, ports)
        except BaseException:
            # An interruption may come after the bundle was replaced. The switch then counts as done.
            has_switched = new.exists() and identity_of(self.folder) == identity_of(new)
            if not has_switched:
                with suppress(PolyrecError, OSError):  # The note then stays, and the next job tries again.
                    self.settle()
                raise
        note.unlink()
        return ports

    def _install(self, generation: Path, ports: Sequence[int], optional_ports: Sequence[int] = ()) -> None:
        """Make a `generation` live in the folder, and on the servers at `ports`.

        Triton comes first, as it is the likeliest to refuse. A server on `optional_ports` need not be running.
        """
        for port in ports:
            deploy(generation / "bundle", home_of(port))
        for port in optional_ports:
            with suppress(PolyrecError):
                deploy(generation / "bundle", home_of(port))
        if (self.folder / "triton").exists():
            write_repository(generation / "bundle", self.folder / "triton")
        live = identity_of(self.folder)
        wanted = identity_of(generation)
        if live.run != wanted.run:
            RUN.copy(generation / "run", self.folder / "run")
        if live.bundle != wanted.bundle:
            BUNDLE.copy(generation / "bundle", self.folder / "bundle")
        # Drop these servers' copies of the deployed bundle. After a restart they then serve their --bundle, even if
        # that is rolled back while they are stopped.
        for port in ports_serving(self.folder / "bundle"):
            forget_deployed(home_of(port))

    def _keep_live(self) -> Path:
        """Return the generation that is a copy of the live run and bundle. It is made if there is none."""
        generation = self.live_generation()
        if generation is not None:
            return generation
        draft = self.scratch / "live"
        RUN.copy(self.folder / "run", draft / "run")
        BUNDLE.copy(self.folder / "bundle", draft / "bundle")
        (self.folder / GENERATIONS).mkdir(exist_ok=True)
        return draft.rename(self._next_folder())

    def _next_folder(self) -> Path:
        numbers = [int(folder.name) for folder in generations_in(self.folder)]
        return self.folder / GENERATIONS / str(max(numbers, default=0) + 1)

    def _drop(self, generation: Path) -> None:
        """Remove a `generation`. It is first moved away in one step, so that a kill leaves no half of it behind."""
        shutil.rmtree(generation.rename(self.scratch / f"dropped-{generation.name}"))


@contextmanager
def take_home(folder: Path, more_ports: Sequence[int]) -> Iterator[Home]:
    """Lock a `folder` for one refresh or rollback, and undo any switch that was cut off in it.

    Args:
        folder: The folder that holds the live `run` and `bundle`.
        more_ports: The gRPC ports of Triton servers to switch, beside those that were started on its bundle.

    Raises:
        BusyError: Another job has the folder.
    """
    if not (folder / "run").is_dir() or not (folder / "bundle").is_dir():
        raise ArtifactError(f"{folder} must hold a `run` and a `bundle`. Fit and export first, or name another folder.")
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise BusyError(f"Another refresh or rollback is at work in {folder}.") from None
    home = Home(folder, more_ports)
    try:
        shutil.rmtree(home.scratch, ignore_errors=True)
        home.scratch.mkdir()
        home.settle()
        home.check_replaceable()
        yield home
    finally:
        shutil.rmtree(home.scratch, ignore_errors=True)
        lock.release()
