"""The candidates that held-out users would be served, with the values of every signal, and what the users chose."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retrieval.engine import Engine
from retrieval.kernels.sums import OWN
from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import ItemSet, Lists
from retrieval.model.plan import Gains
from retrieval.pipeline.candidates import find_candidates
from retrieval.pipeline.eligibility import Filter
from retrieval.pipeline.history import History
from retrieval.pipeline.score import score
from retrieval.query import Query
from retrieval.signals.protocol import Signal
from retrieval.signals.repeats import Repeats
from retrieval.support.wire import batched
from training.data.splits import Split
from training.signals.choice import Choices

_PLAIN = Query()


class Column(NamedTuple):
    """One of a signal's values, which gets a gain of its own."""

    signal: Signal
    name: str
    """The column's key in `Gains`, such as `followers.recent`."""
    for_own: bool
    """Whether it is 0 but for the user's own items, so that its gain is one of `Gains.own`."""


@dataclass(frozen=True)
class Evidence:
    """Some users' candidates, with the signals' values. User `u` has the candidates `offsets[u]:offsets[u + 1]`."""

    columns: list[Column]
    offsets: np.ndarray
    values: np.ndarray
    """`[candidates, columns]`"""
    weights: np.ndarray
    """What each candidate adds to its user's recall."""

    @classmethod
    def gather(cls, engine: Engine, kinds: Sequence[type[Signal]], split: Split, query: Query = _PLAIN) -> "Evidence":
        """Collect the evidence for the users of a split. A user without a history gets no candidates.

        Args:
            engine: The model, over the split's past.
            kinds: The signals to try.
            split: The users, their past, and the items that they went on to choose.
            query: What each user asks.
        """
        histories = [History.stored(query, split.past, user) for user in split.users]
        return cls.of(engine, kinds, histories, split.wanted, serves_guests=False)

    @classmethod
    def of(
        cls,
        engine: Engine,
        kinds: Sequence[type[Signal]],
        histories: Sequence[History],
        wanted: Sequence[np.ndarray],
        serves_guests: bool = True,
    ) -> "Evidence":
        """Collect the evidence for users with these histories.

        Args:
            engine: The model, over the past.
            kinds: The signals to try. Those that apply to the log propose the candidates, and score them.
            histories: Each user's history.
            wanted: The rows of the items that each user went on to choose.
            serves_guests: Whether an empty history gets candidates.
        """
        counted = [engine.bundle.signal(kind) for kind in kinds]
        signals = [signal for signal in counted if signal is not None]
        columns = _columns_of(signals)
        # Only a signal with a gain is asked, so every column gets one. The scores that come of those are not used.
        everything = Gains(
            usual={column.name: 1 for column in columns},
            no_history={},
            own={column.name: 1 for column in columns if column.for_own},
        )
        bundle = engine.bundle.with_gains(everything)
        # The catalogue also has the items whose only events are held out, which would give them away.
        is_met = np.bincount(bundle.histories.items, minlength=len(bundle.popularity)) > 0
        snapshot = Snapshot(bundle, ItemSet.of_mask(is_met))

        rows: list[np.ndarray] = []
        tables = []
        for batch_histories in batched(histories):
            batch = engine.weigh(snapshot, batch_histories)
            depths = np.where(batch.histories.options.has_history | serves_guests, bundle.plan.depth, 0)
            # A depth is the length of list to fetch for, and 0 fetches nothing. No query has paging rules, hence the
            # `{}`.
            pool = find_candidates(batch, Filter.of(snapshot, batch.histories), depths, {})
            scored = score(batch, pool, {})
            rows += list(pool.rows)
            tables.append(_table_of(signals, scored.values, scored.cases == OWN))
        weights = [np.isin(offered, chosen) / len(chosen) for offered, chosen in zip(rows, wanted, strict=True)]
        return cls(columns, Lists.of(rows).offsets, np.concatenate(tables), np.concatenate(weights))

    def choices(self) -> Choices:
        """Return the cases to learn gains from: one for each user who chose any of their candidates."""
        return Choices.of(self.values, self.weights, np.diff(self.offsets))

    def recall(self, gains: np.ndarray, k: int, without: np.ndarray | None = None) -> float:
        """Return the users' mean recall in their `k` best candidates, under these `gains` `[columns]`.

        The columns in the mask `without` count only by their mean terms, for users' own items and for the others.
        Those set the balance between the two, and taking them away too would overstate what the columns know.
        """
        totals = self.values @ gains.astype(np.float32)
        if without is not None:
            terms = self.values @ (gains * without).astype(np.float32)
            is_own = self.values[:, [column.for_own for column in self.columns]].any(axis=1)
            for case in filter(np.any, (is_own, ~is_own)):
                totals[case] += terms[case].mean() - terms[case]
        scores = Lists(self.offsets, totals)
        weights = Lists(self.offsets, self.weights)
        recalls = [
            user_weights[np.argsort(-user_scores, kind="stable")[:k]].sum()
            for user_scores, user_weights in zip(scores, weights, strict=True)
            if user_weights.any()
        ]
        return float(sum(recalls) / len(scores))


def _columns_of(signals: Sequence[Signal]) -> list[Column]:
    """Return the signals' columns. If `Repeats` is among the signals, the others' columns come a second time.

    That second set is for the user's own items, for which a signal may count differently.
    """
    columns = []
    for signal in signals:
        columns += [Column(signal, f"{signal.name}.{name}", for_own=False) for name in signal.columns]
    if not _have_repeats(signals):
        return columns
    return columns + [column._replace(for_own=True) for column in columns if not isinstance(column.signal, Repeats)]


def _table_of(signals: Sequence[Signal], values: dict[str, np.ndarray], is_own: np.ndarray) -> np.ndarray:
    """Join the signals' `values` into one table `[candidates, columns]`, in the order of `_columns_of`."""
    parts = {}
    for signal in signals:
        nothing = np.zeros((len(is_own), len(signal.columns)), np.float32)
        parts[signal.name] = values.get(signal.name, nothing)
        if not np.isfinite(parts[signal.name]).all():
            raise ValueError(f"The signal {signal.name} gave a value that is not finite.")
    table = list(parts.values())
    if _have_repeats(signals):
        table += [part * is_own[:, None] for name, part in parts.items() if name != Repeats.name]
    return np.hstack(table)


def _have_repeats(signals: Sequence[Signal]) -> bool:
    return any(isinstance(signal, Repeats) for signal in signals)
