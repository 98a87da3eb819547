"""Learning the gains for users without a history, from what such users went on to choose."""

import numpy as np

from retrieval.engine import Engine
from retrieval.model.plan import Gains
from retrieval.pipeline.history import History
from retrieval.query import Query
from retrieval.signals.protocol import Signal
from training.data.splits import Split
from training.signals.evidence import Evidence
from training.signals.gains import learn_gains

_FEWEST_NEWCOMERS = 30
_MOST_USERS = 5000


def learn_guest_gains(
    engine: Engine, kinds: list[type[Signal]], newcomers: Split | None, known: Split, k: int
) -> dict[str, float]:
    """Learn the gains for users without a history, which become `Gains.no_history`.

    Args:
        engine: The model, over the past of the two splits. Its gains are the baseline.
        kinds: The signals to try, which must need no history.
        newcomers: The users who have only held-out events, if there can be any.
        known: The other held-out users. Where newcomers are few, these stand in for them with their histories hidden.
        k: The length of a list.
    """
    if newcomers is not None and len(newcomers.users) >= _FEWEST_NEWCOMERS:
        split = newcomers.sample(_MOST_USERS)
    else:
        split = known.sample(_MOST_USERS)
    histories = [_hidden(History.stored(Query(), split.past, user)) for user in split.users]
    evidence = Evidence.of(engine, kinds, histories, split.wanted)
    baseline = Gains(usual=engine.bundle.plan.gains.no_history, no_history={})
    return learn_gains(evidence, baseline, k).gains.usual


def _hidden(history: History) -> History:
    """Return the `history` with no events. Its items stay out of its list, since the counts have learned from them."""
    barred = np.append(history.items, history.rejected)
    return history._replace(items=history.items[:0], times=history.times[:0], types=history.types[:0], rejected=barred)
