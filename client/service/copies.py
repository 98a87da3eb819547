"""Following a bundle's folder, so that a new one is served without a restart."""

import ctypes
import fcntl
import gc
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from retrieval.engine import Engine
from retrieval.formats import BUNDLE, MANIFEST, Contents
from retrieval.query import Device
from retrieval.recommender import Recommender, open_engine


class Served(NamedTuple):
    engine: Engine
    recommender: Recommender
    written: float
    """When the bundle's manifest was, in epoch seconds."""


class Bundles:
    """A bundle is memory-mapped, so one that was overwritten in place would take the served one with it.

    The workers therefore share a verified copy in `scratch`, from which a new worker can also start.
    """

    def __init__(self, folder: Path, device: Device, store: str, scratch: Path) -> None:
        self._folder, self._device, self._store = folder, device, store
        self._copies, self._last = scratch / "bundles", scratch / "last"
        self._seen: object = None
        if self._last.exists():
            self.served = self._open(self._last.resolve())
        else:
            self._seen = _state(folder)
            self.served = self._take(None)

    def refresh(self) -> bool:
        """Whether a new bundle is now served. One that fails is tried again when its files next change."""
        if (state := _state(self._folder)) == self._seen:
            return False
        self._seen, old = state, self.served.engine.bundle.id
        self.served = self._take(old)
        _release_memory()
        return self.served.engine.bundle.id != old

    def _take(self, held: str | None) -> Served:
        self._copies.mkdir(parents=True, exist_ok=True)
        with (self._copies.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with tempfile.TemporaryDirectory(dir=self._copies.parent) as partial:
                with BUNDLE.reading(self._folder, Contents) as (identity, _):
                    if identity == held:
                        return self.served
                    if new := not (copy := self._copies / identity).exists():
                        shutil.copytree(self._folder, Path(partial, identity))
                if new:
                    Path(partial, identity).rename(copy)
            try:
                served = self._open(copy)
            except Exception:
                if new:
                    shutil.rmtree(copy)
                raise
            self._keep(copy, held)
            return served

    def _open(self, copy: Path) -> Served:
        engine = open_engine(copy, self._device, self._store)
        recommender = Recommender(engine, self._store)
        for query in engine.warm_ups().values():
            engine.answer(query)
        if engine.live is not None:
            engine.live.warm()
        some = engine.bundle.catalogue.ids.take(slice(2))
        recommender.rank(some, history=some), recommender.similar(some[0])
        return Served(engine, recommender, (copy / MANIFEST).stat().st_mtime)

    def _keep(self, copy: Path, held: str | None) -> None:
        """The one before stays too, since other workers may not have left it yet."""
        (link := self._last.with_name("next")).unlink(missing_ok=True)
        link.symlink_to(copy)
        link.replace(self._last)
        for other in self._copies.iterdir():
            if other.name not in (copy.name, held):
                shutil.rmtree(other)


def _release_memory() -> None:
    """glibc would keep what the old bundle used, between the new one's blocks."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _state(folder: Path) -> object:
    """It changes whenever a file does."""
    with suppress(OSError):
        if (folder / MANIFEST).exists():
            stats = [path.stat() for path in sorted(folder.rglob("*"))]
            return [(own.st_ino, own.st_size, own.st_ctime_ns) for own in stats]
    return "missing"
