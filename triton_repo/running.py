"""The life of a `retrieval-server`, from choosing its bundle to its last signal.

*Model control* is Triton's API for loading and unloading models, through which `deploy` swaps a bundle in. The server's
*home* is its private folder, which holds its model repository and tells `deploy` how to reach it.
"""

import signal
import sys
from contextlib import suppress
from pathlib import Path

from retrieval.errors import ServerError
from retrieval.query import Device
from retrieval.store.opening import describe
from retrieval.support.console import say
from triton_repo.control import new_control, own_home, publish
from triton_repo.deploy import MODELS
from triton_repo.environment import prepare
from triton_repo.last_deployed import forget_deployed, last_deployed
from triton_repo.repository import Layout, link_repository
from triton_repo.server import Listening, serving


def run_server(
    bundle: Path, *, store: str, listening: Listening, layout: Layout, device: Device, deployable: bool
) -> None:
    """Serve `bundle`, or the one that was deployed over it, until a signal says to stop.

    The steps are arranged as in `layout`, read `store`, and run the networks on `device`. Only a `deployable` server
    has model control.
    """
    _interrupt_on_signals()
    control = new_control(listening.http_host, listening.http, layout, bundle)
    key = control.key if deployable else None
    store_in_words = describe(store)
    with suppress(KeyboardInterrupt), own_home(listening.grpc) as home:
        deployed = last_deployed(bundle, home)
        identity = link_repository(deployed or bundle, home / MODELS, layout)
        environment = prepare(lambda folder: say(f"Setting up Triton in {folder}. This happens once.", stderr=True))
        with serving(environment, home / MODELS, listening, device, store, key) as process:
            if deployed is None:
                forget_deployed(home)  # Not earlier, so that a start that fails loses nothing.
            if deployable:
                publish(control, home)
            served = bundle if deployed is None else f"bundle {identity}, which was deployed over {bundle},"
            say(f"Ready: {served} on {_addresses(listening)}, with {store_in_words}")
            sys.stdout.flush()
            # This waits for as long as the server runs. A signal ends the wait with a `KeyboardInterrupt`, and no
            # error.
            raise ServerError(f"Triton stopped by itself, with status {process.wait()}. See its messages above.")


def _interrupt_on_signals() -> None:
    """Have each signal that asks to stop act as Ctrl-C does."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Leave nohup its effect.
        signal.signal(signal.SIGHUP, signal.default_int_handler)


def _addresses(listening: Listening) -> str:
    grpc = f"{listening.host}:{listening.grpc} (gRPC)"
    http = f"http://{listening.http_host}:{listening.http}"
    metrics = f"http://{listening.host}:{listening.metrics}/metrics"
    return f"{grpc}, {http} and {metrics}"
