"""Tonight's refit: read the log and the store as the run did, check them, train, judge, and train on."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from retrieval.engine import Engine
from retrieval.errors import ArtifactError, DataError, StoreError
from retrieval.query import Device
from retrieval.recommender import open_engine
from retrieval.store.hidden import Hidden, read_hidden
from retrieval.store.opening import NO_STORE, VARIABLE, open_backend
from retrieval.tables import Rows
from retrieval.text import SentenceEncoder, Vocabulary
from training.data.dataset import Dataset
from training.data.kept import Earlier
from training.data.loading import load_dataset
from training.data.source import Source
from training.data.titles import encode_titles
from training.evaluation.figures import Quality
from training.fitting.fit import FitContext, fit
from training.fitting.refit import Refit
from training.listening import Listener
from training.nightly.damage import EventChecks, column_damage, item_damage
from training.nightly.judging import beaten_by, compare, hold_back
from training.nightly.outcome import LIVE, TONIGHT, Comparison, RejectedError
from training.nightly.overlap import Overlap
from training.run import Run
from training.settings import HieRec, PaperHieRec, Settings


class Tonight(NamedTuple):
    """What a night's refit gave. The `run` is None if the `new_events` were too few to judge one."""

    new_events: int
    run: Run | None = None
    comparison: Comparison | None = None


def refit_tonight(home: Path, store: str, tables: Mapping[str, Rows], device: Device, listener: Listener) -> Tonight:
    """Refit the live run, and write nothing. Raises a `RejectedError` for a damaged log or a worse model.

    Args:
        home: The folder with the live `run` and `bundle`.
        store: The store's location, or `none`.
        tables: By the keywords of `Source`, the tables to read in place of the run's own.
        device: Where to train.
        listener: Hears how it is going.

    Returns:
        The new run, which has learned from every event, and how it compared before it had.
    """
    earlier = Run.load(home / "run")
    live = open_engine(home / "bundle", device)
    _check_one_model(home, earlier, live)
    source = _source_of(earlier, store, tables)
    hidden = _read_marks(store, earlier)
    data = _read(source, earlier, home / "run", listener)
    overlap = Overlap.of(data, earlier.data.catalogue, earlier.data.histories, hidden)
    checks = EventChecks(data.histories, earlier.data.histories, overlap, len(data.catalogue))
    _reject_for(column_damage(data, earlier.data) or checks.damage() or item_damage(data, earlier.data))

    # The live bundle may be of another run, and an event that either has seen cannot judge them.
    is_new = overlap.is_new & Overlap.of(data, live.bundle.catalogue, live.bundle.histories, hidden).is_new
    new_events = int(is_new.sum())
    split = hold_back(data, is_new, earlier.settings.aims)
    if split is None:
        return Tonight(new_events)

    comparisons = []

    # The fit calls this once, before it learns from the held-back events. An error from it stops the fit.
    def review(tonight: Engine, quality: Quality) -> None:
        comparisons.append(compare(tonight, quality, live, split))
        _reject_if_beaten(comparisons[0])

    try:
        data = _with_text(data, earlier, listener)
        refit = Refit(earlier, data, held_back=split)
        with listener.watching() as watcher:
            context = FitContext(device=device, watcher=watcher, refit=refit, review=review)
            run = fit(data, _settings_of(refit), context=context)
    except DataError as error:
        raise RejectedError(f"The run cannot be refitted on tonight's log. {error}") from None
    return Tonight(new_events, run, comparisons[0])


def _check_one_model(home: Path, earlier: Run, live: Engine) -> None:
    """Refuse a bundle that reads events in another way than the run does. It may be older than the run."""
    run_events = earlier.data.histories
    live_events = live.bundle.histories
    if (run_events.timed, run_events.event_types) != (live_events.timed, live_events.event_types):
        raise ArtifactError(f"{home / 'bundle'} was not exported from {home / 'run'}. Run `retrieval-export` first.")


