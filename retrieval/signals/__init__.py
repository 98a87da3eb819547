"""What is counted from the log, beside what the networks learn from it."""

from retrieval.signals.clock import NOT_YET, Clock, Recent, earliest, end_of
from retrieval.signals.counts import Counts
from retrieval.signals.pairs import NO_SIGNALS, Factors, Neighbours, Signals
from retrieval.signals.repeats import Repeats
from retrieval.signals.traits import Traits
from retrieval.signals.trends import PSEUDO_COUNT, Trends

__all__ = [
    "NOT_YET", "NO_SIGNALS", "PSEUDO_COUNT", "Clock", "Counts", "Factors", "Neighbours", "Recent", "Repeats",
    "Signals", "Traits", "Trends", "earliest", "end_of",
]  # fmt: skip
