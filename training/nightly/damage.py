"""Telling a damaged log from a sound one, before anything is trained on it.

Two models that are compared on a damaged log may come out level, since the events that judge them are damaged too. So
the log itself is compared with the run's. A sound one has the same past, and new events that are like the old ones.
"""

from dataclasses import dataclass

import numpy as np

from retrieval.kernels import DAY
from retrieval.model.catalogue import Catalogue, Histories
from retrieval.model.clock import end_of
from retrieval.store.backend import wall_clock
from retrieval.store.changing import texts_of
from training.data.dataset import Dataset
from training.data.source import iso_time
from training.data.splits import last_stretch, reachable, split_at, usual_k
from training.evaluation.figures import Estimate
from training.evaluation.metrics import hits_of, paired
from training.evaluation.rules import nearby_lists
from training.nightly.overlap import Overlap, after_all_seen
from training.settings import Aims

# A sound log loses a few events, to deleted accounts and rejections. This is the most, as the mean share of a user's.
_MOST_LOST = 0.02
# A loss is let pass if it touches fewer users than this.
_FEWEST_USERS_WITH_LOSS = 3
# A log is taken to end early if, of this many users who were active last, most have lost their last event.
_LAST_USERS = 20
# The largest share of the described items that may lose all their titles and attributes.
_MOST_UNDESCRIBED = 0.2
# By how much the old events may have multiplied. Without times, a true repeat looks like a copy.
_MOST_GROWTH = 1.02
_MOST_GROWTH_WITHOUT_TIMES = 1.5
# By how much the share of exact copies among the new events may exceed that among the run's.
_MOST_EXTRA_COPIES = 0.25
# The new events are checked only if they have this many users, and the check for shuffling samples at most so many.
_FEWEST_USERS = 20
_PROBED_USERS = 2000


def column_damage(tonight: Dataset, earlier: Dataset) -> str | None:
    """Return a sentence on why `tonight`'s events cannot be read as the `earlier` run's were, or None if they can."""
    assert tonight.reading is not None and earlier.reading is not None
    for role, column in earlier.reading.columns.items():
        if column and role != "title" and not tonight.reading.columns.get(role):
            return f"The column {column} is gone, or can no longer be read."
    types = tonight.histories.meanings.names
    earlier_types = earlier.histories.meanings.names
    if types != earlier_types:
        return f"The log's types of event are {', '.join(types)}, and the run's were {', '.join(earlier_types)}."
    return None


def item_damage(tonight: Dataset, earlier: Dataset) -> str | None:
    """Return a sentence on the titles or attributes that `tonight` has lost since the `earlier` run, or None."""
    if len(earlier.catalogue.titles.data) and not len(tonight.catalogue.titles.data):
        return "The items' titles are gone."
    updates = [] if earlier.kept is None else earlier.kept.updates
    if tonight.kept is not None:
        updates = [*updates, *tonight.kept.updates]
    # A column that came from the store's updates of items may go without any damage to the items file.
    from_store = {name for update in updates for name in texts_of(update)}
    for name in earlier.catalogue.attributes:
        if name not in tonight.catalogue.attributes and name not in from_store:
            return f"The items' column {name} is gone."
    rows = tonight.catalogue.ids.find(earlier.catalogue.ids.take())
    rows = rows[(rows >= 0) & _is_described(earlier.catalogue)]
    undescribed = np.count_nonzero(~_is_described(tonight.catalogue)[rows])
    if undescribed > _MOST_UNDESCRIBED * len(rows):
        return f"{undescribed:,} of {len(rows):,} items have lost their titles and attributes."
    return None


