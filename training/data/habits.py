"""Whether a log calls for `--repeats` or `--trending`, going by its last stretch."""

import numpy as np

from retrieval.kernels import decayed_counts
from retrieval.model.catalogue import Histories
from training.data.source import Advice, Reading, in_words
from training.data.splits import half_lives, last_stretch, usual_k, wanted_events
from training.settings import Aims

_MANY_REPEATS = 0.1
_WORTHWHILE = 1.15


def measure_habits(histories: Histories, item_count: int, reading: Reading) -> None:
    events = histories.accepted()
    if not len(events.times) or (start := last_stretch(events.times)) is None:
        return
    later = events.times >= start
    wanted = wanted_events(events, later, Aims(repeats=True))
    if not wanted.any():
        return
    reading.repeat_rate = float(1 - wanted_events(events, later, Aims()).sum() / wanted.sum())
    if reading.repeat_rate >= _MANY_REPEATS:
        text = f"{reading.repeat_rate:.0%} of what users chose in the last tenth of the log, they had had before."
        reading.suggestions.append(Advice("repeats", text, "--repeats"))

    k, future = usual_k(item_count), np.bincount(events.items[wanted], minlength=item_count)
    options = half_lives(events.times, start, step=4)
    caught = [
        _caught(own, future, k) for own in decayed_counts(events.items, events.times, item_count, options, start - 1)
    ]
    popular, best = _caught(events.select(~later).popularity(item_count), future, k), max(caught)
    # The best of several lists wins a little by chance alone.
    if best > _WORTHWHILE * popular + 4 * np.sqrt(best):
        half_life = options[np.argmax(caught)]
        reading.half_life_seconds = float(half_life / 1000)
        text = (
            f"Popularity turns over. With a half-life of {in_words(half_life)}, the top {k} items catch "
            f"{best / future.sum():.1%} of the last tenth, against {popular / future.sum():.1%} for the all-time top."
        )
        reading.suggestions.append(Advice("trends", text, "--trending"))


def _caught(scores: np.ndarray, future: np.ndarray, k: int) -> int:
    top = np.argpartition(-scores, k - 1)[:k]
    return int(future[top] @ (scores[top] > 0))
