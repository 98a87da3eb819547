"""Starting from an earlier run.

Its network has learned from the events that a fit would hold back, so they cannot say when to stop. A refit takes
a number of steps that follows the share of new events, and keeps the gains that the earlier run has learned. It
holds back the newest of the new events until its last pass, for a figure of its own.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from msgspec import structs
from scipy import sparse
from sklearn.preprocessing import normalize

from retrieval.errors import DataError
from retrieval.model.catalogue import Histories
from retrieval.query import Query
from retrieval.signals import Traits
from retrieval.text import Vocabulary
from training.data.dataset import Dataset
from training.data.splits import FEWEST_USERS, reachable, split_at, validation_users
from training.evaluation.figures import Quality
from training.evaluation.metrics import served_lists
from training.fitting.progress import Finish, Outcome
from training.fitting.validation import Validation
from training.models import Model
from training.models.mip import ItemTower
from training.run import Run
from training.settings import Features, Settings
from training.signals.counting import count_signals

_FEWEST_STEPS = 0.05
# A refit starts from a moving average, which full-sized steps would shake out of its place.
_GENTLER = 0.3
# These follow the log or the settings, and are not learned.
_MADE_ANEW = ("items.fame", "weigher.lambdas", "weigher.budgets")


@dataclass(frozen=True)
class Refit:
    earlier: Run
    data: Dataset

    @cached_property
    def new(self) -> np.ndarray:
        """Whether the earlier run lacks each event."""
        old, own = self.earlier.data, self.data.histories
        users = old.histories.users.find(own.users.take())[own.owners()]
        items = old.catalogue.ids.find(self.data.catalogue.ids.take())[own.items]
        return ~old.histories.holds(users, items, own.times, own.types)

    def settings(self, usual: Settings) -> Settings:
        """The earlier model's, with a short schedule."""
        earlier, data = self.earlier, self.data
        sides: dict[str, tuple[object, object]] = {
            "--model or --preset": (type(earlier.settings.model), type(usual.model)),
            "--repeats, --trending or --gap": (earlier.settings.aims, usual.aims),
            "event types": (_roles(earlier.data), _roles(data)),
            "item features": (earlier.data.feature_kind, data.with_traits(earlier.data.traits).feature_kind),
        }
        if usual.features != Features():
            sides["--features or --ignore-features"] = earlier.settings.features, usual.features
        for what, (before, now) in sides.items():
            if before != now:
                raise self._unlike(what)
        steps = math.ceil(np.clip(2 * self.new.mean(), _FEWEST_STEPS, 1) * earlier.outcome.full_steps)
        schedule = structs.replace(
            usual.schedule, steps=max(steps, 1), learning_rate=_GENTLER * usual.schedule.learning_rate
        )
        return structs.replace(
            usual, model=earlier.settings.model, features=earlier.settings.features, schedule=schedule
        )

    def traits(self) -> Traits | None:
        """The earlier run's traits, on today's items."""
        catalogue, before = self.data.catalogue, self.earlier.data.traits
        if before is None:
            return None
        missing = [field for field in before.encoder.fields if not any(field.texts(catalogue))]
        if missing and catalogue.attributes:
            raise DataError(
                f"The run of --from learned from {missing[0].attribute or 'titles'}, which the items file now lacks. "
                "Put that column back under the same name, or leave --from out."
            )
        if not missing:
            codes = before.encoder.encode(catalogue)
        else:  # Without the items file, each item keeps the traits that it had.
            codes = before.of_rows(self.earlier.data.catalogue.ids.find(catalogue.ids.take()))
        return Traits.of(before.encoder, codes, self.data.histories.popularity(len(catalogue)))

    def carry_into(self, model: Model) -> Model:
        """Rows of items, topics and words go by name. The new ones keep their first values."""
        before, own = self.earlier.model.state_dict(), model.state_dict()
        if before.keys() != own.keys():
            raise self._unlike("settings")
        old_rows, new_rows = _named_rows(self.earlier.data), _named_rows(self.data)
        for name in own.keys() - _MADE_ANEW:
            by_name = name in new_rows
            if before[name].shape[by_name:] != own[name].shape[by_name:]:
                raise self._unlike("sizes")
            if by_name:
                shared = new_rows[name].keys() & old_rows[name].keys()
                own[name][[new_rows[name][key] for key in shared]] = before[name][
                    [old_rows[name][key] for key in shared]
                ]
            else:
                own[name].copy_(before[name])
        return model

    @torch.no_grad()
    def place_new_items(self, model: Model, past: Histories) -> None:
        """Start each new id at the mean of its users' other items, which a refit has too few steps to find."""
        fresh, events = self.earlier.data.catalogue.ids.find(self.data.catalogue.ids.take()) < 0, past.accepted()
        if (
            not isinstance(tower := model.eval().items, ItemTower)
            or tower.ids is None
            or not fresh.any()
            or fresh.all()
        ):
            return
        had = sparse.csr_array((np.ones(len(events.items)), (events.owners(), events.items)), (len(events), len(fresh)))
        old, new = np.flatnonzero(~fresh), np.flatnonzero(fresh)
        vectors = torch.cat([tower(rows)[:, :-1] for rows in torch.tensor(old).split(4096)]).numpy()
        means = normalize(had[:, new].T, "l1") @ (normalize(had[:, old], "l1") @ vectors)
        tower.ids.weight[new, :-1] = torch.as_tensor(means, dtype=torch.float32)

    def finish(self) -> Finish:
        return Finish(self.earlier.outcome.model, self.earlier.plan)

    def trial(self, settings: Settings) -> "Newest | None":
        """The newest fifth of the new events, or else half, where that has enough known users."""
        histories = self.data.histories
        if not self.new.any() or self.new.all() or self.data.impressions is not None:
            return None
        # Where times are equal or absent, users are held back whole.
        lots = np.random.default_rng(settings.seed).random(len(histories))[histories.owners()]
        moments = lots + (histories.times if histories.timed else 0)
        for start in np.quantile(moments[self.new], [0.8, 0.5], method="lower"):
            split = reachable(split_at(histories, self.new & (moments >= start), settings.aims))
            if len(split.users) >= FEWEST_USERS:
                return Newest(self.data, settings, split.sample(validation_users(len(self.data.catalogue))))
        return None

    def outcome(self, steps: int, quality: Quality | None, earlier: float) -> Outcome:
        outcome = structs.replace(
            self.earlier.outcome, steps=steps, new_events=int(self.new.sum()), quality=quality, earlier=None
        )
        if quality is None:
            return outcome
        (metric, own), (_, popular) = (next(iter(quality.figures[name].items())) for name in ("model", "popularity"))
        return structs.replace(outcome, metric=metric, model=own.value, popularity=popular.value, earlier=earlier)

    def _unlike(self, what: str) -> DataError:
        return DataError(f"The run of --from was fitted with other {what}. Give the same flags, or leave --from out.")


