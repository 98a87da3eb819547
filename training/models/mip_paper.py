"""MIP's preset `paper`: section 3 of Shi et al., "Everyone's Preference Changes Differently" (ICML 2023).

The *window* is the events that the encoder reads, and an event's *context* is the vector that the encoder gives it.
`MASKED` is a very low logit, which hides padding.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from retrieval.model.plan import ScoringPlan
from retrieval.model.spec import Spec
from training.models.base import MASKED, Batch, Model
from training.models.speed import Dropout
from training.models.times import AgeBuckets, sinusoid, two_hot
from training.models.towers import Tower
from training.settings import PaperMip

# How many numbers encode an age or a place as sines and cosines.
_SINUSOIDS = 8
# How many buckets ages fall into. They double in width, from one day.
_AGE_BUCKETS = 14


class ItemTower(Tower):
    """Unit vectors from a learned table, from frozen features as they are, or from their sum."""

    def __init__(self, count: int, dim: int, features: np.ndarray | None, with_ids: bool) -> None:
        super().__init__(features)
        self.ids = None
        if features is None or with_ids:
            self.ids = nn.Embedding(count, dim, sparse=True)
            nn.init.normal_(self.ids.weight, std=0.1 if features is None else 0.001)

    def describe(self, features: Tensor) -> Tensor:
        return functional.normalize(features, dim=-1)

    def forward(self, rows: Tensor) -> Tensor:
        """Return the unit vectors `[items, dim]` of the items at these catalogue `rows`."""
        if self.ids is None:
            vectors = self.describe(self.features[rows])
        elif len(self.features):  # The items have features as well as ids.
            vectors = self.ids(rows) + self.describe(self.features[rows])
        else:
            vectors = self.ids(rows)
        return functional.normalize(vectors, dim=-1)


class Encoder(nn.Module):
    """Eq. 1 to 6, where every event attends to every other."""

    def __init__(self, settings: PaperMip, dim: int) -> None:
        super().__init__()
        self.settings = settings
        self.buckets = AgeBuckets(1.0, _AGE_BUCKETS)
        width = self.events(torch.zeros(1, settings.window, dim), torch.zeros(1, settings.window)).shape[-1]
        self.query = nn.Linear(width, settings.heads * settings.dim)
        self.key = nn.Linear(width, settings.heads * settings.dim)
        self.feed = nn.Sequential(
            Dropout(settings.dropout),
            nn.Linear(settings.heads * dim, settings.dim),
            nn.Tanh(),
            nn.Linear(settings.dim, dim),
        )

    def forward(self, vectors: Tensor, ages: Tensor, valid: Tensor) -> Tensor:
        """Return the `contexts` of events that each attend to all those in the mask `valid` `[batch, window]`."""
        return self.contexts(vectors, ages, valid[:, None, :])

    def events(self, vectors: Tensor, ages: Tensor) -> Tensor:
        """Join each event's vector, age and place (Eq. 2). Returns `[batch, window, dim + time + position]`."""
        parts = [vectors]
        if self.settings.time_encoding == "sinusoid":
            parts.append(sinusoid(ages, _SINUSOIDS) * (ages >= 0)[..., None])
        elif self.settings.time_encoding == "one-hot":
            parts.append(self.buckets(ages))
        elif self.settings.time_encoding == "two-hot":
            parts.append(two_hot(ages, _AGE_BUCKETS))
        if self.settings.positions:
            places = torch.arange(self.settings.window, device=ages.device).float()
            parts.append(sinusoid(places, _SINUSOIDS).expand(ages.shape[0], -1, -1))
        return torch.cat(parts, dim=-1)

    def contexts(self, vectors: Tensor, ages: Tensor, mask: Tensor) -> Tensor:
        """Return each event's context, `[batch, window, dim]`.

        Args:
            vectors: `[batch, window, dim]`: the events' items.
            ages: `[batch, window]`: the events' ages in days.
            mask: Event j attends to event i where `mask[batch, j, i]`.
        """
        events = self.events(vectors, ages)
        query = self._by_head(self.query(events))
        key = self._by_head(self.key(events))
        logits = query @ key.mT / math.sqrt(self.settings.dim)  # Eq. 4
        attention = (logits + torch.where(mask, 0.0, MASKED)[:, None]).softmax(-1)  # Eq. 3
        heads = attention @ vectors[:, None]  # Eq. 5
        return self.feed(heads.transpose(1, 2).flatten(2))  # Eq. 6

    def _by_head(self, x: Tensor) -> Tensor:
        """Split `x` `[batch, window, width]` into `[batch, heads, window, width / heads]`."""
        return x.unflatten(-1, (self.settings.heads, -1)).transpose(1, 2)


class MaskedEncoder(Encoder):
    """With item features, an event attends only to its own cluster."""

    def forward(self, vectors: Tensor, ages: Tensor, groups: Tensor) -> Tensor:
        """Return the `contexts` of events that each attend to those with their label in `groups` `[batch, window]`."""
        return self.contexts(vectors, ages, groups[:, :, None] == groups[:, None, :])


