"""What a fit has learned of repeats and trends."""

from msgspec import Struct


class Blend(Struct, frozen=True):
    """How repeats and trends join the interests. Times are in milliseconds."""

    stretch: float
    """The length of the end of the log, on which the rest was learned."""
    repeats: bool
    """Whether a user's own targets are eligible unless a query says otherwise."""
    revisits: bool
    """Whether a user's own items are a group. They are, too, where some are viewed and not yet bought."""
    half_life: float | None = None
    forecast: tuple[float, ...] = ()
    """The gains of the trends' signals."""
    gains: tuple[float, ...] = ()
    """Of the signals of a candidate."""
