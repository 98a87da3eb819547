"""A store laid over a bundle: its withdrawals, forgotten users, events and items, as each query should see them."""

from retrieval.live.checking import BundleStore
from retrieval.live.following import Live, open_live
from retrieval.live.items import Naming, updated
from retrieval.live.pruning import prune
from retrieval.live.recorded import Placed

__all__ = ["BundleStore", "Live", "Naming", "Placed", "open_live", "prune", "updated"]
