"""`retrieval-client`. Heavy imports wait inside the commands, so that `--help` is quick.

`@grouped` spreads an argument that is a dataclass of flags, such as `ListFlags` or `Place`, into the command's own
flags. A `Place` says where a query runs: in this process, or in Triton.
"""

import atexit
import gc
from pathlib import Path
from typing import Annotated

from msgspec import structs
from typer import Argument, Exit, Option

from client.commands.flags import DEFAULT_BUNDLE, DEVICE_HELP, BundleFolder, Encoding, Place, StoreToRead
from client.commands.items import restore, update_items, withdraw
from client.commands.query_flags import EXCLUDE_HELP, FILTER_HELP, SHOW_HELP, ListFlags, QueryFlags, parse_conditions
from client.commands.record import record
from client.commands.serve import serve
from client.commands.store import app as store_app
from client.commands.users import forget, merge
from polyrec_launch.shadowing import exit_if_shadowed
from retrieval.errors import QueryError
from retrieval.query import Device
from retrieval.store.opening import describe
from retrieval.support.console import Json, advancing, grouped, make_app, print_json, run_app, say, split_list

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_STORE_PANEL = "Write to the store"

app = make_app("Get recommendations from a bundle, in process or from a Triton server.")

User = Annotated[str | None, Option(metavar="ID", help="Recommend for the user with this id in the log or the store.")]
Events = Annotated[
    list[str] | None,
    Option(
        metavar="ID[@TIME[/TYPE]],…",
        help="Recommend for this history of items, oldest first. Each may have a time and an event type, as in "
        "1001@2024-03-01/buy. With --user, they follow that user's own events.",
    ),
]
Signals = Annotated[bool, Option("--signals", help="Show what each signal adds to each item's score.")]


@app.command()
@grouped
def query(
    *,
    user: User = None,
    history: Events = None,
    options: ListFlags,
    place: Place,
    as_json: Json = False,
    signals: Signals = False,
) -> None:
    """Recommend items for a user, a history or both, and show the interests behind them."""
    from client.commands.display import show_answer

    if user is None and history is None and not (options.about or options.context):
        raise QueryError("Say whom to recommend for: --user ID, --history ID,ID, --about ID or --context NAME=VALUE.")
    list_query = structs.replace(options.query(user, history), signals=signals)
    engine = place.open()
    answer = engine.answer(list_query)
    if as_json:
        print_json(answer)
        return
    show_answer(answer, engine.where)
    _say_which_store(place)


@app.command()
@grouped
def rows(
    *,
    user: User = None,
    history: Events = None,
    rows: Annotated[int, Option(help="How many rows to make, up to 50. A row that cannot be filled is left out.")] = 4,
    per_row: Annotated[int, Option(help="How many items each row has, up to 200.")] = 10,
    options: QueryFlags,
    place: Place,
    as_json: Json = False,
    signals: Signals = False,
) -> None:
    """Make a home page: rows of items under headings. Without a user or a history, it is a new visitor's."""
    from client.commands.display import show_rows

    rows_query = structs.replace(options.rows_query(user, history, rows, per_row), signals=signals)
    engine = place.open()
    page = engine.rows(rows_query)
    if as_json:
        print_json(page)
        return
    show_rows(page, engine.where)
    _say_which_store(place)


def _say_which_store(place: Place) -> None:
    """Print which store was read, unless only the server knows that, as with --triton alone."""
    if place.folder is not None:
        say(f"Answered with {describe(place.location)}.", style="dim")


@app.command()
@grouped
def batch(
    *,
    out: Annotated[
        str,
        Option(
            metavar="FILE",
            help="The file to write, as a path or an s3:// URL. It is CSV unless its name ends in .parquet, and has "
            "the columns user, item, rank, score and interest.",
        ),
    ],
    users_file: Annotated[
        str | None,
        Option(
            "--users",
            metavar="FILE",
            help="Recommend only for the users in this file, which has one id on each line.",
            show_default="all",
        ),
    ] = None,
    titles: Annotated[bool, Option("--titles", help="Add a column of the items' titles.")] = False,
    reasons: Annotated[
        bool, Option("--reasons", help="Add the columns interest_name, because and reason, which explain each item.")
    ] = False,
    workers: Annotated[
        int | None,
        Option(
            min=1, help="How many threads to use, or with --ray, how many actors.", show_default="one for each core"
        ),
    ] = None,
    ray: Annotated[
        str | None,
        Option(
            metavar="ADDRESS",
            help="Run on Ray Data. `local` starts Ray on this machine, and `auto` or HOST:PORT joins a cluster.",
        ),
    ] = None,
    options: ListFlags,
    place: Place,
) -> None:
    """Recommend items for every user, and write them to one file."""
    from client.batch.job import Job

    if ray is not None:  # Ray's workers import from the working directory, and it starts them again without end.
        exit_if_shadowed("retrieval", "client", searched_first=Path.cwd())
    template = structs.replace(options.query(), reasons=reasons)
    job = Job(place, template, titles=titles, workers=workers, ray=ray)
    with advancing("Recommending") as advance:
        lines = job.run(users_file, out, advance)
    # The table may have gone to a pipe such as /dev/stdout, where these lines would be taken for a part of it.
    went_to_file = out.startswith("s3://") or Path(out).is_file()
    for line in lines:
        say(line, stderr=not went_to_file)


