"""A log as it was read, in a form that a test can spell out."""

from training.data.loading import load_dataset
from training.data.source import Source


def read(rows, **flags):
    """Each event as its user, its item and its time in seconds, by user and then in order, and the account of them."""
    data, reading = load_dataset(Source(rows, **flags))
    histories = data.histories
    users = histories.users.take(histories.owners())
    items = data.catalogue.ids.take(histories.items)
    times = (histories.times // 1000).tolist() if histories.timed else [None] * len(items)
    return list(zip(users, items, times, strict=True)), reading


def events_in(rows, **flags):
    return read(rows, **flags)[0]
