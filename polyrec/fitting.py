"""From a log to a recommender: `inspect`, `fit` and `load`."""

import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import training
from polyrec.keywords import Column, Keywords, Location, Table, Texts, flags_as_keywords
from polyrec.progress import choose_listener
from polyrec_launch.shadowing import raise_if_shadowed
from retrieval import Recommender
from retrieval.query import Device
from retrieval.recommender import tie_to
from training.data.source import Reading
from training.settings import Holdout, ModelName, Preset
from training.triton_name import check_triton_name


def inspect(
    log: Table,
    *,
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
) -> Reading:
    """Show what a log holds and how it is read, without training.

    Every argument means what it does in `fit`.

    Returns:
        The counts, the columns that were chosen, and the `warnings` and `suggestions`. A notebook shows it as a table.
    """
    keywords = Keywords(locals())
    with flags_as_keywords():
        reading = training.load(keywords.source()).reading
    assert reading is not None
    return reading


def fit(
    log: Table,
    *,
    out: Location | None = None,
    earlier: Location | Recommender | None = None,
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
) -> Recommender:
    """Fit a model to a log, export it, and open it. If it is interrupted, the same call resumes it.

    A table is a pandas, Polars or Arrow frame, a path, a glob or a URL. A column is given by its name, or by its number
    from 1. Columns that you do not name are found by their usual names.

    Args:
        log: The table of events, with a user, an item and ideally a time in each row.
        out: The folder that gets `run`, `bundle` and `triton`. Without it, the files last as long as the recommender.
        earlier: An earlier call's result, or its `out`. The fit starts from that model, and trains briefly on what is
            new. On the command line this is `--from`.
        items: A table of the items' titles and attributes.
        users: A table of the users' attributes, such as their country.
        item_vectors: A table with a vector for each item, which the model takes as that item's features.
        store: A SQLite file or a Redis URL. Its events are added to the log, and its forgotten users are left out.
        user_column: The log's column of users.
        item_column: The log's column of items.
        time_column: The log's column of times, or "none" to take the events in the order of the rows.
        time_format: "day-first", "month-first", a unit such as "seconds", or a strptime pattern.
        title_column: The column of titles, in `items` or else in the log.
        topic_column: The column of `items` that holds HieRec's topics.
        subtopic_column: The column of `items` that holds HieRec's subtopics.
        event: The log's column of event types, such as view and buy.
        target: The event types that the model is to foresee. By default they are all but the negative ones.
        negative: The event types that reject an item.
        where: SQL conditions that a row must meet to be read, such as "clicked = 1".
        neutral: A SQL condition, such as "rating < 4", for the rows that are history but show no liking.
        dislike: A SQL condition, such as "thumb = 0", for the rows that reject their item.
        quantity: The log's column of quantities, in which a number below 0 is a return.
        encoding: The encoding of text files.
        model: "mip", or "hierec" for news, which needs each item's title and topic.
        preset: "default", which is made for retrieval, or "paper" for the model as it was published.
        repeats: Whether a user's own items may be recommended again, when they are due.
        trending: Whether to follow what is popular now even if that does not seem to pay.
        holdout: Whether to validate on the log's last stretch of "time", or on each "user"'s last events. By default it
            is "time", if enough users come back.
        features: The attributes to learn from, among which "title" counts, or "none". By default they are those that
            help.
        ignore_features: Attributes never to learn from, such as a stock level.
        text_model: A sentence model that turns the titles into the items' features, as a Hugging Face id or a folder.
        with_ids: Whether items that have text or given vectors also learn a vector of their own.
        word_vectors: A file of GloVe vectors, for HieRec's preset "paper".
        entity_vectors: A file of entities' vectors, for that preset. By default it is MIND's `entity_embedding.vec`.
        settings: Changes to the model's settings, such as `{"steps": 500}`. On the command line this is `--set`.
        seed: Where the random numbers start. The same seed gives the same model.
        device: "cpu", "cuda", or "auto" for a GPU where there is one.

    Returns:
        The model, ready to recommend.
    """
    keywords = Keywords(locals())
    raise_if_shadowed("export", "triton_repo")
    check_triton_name()

    from export.bundling import export_bundle
    from triton_repo.repository import REPOSITORY, write_repository

    listener = choose_listener()
    folder = Path(out or _scratch().name)
    earlier_run = None if earlier is None else run_folder(earlier)
    with flags_as_keywords():
        source = keywords.source()
        recipe = keywords.recipe()
        REPOSITORY.check_target(folder / "triton")
        training.fit(source, recipe, folder / "run", earlier_run, listener)
        if out is None:
            folder = _move_run_aside(folder)
        with listener.advancing("Indexing items") as advance:
            export_bundle(training.Run.load(folder / "run"), folder / "bundle", advance=advance)
        recommender = load(folder, device=device, store=store)
        if out is None:
            tie_to(recommender, folder)
        else:
            write_repository(folder / "bundle", folder / "triton")
    return recommender


def load(path: Location = "artifacts", *, device: Device = "auto", store: Location | None = None) -> Recommender:
    """Open a model that was fitted earlier. This needs no torch.

    Args:
        path: The `out` of a fit, or a bundle.
        device: "cpu", "cuda", or "auto" for a GPU where there is one.
        store: A SQLite file, a Redis URL, or "none". By default it is `$POLYREC_STORE`, or else `store.sqlite` beside
            the bundle.

    Returns:
        The model, ready to recommend.
    """
    return Recommender.load(bundle_folder(path), device=device, store=store)


def bundle_folder(model: Location | Recommender) -> Path:
    """The bundle of a `model`, which is a recommender, the `out` of a fit, or that bundle itself."""
    if isinstance(model, Recommender):
        return model.folder
    return _subfolder_or_itself(Path(model), "bundle")


def run_folder(model: Location | Recommender) -> Path:
    """The run of a `model`, which is a recommender, the `out` of a fit, or that run itself."""
    if isinstance(model, Recommender):
        return model.folder.with_name("run")
    return _subfolder_or_itself(Path(model), "run")


def _subfolder_or_itself(folder: Path, name: str) -> Path:
    return folder / name if (folder / name).is_dir() else folder


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Where a fit without `out` works. A process has one such folder, so that a fit finds an interrupted one's work."""
    return tempfile.TemporaryDirectory(prefix="polyrec-", ignore_cleanup_errors=True)


def _move_run_aside(scratch: Path) -> Path:
    """Move a finished run into a new folder, which is returned, so that the next fit does not replace it."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (scratch / "run").rename(folder / "run")
    return folder
