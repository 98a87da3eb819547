"""A store laid over a bundle: its withdrawals, forgotten users, events and items, as each query should see them.

Start at `following.Live`. It reads the marks and the users' own events for each query, and has a `follower.Follower`
take in the rest: the updates of `items`, and everyone's events in a `tally`.

A *new* item is one that the store has and the bundle lacks. To *place* it is to give it a vector (`placing`). To place
events is to put them in a bundle's terms, as rows and codes (`user_events`).
"""

from retrieval.live.checking import BundleStore
from retrieval.live.edits import updated
from retrieval.live.following import Live, Look, open_live
from retrieval.live.naming import Naming
from retrieval.live.pruning import prune
from retrieval.live.user_events import EventArrays, UserEvents, placed_for_user

__all__ = [
    "BundleStore",
    "EventArrays",
    "Live",
    "Look",
    "Naming",
    "UserEvents",
    "open_live",
    "placed_for_user",
    "prune",
    "updated",
]
