"""The types of a log's events, such as view, cart, buy and return."""

from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from retrieval.errors import QueryError

MAX_EVENT_TYPES = 32
EVENT_TYPES_FILE = "event_types.json"


class EventTypes(Struct, frozen=True):
    """A type's code is its place in `names`, where the targets come first and the negative ones last."""

    names: tuple[str, ...]
    targets: int
    negatives: int = 0

    @property
    def liked(self) -> int:
        """How many are not negative."""
        return len(self.names) - self.negatives

    @property
    def has_context(self) -> bool:
        """Whether some type informs the history without being a target."""
        return self.targets < self.liked

    def rejected(self, pairs: np.ndarray, types: np.ndarray) -> np.ndarray:
        """Which events, oldest first, belong to a pair of user and item whose last event is negative."""
        _, lasts, places = np.unique(pairs[::-1], return_index=True, return_inverse=True)
        return (types[::-1][lasts] >= self.liked)[places][::-1]


def type_code(known: EventTypes | None, name: str | None) -> int:
    """An event without a type is of the first target."""
    if name is None:
        return 0
    if known is None:
        raise QueryError(f"Bad query: {name!r:.40} is an event type, and the model was fitted without --event.")
    if name.lower() not in known.names:
        raise QueryError(f"Bad query: {name!r:.40} is not one of the event types: {', '.join(known.names)}.")
    return known.names.index(name.lower())


def load_event_types(folder: Path) -> EventTypes | None:
    return msgspec.json.decode((folder / EVENT_TYPES_FILE).read_bytes(), type=EventTypes | None)
