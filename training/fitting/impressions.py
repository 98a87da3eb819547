"""Learning from impressions: a click against the items that were shown with it."""

import numpy as np

from retrieval.errors import DataError
from retrieval.kernels import UNKNOWN_AGE
from retrieval.tables.behaviors import Impressions
from training.data.dataset import Dataset
from training.data.impressions import contested, histories_of, labels, latest
from training.evaluation.figures import Quality
from training.evaluation.impressions import compare_on_impressions, impression_figures, served_scores
from training.fitting.progress import Finish
from training.models.base import Batch, Model
from training.settings import HieRec, PaperHieRec

_FEWEST = 10
_MOST_HELD = 5000


class ImpressionSampler:
    def __init__(self, shown: Impressions, window: int, negatives: int) -> None:
        self._histories, self._window, self._negatives = shown.histories, window, negatives
        clicked = shown.candidates.where(labels(shown).values)
        self._clicked, self._owners = clicked.values, clicked.owners()
        self._passed = shown.candidates.where(~labels(shown).values)

    def draw(self, size: int, random: np.random.Generator) -> Batch:
        clicks = random.integers(len(self._clicked), size=size)
        window, negatives = np.full((size, self._window), -1), np.full((size, self._negatives), -1)
        for row, impression in enumerate(self._owners[clicks]):
            recent = self._histories[impression][-self._window :]
            window[row, self._window - len(recent) :] = recent
            passed = random.permutation(self._passed[impression])[: self._negatives]
            negatives[row, : len(passed)] = passed
        ages = np.full(window.shape, UNKNOWN_AGE, np.float32)
        return Batch(window, ages, np.empty(0, int), np.zeros(size + 1, int), self._clicked[clicks, None], negatives)


class ImpressionValidation:
    """The newest impressions, scored by AUC through the serving code."""

    metric = "AUC"

    def __init__(self, data: Dataset, settings: HieRec | PaperHieRec) -> None:
        assert data.impressions is not None
        self._all = data.impressions.only(contested(data.impressions))
        if len(self._all) < _FEWEST:
            raise DataError(
                f"There is too little to learn from: {len(self._all)} impressions hold both a click and an item "
                f"that was passed over, and {_FEWEST} must. Give more impressions."
            )
        held = latest(self._all, min(len(self._all) // 6, _MOST_HELD))
        self._held, self._past = self._all.only(held), self._all.only(~held)
        self._data = data
        self._catalogue, self._settings, self._histories = data.catalogue, settings, histories_of(self._past)

    def fame(self) -> np.ndarray:
        """How many users had each item before an impression, which says nothing of the impression's own clicks.

        An item that was at least shown gets one more, which tells it from those that training never meets.
        """
        _, users = np.unique(self._past.users, return_inverse=True)
        histories = self._past.histories
        pairs = np.unique(users[histories.owners()] << 32 | histories.values)
        counts = np.bincount(pairs & 0xFFFFFFFF, minlength=len(self._catalogue)).astype(np.float32)
        counts[np.unique(self._past.candidates.values)] += 1
        return counts

    def sampler(self, *, everything: bool, newest: float = 0) -> ImpressionSampler:
        return ImpressionSampler(
            self._all if everything else self._past, self._settings.window, self._settings.negatives
        )

    def measure(self, model: Model) -> float:
        scores = served_scores(model.engine(self._catalogue, self._histories), self._held)
        return impression_figures(scores, self._held)["auc"].value

    def finish(self, model: Model, best: float) -> Finish:
        return Finish(best, model.plan)

    def quality(self, model: Model, finish: Finish) -> Quality:
        held, engine = self._held, model.engine(self._catalogue, self._histories)
        figures = compare_on_impressions(engine, self._data, held, quick=True)
        return Quality(
            held="impressions", users=len(set(held.users)), events=int(labels(held).values.sum()), figures=figures
        )

    def popularity(self) -> float:
        counts = self._histories.popularity(len(self._catalogue))
        scores = (counts[self._held.candidates[number]] for number in range(len(self._held)))
        return impression_figures(scores, self._held)["auc"].value
