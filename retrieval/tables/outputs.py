"""Writing a result to a file or to a bucket, so that it appears whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from retrieval.errors import ArtifactError
from retrieval.support.files import writing
from retrieval.tables import Place
from retrieval.tables.buckets import check_writable, upload
from retrieval.tables.locations import S3, Pipe, Url, parse_location


@contextmanager
def writing_to(out: Place) -> Iterator[Path]:
    """Yield a local path to write to. Its file becomes `out`, a path or an s3:// URL, only if the block ends well."""
    location = parse_location(out)
    if isinstance(location, Url):
        if location.scheme != S3:
            raise ArtifactError(f"Cannot write to {location}. Give the path of a file, or an s3:// URL.")
        check_writable(location)
        with tempfile.TemporaryDirectory(prefix="polyrec-") as scratch:
            draft = Path(scratch, "draft")
            yield draft
            upload(draft, location)
        return
    if isinstance(location, Pipe):
        location = location.path or Path("/dev/stdout")
    with writing(location) as draft:
        yield draft


def copy_options(out: Place) -> str:
    """The options of DuckDB's COPY for the format that the name of `out` ends in: Parquet, gzipped CSV or CSV."""
    formats = {".parquet": "FORMAT parquet", ".gz": "FORMAT csv, COMPRESSION gzip"}
    # COPY writes to the draft from `writing_to`, so it needs no temporary file of its own.
    return formats.get(Path(out).suffix.lower(), "FORMAT csv") + ", USE_TMP_FILE false"
