"""What `retrieval-train` and `polyrec` call."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from retrieval.errors import DataError
from retrieval.store.opening import NO_STORE, VARIABLE
from retrieval.store.pairing import STORE_FILE
from training.data.dataset import Dataset
from training.data.impressions import with_test_set
from training.data.kept import Earlier
from training.data.loading import load_dataset
from training.data.source import Source
from training.evaluation import existing, protocols
from training.evaluation.figures import Evaluation
from training.listening import LOGGED, Listener
from training.recipe import Recipe
from training.trial import Trial

if TYPE_CHECKING:
    from training.fitting.distributed import Team
    from training.run import Run


def load(source: Source, recipe: Recipe | None = None, listener: Listener = LOGGED) -> Dataset:
    """The log with its items, as the recipe's model needs them. `reading` is the account of it."""
    topics = bool(source.topic_column or source.subtopic_column)
    data, reading = load_dataset(source, topics=topics) if recipe is None else recipe.load(source)
    listener.read(reading)
    return data


def fit(
    source: Source,
    recipe: Recipe = Recipe(),
    out: Path | None = None,
    earlier: Path | None = None,
    listener: Listener = LOGGED,
    team: "Team | None" = None,
) -> "Run":
    """With `out`, the run is saved there, and an interrupted fit resumes. It starts from the run at `earlier`."""
    from training.run import RUN, Run

    if out is not None:
        RUN.check_target(out)
    start = None if earlier is None else Run.load(earlier)
    runs_before = Earlier([folder for folder in (earlier, out) if folder is not None], must_be_whole=True)
    data, reading = recipe.load(source, runs_before)
    listener.read(reading)
    if out is not None and source.store is None and data.impressions is None:
        _note_unread_store(out, listener)
    data = recipe.with_features(data, source, listener, start.data if start else None)
    return recipe.fit(data, out, start, team, listener)


def evaluate(
    source: Source, recipe: Recipe = Recipe(), trial: Trial = Trial(), listener: Listener = LOGGED
) -> Evaluation:
    """Score the trial's bundles and recommendations, or else fit on the past and score the future."""
    if trial.bundle or trial.recommendations is not None:
        if replace(recipe, repeats=False) != Recipe() or (trial.protocol, trial.test) != ("time", None):
            raise DataError(
                "--bundle and --recommendations are scored as they are, with no fit. "
                "Leave out --protocol, --test and the model's flags, but for --repeats."
            )
        data, reading = load_dataset(source)
        listener.read(structs.replace(reading, suggestions=[]))
        return existing.compare(data, trial, recipe.repeats, source.encoding, listener)
    if trial.protocol != "time" and recipe.holdout is None and not recipe.trending:
        recipe = replace(recipe, holdout="user")  # The past of such a protocol has no common present.
    data, reading = recipe.load(source)
    held = None
    if trial.test is not None:
        data, labelled = with_test_set(data, source, Path(trial.test))
        held = labelled.impressions
        reading.notes += [f"In {trial.test}: {note}" for note in labelled.notes]
    listener.read(reading)
    plan = protocols.Plan(trial.protocol, trial.cut, trial.k, recipe.seed, held, recipe.aims)
    data = recipe.with_features(data, source, listener)
    return protocols.evaluate(data, plan, lambda past: recipe.fit(past, listener=listener).engine())


def _note_unread_store(out: Path, listener: Listener) -> None:
    """A fit that passes over the store would bring forgotten users back to disk."""
    location = os.environ.get(VARIABLE) or str(out.parent / STORE_FILE)
    if location != NO_STORE and ("://" in location or Path(location).exists()):
        flag = '"$POLYREC_STORE"' if "://" in location else location
        text = f"The store is not read. For its events, and without forgotten users, add --store {flag}"
        listener.tell("Note", text, result=True)
