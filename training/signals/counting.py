"""Counting the signals that a run keeps in its files."""

from collections.abc import Iterable

from retrieval.model.bundle import Bundle
from retrieval.signals import SIGNALS
from retrieval.signals.protocol import Signal


def count_stored(bundle: Bundle, kinds: Iterable[type[Signal]] | None = None) -> dict[str, Signal]:
    """Count the signals that are kept in files, and return them by name.

    Args:
        bundle: The model and the histories to count from.
        kinds: The signals to count, of which those with no file are skipped. None is all that have a gain.
    """
    if kinds is None:
        kinds = [kind for kind in SIGNALS if kind.name in bundle.plan.gains.signals]
    counted = {kind.name: kind.count(bundle) for kind in kinds if kind.stored_as is not None}
    return {name: signal for name, signal in counted.items() if signal is not None}
