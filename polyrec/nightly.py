"""The nightly job from Python."""

from collections.abc import Sequence
from pathlib import Path

from polyrec.progress import listener
from polyrec_launch.shadowing import raise_if_shadowed
from retrieval.query import Device
from retrieval.tables import Place, Rows
from training.nightly.outcome import Refresh, Rollback
from training.triton_name import check_triton_name


def refresh(
    path: Place = "artifacts",
    *,
    log: Rows | None = None,
    items: Rows | None = None,
    item_vectors: Rows | None = None,
    users: Rows | None = None,
    store: Place | None = None,
    keep: int = 3,
    grpc_ports: Sequence[int] = (),
    device: Device = "auto",
) -> Refresh:
    """Refit on the log and the store, and switch the new model in if it is no worse than the live one.

    Args:
        path: The `out` of a fit, which holds `run` and `bundle`.
        log: The log to read in place of the run's own. A run that was fitted on a frame needs it.
        items: The same for the table of items.
        item_vectors: The same for their vectors.
        users: The same for the users' attributes.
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

    heard = listener()
    tables = {"log": log, "items": items, "item_vectors": item_vectors, "users": users}
    result = jobs.refresh(
        Path(path), tables=tables, store=store, keep=keep, triton_ports=grpc_ports, device=device, listener=heard
    )
    if result.status == "rejected":
        heard.warn(f"The refresh was rejected. {result.reason}")
    for warning in result.warnings:
        heard.warn(warning)
    return result


def rollback(
    path: Place = "artifacts", *, to: str | None = None, store: Place | None = None, grpc_ports: Sequence[int] = ()
) -> Rollback:
    """Return to a bundle that `refresh` has kept, and to its run. No event is lost.

    Args:
        path: As `refresh` takes it.
        to: The id of a kept bundle. By default it is the one before the live one.
        store: As `refresh` takes it.
        grpc_ports: As `refresh` takes them.

    Returns:
        The ids of the `bundle` that is live now, and of the `previous` one.
    """
    _check_packages()
    from export.nightly import jobs

    return jobs.rollback(Path(path), to=to, store=store, triton_ports=grpc_ports)


def _check_packages() -> None:
    raise_if_shadowed("export", "triton_repo")
    check_triton_name()
