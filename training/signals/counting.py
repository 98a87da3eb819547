"""Counting a log's signals, once their gains are known."""

from retrieval.signals.learned import Signals
from retrieval.storage.histories import Histories
from training.fitting.progress import Finish
from training.settings import Mip, Settings
from training.signals.neighbours import count_neighbours
from training.signals.tastes import count_tastes


def count_signals(histories: Histories, item_count: int, settings: Settings, finish: Finish) -> Signals:
    neighbours = None
    if finish.neighbour_gains and isinstance(settings.model, Mip):
        neighbours = count_neighbours(histories, item_count, settings.model.neighbours, finish.neighbour_gains)
    return Signals(neighbours, finish.blend, count_tastes(histories, item_count) if settings.aims.trending else None)
