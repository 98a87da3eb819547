"""Loading, fitting and evaluating, as `retrieval-train` and `polyrec` call them."""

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
    """Read a log and its items, without training.

    Args:
        source: The tables, and how to read them.
        recipe: The model that the data is for. With None, topics are read only if the source names their columns.
        listener: Is told what was read.

    Returns:
        The dataset. Its `reading` is the account that `inspect` prints.
    """
    if recipe is None:
        data, reading = load_dataset(source, topics=bool(source.topic_column or source.subtopic_column))
    else:
        data, reading = recipe.load(source)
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
    """Read a log and fit a model to it.

    Args:
        source: The tables, and how to read them.
        recipe: The model, and how to train it.
        out: The folder to save the run in. With it, an interrupted fit resumes. With None, nothing is written.
        earlier: The folder of a run to start from. None fits from scratch.
        listener: Is told what was read, and how the fit is going.
        team: The workers that share the fit. None is one process.

    Returns:
        The trained model, with its data and its validation figures.
    """
    from training.run import RUN, Run

    if out is not None:
        RUN.check_target(out)
    earlier_run = None if earlier is None else Run.load(earlier)
    runs_before = Earlier([folder for folder in (earlier, out) if folder is not None], must_be_whole=True)
    data, reading = recipe.load(source, runs_before)
    listener.read(reading)
    if out is not None and source.store is None and data.impressions is None:
        _note_unread_store(out, listener)
    earlier_data = None if earlier_run is None else earlier_run.data
    data = recipe.with_features(data, source, listener, earlier=earlier_data)
    return recipe.fit(data, out=out, earlier=earlier_run, team=team, listener=listener)


def evaluate(
    source: Source, recipe: Recipe = Recipe(), trial: Trial = Trial(), listener: Listener = LOGGED
) -> Evaluation:
    """Fit on a log's past and score its future, or score existing bundles and lists on the log.

    Args:
        source: The tables, and how to read them.
        recipe: The model to fit. Where nothing is fitted, only its `repeats` may be set.
        trial: Which events to hold out. If it names bundles or recommendations, those are scored, with no fit.
        listener: Is told what was read, and how the fit is going.

    Returns:
        The figures of the model and of the baselines, and the verdict on the model.
    """
    if trial.bundle or trial.recommendations is not None:
        return _score_existing(source, recipe, trial, listener)
    return _fit_and_score(source, recipe, trial, listener)


def _score_existing(source: Source, recipe: Recipe, trial: Trial, listener: Listener) -> Evaluation:
    has_model_flags = replace(recipe, repeats=False) != Recipe()
    if has_model_flags or trial.protocol != "time" or trial.test is not None:
        raise DataError(
            "--bundle and --recommendations are scored as they are, with no fit. "
            "Leave out --protocol, --test and the model's flags, but for --repeats."
        )
    data, reading = load_dataset(source)
    listener.read(structs.replace(reading, suggestions=[]))
    return existing.compare(data, trial, repeats=recipe.repeats, encoding=source.encoding, listener=listener)


def _fit_and_score(source: Source, recipe: Recipe, trial: Trial, listener: Listener) -> Evaluation:
    if trial.protocol != "time" and recipe.holdout is None and not recipe.trending:
        # Such a protocol cuts each history at another time, so the past has no last stretch to validate on.
        recipe = replace(recipe, holdout="user")
    data, reading = recipe.load(source)
    test_impressions = None
    if trial.test is not None:
        data, labelled = with_test_set(data, source, Path(trial.test))
        test_impressions = labelled.impressions
        reading.notes += [f"In {trial.test}: {note}" for note in labelled.notes]
    listener.read(reading)
    plan = protocols.Plan(
        protocol=trial.protocol, cut=trial.cut, k=trial.k, seed=recipe.seed, test=test_impressions, aims=recipe.aims
    )
    data = recipe.with_features(data, source, listener)
    return protocols.evaluate(data, plan, train=lambda past: recipe.fit(past, listener=listener).engine())


def _note_unread_store(out: Path, listener: Listener) -> None:
    """Tell the user of a store that the fit does not read, since the run may then hold users who were forgotten."""
    location = os.environ.get(VARIABLE) or str(out.parent / STORE_FILE)
    is_url = "://" in location
    if location != NO_STORE and (is_url or Path(location).exists()):
        flag = '"$POLYREC_STORE"' if is_url else location  # A URL may hold a password.
        text = f"The store is not read. For its events, and without forgotten users, add --store {flag}"
        listener.tell("Note", text, result=True)
