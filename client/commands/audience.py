"""`retrieval-client audience`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from client.commands.flags import DEFAULT_BUNDLE
from retrieval.store.opening import USUAL_STORE
from retrieval.support.console import Json, print_json, print_table, say, split_list


def audience(
    items: Annotated[list[str], Argument(metavar="ITEM…", help="The items' ids.")],
    k: Annotated[int, Option("-k", help="How many users.")] = 1000,
    bundle: Annotated[Path, Option(metavar="DIR", help="The bundle to read.")] = DEFAULT_BUNDLE,
    store: Annotated[
        str | None, Option("--store", metavar="STORE", help="A SQLite file or a Redis URL.", show_default=USUAL_STORE)
    ] = None,
    as_json: Json = False,
) -> None:
    """Find the users who are likeliest to choose any of some items soon, for a mailing or a launch."""
    from retrieval import Recommender

    found = Recommender.load(bundle, store=store).audience(split_list(items), k=k)
    if as_json:
        print_json(found)
        return
    print_table(["User", "Score"], ([member.user, f"{member.score:.3f}"] for member in found.users))
    if len(found.users) < k:
        say(f"Only {len(found.users):,} users are eligible.", style="dim")
