"""Going back in a log: `evaluate` scores what a model would have listed, and `candidates` labels it for a ranker."""

from collections.abc import Mapping, Sequence
from typing import Any

import training
from polyrec.fitting import bundle_folder
from polyrec.keywords import Column, Keywords, Location, Table, Texts, flags_as_keywords
from polyrec.progress import choose_listener
from retrieval import Recommender
from retrieval.answer import Recommendations, joined
from retrieval.query import Device, Query, Time
from training import Trial
from training.candidates.flags import Sampling
from training.evaluation.figures import Evaluation
from training.settings import Holdout, ModelName, Preset, Protocol


def evaluate(
    log: Table,
    *,
    protocol: Protocol = "time",
    cut: Time = None,
    test: Location | None = None,
    k: int = 50,
    bundle: Location | Recommender | Sequence[Location | Recommender] | None = None,
    recommendations: Table | None = None,
    items: Table | None = None,
    users: Table | None = None,
    item_vectors: Table | None = None,
    store: Location | None = None,
    user_column: Column | None = None,
    item_column: Column | None = None,
    time_column: Column | None = None,
    time_format: str | None = None,
    title_column: Column | None = None,
    topic_column: Column | None = None,
    subtopic_column: Column | None = None,
    event: Column | None = None,
    target: Texts | None = None,
    negative: Texts | None = None,
    where: Texts | None = None,
    neutral: str | None = None,
    dislike: str | None = None,
    quantity: Column | None = None,
    encoding: str = "utf-8",
    model: ModelName = "mip",
    preset: Preset = "default",
    repeats: bool = False,
    trending: bool = False,
    holdout: Holdout | None = None,
    features: Texts | None = None,
    ignore_features: Texts | None = None,
    text_model: str | None = None,
    with_ids: bool = False,
    word_vectors: Location | None = None,
    entity_vectors: Location | None = None,
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    device: Device = "auto",
) -> Evaluation:
    """Fit on the past of a log and score its future, beside simple baselines.

    With `bundle` or `recommendations`, nothing is fitted, and those are scored on the log. The arguments that are not
    listed here mean what they do in `fit`.

    Args:
        log: The table of events.
        protocol: "time" cuts the log at one moment, "user" holds out each user's last events, and "paper" does as the
            MIP paper does.
        cut: The moment to cut at. By default the last tenth of the events comes after it.
        test: A folder of MIND's impressions to score, in place of a cut.
        k: The length of each list.
        bundle: A recommender or a path, or a list of those, of which the first is compared with the rest.
        recommendations: A table of another system's lists, with a user, an item, and a rank or a score in each row.

    Returns:
        Each recommender's `figures` with their intervals, and the `verdict` on the first.
    """
    keywords = Keywords(locals())
    with flags_as_keywords():
        bundles = [bundle_folder(model) for model in _as_list(bundle)]
        trial = keywords.flags(Trial, bundle=bundles)
        return training.evaluate(keywords.source(), keywords.recipe(), trial, choose_listener())


def candidates(
    log: Table,
    *,
    at: Time | Sequence[Time] = None,
    horizon: str | None = None,
    active: str | None = None,
    k: int = 200,
    bundle: Location | Recommender | None = None,
    items: Table | None = None,
    users: Table | None = None,
    item_vectors: Table | None = None,
    store: Location | None = None,
    user_column: Column | None = None,
    item_column: Column | None = None,
    time_column: Column | None = None,
    time_format: str | None = None,
    title_column: Column | None = None,
    topic_column: Column | None = None,
    subtopic_column: Column | None = None,
    event: Column | None = None,
    target: Texts | None = None,
    negative: Texts | None = None,
    where: Texts | None = None,
    neutral: str | None = None,
    dislike: str | None = None,
    quantity: Column | None = None,
    encoding: str = "utf-8",
    model: ModelName = "mip",
    preset: Preset = "default",
    repeats: bool = False,
    trending: bool = False,
    holdout: Holdout | None = None,
    features: Texts | None = None,
    ignore_features: Texts | None = None,
    text_model: str | None = None,
    with_ids: bool = False,
    word_vectors: Location | None = None,
    entity_vectors: Location | None = None,
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    device: Device = "auto",
) -> Recommendations:
    """Make a table for training a ranker: users' candidates at past moments, with every signal's value and a `label`.

    The arguments that are not listed here mean what they do in `fit`.

    Args:
        log: The table of events.
        at: The time at which to make lists, or a list of times. By default it is one `horizon` before the log's end.
        horizon: How long after a moment a label looks, such as "7d". By default it looks to the end of the log.
        active: How lately a user must have had an event to get a list. By default it is four horizons.
        k: How many candidates each user gets.
        bundle: The model to serve, as a recommender or a path. By default one is fitted on the events up to the first
            moment.

    Returns:
        The table, which has `to_pandas()`, `to_polars()` and `to_arrow()`.
    """
    keywords = Keywords(locals())

    from training.candidates.replay import candidate_parts

    with flags_as_keywords():
        folder = None if bundle is None else bundle_folder(bundle)
        sampling = keywords.flags(Sampling, at=_as_list(at), bundle=folder)
        parts = list(candidate_parts(keywords.source(), keywords.recipe(), sampling, choose_listener()))
    return joined(parts, Query(), titles=False)


def _as_list(none_one_or_several: Any) -> list[Any]:
    if isinstance(none_one_or_several, list | tuple):
        return list(none_one_or_several)
    return [] if none_one_or_several is None else [none_one_or_several]
