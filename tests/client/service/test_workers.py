"""Starting, swapping bundles, losing a worker and stopping."""

import os
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psutil

from retrieval.model.formats import load_bundle
from tests.commands import program
from tests.servers import free_ports
from tests.service import as_on_windows, serving


@contextmanager
def calling(service):
    """Two callers, none of whose requests may fail."""
    stop = threading.Event()

    def call():
        while not stop.wait(0.02):
            assert len(service.post("recommend", user="7", k=5)["items"]) == 5

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(call) for _ in range(2)]
        try:
            yield
        finally:
            stop.set()
    for caller in callers:
        caller.result()


def test_the_life_of_a_service(made, tmp_path):
    folder, new = shutil.copytree(made("default").bundle, tmp_path / "bundle"), made("paper").bundle
    with serving("--bundle", folder, "--log-requests", read="", write="", workers=2) as service:
        assert "Writes are off" in service.ask("/v1/forget", {"user": "7"}).json["error"]
        hosts = {"localhost:8080": 200, "[::1]": 200, "localhost.example": 403, "127.0.0.1.example:80": 403}
        assert {host: service.ask("/v1/recommend", {}, None, {"Host": host}).status for host in hosts} == hosts
        cross = service.ask("/v1/recommend", {}, None, {"Origin": "https://shop.example"})
        assert "Access-Control-Allow-Origin" not in cross.headers

        def in_both(message):
            service.wait_for(lambda: len({line["worker"] for line in service.logged(message)}) == 2)

        with calling(service):
            for file in folder.rglob("*.npy"):  # In place, where a mapped file would take the process with it.
                os.truncate(file, 0)
            in_both("Kept the old bundle")
        assert "damaged" in service.logged("Kept")[0]["error"] and service.metric("refused_bundles_total") >= 2

        answered = service.metric("answers_total")
        worker = psutil.Process(service.logged("Ready")[0]["worker"])
        worker.kill()
        worker.wait(60)
        service.wait_for(lambda: len(service.logged("Ready")) == 3)
        assert service.metric("answers_total") == answered > 0

        with calling(service):
            shutil.rmtree(folder)
            shutil.copytree(new, folder)
            in_both("Took a new bundle")
        assert {service.post("recommend")["bundle"] for _ in range(8)} == {load_bundle(new).id}
        assert any(line.get("user") == "7" and line["answer"] for line in service.logged("Request"))

        with closing(service.connect()) as late:
            late.request("GET", "/healthz")
            late.getresponse().read()
            late.request("POST", "/v1/recommend", headers={"Content-Length": "2"})
            service.process.terminate()
            time.sleep(2.5)
            late.send(b"{}")
            assert late.getresponse().status == 200
        assert service.process.wait(60) == 0


def assert_all_ends_with_the_parent(service, temporary):
    family = psutil.Process(service.process.pid).children(recursive=True)
    service.process.kill()
    deadline = time.monotonic() + 120
    while any(map(is_running, family)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", service.port)) != 0
    assert not list(temporary.glob("polyrec-*"))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_workers_without_posix_outlast_a_cleaned_temporary_folder_and_not_their_parent(made, tmp_path):
    folder = shutil.copytree(made("default").bundle, tmp_path / "bundle")
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    variables = as_on_windows(tmp_path) | {"TMPDIR": str(temporary)}

    def clean():
        (scratch,) = temporary.glob("polyrec-*")
        shutil.rmtree(scratch.rename(tmp_path / "cleaned"))

    with serving("--bundle", folder, workers=2, variables=variables) as service:
        bundle_id = service.post("recommend")["bundle"]
        shutil.rmtree(folder)  # So that nothing can be copied from there again.
        clean()
        assert service.metric("answers_total") == 1
        service.post("items", items=[{"item": "new", "title": "Bebop piano", "category": "jazz"}])
        assert [item["item"] for item in service.post("recommend", user="7", allow=["new"])["items"]] == ["new"]

        clean()
        psutil.Process(service.logged("Ready")[0]["worker"]).kill()
        service.wait_for(lambda: len(service.logged("Ready")) == 3)
        assert service.logged("Ready")[2]["bundle"] == bundle_id and service.metric("answers_total") == 2

        clean()
        shutil.copytree(made("paper").bundle, folder)
        service.wait_for(lambda: len(service.logged("Took a new bundle")) == 2)
        served = {service.post("recommend", k=k)["bundle"] for k in (10, 10_000)}
        assert served == {load_bundle(folder).id}
        assert_all_ends_with_the_parent(service, temporary)


def test_a_helper_is_replaced_and_ends_with_a_lone_worker(tmp_path):
    (triton,) = free_ports(1)
    flags = ["--triton", f"127.0.0.1:{triton}", "--store", "none"]
    with serving(*flags, write="", variables={"TMPDIR": str(tmp_path)}) as service:
        helper = service.helper()
        helper.kill()
        service.wait_for(lambda: service.ask("/metrics").status == 200)
        assert service.helper() != helper
        assert_all_ends_with_the_parent(service, tmp_path)


def test_workers_without_a_bundle_end_in_one_line(tmp_path):
    command = [program("retrieval-client"), "serve", "--port=0", "--workers=2", "--bundle", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1) and "There is no bundle" in result.stderr


def test_without_triton_and_redis_it_is_alive_and_not_ready():
    triton, redis = free_ports(2)
    with serving("--triton", f"127.0.0.1:{triton}", "--store", f"redis://:secret@127.0.0.1:{redis}") as service:
        replies = [service.ask("/readyz"), service.ask("/v1/recommend", {}), service.ask("/v1/forget", {"user": "7"})]
        assert [(reply.status, reply.headers["Retry-After"]) for reply in replies] == [(503, "1")] * 3
        assert "secret" not in service.log.read_text() + replies[2].text