@app.command()
def rank(
    behaviors: Annotated[
        Path, Option(metavar="FILE", help="The impressions to rank: MIND's behaviors.tsv, or its folder or zip file.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The file to write the ranks to.")] = Path("prediction.txt"),
    bundle: BundleFolder = DEFAULT_BUNDLE,
    device: Annotated[Device, Option(help=DEVICE_HELP)] = "auto",
    encoding: Encoding = "utf-8",
) -> None:
    """Rank the candidates of each impression in a MIND data set, and write the ranks in MIND's submission format.

    Articles that are new to the bundle are read from the news.tsv beside the impressions.
    """
    from client.commands.rank import open_ranking

    with advancing("Ranking") as advance:
        ranking = open_ranking(bundle, behaviors, device=device, encoding=encoding, advance=advance)
        ranking.write(out, advance)
    for note in ranking.notes():
        say(note)
    say(f"Wrote {out} for {len(ranking.impressions):,} impressions ({ranking.engine.where})")


@app.command()
def add_items(
    file: Annotated[
        str,
        Argument(
            metavar="FILE",
            help="The new items: a table like that of `retrieval-train fit --items`, or MIND's news.tsv.",
        ),
    ],
    item_vectors: Annotated[
        str | None,
        Option(metavar="FILE", help="The new items' vectors, which a model that was fitted with --item-vectors needs."),
    ] = None,
    bundle: BundleFolder = DEFAULT_BUNDLE,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The folder to write the new bundle to.", show_default="in --bundle's place"),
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
    line = f"Wrote {out} with {addition.added:,} new items"
    if addition.known:
        line += f"; {addition.known:,} were there already, and are unchanged"
    say(line)


@app.command()
def similar(
    item: Annotated[str, Argument(metavar="ITEM", help="The id of the item to find others like.")],
    k: Annotated[int, Option("-k", help="How many items to list.")] = 10,
    filter: Annotated[list[str] | None, Option(metavar="CONDITION", help=FILTER_HELP)] = None,
    exclude: Annotated[list[str] | None, Option(metavar="ID,…", help=EXCLUDE_HELP)] = None,
    show: Annotated[list[str] | None, Option(metavar="NAME,…", help=SHOW_HELP)] = None,
    bundle: BundleFolder = DEFAULT_BUNDLE,
    store: StoreToRead = None,
    as_json: Json = False,
) -> None:
    """Find the items that are most like one item, by the cosine of their vectors."""
    from client.commands.display import show_items
    from retrieval import Recommender

    recommender = Recommender.load(bundle, device="cpu", store=store)
    nearest = recommender.similar(
        item, k=k, filter=parse_conditions(filter), exclude=split_list(exclude), show=split_list(show)
    )
    if as_json:
        print_json({"items": nearest})
    else:
        show_items(nearest)


@app.command()
@grouped
def bench(
    *,
    queries: Annotated[int, Option(min=10, help="How many queries to time, after a warm-up.")] = 1000,
    concurrency: Annotated[
        list[int] | None,
        Option(
            min=1,
            max=256,
            help="Measure throughput with this many callers at once. Repeat the flag to try several numbers.",
            show_default="1, 4, 16",
        ),
    ] = None,
    options: ListFlags,
    place: Place,
    as_json: Json = False,
) -> None:
    """Time each step of a query, and measure throughput.

    With both --bundle and --triton, it compares queries in process, wholly in Triton, and with only the networks there.
    """
    from client.commands.bench import measure, open_engines, sample_queries, show_bench

    template = options.query()
    engines = open_engines(place)
    sample = sample_queries(engines[place.chosen_path], template)
    figures = measure(engines, sample, count=queries, concurrencies=concurrency or [1, 4, 16])
    if as_json:
        print_json(figures)
    else:
        show_bench(figures)


@app.command()
@grouped
def doctor(place: Place, as_json: Json = False) -> None:
    """Check the installation, the bundle, the store and any Triton server.

    With both --bundle and --triton, it also checks that they give the same answer. It exits with 1 if a check fails.
    """
    from client.commands.doctor import examine, show_findings

    findings = list(examine(place))
    if as_json:
        print_json({"findings": findings})
    else:
        show_findings(findings)
    if not all(finding.ok for finding in findings):
        raise Exit(1)


@app.command()
def audience(
    items: Annotated[
        list[str], Argument(metavar="ITEM…", help="The ids of the items to find users for, between spaces or commas.")
    ],
    k: Annotated[int, Option("-k", help="How many users to list, at most.")] = 1000,
    bundle: BundleFolder = DEFAULT_BUNDLE,
    store: StoreToRead = None,
    as_json: Json = False,
) -> None:
    """Find the users who are likeliest to choose any of some items soon, for a mailing or a launch."""
    from client.commands.display import show_audience
    from retrieval import Recommender

    recommender = Recommender.load(bundle, store=store)
    likeliest = recommender.audience(split_list(items), k=k)
    if as_json:
        print_json(likeliest)
    else:
        show_audience(likeliest, k)


app.command()(serve)
for command in (record, update_items, withdraw, restore, merge, forget):
    app.command(rich_help_panel=_STORE_PANEL)(command)
app.add_typer(store_app, name="store", rich_help_panel=_STORE_PANEL)


def main() -> None:
    """Run the command that the arguments of this process name."""
    # Python's collector would go over the libraries' objects many times as they load, and once more at the end.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    run_app(app)


if __name__ == "__main__":
    main()