def _source_of(earlier: Run, store: str, tables: Mapping[str, Rows]) -> Source:
    """Return the tables and flags that the `earlier` run was read with, but with this `store` and these `tables`."""
    origin = earlier.data.origin
    reading = earlier.data.reading
    if origin is None or reading is None:
        raise ArtifactError("The run is from a release that did not note its log and flags. Fit and export it again.")
    if reading.impressions:
        raise DataError("`refresh` is for logs of events. Refit a log of impressions with `fit --from`.")
    keywords: dict[str, Any] = origin | dict(tables)
    for name, value in keywords.items():
        if value is None:
            raise DataError(
                f"The run's {name} came from a frame or a pipe, which cannot be read again. "
                f"Give --{name.replace('_', '-')}."
            )
    return Source(**keywords, store=store)


def _read_marks(store: str, earlier: Run) -> Hidden:
    """Read which users the store has forgotten or merged.

    Raises a `StoreError` if the run has events from a store and none is found, as in a job with another environment.
    """
    hidden = Hidden() if store == NO_STORE else read_hidden(open_backend(store))
    # A store has no id until its first write, so one without an id is empty or missing.
    read = earlier.data.histories.store_read
    if read is not None and read.run_keeps_some and not hidden.versions.id:
        raise StoreError(f"The run has events from a store, and none is found. Name it with --store or ${VARIABLE}.")
    return hidden


def _read(source: Source, earlier: Run, folder: Path, listener: Listener) -> Dataset:
    """Tonight's events and items, with those that the `earlier` run keeps of the store in its `folder`."""
    has_topics = isinstance(earlier.settings.model, HieRec | PaperHieRec)
    by_text = isinstance(earlier.data.text, SentenceEncoder)
    runs_before = Earlier([folder], must_be_whole=True)
    try:
        data, reading = load_dataset(source, topics=has_topics, by_text=by_text, earlier=runs_before)
    except DataError as error:
        raise RejectedError(f"Tonight's log cannot be read. {error}") from None
    # The advice was given when the run was first fitted.
    listener.read(structs.replace(reading, warnings=[], suggestions=[]))
    return data


def _with_text(data: Dataset, earlier: Run, listener: Listener) -> Dataset:
    """Return the `data` with its titles encoded, if the model reads them. A sentence model is the run's own copy."""
    text = earlier.data.text
    if isinstance(text, Vocabulary):
        text = Vocabulary.of(data.catalogue)
    elif not isinstance(text, SentenceEncoder):
        return data
    with listener.advancing("Encoding titles") as advance:
        features, _ = encode_titles(text, data.catalogue, earlier.data, advance)
    return replace(data, text=text, features=features)


def _settings_of(refit: Refit) -> Settings:
    """Return the earlier run's settings with a refit's steps. The learning rate is lowered once, not every night."""
    earlier = refit.earlier.settings
    # With no hold-out asked for, the refit takes the kind that the earlier run had.
    aims = refit.aims(structs.replace(earlier.aims, holdout=None))
    settings = refit.settings(structs.replace(earlier, aims=aims))
    was_refit = refit.earlier.outcome.new_events is not None
    if not was_refit:
        return settings
    schedule = structs.replace(settings.schedule, learning_rate=earlier.schedule.learning_rate)
    return structs.replace(settings, schedule=schedule)


def _reject_for(damage: str | None) -> None:
    if damage is not None:
        raise RejectedError(f"{damage} Mend it, or if the change is meant, run `fit --store` and export.")


def _reject_if_beaten(comparison: Comparison) -> None:
    rival = beaten_by(comparison)
    if rival is None:
        return
    name = "the live one" if rival == LIVE else f'the rule "{rival}"'
    figures = f"{comparison.recall[TONIGHT]:.3f} against {comparison.recall[rival]:.3f}"
    way_out = "If that happens night after night, fit from scratch with `fit --store`, and export."
    raise RejectedError(
        f"Tonight's model is worse than {name}: {comparison.metric} is {figures}. {way_out}", comparison
    )
