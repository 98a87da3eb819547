"""`retrieval-train refresh` and `rollback`. Heavy imports wait inside the commands, so that `--help` is quick."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Annotated, Any

from typer import Argument, Exit, Option

from polyrec_launch.shadowing import raise_if_shadowed
from retrieval.query import Device
from retrieval.store.opening import USUAL_STORE
from retrieval.support.console import Json, counted, print_json, say
from training.display import Printer
from training.nightly.outcome import BusyError, Refresh, Status
from training.triton_name import check_triton_name

# 130 is what a shell gives for Ctrl-C, and 2 is taken by a mistyped flag.
_EXIT_STATUS: dict[Status, int] = {
    "refreshed": 0,
    "unchanged": 0,
    "failed": 1,
    "rejected": 3,
    "busy": 4,
    "interrupted": 130,
}
_HOME = Path("artifacts")

Folder = Annotated[Path, Argument(metavar="[FOLDER]", help="The folder that holds the live `run` and `bundle`.")]
StoreFlag = Annotated[
    str | None,
    Option(
        "--store",
        metavar="STORE",
        help="The store of live events: a SQLite file, a Redis URL or `none`.",
        show_default=USUAL_STORE,
    ),
]
Ports = Annotated[
    list[int] | None,
    Option(
        "--grpc-port",
        metavar="PORT",
        help="Also switch the retrieval-server at this gRPC port, if it was started on another --bundle path.",
    ),
]


def _table(contents: str) -> Any:
    return Option(
        metavar="FILE", help=f"Read {contents} from this table, now and in later refreshes.", show_default="the run's"
    )


def refresh(
    folder: Folder = _HOME,
    *,
    log: Annotated[str | None, _table("the log of events")] = None,
    items: Annotated[str | None, _table("the items' titles and attributes")] = None,
    item_vectors: Annotated[str | None, _table("the items' vectors")] = None,
    users: Annotated[str | None, _table("the users' attributes")] = None,
    store: StoreFlag = None,
    keep: Annotated[int, Option(min=1, help="How many bundles to keep, the live one included.")] = 3,
    ports: Ports = None,
    device: Annotated[Device, Option(help="Where to train. `auto` takes a GPU when there is one.")] = "auto",
    as_json: Json = False,
) -> None:
    """Refit on the log and the store, and switch the new model in if it is no worse. It is made to run from cron.

    The exit status is 0 if it refreshed or had nothing to do, 3 if it rejected tonight's log or model, and 4 if
    another refresh or rollback is running.
    """
    tables = {"log": log, "items": items, "item_vectors": item_vectors, "users": users}
    failure = None
    with _interruptible() as signalled:
        try:
            _check_packages()
            from export.nightly import jobs

            listener = Printer(aside=True)
            result = jobs.refresh(
                folder,
                tables=tables,
                store=store,
                keep=keep,
                triton_ports=ports or [],
                device=device,
                listener=listener,
            )
        except BusyError as error:
            result = Refresh(status="busy", reason=str(error))
        except (Exception, KeyboardInterrupt) as error:
            failure = error
            result = Refresh(status="failed", reason=str(error))
    # A library that is interrupted may raise an error of its own, which says nothing of the log.
    if signalled.is_set() and result.status != "refreshed":
        result = Refresh(status="interrupted", reason="A signal stopped it before the switch.")
    elif failure is not None:
        if as_json:
            print_json(result)
        raise failure
    if as_json:
        print_json(result)
    else:
        _show(result)
    raise Exit(_EXIT_STATUS[result.status])


def rollback(
    folder: Folder = _HOME,
    *,
    to: Annotated[
        str | None,
        Option(
            metavar="ID", help="The id of the kept bundle to return to.", show_default="the one before the live one"
        ),
    ] = None,
    store: StoreFlag = None,
    ports: Ports = None,
    as_json: Json = False,
) -> None:
    """Return to a bundle that `refresh` has kept, and to its run. No event is lost."""
    _check_packages()
    from export.nightly import jobs

    with _interruptible():
        result = jobs.rollback(folder, to=to, store=store, triton_ports=ports or [])
    if as_json:
        print_json(result)
    else:
        _show_switch(result.bundle, result.previous, result.triton_ports)


def _check_packages() -> None:
    """Refuse to go on if a file of the user's would be imported in place of a package that is needed."""
    raise_if_shadowed("export", "triton_repo")
    check_triton_name()


@contextmanager
def _interruptible() -> Iterator[Event]:
    """Have a scheduler's SIGTERM act as Ctrl-C does, so that a switch under way is undone. Either sets the event."""
    signalled = Event()

    def interrupt(*_: object) -> None:
        if not signalled.is_set():  # A second signal must not cut the undoing short.
            signalled.set()
            raise KeyboardInterrupt

    earlier_handlers = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signalled
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


def _show(result: Refresh) -> None:
    comparison = result.comparison
    if comparison is not None:
        figures = "; ".join(f"{name}: {recall:.3f}" for name, recall in comparison.recall.items())
        say(f"{'Compared':<11}{comparison.metric} on the newest events of {comparison.users:,} users ({figures})")
    say(f"{result.status.capitalize():<10} {result.reason}")
    if result.bundle is not None and result.previous is not None:
        _show_switch(result.bundle, result.previous, result.triton_ports)
        say(f"{'Pruned':<11}{counted(result.pruned_events, 'event')} that every kept bundle has")
    for warning in result.warnings:
        say(f"Warning: {warning}", style="yellow", stderr=True)


def _show_switch(bundle: str, previous: str, triton_ports: list[int]) -> None:
    say(f"{'Switched':<11}from bundle {previous} to {bundle}")
    for port in triton_ports:
        say(f"{'':<11}also on Triton, at port {port}")
