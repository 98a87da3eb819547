"""A log's event types, and the roles that `--target` and `--negative` give them."""

from collections.abc import Sequence

from retrieval.errors import DataError
from retrieval.model.catalogue import MAX_EVENT_TYPES, REJECTIONS, EventTypes
from retrieval.model.catalogue.event_types import NEUTRAL
from retrieval.support.console import split_list
from retrieval.tables.names import listed
from training.data.source import Source


def choose_event_types(
    names: Sequence[str], column: str | None, source: Source, added_negatives: set[str]
) -> EventTypes:
    """Give each event type its role: a target to find, a negative that rejects an item, or mere history.

    Args:
        names: The log's types in lower case, with those that flags have added.
        column: The column that holds them, for a message.
        source: The flags.
        added_negatives: The negative types that --dislike and --quantity have added.

    Returns:
        The types, with the targets first and the negatives last.
    """
    if len(names) > MAX_EVENT_TYPES:
        raise DataError(
            f"Column {column} has over {MAX_EVENT_TYPES} values, such as {listed(names[:3])}, so they are no event "
            "types. Choose another with --event."
        )
    all_types = set(names)
    targets = _types_in_flag("--target", source.target, all_types)
    negatives = _types_in_flag("--negative", source.negative, all_types) | added_negatives
    if targets & negatives:
        raise DataError(f"{listed(sorted(targets & negatives))} is both a --target and --negative. Choose one.")
    # Some names mean a rejection without being listed, unless --target says otherwise.
    negatives |= all_types.intersection(REJECTIONS) - targets
    neutral = set() if source.neutral is None else {NEUTRAL}
    if neutral & (targets | negatives):
        raise DataError("The rows of --neutral are neither a --target nor --negative. Leave one of the flags out.")
    if not targets:
        targets = all_types - negatives - neutral
    if not targets:
        raise DataError("No event is a liking, so there is nothing to find. Check --negative, --neutral and --dislike.")
    others = all_types - targets - negatives - neutral
    in_order = (*sorted(targets), *sorted(others), *neutral, *sorted(negatives))
    return EventTypes(in_order, targets=len(targets), negatives=len(negatives))


def _types_in_flag(flag: str, values: list[str] | None, all_types: set[str]) -> set[str]:
    """Return the types that a flag's `values` name, and refuse any that the log lacks."""
    if values is None:
        return set()
    names = [name.lower() for name in split_list(values)]
    if not names:
        names = [""]  # An empty flag is refused like an unknown type.
    for name in names:
        if name not in all_types:
            raise DataError(f"{flag} {name!r:.40} is not one of the log's event types: {', '.join(sorted(all_types))}.")
    return set(names)
