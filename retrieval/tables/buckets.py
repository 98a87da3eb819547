"""Copying files from and to S3, or any server that speaks its protocol.

Arrow's client finds the credentials as AWS's own tools do, and fsspec matches globs over it.

A URL's `address` is `bucket/key`. A `TableFile` is the path of a local copy, with the name that the user knows it by.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from retrieval.errors import ArtifactError, DataError, PolyrecError, needing_extra
from retrieval.tables.files import TableFile, scratch_path, tables_among
from retrieval.tables.locations import Url


def download(url: Url, scratch: Path) -> list[TableFile]:
    """Copy what the `url` names into the folder `scratch`: a file, the tables under a prefix, or a glob's matches."""
    copies = []
    with _connected(url, DataError, "read") as bucket:
        for number, key in enumerate(_find(bucket, url)):
            name = f"s3://{key}"
            copy = scratch_path(scratch, number, name)
            _download_whole(bucket, key, copy)
            copies.append(TableFile(copy, name))
    return copies


def check_writable(url: Url) -> None:
    """Raise now, before any long work, if the `url` is no file's name in a bucket that can be reached."""
    bucket_name, _, key = url.address.partition("/")
    with _connected(url, ArtifactError, "write") as bucket:
        if not key or bucket.isdir(url.address):
            raise ArtifactError(f"{url} is a folder. Give the name of a file.")
        if not bucket.exists(bucket_name):
            raise ArtifactError(f"Cannot write {url}: there is no bucket {bucket_name}, or these keys cannot see it.")


def upload(file: Path, url: Url) -> None:
    """Copy a local `file` to the `url`. S3 shows an object only once all of it has arrived."""
    # Arrow cannot abandon an upload: closing its stream publishes what has been written. So the file goes in one
    # write, on a thread that Ctrl-C does not reach.
    with _connected(url, ArtifactError, "write") as bucket, ThreadPoolExecutor(1) as thread:
        thread.submit(_send, bucket, file, url.address).result()


def _send(bucket: Any, file: Path, key: str) -> None:
    """Upload a `file` in one write. `pyarrow.fs.copy_files` is not used, as it does not report a failed upload."""
    import pyarrow

    with pyarrow.memory_map(str(file)) as mapped:
        content = mapped.read_buffer()
        with bucket.fs.open_output_stream(key, compression=None) as stream:
            stream.write(content)


@contextmanager
def _connected(url: Url, failure: type[PolyrecError], verb: str) -> Iterator[Any]:
    """Yield fsspec's file system for the URL's bucket. Its errors become a `failure` that begins `Cannot {verb}`."""
    with needing_extra("s3", "An s3:// URL"):
        import pyarrow.fs
        from fsspec.implementations.arrow import ArrowFSWrapper

    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    try:
        if not endpoint:
            region = pyarrow.fs.resolve_s3_region(url.address.partition("/")[0])
        client = pyarrow.fs.S3FileSystem(endpoint_override=endpoint, region=region, request_timeout=60)
        yield ArrowFSWrapper(client, skip_instance_cache=True)
    except (OSError, pyarrow.ArrowException) as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise failure(
            f"Cannot {verb} {url}: {cause:.400}. Check $AWS_ACCESS_KEY_ID, $AWS_SECRET_ACCESS_KEY and "
            "$AWS_ENDPOINT_URL, and try again."
        ) from None


def _find(bucket: Any, url: Url) -> list[str]:
    """The files that the URL names, each as `bucket/key`, in the order of their names."""
    path = PurePosixPath(url.address)
    if bucket.exists(url.address):
        if bucket.isfile(url.address):
            return [url.address]
        within = [PurePosixPath(key).relative_to(path) for key in bucket.find(url.address)]
        return [str(path / name) for name in tables_among(within, str(url))]
    matches = bucket.glob(url.address, detail=True)
    files = sorted(key for key, details in matches.items() if details["type"] == "file")
    # In `book.xlsx/Orders`, the file is the workbook.
    parents_within_bucket = path.parents[:-2]  # The last two are the bucket itself and `.`.
    files = files or [str(parent) for parent in parents_within_bucket if bucket.isfile(str(parent))]
    if not files:
        raise DataError(f"There is no file at {url}. Check the path.")
    return files


def _download_whole(bucket: Any, key: str, copy: Path) -> None:
    """Download a file, and raise if it changed meanwhile. It comes in pieces, so the copy could be a mixture."""
    import pyarrow.fs

    before = bucket.fs.get_file_info(key)
    pyarrow.fs.copy_files(key, str(copy), source_filesystem=bucket.fs, chunk_size=16 << 20)
    after = bucket.fs.get_file_info(key)
    if copy.stat().st_size != before.size or (after.size, after.mtime) != (before.size, before.mtime):
        raise DataError(f"s3://{key} changed, or was cut short, while it was being read. Try again.")
