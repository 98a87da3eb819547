"""Learning from impressions: a click against the items that were shown with it."""

import numpy as np

from retrieval.errors import DataError
from retrieval.kernels import UNKNOWN_AGE
from retrieval.tables.behaviors import Impressions
from training.data.dataset import Dataset
from training.data.impressions import contested, histories_of, labels, latest
from training.evaluation.figures import Quality
from training.evaluation.impressions import compare_on_impressions, impression_figures, served_scores
from training.fitting.progress import TestedPlan
from training.models.base import Batch, Model
from training.settings import HieRec, PaperHieRec

_FEWEST_IMPRESSIONS = 10
# No more impressions than this are held out, however many there are.
_MOST_HELD_OUT = 5000


class ImpressionSampler:
    """Draws batches in which each example is one click."""

    def __init__(self, shown: Impressions, window: int, negatives: int) -> None:
        """Separate the clicks from the items that were passed over.

        Args:
            shown: The impressions to learn from.
            window: How many of the latest items of an impression's history the encoder reads.
            negatives: How many of the items that were passed over a click is set against.
        """
        self._histories = shown.histories
        self._window_length = window
        self._negative_count = negatives
        is_clicked = labels(shown).values
        clicks = shown.candidates.where(is_clicked)
        self._clicked_items = clicks.values
        self._impression_of_click = clicks.owners()
        self._passed_over = shown.candidates.where(~is_clicked)

    def draw(self, size: int, random: np.random.Generator) -> Batch:
        """Draw `size` clicks from the generator `random`. The batch has one target a row, and no ages or seen items."""
        clicks = random.integers(len(self._clicked_items), size=size)
        window = np.full((size, self._window_length), -1)
        negatives = np.full((size, self._negative_count), -1)
        for row, impression in enumerate(self._impression_of_click[clicks]):
            recent_items = self._histories[impression][-self._window_length :]
            window[row, self._window_length - len(recent_items) :] = recent_items
            passed_over = random.permutation(self._passed_over[impression])[: self._negative_count]
            negatives[row, : len(passed_over)] = passed_over
        return Batch(
            window=window,
            ages=np.full(window.shape, UNKNOWN_AGE, np.float32),
            seen=np.empty(0, int),
            seen_offsets=np.zeros(size + 1, int),
            targets=self._clicked_items[clicks, None],
            negatives=negatives,
        )


class ImpressionValidation:
    """The newest impressions, scored by AUC through the serving code. A fit uses it as it does a `Validation`."""

    metric = "AUC"

    def __init__(self, data: Dataset, settings: HieRec | PaperHieRec) -> None:
        """Hold out the newest sixth of the impressions, or raise a `DataError` if there are too few.

        The newest third of those is for the test, and the rest for validation.

        Args:
            data: A dataset with impressions. Only those with both a click and an item that was passed over count.
            settings: The model's, for the size of its window and its count of negatives.
        """
        assert data.impressions is not None
        self._data = data
        self._catalogue = data.catalogue
        self._settings = settings
        self._all = data.impressions.only(contested(data.impressions))
        if len(self._all) < _FEWEST_IMPRESSIONS:
            raise DataError(
                f"There is too little to learn from: {len(self._all)} impressions hold both a click and an item "
                f"that was passed over, and {_FEWEST_IMPRESSIONS} must. Give more impressions."
            )
        # Two at least, so that validation and the test each get one.
        held_out_count = min(max(len(self._all) // 6, 2), _MOST_HELD_OUT)
        is_held_out = latest(self._all, held_out_count)
        held_out = self._all.only(is_held_out)
        is_test = latest(held_out, max(held_out_count // 3, 1))
        self._validation = held_out.only(~is_test)
        self._test = held_out.only(is_test)
        self._past = self._all.only(~is_held_out)
        self._histories = histories_of(self._past)

    def past_popularity(self) -> np.ndarray:
        """`[items]`: how many users have each item in an impression's history. Clicks are not counted.

        An item that was shown in any impression gets one more, so that only an item that training never meets has 0.
        """
        _, user_of_impression = np.unique(self._past.users, return_inverse=True)
        histories = self._past.histories
        user_of_event = user_of_impression[histories.owners()]
        # One number for a user and an item, with the item in the low 32 bits.
        distinct_pairs = np.unique(user_of_event << 32 | histories.values)
        item_of_pair = distinct_pairs & 0xFFFFFFFF
        counts = np.bincount(item_of_pair, minlength=len(self._catalogue)).astype(np.float32)
        shown_items = np.unique(self._past.candidates.values)
        counts[shown_items] += 1
        return counts

    def sampler(self, *, everything: bool, newest: float = 0) -> ImpressionSampler:
        """A sampler of the training impressions.

        Args:
            everything: Whether to draw from the held-out impressions too, as the last pass does.
            newest: Ignored. A refit draws impressions evenly.
        """
        impressions = self._all if everything else self._past
        return ImpressionSampler(impressions, self._settings.window, self._settings.negatives)

    def measure(self, model: Model) -> float:
        """The AUC of `model` on the validation impressions."""
        return self._auc(model, self._validation)

    def learn_plan(self, model: Model) -> TestedPlan:
        """The plan of `model` as it is, with its AUC on the test impressions. Nothing is learned beside the network."""
        return TestedPlan(self._auc(model, self._test), model.plan)

    def learn_from_all(self, model: Model, tested: TestedPlan) -> TestedPlan:
        """The `tested` plan as it is, since `model` has no gains to learn."""
        return tested

    def quality(self, model: Model, tested: TestedPlan) -> Quality:
        """The figures of `model` and the baselines on the test impressions. The `tested` plan adds nothing."""
        engine = model.engine(self._catalogue, self._histories)
        figures = compare_on_impressions(engine, self._data, self._test, quick=True)
        user_count = len(set(self._test.users))
        click_count = int(labels(self._test).values.sum())
        return Quality(held="impressions", on_test_events=True, users=user_count, events=click_count, figures=figures)

    def popularity(self) -> float:
        """The AUC of ranking each test impression by how many users had its items."""
        counts = self._histories.popularity(len(self._catalogue))
        scores = (counts[self._test.candidates[impression]] for impression in range(len(self._test)))
        return impression_figures(scores, self._test)["auc"].value

    def _auc(self, model: Model, impressions: Impressions) -> float:
        engine = model.engine(self._catalogue, self._histories)
        scores = served_scores(engine, impressions)
        return impression_figures(scores, impressions)["auc"].value
