"""Where a table is: at a path, in a pipe, in a database or in a bucket. No location ever prints its password."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from retrieval.errors import DataError

POSTGRESQL = "postgresql"
SQLITE = "sqlite"
S3 = "s3"

_SCHEMES = {"postgresql": POSTGRESQL, "postgres": POSTGRESQL, "sqlite": SQLITE, "s3": S3, "s3a": S3}
# JDBC puts its own name before the scheme, and SQLAlchemy a driver's name after it.
_URL = re.compile(r"(?:jdbc:)?(?P<scheme>[A-Za-z]\w+)(?:\+\w+)?://(?P<rest>.*)", re.DOTALL)
_SECRET_OPTION = re.compile(r"password|pwd|secret|token|_key$", re.IGNORECASE)
# A connection string that is no URL, or a URL with a slip in it.
_HOLDS_PASSWORD = re.compile(r"\b(password|pwd)\s*=|:/*[^/\\]*:[^\\]*@|^\w\w+:[^/\\]+@", re.IGNORECASE)
_EXAMPLE = "postgresql://USER@HOST:PORT/DATABASE?table=NAME"


@dataclass(frozen=True)
class Pipe:
    """A source that can be read only once: standard input, or else the named pipe at `path`."""

    path: Path | None = None

    def __str__(self) -> str:
        return "standard input" if self.path is None else str(self.path)


@dataclass(frozen=True)
class Url:
    """A table in a database, or files in a bucket. Its text is the same URL without any secret."""

    scheme: str
    """`POSTGRESQL`, `SQLITE` or `S3`."""
    address: str
    """`host:port/database`, a slash and a file's path, or `bucket/key`."""
    user: str = ""
    options: dict[str, str] = field(default_factory=dict)
    """The options that are no secrets, as they were written after the `?`."""
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """The password and its like, decoded, by the names that they have as options."""

    def __str__(self) -> str:
        user = f"{self.user}@" if self.user else ""
        options = "&".join(f"{name}={value}" for name, value in self.options.items())
        return f"{self.scheme}://{user}{self.address}" + (f"?{options}" if options else "")

    @property
    def file(self) -> Path:
        """The path of a SQLite database. As in SQLAlchemy, three slashes begin a relative one, and four a whole one."""
        return Path(self.address.removeprefix("/")).expanduser()

    def absolute(self) -> "Url":
        """The same URL, for a process in another folder."""
        return replace(self, address=f"/{self.file.absolute()}") if self.scheme == SQLITE else self


def parse_location(place: object) -> Path | Pipe | Url:
    """What a user's `place` stands for. It is a path or a glob, a URL, or `-` for standard input."""
    if not isinstance(place, str | os.PathLike):
        raise DataError(f"A {type(place).__name__} is no table. Give a path, or a pandas, Polars or Arrow frame.")
    text = os.fspath(place)
    if text == "-":
        return Pipe()
    url = _URL.fullmatch(text.strip())
    if url is not None:
        return _parse_url(url["scheme"].lower(), url["rest"])
    if _HOLDS_PASSWORD.search(text) and not os.path.exists(text):  # noqa: PTH110  A long name must not raise.
        raise DataError(f"A database is named by a URL, given as text, such as {_EXAMPLE}.")
    path = Path(text)
    return Pipe(path) if path.is_fifo() or text == "/dev/stdin" else path


def _parse_url(scheme: str, rest: str) -> Url:
    """The `Url` with this `scheme`. `rest` is what follows the `://`."""
    if scheme not in _SCHEMES:
        raise DataError(f"{scheme}:// is not supported. Give a path, or a postgresql://, sqlite:// or s3:// URL.")
    if _SCHEMES[scheme] == S3:
        return _bucket_url(rest)
    return _database_url(_SCHEMES[scheme], rest)


def _bucket_url(address: str) -> Url:
    """The `Url` of files in S3. It has no options, since a `?` is part of a glob there."""
    bucket = address.partition("/")[0]
    if not re.fullmatch(r"[\w.-]+", bucket) or _HOLDS_PASSWORD.search(address):
        raise DataError("Write s3://BUCKET/KEY, and put the keys in $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY.")
    return Url(S3, address.rstrip("/"))


def _database_url(scheme: str, rest: str) -> Url:
    """The `Url` of a database, from the `rest` that follows its `://`, with its secrets set apart.

    It is parsed by hand. People paste passwords and SQL into URLs without escapes, which `urlsplit` would cut at a `/`,
    `#` or `?`.
    """
    # The options begin at the first `?` that is followed by a name and `=`.
    address, *after = re.split(r"\?(?=\w+=)", rest, maxsplit=1)
    user = ""
    secrets = {}
    if scheme == POSTGRESQL:
        login, _, address = address.rpartition("@")
        user, _, password = login.partition(":")
        if password:
            secrets["password"] = unquote(password)
        if re.match(r"[^/\[]*:\d*[^\d/,]", address):  # What stands for the port may be a piece of a password.
            raise DataError(f"The database's URL is not like {_EXAMPLE}. Put its password in $PGPASSWORD.")

    options = {}
    written_options = re.split(r"&(?=\w+=)", after[0]) if after else []
    for option in written_options:
        name, _, value = option.partition("=")
        if _SECRET_OPTION.search(name):
            secrets[name] = unquote(value)
        else:
            options[name] = value
    return Url(scheme, address, user, options, secrets)
