"""Counting a log's signals, once their gains are known."""

from retrieval.model.catalogue import Histories
from retrieval.model.spec import ScoringPlan
from retrieval.signals import Signals
from training.settings import Mip, Settings
from training.signals.factors import count_factors
from training.signals.neighbours import count_neighbours


def count_signals(histories: Histories, item_count: int, settings: Settings, plan: ScoringPlan) -> Signals:
    neighbours = None
    if plan.neighbour_gains and isinstance(settings.model, Mip):
        neighbours = count_neighbours(histories, item_count, settings.model.neighbours)
    return Signals(neighbours, count_factors(histories, item_count) if settings.aims.trending else None)
