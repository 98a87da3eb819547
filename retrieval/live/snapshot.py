"""Everything that a query reads: a bundle, with the store's changes laid over it."""

from dataclasses import dataclass, field

from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import ItemSet
from retrieval.query import Query, plain_id
from retrieval.signals import Clock, Recent, Trends
from retrieval.store.hidden import Hidden


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Nothing in it changes once it is made, so a query sees one state of the store from its start to its end."""

    bundle: Bundle
    present: ItemSet
    """The items that may be recommended."""
    hidden: Hidden = field(default_factory=Hidden)
    recent: Recent | None = None
    fault: str | None = None
    """Why some of the store could not be read or applied, in which case the rest is the last that was known."""
    notes: tuple[str, ...] = ()
    """For every answer from it."""

    @classmethod
    def of(cls, bundle: Bundle) -> "Snapshot":
        """As trained."""
        return cls(bundle, bundle.everything, _NOTHING_HIDDEN)

    @property
    def clock(self) -> Clock:
        """With the recorded events."""
        return self.bundle.counts.clock if self.recent is None else self.recent.clock

    @property
    def trends(self) -> Trends:
        """Only a bundle whose plan is `trending` has them."""
        trends = self.bundle.counts.trends if self.recent is None else self.recent.trends
        assert trends is not None
        return trends

    def is_forgotten(self, user: str) -> bool:
        """Whether the user's history in the bundle is hidden."""
        return self.hidden.hides("forgotten", plain_id(user))

    def now(self, query: Query) -> int:
        """The time of a query, for the ages of items."""
        moment = query.moment()
        return self.clock.end if moment is None else moment

    def now_for_repeats(self, query: Query, last_event: int) -> int:
        """The same for a user whose last event was at this time. A stretch without records makes nothing overdue."""
        if self.recent is None or query.now is not None:
            return self.now(query)
        return max(self.recent.active_time, min(last_event, self.clock.end))


_NOTHING_HIDDEN = Hidden()
