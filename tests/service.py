"""`retrieval-client serve` as a process of its own, on a free port of this machine."""

import json
import os
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.commands import program

READ, WRITE = "read-0f3a9c", "write-77b1e4"
_WITHOUT_POSIX = """
import os, signal, sys, warnings
warnings.filterwarnings("ignore", "only soft file lock")  # On Windows, filelock has another way to lock.
sys.modules["fcntl"] = sys.modules["resource"] = None
del os.symlink, os.nice, os.getuid, signal.SIGHUP, signal.SIGUSR1
"""


@dataclass
class Reply:
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)


@dataclass
class Service:
    process: subprocess.Popen
    log: Path
    port: int = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def connect(self):
        return HTTPConnection("127.0.0.1", self.port, timeout=120)

    def ask(self, path, body=None, key=WRITE, headers=(), method=None):
        """A GET, or a POST of JSON or of bytes as they are."""
        headers = ({"Authorization": f"Bearer {key}"} if key else {}) | dict(headers)
        sent = json.dumps(body) if isinstance(body, dict) else body
        with closing(self.connect()) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, sent, headers)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())

    def post(self, route, **body):
        reply = self.ask(f"/v1/{route}", body)
        assert reply.status == 200, reply.text
        return reply.json

    def samples(self, name, **labels):
        families = text_string_to_metric_families(self.ask("/metrics").text)
        found = (sample for family in families for sample in family.samples)
        return [own for own in found if own.name == f"polyrec_{name}" and labels.items() <= own.labels.items()]

    def metric(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))

    def logged(self, start=""):
        lines = (json.loads(line) for line in self.log.read_text().split("\n")[:-1])
        return [line for line in lines if line["message"].startswith(start)]

    def helper(self):
        """That of a service with one worker. Its other child tracks multiprocessing's resources."""
        children = psutil.Process(self.process.pid).children()
        (helper,) = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        return helper

    def wait_for(self, happened):
        deadline = time.monotonic() + 300
        while not (result := happened()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)
        return result


@contextmanager
def serving(*flags, read=READ, write=WRITE, workers=1, variables=()):
    """Once every worker is ready. `variables` are added to its environment."""
    command = [program("retrieval-client"), "serve", "--port=0", f"--workers={workers}", *map(str, flags)]
    keys = {"POLYREC_READ_KEY": read, "POLYREC_WRITE_KEY": write, **dict(variables)}
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log, env=os.environ | keys) as process:
        service = Service(process, Path(log.name))
        try:
            service.wait_for(lambda: service.log.read_text().count("Ready at") == workers)
            service.port = int(service.logged("Ready")[0]["message"].rpartition(":")[2])
            service.wait_for(lambda: _listens(service))
            yield service
        finally:
            process.terminate()


def as_on_windows(folder):
    """Variables under which Python lacks what it lacks on Windows. They need a `folder` for a file."""
    (folder / "sitecustomize.py").write_text(_WITHOUT_POSIX)
    return {"PYTHONPATH": os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])}


def _listens(service):
    try:
        return service.ask("/healthz").status == 200
    except ConnectionRefusedError:
        return False
