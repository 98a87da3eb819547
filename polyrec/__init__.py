"""Polyrec from Python: `polyrec.fit(events, items=products).recommend(42, k=10)`.

A table is a pandas, Polars or Arrow frame, a path or a URL. Each flag of `retrieval-train` is a keyword.
"""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from polyrec_launch.shadowing import raise_if_shadowed, warn_if_shadowed

raise_if_shadowed("retrieval", "training")
warn_if_shadowed("export", "triton_repo", "client")

import training
from polyrec.keywords import takes
from polyrec.nightly import refresh, rollback
from polyrec.progress import listener
from retrieval import HomePage, Recommender, Row, Store
from retrieval.answer import Recommendations, joined
from retrieval.errors import PolyrecError, PolyrecWarning
from retrieval.query import Device, Query, Time
from retrieval.recommender import tie_to
from retrieval.tables import Place
from training import Recipe, Source, Trial
from training.candidates.flags import Sampling
from training.data.source import Reading
from training.evaluation.figures import Evaluation
from training.triton_name import check_triton_name

__all__ = [
    "HomePage",
    "PolyrecError",
    "PolyrecWarning",
    "Recommender",
    "Row",
    "Store",
    "candidates",
    "evaluate",
    "fit",
    "inspect",
    "load",
    "refresh",
    "rollback",
]


@dataclass(frozen=True, kw_only=True)
class _Training(Recipe, Source):
    settings: Mapping[str, object] | None = None

    def recipe(self) -> Recipe:
        flags = {name: getattr(self, name) for name in Recipe.__dataclass_fields__}
        changes = [*(self.assignments or []), *(f"{name}={value}" for name, value in (self.settings or {}).items())]
        return replace(Recipe(**flags), assignments=changes or None)


@dataclass(frozen=True, kw_only=True)
class _Fit(_Training):
    out: Place | None = None
    earlier: Place | Recommender | None = None


@dataclass(frozen=True, kw_only=True)
class _Evaluate(Trial, _Training):
    bundle: Place | Recommender | Sequence[Place | Recommender] | None = None  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class _Candidates(Sampling, _Training):
    at: Time | Sequence[Time] = None  # type: ignore[assignment]
    bundle: Place | Recommender | None = None  # type: ignore[assignment]


@takes(Source)
def inspect(source: Source) -> Reading:
    """What a log holds and how it is read, without training."""
    reading = training.load(source).reading
    assert reading is not None
    return reading


@takes(_Fit)
def fit(given: _Fit) -> Recommender:
    """Fit a model, export it, and open it. If it is interrupted, the same call resumes it.

    `out` is a folder, which gets `run`, `bundle` and `triton`. Without it, the files last as long as the recommender.
    `settings` is `--set`, as in `{"steps": 500}`. `earlier` is `--from`: an earlier call's result, or its `out`.
    """
    raise_if_shadowed("export", "triton_repo")
    check_triton_name()

    from export.bundling import export_bundle
    from triton_repo.repository import REPOSITORY, write_repository

    home, heard = Path(given.out or _scratch().name), listener()
    REPOSITORY.check_target(home / "triton")
    earlier = None if given.earlier is None else _part(given.earlier, "run")
    training.fit(given, given.recipe(), home / "run", earlier, heard)
    if given.out is None:
        home = (home / "run").rename(Path(tempfile.mkdtemp(dir=home), "run")).parent
    with heard.advancing("Indexing items") as advance:
        export_bundle(training.Run.load(home / "run"), home / "bundle", advance=advance)
    recommender = load(home, device=given.device, store=given.store)
    if given.out is None:
        tie_to(recommender, home)
    else:
        write_repository(home / "bundle", home / "triton")
    return recommender


@takes(_Evaluate)
def evaluate(given: _Evaluate) -> Evaluation:
    """Fit on the past and score the future. With `bundle` or `recommendations`, score those on the log, with no fit.

    `bundle` is a recommender, a path, or a list of them, whose first is compared with the rest.
    """
    several: Any = given.bundle if isinstance(given.bundle, list | tuple) else filter(None, [given.bundle])
    trial = replace(given, bundle=[_part(own, "bundle") for own in several])
    return training.evaluate(given, given.recipe(), trial, listener())


@takes(_Candidates)
def candidates(given: _Candidates) -> Recommendations:
    """A table for training a ranker: users' candidates at past moments, with every signal's value and a `label`.

    `at` is a time or a list of them. `bundle` is a recommender or a path. Without one, a model is fitted on the events
    up to the first of those times.
    """
    from training.candidates.replay import candidate_parts

    times: Any = given.at if isinstance(given.at, list | tuple) else filter(None, [given.at])
    bundle = None if given.bundle is None else _part(given.bundle, "bundle")
    sampling = Sampling([str(time) for time in times], given.horizon, given.active, given.k, bundle)
    parts = list(candidate_parts(given, given.recipe(), sampling, listener()))
    return joined(parts, Query(), titles=False)


def load(path: Place = "artifacts", *, device: Device = "auto", store: Place | None = None) -> Recommender:
    """Open the `out` of a fit, or a bundle."""
    return Recommender.load(_part(path, "bundle"), device=device, store=store)


def _part(given: Place | Recommender, name: str) -> Path:
    """The run or the bundle that a recommender or a path stands for."""
    if isinstance(given, Recommender):
        return given.folder if name == "bundle" else given.folder.with_name(name)
    return Path(given, name) if Path(given, name).is_dir() else Path(given)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """One for the process, so that a fit finds what an interrupted one has left."""
    return tempfile.TemporaryDirectory(prefix="polyrec-", ignore_cleanup_errors=True)
