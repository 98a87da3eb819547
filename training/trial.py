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
    """Which events an evaluation holds out, and what it scores on them. Each field is a flag."""

    protocol: Annotated[
        Protocol,
        Option(
            help="Which events to hold out: all from one `time` on, each `user`'s last ones, "
            "or the second halves of 100-event sequences, as the MIP `paper` does."
        ),
    ] = "time"
    cut: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Hold out the events from this time on, such as 2024-03-01.",
            show_default="before the last tenth of the events",
        ),
    ] = None
    test: Annotated[
        Place | None,
        Option(
            metavar="MIND",
            help="Score the impressions in this MIND folder, zip or behaviors.tsv, and train on the whole log.",
        ),
    ] = None
    k: Annotated[int, Option("-k", min=1, max=MAX_K, help="How many items each user's scored list has.")] = 50
    bundle: Annotated[
        list[Place] | None,
        _existing(
            "Score this bundle on the log's events that it has not learned from. "
            "If the flag is repeated, the first bundle is compared with the rest.",
            "--bundle",
            metavar="DIR",
        ),
    ] = None
    recommendations: Annotated[
        Rows | None,
        _existing(
            "Score another system's lists, from a table with the columns user, item, and rank or score.", metavar="FILE"
        ),
    ] = None
