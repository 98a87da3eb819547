"""The two images and their compose files, as far as they go without a Docker engine."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from client import Client
from retrieval import Recommender, Store, kernels
from retrieval.model.formats import BUNDLE, Contents
from tests import servers, service, stores
from tests.commands import run
from tests.environments import ROOT, build_http_image, clean_variables, docker_compose, http_image, instructions
from tests.servers import ids
from triton_repo.environment import prepare
from triton_repo.repository import CONTAINER, Layout, link_repository
from triton_repo.requirements import image_requirements
from triton_repo.server import LOOPBACK, Listening

NEW_ITEM = {"item": "jazz-new", "title": "Bebop piano quartet", "category": "jazz"}


def test_the_images_versions_are_the_packages():
    written = (CONTAINER / "requirements.txt").read_text()
    assert written == image_requirements(ROOT / "pyproject.toml"), "Run `make requirements`."


def test_triton_runs_on_the_images_packages_and_no_others():
    lines = (CONTAINER / "requirements.txt").read_text().splitlines()
    listed = {Requirement(line).name for line in lines if not line.startswith("#")}
    command = [prepare().folder / "bin/python", "-m", "pip", "list", "--not-required", "--format=json"]
    installed = {package["name"] for package in json.loads(subprocess.check_output(command, env=clean_variables()))}
    assert {name.removesuffix("-gpu") for name in installed} - {"pip", "setuptools"} <= listed


@contextmanager
def bind_mounted(folder):
    """A path that keeps to the folder itself and not to its name, as a bind mount does. It needs no privileges."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/{os.getpid()}/fd/{descriptor}/."
    finally:
        os.close(descriptor)


@contextmanager
def container(mount, scratch, store):
    """The image's command on the wheel's Triton, with `mount` as /models. Yields a client and Triton's process."""
    environment = prepare()
    at = Listening(LOOPBACK, *servers.free_ports(3))
    (command,) = instructions(CONTAINER / "Dockerfile", "CMD")
    command = command.replace("/tmp/served", str(scratch)).replace("/models", mount)
    backends = f"--backend-directory={environment.triton / 'backends'}"
    flags = shlex.join([backends, *at.flags(), "--allow-gpu-metrics=false", "--log-info=false"])
    variables = environment.variables() | {"POLYREC_STORE": store, "POLYREC_DEVICE": "cpu"}
    variables["PATH"] += f"{os.pathsep}{environment.triton / 'bin'}"
    with subprocess.Popen(f"{command} {flags}", shell=True, env=variables, start_new_session=True) as process:
        try:
            while not is_ready(servers.address(at)):
                assert process.poll() is None, "Triton stopped while it was starting."
                time.sleep(0.1)
            with Client(servers.address(at), timeout=120) as client:
                yield client, psutil.Process(process.pid)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def is_ready(address):
    with suppress(InferenceServerException), InferenceServerClient(address) as client:
        return client.is_server_ready()
    return False


def steps_that_loaded(library, triton):
    """Of the Python steps. Each is a process whose command line has the path of its model."""
    steps = set()
    for process in triton.children():
        if any(library in mapped.path for mapped in process.memory_maps()):
            command_line = " ".join(process.cmdline())
            steps |= {step for step in ("lookup", "clustering", "retrieve") if f"/{step}_" in command_line}
    return steps


def test_each_step_loads_only_what_it_uses(server):
    port_flag = f"--grpc-port={server('default').grpc}"
    running = [process for process in psutil.Process().children() if process.status() != psutil.STATUS_ZOMBIE]
    (triton,) = (process for process in running if port_flag in process.cmdline())
    assert steps_that_loaded("onnxruntime", triton) == set()  # Without a store, there is no new item to place.
    assert steps_that_loaded("hnswlib", triton) == {"retrieve"}


def assert_answers_as_in_process(client, recommender):
    query = {"history": [NEW_ITEM["item"], "jazz-2"], "include_seen": True, "k": 100}
    answer, expected = client.recommend(**query), recommender.recommend(**query)
    assert NEW_ITEM["item"] in ids(expected)
    assert (ids(answer), answer.bundle, answer.degraded) == (ids(expected), expected.bundle, False)


