import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from client import Client
from retrieval import PolyrecError, Recommender, Store
from retrieval.model.formats import BUNDLE, Contents
from tests import shop, stores
from tests.commands import refusal, run
from tests.servers import free_ports, ids, started
from triton_repo.control import Control, controlling, home_of, ports_serving


def unloadable(bundle, copy):
    """A bundle whose checksums match, and whose index fails only when Triton loads it."""
    shutil.copytree(bundle, copy)
    with BUNDLE.reading(copy, Contents) as (_, contents):
        (copy / "items.hnsw").write_bytes(b"\0" * 20)
    BUNDLE.seal(copy, contents)
    return copy


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with stores.Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def port(bundle, redis):
    with started(bundle, "--store", redis.location) as (_, port, _):
        yield port


def test_swaps_under_traffic_fail_no_request_and_mix_none(made, port, tmp_path):
    first, second = made("default").bundle, made("shop").bundle
    answers = [Recommender.load(bundle).recommend("1", k=5) for bundle in (first, second)]
    expected, done = {answer.bundle: ids(answer) for answer in answers}, Event()
    damaged = shutil.copytree(second, tmp_path / "damaged")
    (damaged / "encoder.onnx").write_bytes(b"")

    def ask(client):
        seen = Counter()
        while not done.wait(0.1):
            answer = client.recommend("1", k=5)
            seen[answer.bundle, ids(answer) == expected[answer.bundle]] += 1
        return seen

    with Client(f"127.0.0.1:{port}", timeout=60) as client, ThreadPoolExecutor(8) as pool:
        callers = [pool.submit(ask, client) for _ in range(8)]
        try:
            assert "has replaced" in run("retrieval-server", "deploy", second, "--grpc-port", port).out
            assert "damaged" in refusal("retrieval-server", "deploy", damaged, "--grpc-port", port)
            assert "still serves" in refusal(
                "retrieval-server", "deploy", unloadable(first, tmp_path / "b"), "--grpc-port", port
            )
            assert client.recommend("1").bundle == answers[1].bundle
            run("retrieval-server", "deploy", first, "--grpc-port", port)
            assert "already" in run("retrieval-server", "deploy", first, "--grpc-port", port).out
            assert client.recommend("1").bundle == answers[0].bundle
        finally:
            done.set()
        assert set(sum((caller.result() for caller in callers), Counter())) == {(name, True) for name in expected}
    with controlling(home_of(port)) as control:
        assert len(control.loaded()) == len(list((home_of(port) / "models").iterdir())) == 4


def test_model_control_needs_the_key(port):
    with controlling(home_of(port)) as control, pytest.raises(PolyrecError, match="restricted"):
        Control(control.host, control.port, "guess").ask("repository/models/polyrec/unload", {})
    assert home_of(port).stat().st_mode & 0o77 == 0


def test_replicas_share_one_redis(made, bundle, port, redis, tmp_path, monkeypatch):
    monkeypatch.setattr("retrieval.store.in_redis.cache_folder", lambda: tmp_path)
    store, other = Store(redis.location), made("shop").bundle
    with (
        started(other, "--store", redis.location, "--no-deploy", "--layout=split") as (_, second, _),
        Client(f"127.0.0.1:{port}", timeout=60) as one,
        Client(f"127.0.0.1:{second}", timeout=60) as two,
        Client(f"127.0.0.1:{second}", timeout=60, bundle=other, store=redis.location) as steps,
    ):
        assert "--no-deploy" in refusal("retrieval-server", "deploy", bundle, "--grpc-port", second)
        store.record_many((f"new-{user}", "banking-55", shop.END + user) for user in range(300))
        store.withdraw([gone := shop.NEW_HIT])
        store.forget("2")
        for client, own in ((one, bundle), (two, other), (steps, other)):
            local = Recommender.load(own, store=redis.location)
            for user in ("new-1", "2"):
                assert ids(client.recommend(user)) == ids(local.recommend(user))
            assert (client.recommend("new-1").fallback, client.recommend("2").fallback) == (False, True)
        assert ids(two.recommend("stranger"))[0] == "banking-55"
        redis.stop()
        for answer in (client.recommend("3", k=1000) for client in (one, two, steps)):
            assert (answer.degraded, gone in ids(answer)) == (True, False)
        redis.start()


def test_a_rollback_switches_triton_which_sees_a_merge_at_once(made, bundle, port, redis, tmp_path, monkeypatch):
    monkeypatch.setattr("retrieval.store.in_redis.cache_folder", lambda: tmp_path)
    for kind, folder in {"default": tmp_path, "shop": tmp_path / "generations/1"}.items():
        shutil.copytree(made(kind).run, folder / "run")
        shutil.copytree(made(kind).bundle, folder / "bundle")
    assert (port in ports_serving(bundle), ports_serving(tmp_path / "bundle")) == (True, [])
    result = run("retrieval-train", "rollback", tmp_path, "--grpc-port", port, "--store=none", "--json").json
    with Client(f"127.0.0.1:{port}", timeout=60) as client:
        assert client.recommend("4").bundle == result["bundle"] == BUNDLE.identity(made("shop").bundle)
        expected = ids(client.recommend("4"))
        Store(redis.location).merge("4", "signed-in")
        assert ids(client.recommend("signed-in")) == expected


def test_without_a_server_nothing_is_deployed(bundle):
    assert "No retrieval-server" in refusal("retrieval-server", "deploy", bundle, "--grpc-port", *free_ports(1))
    assert "Flags before" in refusal("retrieval-server", "--grpc-port", 9001, "deploy", bundle)