class Weigher(nn.Module):
    """Takes each cluster's last context as an interest, and weighs it by its events' ages (Eq. 7 and 8)."""

    learned: Tensor
    """1 if the interests' weights come from the network, and 0 in a first stage of training, where they are all 1."""

    def __init__(self, settings: PaperMip, dim: int) -> None:
        super().__init__()
        self.buckets = AgeBuckets(1.0, _AGE_BUCKETS)
        output = nn.Linear(128, 1)
        self.feed = nn.Sequential(
            nn.Linear(dim + settings.window * _AGE_BUCKETS, 128), nn.Tanh(), output, nn.Softplus()
        )
        # The second stage starts from the first one's weights of 1.
        nn.init.zeros_(output.weight)
        nn.init.constant_(output.bias, math.log(math.e - 1))  # The softplus of this is 1.
        self.register_buffer("learned", torch.ones(()))

    def forward(self, contexts: Tensor, membership: Tensor, ages: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Make an interest of each cluster of events.

        Args:
            contexts: `[batch, window, dim]`, from the encoder.
            membership: `[batch, interests, window]`: 1 where an event belongs to an interest.
            ages: `[batch, window]`: the events' ages in days.

        Returns:
            Unit interests `[batch, interests, dim]`, their weights `[batch, interests]`, and offsets of 0.
        """
        # How many of an interest's events come after each place. Its last event is the member with none.
        later = membership.sum(-1, keepdim=True) - membership.cumsum(-1)
        interests = (membership * (later == 0)) @ contexts  # Eq. 7
        times = (membership[..., None] * self.buckets(ages)[:, None]).flatten(2)
        weights = self.feed(torch.cat([interests, times], dim=-1)).squeeze(-1)  # Eq. 8
        weights = (self.learned * weights + (1 - self.learned)) * membership.amax(-1)
        return functional.normalize(interests, dim=-1), weights, weights * 0


class PaperMipModel(Model):
    """MIP as published, for `item_count` items with frozen `features` `[items, width]` or with learned ids."""

    weigher: Weigher

    def __init__(self, settings: PaperMip, item_count: int, features: np.ndarray | None) -> None:
        super().__init__()
        masked = features is not None
        dim = settings.dim if features is None else features.shape[1]
        self.spec = Spec(
            model="mip",
            preset="paper",
            window=settings.window,
            interests=settings.interests,
            dim=dim,
            cluster_on="items" if masked else "contexts",
            masked=masked,
        )
        self.plan = ScoringPlan(combine="max", order="score")
        self.items = ItemTower(item_count, dim, features, settings.with_ids)
        self.encoder = MaskedEncoder(settings, dim) if masked else Encoder(settings, dim)
        self.weigher = Weigher(settings, dim)
        # The loss scales the scores, and `nll` shifts them too. Neither changes a ranking.
        self.scale = nn.Parameter(torch.tensor(5.0 if settings.loss == "nll" else 1.0))
        self.shift = nn.Parameter(torch.tensor(0.0))
        self.stage_limits = (None, None) if settings.training == "two-stage" else (None,)
        self._settings = settings
        self._item_count = item_count

    def begin(self, stage: int) -> None:
        self.weigher.learned.fill_(stage == len(self.stage_limits) - 1)

    def loss(self, batch: Batch, random: np.random.Generator) -> Tensor:
        drawn = batch.sampled(self._item_count, batch.targets.shape[1], random)
        table, places = self.gather(batch.window, batch.targets, drawn)
        vectors, positives, negatives = (functional.embedding(place, table) for place in places)
        valid = batch.window >= 0
        ages = self.tensor(batch.ages)
        if self.spec.masked:
            groups, membership = self.cluster(vectors, valid)
            contexts = self.encoder(self.typed(vectors, batch.types), ages, groups)
        else:
            contexts = self.encoder(self.typed(vectors, batch.types), ages, self.tensor(valid))
            _, membership = self.cluster(contexts, valid)
        interests, weights, _ = self.weigher(contexts, membership, ages)
        # `MASKED` for an interest without events, and 0 for the others.
        unused = (membership.amax(-1, keepdim=True) - 1) * -MASKED

        def score(items: Tensor) -> Tensor:
            # A positive factor, so that training ranks as serving does.
            return self.scale.abs() * (weights[..., None] * (interests @ items.mT) + unused).amax(1)  # Eq. 9

        positive_scores = score(positives)
        negative_scores = score(negatives)
        is_target = self.tensor(batch.targets >= 0)
        is_negative = self.tensor((batch.targets >= 0) & (drawn >= 0))
        if self._settings.loss == "triplet":
            hinges = torch.relu(negative_scores - positive_scores + self._settings.margin)[is_negative]  # Eq. 11
            return hinges.sum() / max(len(hinges), 1)
        signed = torch.cat([(positive_scores + self.shift)[is_target], -(negative_scores + self.shift)[is_negative]])
        return -functional.logsigmoid(signed).mean()  # Eq. 10
