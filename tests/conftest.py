import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from retrieval import Recommender
from retrieval.support.files import STORE_NOTE
from tests import planted, servers, shop, stores
from tests.commands import run
from training.recipe import TEXT_MODEL
from triton_repo.repository import Layout, link_repository

os.environ.pop("POLYREC_STORE", None)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@dataclass(frozen=True)
class Made:
    run: Path
    bundle: Path
    triton: Path


@contextmanager
def once(folder):
    """Whether this worker is the first to ask. The others wait for it."""
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        yield not (folder / "made").exists()
        (folder / "made").touch()


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "planted"
    with once(folder) as first:
        if first:
            planted.write_log(folder / "log.csv")
            planted.write_items(folder / "items.csv")
            planted.write_vectors(folder / "vectors.npz")
            shop.write(folder)
    return folder


@pytest.fixture(scope="session")
def made(files):
    """Fits and exports a kind of model on the planted log, the first time that it is asked for."""
    given = ["--item-vectors", files / "vectors.npz"]
    kinds = {
        "default": ["--set", "steps=200", "--set", "learning_rate=0.003", "--set", "patience=4"],
        "paper": ["--preset", "paper", "--set", "steps=60"],
        "default-vectors": [*given, "--with-ids", "--set", "steps=60"],
        "paper-vectors": [*given, "--preset", "paper", "--set", "steps=60"],
        "default-text": ["--text-model", TEXT_MODEL, "--with-ids", "--set", "steps=90"],
        "hierec": ["--model", "hierec", "--set", "steps=30"],
        "hierec-paper": ["--model", "hierec", "--preset", "paper", *planted.SMALL_HIEREC, "--set", "steps=60"],
        "shop": [*shop.FLAGS, "--repeats", "--trending", "--set", "steps=240", "--set", "check_every=120"],
    }

    @cache
    def make(kind):
        out = Made(*(files / kind / name for name in ("run", "bundle", "triton")))
        small = ["--set", "window=24", "--set", "batch=48", "--set", "check_every=30"]
        events, items = ("shop.csv", "products.csv") if kind == "shop" else ("log.csv", "items.csv")
        log = [files / events, "--items", files / items]
        with once(files / kind) as first:
            if first:
                run("retrieval-train", "fit", *log, *small, *kinds[kind], "--out", out.run)
                run("retrieval-export", "--run", out.run, "--out", out.bundle, *["--search=hnsw"] * (kind != "paper"))
                # Tests serve it with many stores, so it must keep no note of any, like a bundle that is read-only.
                (out.bundle / STORE_NOTE).mkdir()
                (out.bundle.parent / f".bundle{STORE_NOTE}").mkdir()
        return out

    return make


@pytest.fixture(scope="session")
def bundle(made):
    return made("default").bundle


@pytest.fixture(scope="session")
def recommender(bundle):
    return Recommender.load(bundle)


@pytest.fixture(scope="session")
def server(made, tmp_path_factory):
    """Starts Triton on a kind's bundle. The default's repository is the exported one, moved.

    That one has five steps, and so have the two others whose steps pass other tensors. The rest have one.
    """
    folder, running = tmp_path_factory.mktemp("served"), []

    @cache
    def start(kind):
        if kind == "default":
            repository = servers.moved(made(kind).triton, folder / kind)
        else:
            repository = folder / kind
            link_repository(made(kind).bundle, repository, Layout(fused=kind not in ("paper-vectors", "hierec")))
        running.append(ExitStack())
        return running[-1].enter_context(servers.triton(repository))

    yield start
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ExitStack.close, running))


@pytest.fixture(params=["sqlite", "redis"])
def backing(request, tmp_path, monkeypatch):
    """An empty store of each kind."""
    if request.param == "sqlite":
        yield stores.Sqlite(tmp_path)
        return
    monkeypatch.setattr("retrieval.store.in_redis.cache_folder", lambda: tmp_path)
    with stores.Redis(tmp_path) as redis:
        yield redis
