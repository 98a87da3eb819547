"""`retrieval-server`. Heavy imports wait inside the command, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from retrieval.errors import ServerError
from retrieval.query import Device
from retrieval.store.opening import USUAL_STORE, absolute, locate, note_store_of
from retrieval.support.console import make_app, run_app, say

app = make_app()


def _port(summary: str, show_default: str | bool = True) -> Any:
    """A flag for a port. Its range leaves room for the ports on either side of gRPC's, which are the defaults."""
    return Option(min=2, max=65_534, metavar="PORT", help=summary, show_default=show_default)


@app.callback(invoke_without_command=True)
def serve(
    context: Context,
    bundle: Annotated[
        Path,
        Option(
            metavar="DIR",
            help="The folder of the bundle to serve. If another was deployed to this server "
            "since the folder last changed, that one is served.",
        ),
    ] = Path("artifacts/bundle"),
    store: Annotated[
        str | None,
        Option(
            "--store",
            metavar="STORE",
            help="The store of new events and item changes to read: a SQLite file, a Redis URL or `none`.",
            show_default=USUAL_STORE,
        ),
    ] = None,
    host: Annotated[
        str, Option(help="The IPv4 address to listen on. Give 0.0.0.0 for all of this machine's.")
    ] = "127.0.0.1",
    grpc_port: Annotated[int, _port("The port for gRPC, which `retrieval-client --triton` connects to.")] = 8001,
    http_port: Annotated[
        int | None, _port("The port for Triton's HTTP API and its health checks.", show_default="--grpc-port − 1")
    ] = None,
    metrics_port: Annotated[
        int | None, _port("The port that Prometheus reads metrics from.", show_default="--grpc-port + 1")
    ] = None,
    device: Annotated[
        Device, Option(help="Where the networks run. `auto` uses a GPU if one works, and otherwise the CPU.")
    ] = "auto",
    layout: Annotated[
        Literal["auto", "fused", "split"],
        Option(
            help="How a query is divided among Triton's models: `fused` runs it as one step, "
            "and `split` as five, of which two are the networks. `auto` splits on a GPU or with --triton-out."
        ),
    ] = "auto",
    workers: Annotated[
        int | None,
        Option(
            min=1,
            max=256,
            help="How many processes run each of Triton's Python steps.",
            show_default="one for each core; 2 for --triton-out",
        ),
    ] = None,
    tls_cert: Annotated[
        Path | None,
        Option(metavar="FILE", help="A PEM certificate with which to serve gRPC over TLS. It needs --tls-key."),
    ] = None,
    tls_key: Annotated[
        Path | None, Option(metavar="FILE", help="The unencrypted private key of --tls-cert, as a PEM file.")
    ] = None,
    no_deploy: Annotated[
        bool, Option("--no-deploy", help="Turn Triton's model control off, so that `deploy` cannot change the bundle.")
    ] = False,
    triton_out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Write the bundle's model repository to this folder for a container, and start no server.",
        ),
    ] = None,
) -> None:
    """Serve a bundle on NVIDIA Triton, without Docker. Ctrl-C stops it."""
    if context.invoked_subcommand:
        # Typer calls this function before `deploy` too, and then no server is to start.
        if sys.argv[1] != context.invoked_subcommand:
            raise ServerError("Flags before `deploy` have no effect. Write: deploy BUNDLE --grpc-port PORT.")
        return
    from retrieval.model.networks import cores, gpu_present
    from retrieval.support.files import check_apart
    from triton_repo.repository import EXPORTED_WORKERS, Layout, write_repository

    if triton_out is not None:
        check_apart({"--bundle": bundle, "--triton-out": triton_out})
        exported_layout = Layout(fused=layout == "fused", workers=workers or EXPORTED_WORKERS)
        write_repository(bundle, triton_out, exported_layout)
        say(f"Wrote {triton_out}")
        return
    from triton_repo.environment import check_platform
    from triton_repo.running import run_server
    from triton_repo.server import Listening, check_device

    check_platform()
    listening = Listening(
        host=host,
        grpc=grpc_port,
        http=http_port or grpc_port - 1,
        metrics=metrics_port or grpc_port + 1,
        cert=tls_cert,
        key=tls_key,
    )
    listening.check()
    check_device(device)
    on_gpu = device != "cpu" and gpu_present()
    fused = layout == "fused" or (layout == "auto" and not on_gpu)
    location = absolute(locate(store, bundle))
    # The server works from a copy of the bundle, so the store is noted in the user's own folder here.
    note_store_of(bundle, location)
    run_server(
        bundle,
        store=location,
        listening=listening,
        layout=Layout(fused=fused, workers=workers or cores()),
        device=device,
        deployable=not no_deploy,
    )


@app.command()
def deploy(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="The folder of the bundle to serve from now on.")],
    grpc_port: Annotated[
        int, _port("The gRPC port of the server to deploy to, which must run on this machine.")
    ] = 8001,
) -> None:
    """Verify a bundle, warm it up and swap it into a running server. To roll back, deploy the earlier bundle."""
    from triton_repo.control import home_of
    from triton_repo.deploy import deploy

    old, new = deploy(bundle, home_of(grpc_port))
    if new == old:
        say(f"Bundle {new} is serving already")
    else:
        say(f"Deployed {bundle}: bundle {new} has replaced {old}")


def main() -> None:
    """Run `retrieval-server`."""
    run_app(app)


if __name__ == "__main__":
    main()