@dataclass(frozen=True)
class EventChecks:
    """Compares `tonight`'s events with the `earlier` run's. Each check gives a sentence on the damage, or None."""

    tonight: Histories
    earlier: Histories
    overlap: Overlap
    """Which of tonight's events are new, and which of the earlier ones are still there or are of forgotten users."""
    item_count: int

    def damage(self) -> str | None:
        """Return a sentence on the first damage that a check finds, or None if none finds any."""
        checks = [self._lost, self._doubled]
        if self.earlier.timed:
            checks.append(self._ends_early)
        if self.earlier.timed and self._count_users(self.overlap.is_new) >= _FEWEST_USERS:
            checks += [self._new_doubled, self._new_misdated, self._new_shuffled]
        for check in checks:
            damage = check()
            if damage is not None:
                return damage
        return None

    def _lost(self) -> str | None:
        """Check that the log still has the run's events. One that is cut short, shuffled or redated does not."""
        is_due = ~self.overlap.is_forgotten & ~self._has_aged_out()  # The events that the log should still have.
        is_lost = is_due & ~self.overlap.is_kept
        owners = self.earlier.owners()
        due_counts = np.bincount(owners[is_due], minlength=len(self.earlier))
        lost_counts = np.bincount(owners[is_lost], minlength=len(self.earlier))
        if np.count_nonzero(lost_counts) < _FEWEST_USERS_WITH_LOSS:
            return None
        lost_shares = lost_counts[due_counts > 0] / due_counts[due_counts > 0]
        if lost_shares.mean() <= _MOST_LOST:
            return None
        return (
            f"The log lacks {is_lost.sum():,} of the run's {is_due.sum():,} events. "
            "It is cut short, or its users, items or times have changed."
        )

    def _has_aged_out(self) -> np.ndarray:
        """`[earlier events]`: whether each is gone only because the log keeps just its last so many days."""
        times = self.earlier.times
        is_gone = ~self.overlap.is_kept & ~self.overlap.is_forgotten
        if not self.earlier.timed or not is_gone.any():
            return np.zeros(len(times), bool)
        # How far the log's end has moved on. Its start may have moved as far, and a day more.
        advance = max(end_of(self.tonight.times) - end_of(times), 0)
        # The log's start is found among what has gone, since a run may keep older events from the store. It is taken at
        # the fifth percentile of those, and not at the very first.
        old_start = np.quantile(times[is_gone], 0.05)
        # An end that leaps ahead must not excuse the loss of most events.
        return is_gone & (times < min(old_start + advance + DAY, np.median(times)))

    def _ends_early(self) -> str | None:
        """Check that the log has the run's newest events. `_lost` would miss one lost day of a long log."""
        last_events = self.earlier.offsets[1:][self.earlier.lengths() > 0] - 1
        last_events = last_events[~self.overlap.is_forgotten[last_events]]
        newest = last_events[np.argsort(self.earlier.times[last_events])[-_LAST_USERS:]]
        if 2 * np.count_nonzero(self.overlap.is_kept[newest]) >= len(newest):
            return None
        return f"The log lacks the run's newest events, up to {iso_time(end_of(self.earlier.times))}. It is cut short."

    def _doubled(self) -> str | None:
        """Check that the run's events are not in the log more often than they were."""
        old_count = np.count_nonzero(~self.overlap.is_new)
        kept_count = np.count_nonzero(self.overlap.is_kept)
        most_growth = _MOST_GROWTH if self.earlier.timed else _MOST_GROWTH_WITHOUT_TIMES
        if old_count <= most_growth * kept_count:
            return None
        return f"The run's {kept_count:,} events are in the log {old_count:,} times. Its rows are doubled."

    def _new_doubled(self) -> str | None:
        """Check that the new events do not have many more exact copies than the run's had."""
        share = _share_of_copies(self.tonight.select(self.overlap.is_new))
        usual_share = _share_of_copies(self.earlier)
        if share <= usual_share + _MOST_EXTRA_COPIES:
            return None
        return f"{share:.0%} of the new events are copies of others, against {usual_share:.0%} before."

    def _new_misdated(self) -> str | None:
        """Check that the new events end by tomorrow, and that most do not predate their user's last by over a day."""
        times = self.tonight.times
        is_new = self.overlap.is_new
        tomorrow = wall_clock() + DAY
        if end_of(times) > tomorrow >= end_of(self.earlier.times):
            return f"The new events go on to {iso_time(end_of(times))}, which is in the future."
        owners = self.tonight.owners()
        last_old_times = np.full(len(self.tonight), times.min())
        np.maximum.at(last_old_times, owners[~is_new], times[~is_new])
        is_backdated = is_new & (times < last_old_times[owners] - DAY)
        if 2 * is_backdated.sum() > is_new.sum() and self._count_users(is_backdated) >= _FEWEST_USERS:
            return f"{is_backdated.sum():,} of the {is_new.sum():,} new events are older than their user's last."
        return None

    def _new_shuffled(self) -> str | None:
        """Check that users' pasts still say something of their new events."""
        # Check with and without repeats, whatever the model's aims. Repeats may be all that ties users to their pasts.
        if not self._has_lost_link(Aims(repeats=True)) and not self._has_lost_link(Aims()):
            return None
        return "The new events have nothing to do with their users' histories. Their users or items are shuffled."

    def _has_lost_link(self, aims: Aims) -> bool:
        """Whether users' pasts fail to predict their new events, although they did predict the events just before."""
        is_future = after_all_seen(self.tonight, self.overlap.is_new)
        link = self._link_to_past(self.tonight, is_future, aims)
        earliest = last_stretch(self.earlier.times)
        if link is None or link.low > 0 or earliest is None:
            return False
        # Measure the usual link on as many events just before the new ones, within the last tenth of the run's log.
        old = self.tonight.select(~is_future)
        start = np.quantile(old.times, max(1 - is_future.sum() / len(old.times), 0))
        usual_link = self._link_to_past(old, old.times >= max(start, earliest), aims)
        # The link is lost if, even at the ends of their 95% intervals, it is less than half of the usual one.
        return usual_link is not None and link.high < usual_link.low / 2

    def _link_to_past(self, histories: Histories, is_future: np.ndarray, aims: Aims) -> Estimate | None:
        """How much more of a user's future a simple rule finds from their own past than from another user's."""
        split = reachable(split_at(histories, is_future, aims)).sample(_PROBED_USERS)
        if len(split.users) < _FEWEST_USERS:
            return None
        lists = nearby_lists(split, usual_k(self.item_count), aims.repeats)
        others_lists = np.random.default_rng(0).permutation(lists)
        return paired(hits_of(lists, split.wanted).recall - hits_of(others_lists, split.wanted).recall)

    def _count_users(self, events: np.ndarray) -> int:
        return len(np.unique(self.tonight.owners()[events]))


def _is_described(catalogue: Catalogue) -> np.ndarray:
    """`[items]`: whether each has a title or an attribute."""
    columns = [catalogue.titles, *catalogue.attributes.values()]
    return np.any([np.diff(texts.offsets) > 0 for texts in columns], axis=0)


def _share_of_copies(histories: Histories) -> float:
    """The share of the events that have the user, item, time and type of an earlier one."""
    columns = np.stack([histories.pairs(), histories.times, histories.types])
    in_order = columns[:, np.lexsort(columns)]
    is_copy = (in_order[:, 1:] == in_order[:, :-1]).all(axis=0)
    return np.count_nonzero(is_copy) / len(histories.items)