class Newest(Validation):
    held = "newest"

    def served(self, model: Model, finish: Finish) -> float:
        """The figure with the signals that the earlier run has learned to use."""
        signals = count_signals(self.split.past, len(self._catalogue), self._settings, finish.plan)
        engine = model.engine(self._catalogue, self.split.past, finish.plan, signals)
        return self._recall(served_lists(engine, self.split.users, Query(k=self.k)))


def _roles(data: Dataset) -> object:
    known = data.histories.event_types
    return known and (known.names, known.targets, known.negatives)


def _named_rows(data: Dataset) -> dict[str, Mapping[Hashable, int]]:
    """For each table whose rows depend on the log, the row of each name."""
    rows: dict[str, Mapping[Hashable, int]] = {"items.ids.weight": _places(data.catalogue.ids.take())}
    if (taxonomy := data.catalogue.taxonomy) is not None:
        subtopics = zip(taxonomy.take(), taxonomy.subtopics.tolist(), strict=True)
        rows["encoder.level.nodes.weight"] = dict(subtopics) if taxonomy.has_subtopics else {}
        rows["weigher.topic.nodes.weight"] = _places(taxonomy.topic_names.take())
    if isinstance(data.text, Vocabulary):
        rows["items.words.table.weight"] = dict(data.text.words.items())
        rows["items.entities.table.weight"] = dict(data.text.entities.items())
    return rows


def _places(names: list) -> dict[Hashable, int]:
    return {name: row for row, name in enumerate(names)}
