"""`retrieval-server`. Heavy imports wait inside the command, so that `--help` is quick."""

import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from retrieval.console import make_app, run_app, say
from retrieval.errors import ServerError
from retrieval.query import Device

app = make_app()


def _port(summary: str, **more: Any) -> Any:
    return Option(min=2, max=65_534, metavar="PORT", help=summary, **more)


@app.command()
def serve(
    bundle: Annotated[Path, Option(metavar="DIR", help="The bundle to serve.")] = Path("artifacts/bundle"),
    host: Annotated[str, Option(help="The IPv4 address to listen on; 0.0.0.0 is all of them.")] = "127.0.0.1",
    grpc_port: Annotated[int, _port("For `retrieval-client --triton`.")] = 8001,
    http_port: Annotated[int | None, _port("For curl and health checks.", show_default="gRPC's − 1")] = None,
    metrics_port: Annotated[int | None, _port("For Prometheus.", show_default="gRPC's + 1")] = None,
    device: Annotated[Device, Option(help="For the networks. `auto` takes a GPU where it works.")] = "auto",
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="Serve gRPC over TLS, with this PEM file.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's private key.")] = None,
    triton_out: Annotated[
        Path | None, Option(metavar="DIR", help="Only write the bundle's model repository, for the container.")
    ] = None,
) -> None:
    """Serve a bundle on NVIDIA Triton, without Docker. Ctrl-C stops it."""
    from retrieval.storage.folders import check_apart
    from triton_repo.environment import prepare
    from triton_repo.repository import link_repository, write_repository
    from triton_repo.server import Listening, check_device, serving

    if triton_out is not None:
        check_apart({"--bundle": bundle, "--triton-out": triton_out})
        write_repository(bundle, triton_out)
        return say(f"Wrote {triton_out}")
    at = Listening(host, grpc_port, http_port or grpc_port - 1, metrics_port or grpc_port + 1, tls_cert, tls_key)
    at.check()
    check_device(device)
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if stop != signal.SIGHUP or signal.getsignal(stop) != signal.SIG_IGN:  # Leave nohup its effect.
            signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="polyrec-") as scratch:
        link_repository(bundle, Path(scratch))
        environment = prepare(lambda folder: say(f"Setting up Triton in {folder}. This happens once.", stderr=True))
        with serving(environment, Path(scratch), at, device) as process:
            say(
                f"Ready: {bundle} on {host}:{at.grpc} (gRPC), http://{at.http_host}:{at.http} "
                f"and http://{host}:{at.metrics}/metrics"
            )
            sys.stdout.flush()
            raise ServerError(f"Triton stopped by itself, with status {process.wait()}. See its messages above.")


def main() -> None:
    run_app(app)


if __name__ == "__main__":
    main()
