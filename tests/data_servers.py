"""A real PostgreSQL and a real S3 server on free ports of this machine, and a connection to either that breaks."""

import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import adbc_driver_postgresql.dbapi
import pyarrow.fs

from tests.environments import minio
from tests.servers import free_ports
from triton_repo.server import LOOPBACK

PASSWORD = "s3cr/et@#?1"
"""With the characters that cut a URL."""
_PATIENCE = 60


@dataclass(frozen=True)
class Postgres:
    port: int

    def url(self, rows, password=PASSWORD, port=None):
        """`rows` is `table=…` or `query=…`."""
        login = f"ada:{password}" if password else "ada"
        return f"postgresql://{login}@{LOOPBACK}:{port or self.port}/postgres?{rows}"

    def connect(self):
        settings = f"host={LOOPBACK} port={self.port} user=ada password={PASSWORD} dbname=postgres"
        return adbc_driver_postgresql.dbapi.connect(settings, autocommit=True)

    def execute(self, *statements):
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    def create(self, name, arrow_table):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(name, arrow_table)


@dataclass(frozen=True)
class S3:
    port: int

    def variables(self, port=None):
        """With these, a client looks nowhere else for a server or for keys."""
        endpoint = f"http://{LOOPBACK}:{port or self.port}"
        return {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ACCESS_KEY_ID": "ada",
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_SESSION_TOKEN": "",
            "AWS_REGION": "us-east-1",
        }

    def client(self):
        return pyarrow.fs.S3FileSystem(
            access_key="ada",
            secret_key=PASSWORD,
            region="us-east-1",
            endpoint_override=f"http://{LOOPBACK}:{self.port}",
            allow_bucket_creation=True,
        )

    def put(self, key, content):
        with self.client().open_output_stream(key, compression=None) as stream:
            stream.write(content)

    def get(self, key):
        with self.client().open_input_stream(key, compression=None) as stream:
            return stream.read()


@contextmanager
def postgres():
    """Its one user is `ada`."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    account = "nobody" if os.geteuid() == 0 else None  # PostgreSQL will not run as root.
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory(prefix="polyrec-postgres-") as folder:
        Path(folder, "password").write_text(PASSWORD)
        if account is not None:
            shutil.chown(folder, account)
        setup = [initdb, "data", "--username=ada", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        subprocess.run([*setup, "--encoding=UTF8", "--no-locale"], cwd=folder, user=account, check=True)
        # Its own zone and style of dates must not show in what is read.
        settings = ["fsync=off", "unix_socket_directories=", "timezone=Asia/Tokyo", "datestyle=SQL,DMY"]
        command = [Path(initdb).with_name("postgres"), "-D", "data", "-h", LOOPBACK, "-p", str(port)]
        command += [f"--{setting}" for setting in settings]
        with _running(command, subprocess.Popen.terminate, cwd=folder, user=account):
            server = Postgres(port)
            _wait_until_done(lambda: server.execute("SELECT 1"))
            yield server


@contextmanager
def s3():
    """MinIO, with the bucket `shop`. The environment must have `AWS_EC2_METADATA_DISABLED` by now."""
    (port,) = free_ports(1)
    settings = {
        "MINIO_ROOT_USER": "ada",
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    with tempfile.TemporaryDirectory(prefix="polyrec-s3-") as folder:
        command = [minio(), "server", "data", f"--address={LOOPBACK}:{port}", "--certs-dir=certs", "--quiet"]
        with _running(command, subprocess.Popen.kill, cwd=folder, env=settings | {"HOME": folder}):
            server = S3(port)
            _wait_until_done(lambda: socket.create_connection((LOOPBACK, port)).close())
            _wait_until_done(lambda: server.client().create_dir("shop"))
            server.put("shop/ready", b"yes")
            yield server


@contextmanager
def breaking(port, after):
    """Yield a port that leads to this one, and ends each connection once it has carried `after` bytes either way."""

    def relay(client):
        with client, socket.create_connection((LOOPBACK, port)) as server, suppress(OSError):
            left = after
            while left > 0:
                sender = select.select([client, server], [], [])[0][0]
                data = sender.recv(min(left, 1 << 16))
                if not data:
                    return
                (server if sender is client else client).sendall(data)
                left -= len(data)

    def accept(listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server((LOOPBACK, 0)) as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


@contextmanager
def _running(command, stop, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield
        finally:
            stop(process)


def _wait_until_done(action):
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return action()
        except (OSError, adbc_driver_postgresql.dbapi.Error):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