def test_the_container_takes_new_items_and_a_new_export(made, tmp_path):
    """MIP with a text model, and then HieRec, on Redis."""
    first, second = made("default-text").bundle, made("hierec").bundle
    repository = tmp_path / "triton"
    export = ["retrieval-server", "--triton-out", repository, "--workers=1", "--bundle"]
    run(*export, first)
    with stores.Redis(tmp_path) as redis, bind_mounted(repository) as mount:
        with container(mount, tmp_path / "served", redis.location) as (client, triton):
            run(*export, second)
            in_process = Recommender.load(first, store=redis.location)
            in_process.store.update_items([NEW_ITEM])
            assert_answers_as_in_process(client, in_process)
            assert "clustering" not in steps_that_loaded("onnxruntime", triton)
        with container(mount, tmp_path / "served", redis.location) as (client, _):
            assert_answers_as_in_process(client, Recommender.load(second, store=redis.location))


def test_a_new_item_that_cannot_be_placed_degrades_answers_and_stops_nothing(made, tmp_path):
    """The store has it before the server starts, and the bundle's tokenizer cannot be opened."""
    bundle = shutil.copytree(made("default-text").bundle, tmp_path / "bundle")
    with BUNDLE.reading(bundle, Contents) as (_, contents):
        next(bundle.rglob("tokenizer.json")).write_text("{}")
    BUNDLE.seal(bundle, contents)
    Store(tmp_path / "store").update_items([NEW_ITEM])
    link_repository(bundle, tmp_path / "models", Layout())
    with (
        servers.triton(tmp_path / "models", str(tmp_path / "store")) as at,
        Client(servers.address(at), timeout=120) as client,
    ):
        answer = client.recommend("7", k=5)
    assert (answer.degraded, len(answer.items)) == (True, 5)


def test_the_http_image_serves_a_text_model_with_a_new_item(made, tmp_path, monkeypatch):
    folder = http_image()
    build_http_image(folder)  # The code may have changed since its packages were installed.
    bundle, store = made("default-text").bundle, tmp_path / "store.sqlite"
    in_process = Recommender.load(bundle, store=store)
    in_process.store.update_items([NEW_ITEM])
    expected = ids(in_process.recommend(history=[NEW_ITEM["item"]], include_seen=True))
    # With the kernels that this process has compiled, it starts a minute sooner.
    kernels_folder = Path(kernels.top_k.stats.cache_path)
    (tmp_path / "numba/polyrec").mkdir(parents=True)
    for file in [*kernels_folder.glob("*.nb[ic]"), *Path(kernels.__file__).parents[1].rglob("*.nb[ic]")]:
        shutil.copy(file, tmp_path / "numba/polyrec")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "numba"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setattr(service, "program", lambda name: folder / "bin" / name)
    with service.serving("--bundle", bundle, "--store", store) as http:
        answer = http.post("recommend", history=[NEW_ITEM["item"]], include_seen=True)
        assert ([item["item"] for item in answer["items"]], answer["degraded"]) == (expected, False)
        assert [http.ask(path).status for path in ("/readyz", "/", "/docs")] == [200] * 3


@pytest.mark.parametrize("place", ["checkout", "repository"])
def test_compose_accepts_the_files(made, tmp_path, place):
    repository = shutil.copytree(made("default").triton, tmp_path / "artifacts/triton")
    shutil.copy(ROOT / "compose.yaml", tmp_path)

    def services(*flags):
        command = [docker_compose(), *flags, "config", "--format=json"]
        folder = tmp_path if place == "checkout" else repository
        return json.loads(subprocess.check_output(command, cwd=folder))["services"]

    assert set(services()) == {"gpu", "redis"}
    every = services("--profile=*")
    for name in ("gpu", "cpu"):
        assert every[name]["build"]["context"] == str(repository)
        assert mounts(every[name])["/models"] == str(repository)
    assert {port["host_ip"] for each in every.values() for port in each["ports"]} == {LOOPBACK}
    if place == "checkout":
        assert (ROOT / every["http"]["build"]["dockerfile"]).is_file()
        assert mounts(every["http"])["/artifacts"] == str(tmp_path / "artifacts")


def mounts(compose_service):
    return {volume["target"]: volume["source"] for volume in compose_service["volumes"]}
