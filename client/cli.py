"""`retrieval-client`. Heavy imports wait inside the commands, so that `--help` is quick."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

from msgspec import structs
from typer import Argument, Exit, Option

from client.commands import live, updates, upkeep
from client.commands.audience import audience
from client.commands.flags import DEFAULT_BUNDLE, Place, RowWishes, Wishes, conditions
from client.commands.serve import serve
from polyrec_launch.shadowing import exit_if_shadowed
from retrieval.errors import QueryError
from retrieval.query import Device
from retrieval.store.opening import USUAL_STORE, describe
from retrieval.support.console import Json, advancing, grouped, make_app, print_json, run_app, say, split_list

_OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = make_app("Get recommendations from a bundle, in process or from a Triton server.")

BundleFolder = Annotated[Path, Option(metavar="DIR", help="The bundle to read.")]
Encoding = Annotated[str, Option(metavar="NAME", help="Of text files.")]
User = Annotated[str | None, Option(metavar="ID", help="A user from the log.")]
Events = Annotated[
    list[str] | None, Option(metavar="ID[@TIME[/TYPE]],…", help="Items, oldest first, after the user's own.")
]
Signals = Annotated[bool, Option("--signals", help="Show what each signal adds to each item's score.")]


@app.command()
@grouped
def query(
    *,
    user: User = None,
    history: Events = None,
    wishes: Wishes,
    place: Place,
    as_json: Json = False,
    signals: Signals = False,
) -> None:
    """Recommend items for a user, a history or both, and show the interests behind them."""
    from client.commands.display import show_answer

    if user is None and history is None and not (wishes.about or wishes.context):
        raise QueryError("Say whom to recommend for: --user ID, --history ID,ID, --about ID or --context NAME=VALUE.")
    asked = structs.replace(wishes.query(user, history), signals=signals)
    engine = place.open()
    answer = engine.answer(asked)
    print_json(answer) if as_json else show_answer(answer, engine.where)
    if place.folder is not None and not as_json:
        say(f"Answered with {describe(place.location)}.", style="dim")


@app.command()
@grouped
def rows(
    *,
    user: User = None,
    history: Events = None,
    rows: Annotated[int, Option(help="How many rows, up to 50. One that cannot be filled is left out.")] = 4,
    per_row: Annotated[int, Option(help="How many items each row has, up to 200.")] = 10,
    wishes: RowWishes,
    place: Place,
    as_json: Json = False,
    signals: Signals = False,
) -> None:
    """Make a home page: rows of items under headings. Without a user or a history, it is a new visitor's."""
    from client.commands.display import show_rows

    asked = structs.replace(wishes.rows_query(user, history, rows, per_row), signals=signals)
    engine = place.open()
    page = engine.rows(asked)
    if as_json:
        print_json(page)
        return
    show_rows(page, engine.where)
    if place.folder is not None:
        say(f"Answered with {describe(place.location)}.", style="dim")


@app.command()
@grouped
def batch(
    *,
    out: Annotated[
        str, Option(metavar="FILE", help="CSV or .parquet, here or at s3://: user, item, rank, score, interest.")
    ],
    users: Annotated[str | None, Option(metavar="FILE", help="User ids, one on each line.", show_default="all")] = None,
    titles: Annotated[bool, Option("--titles", help="Add a column of titles.")] = False,
    reasons: Annotated[bool, Option("--reasons", help="Add each item's interest by name, and its reasons.")] = False,
    workers: Annotated[
        int | None, Option(min=1, help="Threads, or Ray's actors.", show_default="one for each core")
    ] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on Ray Data: `local`, `auto` or HOST:PORT.")] = None,
    wishes: Wishes,
    place: Place,
) -> None:
    """Recommend items for every user, into one file."""
    from client.batch.job import Job

    if ray is not None:  # Ray's workers import from the working directory, and it starts them again without end.
        exit_if_shadowed("retrieval", "client", searched_first=Path.cwd())
    job = Job(place, structs.replace(wishes.query(), reasons=reasons), titles, workers, ray)
    with advancing("Recommending") as advance:
        lines = job.run(users, out, advance)
    for line in lines:
        say(line, stderr=not out.startswith("s3://") and not Path(out).is_file())


