"""Starting from an earlier run.

Its network has learned from the events that a fit would hold back, so they cannot say when to stop. A refit takes
a number of steps that follows the share of new events, and keeps the gains that the earlier run has learned. It
holds back the newest of the new events until its last pass, for a figure of its own.

That measurement is the refit's *trial*. The `Aims` say whether repeats count as targets, whether to follow trends, and
which kind of hold-out validates a fit.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import structs

from retrieval.engine import Engine
from retrieval.errors import DataError
from retrieval.model.catalogue import Histories
from retrieval.model.traits import Traits
from training.data.dataset import Dataset
from training.data.holdout import enough_of
from training.data.splits import FEWEST_USERS, Split, reachable, split_at
from training.evaluation.figures import Quality
from training.fitting.progress import Outcome, TestedPlan
from training.fitting.validation import Validation
from training.fitting.warm_start import copy_shared_rows, named_rows, start_near_old_items
from training.models import Model
from training.models.mip import ItemTower
from training.run import Run
from training.settings import Aims, Features, Holdout, Settings

# However few events are new, a refit takes this share of a full fit's steps.
_LEAST_STEP_SHARE = 0.05
# A refit starts from a moving average, which full-sized steps would shake out of its place.
_LEARNING_RATE_FACTOR = 0.3
# These tensors follow from the log or the settings and are not learned, so a refit does not copy them. They are
# HieRec's log of each item's popularity, and its levels' shares of a score and of a list.
_MADE_ANEW = ("items.fame", "weigher.lambdas", "weigher.budgets")
# A trial holds back the new events from the first of these quantiles of their times that leaves enough users.
_TRIAL_QUANTILES = (0.8, 0.5)


@dataclass(frozen=True)
class Refit:
    """What a fit takes from an earlier run."""

    earlier: Run
    data: Dataset
    """Today's log and catalogue."""
    held_back: Split | None = None
    """The events to measure the refit on, where the caller has chosen them."""

    @cached_property
    def new(self) -> np.ndarray:
        """`[events]`: whether the earlier run lacks each of today's events."""
        histories = self.data.histories
        earlier_histories = self.earlier.data.histories
        earlier_user_rows = earlier_histories.users.find(histories.users.take())
        users = earlier_user_rows[histories.owners()]
        items = self._earlier_item_rows()[histories.items]
        return ~earlier_histories.holds(users, items, histories.times, histories.types)

    def aims(self, asked: Aims) -> Aims:
        """Return the earlier run's aims, with its hold-out named. Raises a `DataError` if those `asked` differ."""
        earlier = self.earlier.settings.aims
        # Only a hold-out in time gives a plan a horizon.
        holdout: Holdout = "user" if self.earlier.plan.horizon is None else "time"
        _check_same("--repeats", earlier.repeats, asked.repeats)
        if asked.trending and not earlier.trending:  # A run that has taken up trends by itself needs no flag.
            raise _fitted_with_other("--trending")
        _check_same("--holdout", holdout, asked.holdout or holdout)
        _check_same("--users", self.earlier.data.histories.people is None, self.data.histories.people is None)
        return structs.replace(earlier, holdout=holdout)

    def settings(self, usual: Settings) -> Settings:
        """The settings of the refit. Raises a `DataError` if today's flags contradict the earlier run's.

        Args:
            usual: The settings that a fit from scratch would have on today's log.

        Returns:
            `usual`, with the earlier run's model and features, a lower learning rate, and fewer steps. With 5% new
            events, a refit takes 10% of a full fit's steps.
        """
        self._check_same_flags(usual)
        # The share of the steps is twice that of the new events.
        step_share = np.clip(2 * self.new.mean(), _LEAST_STEP_SHARE, 1)
        steps = max(math.ceil(step_share * self.earlier.outcome.full_steps), 1)
        learning_rate = _LEARNING_RATE_FACTOR * usual.schedule.learning_rate
        schedule = structs.replace(usual.schedule, steps=steps, learning_rate=learning_rate)
        earlier = self.earlier.settings
        return structs.replace(usual, model=earlier.model, features=earlier.features, schedule=schedule)

    def traits(self) -> Traits | None:
        """The earlier run's traits on today's items, or None if it had none.

        Raises a `DataError` if today's items file lacks a column that the earlier run learned from.
        """
        earlier_traits = self.earlier.data.traits
        if earlier_traits is None:
            return None
        catalogue = self.data.catalogue
        encoder = earlier_traits.encoder
        missing_fields = [field for field in encoder.fields if not any(field.texts(catalogue))]
        has_items_file = "items" in (self.data.origin or {})
        if missing_fields and (has_items_file or catalogue.attributes):
            column = missing_fields[0].attribute or "titles"
            raise DataError(
                f"The run of --from learned from {column}, which the items file now lacks. "
                "Put that column back under the same name, or leave --from out."
            )
        # Without the items file, each item keeps the traits that it had.
        codes = earlier_traits.of_rows(self._earlier_item_rows()) if missing_fields else encoder.encode(catalogue)
        popularity = self.data.histories.popularity(len(catalogue))
        return Traits.of(encoder, codes, popularity)

    def carry_into(self, model: Model) -> Model:
        """Copy the earlier run's weights into `model`, an untrained model of today's data, and return it.

        Rows of items, topics and words go by name, and the new ones keep their first values. Raises a `DataError` if
        the two models differ in any other way.
        """
        earlier_weights = self.earlier.model.state_dict()
        weights = model.state_dict()
        if earlier_weights.keys() != weights.keys():
            raise _fitted_with_other("settings")
        earlier_rows = named_rows(self.earlier.data)
        rows = named_rows(self.data)
        for name in weights.keys() - _MADE_ANEW:
            source = earlier_weights[name]
            target = weights[name]
            if name in rows:
                _check_same("sizes", source.shape[1:], target.shape[1:])
                copy_shared_rows(source, earlier_rows[name], target, rows[name])
            else:
                _check_same("sizes", source.shape, target.shape)
                # A state dict shares its memory with the model, so this changes the model.
                target.copy_(source)
        return model

    def place_new_items(self, model: Model, past: Histories) -> None:
        """Start each new id at the mean of its users' other items, which a refit has too few steps to find.

        Args:
            model: The model after `carry_into`. It is changed in place, and left in evaluation mode.
            past: The events that the refit may learn from.
        """
        model.eval()
        tower = model.items
        if not isinstance(tower, ItemTower) or tower.ids is None:
            return
        is_new = self._earlier_item_rows() < 0
        if is_new.any() and not is_new.all():
            start_near_old_items(tower, is_new, past.accepted())

    def earlier_plan(self) -> TestedPlan:
        """What the earlier run has learned beside its network, and its validation figure."""
        return TestedPlan(self.earlier.outcome.model, self.earlier.plan)

    def trial(self, settings: Settings) -> "Newest | None":
        """Hold back the newest fifth of the new events, or else half, to measure the refit on.

        Args:
            settings: The refit's, for its seed and its aims.

        Returns:
            A validation on those events. None if they have too few known users, if no event or every event is new,
            or if the log has impressions.
        """
        if self.held_back is not None:
            return Newest(self.data, settings, self.held_back)
        if not self.new.any() or self.new.all() or self.data.impressions is not None:
            return None
        histories = self.data.histories
        # Each user's times get one random fraction of a millisecond. Where times are equal or absent, that breaks the
        # tie, and a user's events are then held back together.
        tie_breakers = np.random.default_rng(settings.seed).random(len(histories))
        moments = tie_breakers[histories.owners()]
        if histories.timed:
            moments = moments + histories.times
        for start in np.quantile(moments[self.new], _TRIAL_QUANTILES, method="lower"):
            is_held_back = self.new & (moments >= start)
            # Only the users who have a past are kept, with the items that existed in it.
            split = reachable(split_at(histories, is_held_back, settings.aims))
            if len(split.users) >= FEWEST_USERS:
                return Newest(self.data, settings, enough_of(split, len(self.data.catalogue)))
        return None

    def outcome(self, steps: int, quality: Quality | None, earlier: float) -> Outcome:
        """How the refit went.

        Args:
            steps: How many steps it took.
            quality: Its figures on the trial's events. None if it had no trial.
            earlier: The figure of the earlier run's weights on the same events.

        Returns:
            The earlier run's outcome with the refit's counts and, if there was a trial, the trial's figures.
        """
        new_events = int(self.new.sum())
        outcome = structs.replace(
            self.earlier.outcome, steps=steps, new_events=new_events, quality=quality, earlier=None
        )
        if quality is None:
            return outcome
        metric, model_figure = _first_figure(quality, "model")
        _, popularity_figure = _first_figure(quality, "popularity")
        return structs.replace(
            outcome, metric=metric, model=model_figure, popularity=popularity_figure, earlier=earlier
        )

    def _earlier_item_rows(self) -> np.ndarray:
        """`[items]`: the row of each of today's items in the earlier catalogue, or -1."""
        return self.earlier.data.catalogue.ids.find(self.data.catalogue.ids.take())

    def _check_same_flags(self, usual: Settings) -> None:
        earlier = self.earlier
        feature_kind = self.data.with_traits(earlier.data.traits).feature_kind
        _check_same("--model or --preset", type(earlier.settings.model), type(usual.model))
        _check_same("event types", _event_roles(earlier.data), _event_roles(self.data))
        _check_same("item features", earlier.data.feature_kind, feature_kind)
        if usual.features != Features():  # Without these flags, the earlier run's choice holds.
            _check_same("--features or --ignore-features", earlier.settings.features, usual.features)


class Newest(Validation):
    """The newest events, which a refit holds back to measure itself on."""

    held = "newest"

    def _part_users(self, seed: int) -> tuple[Split, Split]:
        """Return all the users as both validation and test users, since a refit decides nothing by their events."""
        return self.held_out, self.held_out

    def engine(self, model: Model, tested: TestedPlan) -> Engine:
        """The `model` as it would be served just before the held-back events."""
        return self._engine(model, tested.plan)


def _event_roles(data: Dataset) -> tuple[tuple[str, ...], int, int] | None:
    """The names of the event types, how many are targets and how many are negative. None if the log has no types."""
    event_types = data.histories.event_types
    if event_types is None:
        return None
    return event_types.names, event_types.targets, event_types.negatives


def _first_figure(quality: Quality, method: str) -> tuple[str, float]:
    """The name and the value of the first metric of `method`, which is the model or a baseline."""
    metric, figure = next(iter(quality.figures[method].items()))
    return metric, figure.value


def _check_same(what: str, earlier: object, today: object) -> None:
    if earlier != today:
        raise _fitted_with_other(what)


def _fitted_with_other(what: str) -> DataError:
    return DataError(f"The run of --from was fitted with other {what}. Give the same flags, or leave --from out.")
