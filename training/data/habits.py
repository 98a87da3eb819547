"""What `inspect` says of a log's repeats and trends."""

import numpy as np

from retrieval.model.catalogue import Histories
from training.data.source import Advice, Reading
from training.data.splits import last_stretch, latest_events, wanted_events
from training.data.turnover import turnover
from training.settings import Aims

# From this share of repeats on, `inspect` suggests --repeats.
_MANY_REPEATS = 0.1


def measure_habits(histories: Histories, item_count: int, reading: Reading) -> None:
    """Add to the `reading` how often users come back to their own items, and how fast popularity turns over."""
    events = histories.accepted()
    if not len(events.times):
        return
    # The latest events are the last tenth of the log, or each user's last ones where no times differ.
    start = last_stretch(events.times)
    is_latest = latest_events(events, repeats=True) if start is None else events.times >= start
    # The latest targets are counted with repeats, and below without them. The difference is the repeats.
    chosen_count = np.count_nonzero(wanted_events(events, is_latest, Aims(repeats=True)))
    if not chosen_count:
        return
    new_count = np.count_nonzero(wanted_events(events, is_latest, Aims()))
    reading.repeat_rate = float(1 - new_count / chosen_count)
    if reading.repeat_rate >= _MANY_REPEATS:
        when = "last" if start is None else "in the last tenth of the log"
        text = f"{reading.repeat_rate:.0%} of what users chose {when}, they had had before."
        reading.suggestions.append(Advice("repeats", text, "--repeats"))
    # The milliseconds in which popularity halves, or None if that is too slow to matter.
    half_life = turnover(histories, item_count)
    if half_life is not None:
        reading.half_life_seconds = half_life / 1000
