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


def _port(summary: str, **more: Any) -> Any:
    return Option(min=2, max=65_534, metavar="PORT", help=summary, **more)


@app.callback(invoke_without_command=True)
def serve(
    context: Context,
    bundle: Annotated[
        Path, Option(metavar="DIR", help="The bundle to serve, unless another was deployed since it last changed.")
    ] = Path("artifacts/bundle"),
    store: Annotated[
        str | None,
        Option("--store", metavar="STORE", help="A SQLite file, a Redis URL or `none`.", show_default=USUAL_STORE),
    ] = None,
    host: Annotated[str, Option(help="The IPv4 address to listen on; 0.0.0.0 is all of them.")] = "127.0.0.1",
    grpc_port: Annotated[int, _port("For `retrieval-client --triton`.")] = 8001,
    http_port: Annotated[int | None, _port("For curl and health checks.", show_default="gRPC's − 1")] = None,
    metrics_port: Annotated[int | None, _port("For Prometheus.", show_default="gRPC's + 1")] = None,
    device: Annotated[Device, Option(help="For the networks. `auto` takes a GPU where it works.")] = "auto",
    layout: Annotated[
        Literal["auto", "fused", "split"],
        Option(
            help="A query as one step, or as five with the networks apart. `auto` splits for a GPU or --triton-out."
        ),
    ] = "auto",
    workers: Annotated[
        int | None,
        Option(
            min=1, max=256, help="Processes for each Python step.", show_default="one for each core; 2 for --triton-out"
        ),
    ] = None,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="Serve gRPC over TLS, with this PEM file.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's private key.")] = None,
    no_deploy: Annotated[bool, Option("--no-deploy", help="Turn Triton's model control off.")] = False,
    triton_out: Annotated[
        Path | None, Option(metavar="DIR", help="Only write the bundle's model repository, for the container.")
    ] = None,
) -> None:
    """Serve a bundle on NVIDIA Triton, without Docker. Ctrl-C stops it."""
    if context.invoked_subcommand:
        if sys.argv[1] != context.invoked_subcommand:
            raise ServerError("Flags before `deploy` have no effect. Write: deploy BUNDLE --grpc-port PORT.")
        return
    from retrieval.model.networks import cores, gpu_present
    from retrieval.support.files import check_apart
    from triton_repo.repository import EXPORTED_WORKERS, Layout, write_repository

    if triton_out is not None:
        check_apart({"--bundle": bundle, "--triton-out": triton_out})
        write_repository(bundle, triton_out, Layout(fused=layout == "fused", workers=workers or EXPORTED_WORKERS))
        say(f"Wrote {triton_out}")
        return
    from triton_repo.environment import check_platform
    from triton_repo.running import run_server
    from triton_repo.server import Listening, check_device

    check_platform()
    listening = Listening(host, grpc_port, http_port or grpc_port - 1, metrics_port or grpc_port + 1, tls_cert, tls_key)
    listening.check()
    check_device(device)
    on_gpu = device != "cpu" and gpu_present()
    fused = layout == "fused" or (layout == "auto" and not on_gpu)
    location = absolute(locate(store, bundle))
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
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="The bundle to serve from now on.")],
    grpc_port: Annotated[int, _port("Of the server, which runs on this machine.")] = 8001,
) -> None:
    """Verify a bundle, warm it and swap it in under traffic. Deploying the earlier one is the rollback."""
    from triton_repo.control import home_of
    from triton_repo.deploy import deploy

    old, new = deploy(bundle, home_of(grpc_port))
    say(f"Bundle {new} is serving already" if new == old else f"Deployed {bundle}: bundle {new} has replaced {old}")


def main() -> None:
    run_app(app)


if __name__ == "__main__":
    main()
