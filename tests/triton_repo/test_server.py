import signal
import socket

import psutil
import pytest
import trustme

from client import Client, Tls
from retrieval import PolyrecError
from retrieval.model.networks import gpu_present
from tests.commands import refusal, run
from tests.servers import port_flags, started
from triton_repo.control import home_of, own_home


def still_running(processes):
    alive = psutil.wait_procs(processes, timeout=20)[1]
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_it_answers_on_this_machine_alone_and_leaves_nothing_behind(bundle, recommender, stop):
    with started(bundle, "--workers=2") as (process, port, family), Client(f"127.0.0.1:{port}") as client:
        assert client.recommend(7, k=1).items[0].item == recommender.recommend(7, k=1).items[0].item
        hosts = [c.laddr.ip for c in family[0].net_connections() if c.status == psutil.CONN_LISTEN]
        assert [host.removeprefix("::ffff:") for host in hosts] == ["127.0.0.1"] * 3
        assert len(family) >= 5  # Triton, two workers and the two networks.
        process.send_signal(stop)
        assert process.wait(30) == (0 if stop == signal.SIGINT else -stop)
        assert not still_running(family)
        assert home_of(port).exists() == (stop == signal.SIGKILL)
        with own_home(port) as home:
            assert [path.name for path in home.iterdir()] == ["lock"]


def test_tls(bundle, tmp_path, monkeypatch):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    for name, pem in {
        "ca": authority.cert_pem,
        "cert": issued.cert_chain_pems[0],
        "key": issued.private_key_pem,
    }.items():
        pem.write_to_path(tmp_path / name)
    with started(bundle, "--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key") as (_, port, _):
        at = f"127.0.0.1:{port}"
        with Client(at, tls=Tls(ca=tmp_path / "ca"), bundle=bundle) as client:
            assert len(client.recommend(7, k=3).items) == 3
        assert run("retrieval-client", "query", "--user=7", "--triton", at, "--tls-ca", tmp_path / "ca", "--json").json
        for untrusting in (None, Tls()):
            with Client(at, tls=untrusting) as client, pytest.raises(PolyrecError, match="TLS"):
                client.recommend(7)
        monkeypatch.delenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", raising=False)  # It would win.
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca"))
        with Client(at, tls=Tls()) as trusting_the_system:
            assert len(trusting_the_system.recommend(7, k=3).items) == 3


def test_what_stops_it_starting_is_named(bundle, tmp_path):
    port, flags = port_flags()
    with socket.create_server(("127.0.0.1", port)):
        assert f"Port {port} is in use" in refusal("retrieval-server", "--bundle", bundle, *flags)
    assert "both" in refusal("retrieval-server", *flags, "--tls-cert", tmp_path / "cert")
    assert "PEM" in refusal("retrieval-server", *flags, "--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key")


@pytest.mark.skipif(gpu_present(), reason="there is a GPU")
def test_an_absent_gpu_is_named(bundle):
    assert "no GPU" in refusal("retrieval-server", "--bundle", bundle, *port_flags()[1], "--device=cuda")
