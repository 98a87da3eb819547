"""The commands that change a user in the store: `merge` and `forget`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from client.commands.store_flags import StoreFlags, ids_not_in, warn
from retrieval.support.console import Json, counted, grouped, print_json, say


@grouped
def merge(
    source: Annotated[str, Argument(metavar="GUEST", help="The id that the visitor had as a guest.")],
    into: Annotated[str, Argument(metavar="USER", help="The id that the visitor has signed in with.")],
    store_flags: StoreFlags,
    as_json: Json = False,
) -> None:
    """Join a guest's events to those of the user who has just signed in. It is safe to repeat."""
    store = store_flags.open()
    merged = store.merge(source, into)
    if as_json:
        print_json({"merged": merged})
    elif merged:
        say(f"Merged guest {source} into user {into} in {store}")
    else:
        say(f"{source} and {into} are one user already in {store}")


@grouped
def forget(
    user: Annotated[str, Argument(metavar="USER", help="The id of the user to forget.")],
    store_flags: StoreFlags,
    as_json: Json = False,
) -> None:
    """Erase a user's stored events, and hide their history in every bundle."""
    store = store_flags.open()
    erased = store.forget(user)
    if not erased:
        _warn_unless_in_bundle(user, store_flags.folder)
    if as_json:
        print_json({"erased": erased})
        return
    say(f"Forgot user {user}: erased {counted(erased, 'event')} from {store}")
    say("Their history in runs and bundles is hidden, and stays on disk until you replace those with `fit --store`.")


def _warn_unless_in_bundle(user: str, bundle: Path | None) -> None:
    """Warn if the `bundle` lacks a `user` whom the store lacked too, since the id has probably been mistyped."""
    if bundle is None:
        warn(f"The store had no user {user!r:.60}, and there is no --bundle to look in. Check the id.")
    elif ids_not_in(bundle, "users", [user]):
        warn(f"The store had no user {user!r:.60}, nor is there one in {bundle}. Check the id.")
