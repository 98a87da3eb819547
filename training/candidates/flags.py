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
        Option(metavar="TIME", help="When to make lists. May be repeated.", show_default="one horizon before the end"),
    ] = None
    horizon: Annotated[
        str | None,
        Option(metavar="DURATION", help="How long after a moment a label looks.", show_default="to the log's end"),
    ] = None
    active: Annotated[
        str | None,
        Option(metavar="DURATION", help="Only users with an event this long before.", show_default="four horizons"),
    ] = None
    k: Annotated[int, Option("-k", min=1, max=MAX_K, help="How many candidates each user gets.")] = 200
    bundle: Annotated[
        Path | None,
        Option(metavar="DIR", help="A model that has seen nothing later.", show_default="fitted on the earlier events"),
    ] = None
