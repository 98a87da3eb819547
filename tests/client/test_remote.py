import asyncio
import pickle
import socket

import pandas as pd
import psutil
import pytest

from client import AsyncClient, Client
from retrieval import PolyrecError
from tests import servers
from tests.commands import attempt, refusal, run


@pytest.fixture(scope="module")
def at(server):
    return servers.address(server("default"))


@pytest.mark.parametrize("steps", [False, True])
def test_the_asyncio_twin(at, bundle, recommender, steps):
    async def ask():
        async with AsyncClient(at, bundle=bundle if steps else None, timeout=60) as client:
            with pytest.raises(PolyrecError, match="`k`"):
                await client.recommend(1, k=0)
            assert servers.layout(await client.rows(7, rows=3)) == servers.layout(recommender.rows(7, rows=3))
            return await asyncio.gather(*(client.recommend(user, k=5) for user in range(20)))

    expected = [[item.item for item in recommender.recommend(user, k=5).items] for user in range(20)]
    assert [[item.item for item in answer.items] for answer in asyncio.run(ask())] == expected


def test_a_client_with_a_bundle_reads_a_frame_as_that_bundle_does(at, bundle, recommender):
    frame = pd.DataFrame({"item": ["jazz-1", "baking-2"], "action": ["view", "hide"]})
    with Client(at, bundle=bundle, timeout=60) as client:
        assert servers.ids(client.recommend(history=frame, k=5)) == servers.ids(
            recommender.recommend(history=frame, k=5)
        )


@pytest.mark.parametrize("steps", [False, True])
def test_a_pickled_client_connects_again(at, bundle, recommender, steps):
    with Client(at, bundle=bundle if steps else None, timeout=60) as client:
        pickled = pickle.dumps(client)
    with pickle.loads(pickled) as client:
        assert servers.ids(client.recommend(7, k=5)) == servers.ids(recommender.recommend(7, k=5))


def test_a_server_with_another_bundle_is_refused(at, made):
    flags = ["--triton", at, "--bundle", made("paper").bundle]
    assert "holds bundle" in refusal("retrieval-client", "query", "--user", 1, *flags)
    assert "holds bundle" in attempt("retrieval-client", "doctor", *flags).out


def test_a_server_that_is_down():
    at = f"127.0.0.1:{servers.free_ports(1)[0]}"
    assert f"Cannot reach Triton at {at}" in refusal("retrieval-client", "query", "--user", 1, "--triton", at)


@pytest.mark.parametrize("steps", [False, True])
def test_a_server_that_never_answers(bundle, steps):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        at = f"127.0.0.1:{silent.getsockname()[1]}"
        client = Client(at, bundle=bundle if steps else None, timeout=0.2)
        with client, pytest.raises(PolyrecError, match=r"did not answer within 0\.2 s"):
            client.recommend(1)


def test_a_host_that_stops_acknowledging_is_given_up_within_seconds():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        with Client(f"127.0.0.1:{port}", timeout=0.2) as client:
            with pytest.raises(PolyrecError):
                client.recommend(1)
            (own,) = (own for own in psutil.Process().net_connections() if own.raddr and own.raddr.port == port)
            with socket.fromfd(own.fd, own.family, own.type) as connection:
                assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 10_000


def test_a_server_without_the_models(tmp_path):
    with servers.triton(tmp_path) as empty:
        assert "still loading" in refusal("retrieval-client", "query", "--user", 1, "--triton", servers.address(empty))


def test_batch_needs_no_files_but_the_users(at, bundle, tmp_path):
    (tmp_path / "users").write_text("\n".join(map(str, range(100))))
    flags = ["batch", "-k", 3, "--users", tmp_path / "users", "--out"]
    run("retrieval-client", *flags, tmp_path / "here", "--bundle", bundle)
    run("retrieval-client", *flags, tmp_path / "there", "--triton", at)
    here, there = ([row.split(",")[:3] for row in (tmp_path / name).read_text().split()] for name in ("here", "there"))
    assert here == there


def test_bench_and_doctor_cover_all_three_paths(at, bundle):
    flags, paths = ["--triton", at, "--bundle", bundle, "--json"], ["in process", "ensemble", "steps"]
    assert list(run("retrieval-client", "bench", "--queries", 20, *flags).json["paths"]) == paths
    assert [finding["check"] for finding in run("retrieval-client", "doctor", *flags).json["findings"]][-3:] == paths
    assert list(run("retrieval-client", "bench", "--queries", 20, "--triton", at, "--json").json["paths"]) == [
        "ensemble"
    ]
