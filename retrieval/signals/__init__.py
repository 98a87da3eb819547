"""The signals whose sum is an item's score. Each is one file, and `protocol.Signal` says what that file must hold."""

from pkgutil import resolve_name

from retrieval.signals.protocol import Signal

# Each is a file of this folder, and a class in it.
_NAMES = [
    "network.Network",
    "popularity.Popularity",
    "followers.Followers",
    "trends.Trends",
    "factors.Factors",
    "repeats.Repeats",
    "about.About",
    "newcomers.Newcomers",
    "affinity.Affinity",
    "favourites.Favourites",
    "novelty.Novelty",
    "context.Context",
]

SIGNALS: list[type[Signal]] = [resolve_name(f"{__name__}.{name}") for name in _NAMES]
"""A fit tries them all, and a bundle keeps those that have earned a gain."""
