"""Errors that a user can cause. Each message names the cause and the way out, on one line."""

from collections.abc import Iterator
from contextlib import contextmanager


class PolyrecError(Exception):
    """The base of every error that Polyrec raises on purpose.

    Args:
        message: One line that names the cause and the way out.
        field: The argument or the column that is at fault.
        row: The row of a batch that is at fault, counted from 1.
    """

    def __init__(self, message: str, *, field: str | None = None, row: int | None = None) -> None:
        super().__init__(message)
        self.field = field
        """The name of the argument or the column that is at fault, or None if no one of them is."""
        self.row = row
        """The row of a batch that is at fault, counted from 1, or None if no one row is."""


class DataError(PolyrecError):
    """A log, an items file or a setting cannot be used."""


class QueryError(PolyrecError):
    """A query is malformed or past a limit."""


def bad_field(field: str, problem: str) -> QueryError:
    """The error for a query whose `field` has this `problem`, which is the end of a sentence."""
    return QueryError(f"Bad query: field `{field}`: {problem}.", field=field)


@contextmanager
def needing_extra(extra: str, subject: str) -> Iterator[None]:
    """Wrap the imports of what an `extra` installs. If one fails, the error says that the `subject` needs the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        install = f"Install Polyrec with its `{extra}` extra: pip install '.[{extra}]'"
        raise DataError(f"{subject} needs {error.name}. {install}") from None


class ArtifactError(PolyrecError):
    """A run or a bundle is missing, damaged or from a newer release, or cannot be written."""


class DeviceError(PolyrecError):
    """The device that was asked for is not available."""


class ServerError(PolyrecError):
    """A Triton server cannot be started or reached, is too slow, or holds another bundle."""


class StoreError(PolyrecError):
    """The store cannot be reached, read or written."""


class PolyrecWarning(UserWarning):
    """A log, or a model, is probably not what it seems."""