@app.command()
def rank(
    behaviors: Annotated[Path, Option(metavar="FILE", help="MIND's behaviors.tsv, or its folder or zip.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the ranks.")] = Path("prediction.txt"),
    bundle: BundleFolder = DEFAULT_BUNDLE,
    device: Annotated[Device, Option(help="For the networks.")] = "auto",
    encoding: Encoding = "utf-8",
) -> None:
    """Order each impression's candidates, in MIND's submission format. New ones are read from news.tsv."""
    from client.commands.rank import open_ranking

    with advancing("Ranking") as advance:
        ranking = open_ranking(bundle, behaviors, device, encoding, advance)
        ranking.write(out, advance)
    for note in ranking.notes():
        say(note)
    say(f"Wrote {out} for {len(ranking.impressions):,} impressions ({ranking.engine.where})")


@app.command()
def add_items(
    file: Annotated[str, Argument(metavar="FILE", help="A table of items, as for `fit --items`, or news.tsv.")],
    item_vectors: Annotated[
        str | None, Option(metavar="FILE", help="Their features, if the model was fitted on given ones.")
    ] = None,
    bundle: BundleFolder = DEFAULT_BUNDLE,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write the new bundle.", show_default="in --bundle's place")
    ] = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Write a new bundle in which new items can be retrieved, without retraining."""
    from retrieval.building import new_items
    from retrieval.support.files import check_apart

    out = out or bundle
    if out.resolve() != bundle.resolve():
        check_apart({"--bundle": bundle, "--out": out})
    with advancing("Adding items") as advance:
        addition = new_items.add_items(bundle, file, item_vectors, out, encoding, advance)
    for note in addition.notes:
        say(note)
    known = f"; {addition.known:,} were there already, and are unchanged" if addition.known else ""
    say(f"Wrote {out} with {addition.added:,} new items{known}")


@app.command()
def similar(
    item: Annotated[str, Argument(metavar="ITEM", help="An item's id.")],
    k: Annotated[int, Option("-k", help="How many items.")] = 10,
    filter: Annotated[list[str] | None, Option(metavar="CONDITION", help="As for `query`. May be repeated.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="ID,…", help="Never these items.")] = None,
    show: Annotated[list[str] | None, Option(metavar="NAME,…", help="Attributes to give with each item.")] = None,
    bundle: BundleFolder = DEFAULT_BUNDLE,
    store: Annotated[
        str | None, Option("--store", metavar="STORE", help="For withdrawals.", show_default=USUAL_STORE)
    ] = None,
    as_json: Json = False,
) -> None:
    """Find the items nearest to one item."""
    from client.commands.display import show_items
    from retrieval import Recommender

    recommender = Recommender.load(bundle, device="cpu", store=store)
    items = recommender.similar(
        item, k=k, filter=conditions(filter), exclude=split_list(exclude), show=split_list(show)
    )
    print_json({"items": items}) if as_json else show_items(items)


@app.command()
@grouped
def bench(
    *,
    queries: Annotated[int, Option(min=10, help="How many to time, after a warm-up.")] = 1000,
    concurrency: Annotated[
        list[int] | None, Option(min=1, max=256, help="Callers at once. May be repeated.", show_default="1, 4, 16")
    ] = None,
    wishes: Wishes,
    place: Place,
    as_json: Json = False,
) -> None:
    """Time each step of a query, and measure throughput. With --bundle and --triton, on all three paths."""
    from client.commands.bench import measure, open_engines, sample_queries, show_bench

    template, engines = wishes.query(), open_engines(place)
    engine = engines[place.paths[-1]]
    result = measure(engines, sample_queries(engine, template), queries, concurrency or [1, 4, 16])
    print_json(result) if as_json else show_bench(result)


@app.command()
@grouped
def doctor(place: Place, as_json: Json = False) -> None:
    """Check the installation, the bundle, the store and the server, and that each path answers alike."""
    from client.commands.doctor import examine

    findings = list(examine(place))
    if as_json:
        print_json({"findings": findings})
    else:
        for finding in findings:
            say(
                f"{'ok' if finding.ok else 'FAILED':<8}{finding.check:<12}{finding.detail}",
                style=None if finding.ok else "red",
            )
    if not all(finding.ok for finding in findings):
        raise Exit(1)


app.command()(audience)
app.command()(serve)
for verb in (live.record, updates.update_items, live.withdraw, live.restore, live.merge, live.forget):
    app.command(rich_help_panel="Write to the store")(verb)
app.add_typer(upkeep.app, name="store", rich_help_panel="Write to the store")


def main() -> None:
    # Python's collector would go over the libraries' objects many times as they load, and once more at the end.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    run_app(app)


if __name__ == "__main__":
    main()
