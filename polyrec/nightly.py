"""The nightly job from Python."""

from collections.abc import Sequence
from pathlib import Path

from polyrec.keywords import Location, Table
from polyrec.progress import choose_listener
from polyrec_launch.shadowing import raise_if_shadowed
from retrieval.query import Device
from training.nightly.outcome import Refresh, Rollback
from training.triton_name import check_triton_name


def refresh(
    path: Location = "artifacts",
    *,
    log: Table | None = None,
    items: Table | None = None,
    item_vectors: Table | None = None,
    users: Table | None = None,
    store: Location | None = None,
    keep: int = 3,
    grpc_ports: Sequence[int] = (),
    device: Device = "auto",
) -> Refresh:
    """Refit on the log and the store, and switch the new model in if it is no worse than the live one.

    Args:
        path: The `out` of a fit, which holds `run` and `bundle`.
        log: The log to read in place of the run's own. A run that was fitted on a frame needs it.
        items: The table of items to read in place of the run's own.
        item_vectors: The items' vectors to read in place of the run's own.
        users: The table of users' attributes to read in place of the run's own.
        store: A file, a Redis URL or "none". By default it is $POLYREC_STORE, or store.sqlite in `path`.
        keep: How many bundles to keep for `rollback`, the live one included.
        grpc_ports: Triton servers on this machine to switch, beside those that were started on this bundle.
        device: Where to train. `auto` takes a GPU when there is one.

    Returns:
        Its `status` is `refreshed`, `unchanged` or `rejected`, and its `reason` says why. A rejection also warns.
        A recommender that was loaded earlier goes on with its own bundle, so load it again.
    """
    _check_packages()
    from export.nightly import jobs

    listener = choose_listener()
    tables = {"log": log, "items": items, "item_vectors": item_vectors, "users": users}
    result = jobs.refresh(
        Path(path), tables=tables, store=store, keep=keep, triton_ports=grpc_ports, device=device, listener=listener
    )
    if result.status == "rejected":
        listener.warn(f"The refresh was rejected. {result.reason}")
    for warning in result.warnings:
        listener.warn(warning)
    return result


def rollback(
    path: Location = "artifacts",
    *,
    to: str | None = None,
    store: Location | None = None,
    grpc_ports: Sequence[int] = (),
) -> Rollback:
    """Return to a bundle that `refresh` has kept, and to its run. No event is lost.

    Args:
        path: The folder that was refreshed.
        to: The id of a kept bundle. By default it is the one before the live one.
        store: A file, a Redis URL or "none". By default it is $POLYREC_STORE, or store.sqlite in `path`.
        grpc_ports: Triton servers on this machine to switch, beside those that were started on this bundle.

    Returns:
        The ids of the `bundle` that is live now, and of the `previous` one.
    """
    _check_packages()
    from export.nightly import jobs

    return jobs.rollback(Path(path), to=to, store=store, triton_ports=grpc_ports)


def _check_packages() -> None:
    raise_if_shadowed("export", "triton_repo")
    check_triton_name()
