"""From the keywords of a Python call to the groups of flags that `retrieval-train` passes to the same code."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from os import PathLike
from typing import Any, TypeAlias, TypeVar

from retrieval import PolyrecError
from retrieval.tables import Frame
from retrieval.tables.flags import from_keywords
from training import Recipe, Source

Location: TypeAlias = str | PathLike[str]
"""A path, or where that makes sense, a URL."""
Table: TypeAlias = Location | Frame
"""A pandas, Polars or Arrow frame, or where a table is."""
Column: TypeAlias = str | int
"""A column's name, or its number from 1."""
Texts: TypeAlias = str | Sequence[str]
"""One text, or several."""

_Flags = TypeVar("_Flags")


class Keywords:
    """The arguments of one call, by name."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        """`arguments` are the `locals()` of the function that was called, before it has any other."""
        self._arguments = dict(arguments)

    def source(self) -> Source:
        """The tables, and how to read them."""
        return self.flags(Source)

    def recipe(self) -> Recipe:
        """The model, and how to train it."""
        settings = self._arguments["settings"] or {}
        assignments = [f"{name}={value}" for name, value in settings.items()]
        return self.flags(Recipe, assignments=assignments or None)

    def flags(self, group: type[_Flags], **replacements: Any) -> _Flags:
        """Fill a `group` of flags, which is a dataclass, from the arguments of the same names.

        `replacements` go in place of arguments. Each value is checked as the command line would check it.
        """
        arguments = self._arguments | replacements
        names = [field.name for field in fields(group)]  # type: ignore[arg-type]
        return from_keywords(group, {name: arguments[name] for name in names})


@contextmanager
def flags_as_keywords() -> Iterator[None]:
    """Messages name the command line's flags. To an error that has one, this adds how to give it in Python."""
    try:
        yield
    except PolyrecError as error:
        if "--" in str(error):
            error.add_note(
                "In Python, a flag is a keyword: --time-column is time_column=, and so on. "
                "--set is settings=, and --from is earlier=."
            )
        raise
