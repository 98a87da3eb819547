"""A log's event types, and the roles that `--target` and `--negative` give them."""

from collections.abc import Sequence

from retrieval.errors import DataError
from retrieval.model.catalogue import MAX_EVENT_TYPES, REJECTIONS, EventTypes
from retrieval.model.catalogue.event_types import NEUTRAL
from retrieval.support.console import split_list
from retrieval.tables.names import listed
from training.data.source import Source


def choose_event_types(found: Sequence[str], column: str | None, source: Source, made: set[str]) -> EventTypes:
    """The roles that the flags of a `source` give to the types `found` in a `column`, which are in lower case.

    `made` holds the negative types that other flags have added.
    """
    if len(found) > MAX_EVENT_TYPES:
        raise DataError(
            f"Column {column} has over {MAX_EVENT_TYPES} values, such as {listed(found[:3])}, so they are no event "
            "types. Choose another with --event."
        )
    targets = _named("--target", source.target, found)
    negatives = _named("--negative", source.negative, found) | made
    if targets & negatives:
        raise DataError(f"{listed(sorted(targets & negatives))} is both a --target and --negative. Choose one.")
    negatives |= set(found).intersection(REJECTIONS) - targets
    neutral = set() if source.neutral is None else {NEUTRAL}
    if neutral & (targets | negatives):
        raise DataError("The rows of --neutral are neither a --target nor --negative. Leave one of the flags out.")
    targets = targets or set(found) - negatives - neutral
    if not targets:
        raise DataError("No event is a liking, so there is nothing to find. Check --negative, --neutral and --dislike.")
    others = set(found) - targets - negatives - neutral
    names = (*sorted(targets), *sorted(others), *neutral, *sorted(negatives))
    return EventTypes(names, len(targets), len(negatives))


def _named(flag: str, given: list[str] | None, found: Sequence[str]) -> set[str]:
    names = [name.lower() for name in split_list(given)]
    if given is not None and not names:
        names = [""]
    for name in names:
        if name not in found:
            raise DataError(f"{flag} {name!r:.40} is not one of the log's event types: {', '.join(sorted(found))}.")
    return set(names)
