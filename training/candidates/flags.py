"""The flags that say which lists go into the table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from retrieval.query import MAX_K


@dataclass(frozen=True)
class Sampling:
    """When the lists are made, for whom, and how long they are."""

    at: Annotated[
        list[str] | None,
        Option(
            metavar="TIME",
            help="A past moment at which to make users' lists, such as 2024-03-01. The flag may be repeated.",
            show_default="one horizon before the end",
        ),
    ] = None
    horizon: Annotated[
        str | None,
        Option(
            metavar="DURATION",
            help="A candidate gets the label 1 if its user chose it within this long after the moment, such as 7d.",
            show_default="to the log's end",
        ),
    ] = None
    active: Annotated[
        str | None,
        Option(
            metavar="DURATION",
            help="Make lists only for users who had an event within this long before the moment.",
            show_default="four horizons",
        ),
    ] = None
    k: Annotated[int, Option("-k", min=1, max=MAX_K, help="How many candidates each user gets.")] = 200
    bundle: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Take the candidates from this bundle, which must have seen no event after the first moment.",
            show_default="fitted on the earlier events",
        ),
    ] = None
