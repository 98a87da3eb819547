"""The flags of `evaluate`."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from retrieval.query import MAX_K
from retrieval.tables import Place, Rows
from training.settings import Protocol


def _existing(summary: str, *names: str, metavar: str) -> Any:
    return Option(*names, help=summary, metavar=metavar, rich_help_panel="Scoring what exists, with no fit")


@dataclass(frozen=True, kw_only=True)
class Trial:
    protocol: Annotated[
        Protocol, Option(help="Cut the log at one `time`, hold out each `user`'s last events, or follow the `paper`.")
    ] = "time"
    cut: Annotated[
        str | None, Option(metavar="TIME", help="Where to cut.", show_default="before the last tenth of the events")
    ] = None
    test: Annotated[Place | None, Option(metavar="MIND", help="Score these impressions, and make no cut.")] = None
    k: Annotated[int, Option("-k", min=1, max=MAX_K, help="The length of each list.")] = 50
    bundle: Annotated[
        list[Place] | None,
        _existing("May be repeated: the first is compared with the rest.", "--bundle", metavar="DIR"),
    ] = None
    recommendations: Annotated[
        Rows | None, _existing("Another system's lists: user, item, and rank or score.", metavar="FILE")
    ] = None
