"""`refresh` and `rollback`, as the commands and `polyrec` call them.

Both work on a folder that holds the live `run` and `bundle`, which is called its *home*. A *generation* is a numbered
copy of a run and its bundle that is kept there, so that a rollback can return to it. To *prune* the store is to remove
the events that the bundles hold already.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import structs

from export.bundling import export_bundle
from export.nightly.switching import Home, Identity, identity_of, take_home
from retrieval.errors import ArtifactError, DataError, PolyrecError, StoreError
from retrieval.live import prune
from retrieval.model.formats import load_bundle
from retrieval.model.formats.generations import generations_in, kept_bundles
from retrieval.query import Device
from retrieval.store.changing import handed_over_at
from retrieval.store.opening import NO_STORE, Location, locate, note_store_of, open_backend
from retrieval.tables import Rows
from training.listening import Listener
from training.nightly.outcome import Refresh, RejectedError, Rollback
from training.nightly.refitting import refit_tonight
from training.run import Run


def refresh(
    folder: Path,
    *,
    tables: Mapping[str, Rows | None],
    store: Location | None,
    keep: int,
    triton_ports: Sequence[int],
    device: Device,
    listener: Listener,
) -> Refresh:
    """Refit the model in `folder`, and make it live unless it is worse. Then prune the store.

    `tables` has the log and the other tables to refit on, by name, and None for one that was not given. `store` is
    where the store is, if not in the usual place. `keep` is how many generations stay, the live one included.
    `triton_ports` are the gRPC ports of further servers to switch. The refit runs on `device`, and `listener` hears of
    the progress.
    """
    if keep < 1:
        raise DataError("--keep counts the live bundle too, so it is at least 1.", field="keep")
    with take_home(folder, triton_ports) as home:
        location = locate(store, folder / "bundle")
        previous = identity_of(folder)
        named_tables = {name: rows for name, rows in tables.items() if rows is not None}
        try:
            tonight = refit_tonight(folder, location, named_tables, device, listener)
        except RejectedError as error:
            return Refresh(status="rejected", reason=str(error), bundle=previous.bundle, comparison=error.comparison)
        if tonight.run is None:
            reason = "There are no new events."
            if tonight.new_events > 0:
                reason = "The new events are too few to judge a model by. They wait for the next refresh."
            return Refresh(status="unchanged", reason=reason, bundle=previous.bundle, new_events=tonight.new_events)

        draft = home.scratch / "tonight"
        tonight.run.save(draft / "run")
        with listener.advancing("Indexing items") as advance:
            export_bundle(Run.load(draft / "run"), draft / "bundle", advance=advance)
        if identity_of(folder) != previous:
            raise ArtifactError(f"A fit or an export has changed {folder} meanwhile. Refresh it again.")
        refreshed = Refresh(
            status="refreshed",
            reason="Tonight's model is no worse than the live one and the simple rules.",
            bundle=identity_of(draft).bundle,
            previous=previous.bundle,
            new_events=tonight.new_events,
            comparison=tonight.comparison,
            triton_ports=home.switch_to_draft(draft),
        )
        try:
            return structs.replace(refreshed, pruned_events=_tidy(home, previous, location, keep))
        except (PolyrecError, OSError, KeyboardInterrupt) as error:
            why = str(error) or "It was interrupted."
            return structs.replace(refreshed, warnings=[f"The store was not wholly pruned. {why}"])


def rollback(folder: Path, *, to: str | None, store: Location | None, triton_ports: Sequence[int]) -> Rollback:
    """Make a kept bundle and its run live again.

    `to` is that bundle's id, or None for the one before the live one. `store` is where the store is, if not in the
    usual place, and `triton_ports` are the gRPC ports of further servers to switch.
    """
    with take_home(folder, triton_ports) as home:
        location = locate(store, folder / "bundle")
        previous = identity_of(folder)
        generation = _previous_generation(home) if to is None else _generation_of(folder, to)
        _check_not_pruned(generation, location)
        ports = home.switch_to(generation)
        note_store_of(folder / "bundle", location)
        return Rollback(bundle=identity_of(folder).bundle, previous=previous.bundle, triton_ports=ports)


def _tidy(home: Home, previous: Identity, location: str, keep: int) -> int:
    """Drop the oldest generations, and prune the store of the events that every kept bundle has.

    Returns how many events were pruned.
    """
    note_store_of(home.folder / "bundle", location)
    home.drop_generations(previous, keep)
    if location == NO_STORE:
        return 0
    # The newest generation is a copy of the live one, since a refresh has just made it.
    *earlier, live = kept_bundles(home.folder)
    return prune(open_backend(location), live, in_bundle=True, older_than=None, kept=earlier).events


def _previous_generation(home: Home) -> Path:
    """The newest generation from before the live one that holds another bundle."""
    generations = generations_in(home.folder)
    live_generation = home.live_generation()
    if live_generation is not None:
        generations = generations[: generations.index(live_generation)]
    live_bundle = identity_of(home.folder).bundle
    earlier = [folder for folder in generations if identity_of(folder).bundle != live_bundle]
    if not earlier:
        raise ArtifactError(f"{home.folder} keeps no bundle from before the live one, so there is none to return to.")
    return earlier[-1]


def _generation_of(folder: Path, bundle_id: str) -> Path:
    by_bundle = {identity_of(generation).bundle: generation for generation in generations_in(folder)}
    if bundle_id not in by_bundle:
        kept = ", ".join(by_bundle) or "none"
        raise ArtifactError(f"{folder} keeps no bundle {bundle_id!r:.40}. Oldest first, it has: {kept}.", field="to")
    return by_bundle[bundle_id]


def _check_not_pruned(generation: Path, location: str) -> None:
    """Refuse a generation that lacks events which the store has dropped.

    That happens after a prune that was given a bundle from elsewhere, and so knew nothing of the generations.
    """
    bundle = load_bundle(generation / "bundle", searchable=False)
    if location == NO_STORE:
        return
    store_read = bundle.histories.store_read
    # The bundle has the store's events up to the first of these times. Those up to the second may have been pruned.
    read_until = 0 if store_read is None else store_read.time
    pruned_until = handed_over_at(open_backend(location)) or 0
    if pruned_until > read_until:
        raise StoreError(f"The store was pruned of events that bundle {bundle.id} lacks. Return to a later one.")
