"""MIP's preset `default`: the paper's three steps, trained for retrieval.

`p(item) = Σ weight · softmax_items(interest · item + bias)`, so that an interest's weight is its
expected share of the user's next items, which is what a budget needs.

An item's vector has its bias as a last column, so `[..., :-1]` leaves the bias out. An interest has a 1 there.

The steps are to encode the events, to cluster them, and to weigh each cluster as an interest. The *window* is the
events that the encoder reads, and an event's *context* is the vector that the encoder gives it. The *summary* is the
sum of the vectors of all of a history's items, over the square root of their number. An interest's *normaliser* is the
sum under its softmax. `MASKED` is a very low logit, which hides padding.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
from msgspec import structs
from torch import Tensor, nn
from torch.nn import functional

from retrieval import kernels
from retrieval.errors import DataError
from retrieval.model.catalogue import Lists
from retrieval.model.plan import MIXTURE_PLAN
from retrieval.model.spec import Spec
from retrieval.model.traits import Traits
from training.models import losses
from training.models.base import MASKED, Batch, Model
from training.models.packing import pack
from training.models.softmax import Candidates, LogNormaliser
from training.models.speed import Dropout
from training.models.times import AgeBuckets
from training.models.towers import Forgetting, Standardiser, Tower, TraitBag
from training.settings import Mip

_MINUTE = 1 / 1440  # In days, as ages are.
_AGE_BUCKETS = 24
# Item vectors start small, and the layer norms put out large ones. These bring the two to one scale.
_INTO_BLOCK = 4.0
_OUT_OF_BLOCK = 0.5
# This share of the loss scores each target under the one interest whose events are most like it. The mixture alone
# lets any interest explain any target, and an interest's weight then says nothing of the events shown with it.
_OWN_CLUSTER = 0.3
# The share of the numbers in an interest's vector that each step hides.
_INTEREST_DROPOUT = 0.2
# A long history's summary is estimated from about this many of its items, as a step's time goes by the rows it touches.
_SUMMARISED_ITEMS = 48
# Added to a vector's squared length, so that an item of which nothing is known stays at 0.
_TINY_SQUARE = 1e-4
# The power in `ScoringPlan.merge_cost`. The cost of merging two chance halves of one taste grows with about this power
# of their events, whereas that of merging two tastes grows linearly.
_MERGE_POWER = 0.4
# With no cost of merging, n events get this many times √n interests.
_INTERESTS_PER_ROOT = 1.5
# On a CPU, the encoder takes a batch in this many groups, each as wide as its longest window.
_GROUPS = 3
_QUERY, _KEY, _VALUE = range(3)


class ItemTower(Tower):
    """Makes `[vector; bias]` from a learned table, from features, or from their sum. Traits come with the table."""

    def __init__(
        self, settings: Mip, popularity: np.ndarray, features: np.ndarray | None, traits: Traits | None
    ) -> None:
        super().__init__(features)
        self._length = settings.item_length
        self.ids = None
        by_traits = features is not None and features.dtype.kind == "i"  # Integer features are the codes of traits.
        # `project` makes a vector of an item's features. `forget` hides the id's part of some items in each step.
        self.project: nn.Module
        if traits is not None and by_traits:
            self.project = TraitBag(traits.encoder, settings.dim)
            self.forget = Forgetting(0)
        elif features is not None:
            self.project = nn.Sequential(
                Standardiser(features), nn.Linear(features.shape[1], settings.dim + 1, bias=False)
            )
            self.forget = Forgetting(settings.id_dropout)
        if features is None or by_traits or settings.with_ids:
            self.ids = nn.Embedding(len(popularity), settings.dim + 1, sparse=len(popularity) > settings.dense_items)
            with torch.no_grad():
                self.ids.weight.normal_(std=0.02)
                bias = torch.tensor(np.log1p(popularity))
                self.ids.weight[:, -1] = bias - bias.mean()

    def describe(self, features: Tensor) -> Tensor:
        return self._at_length(self.project(features))

    def forward(self, rows: Tensor) -> Tensor:
        """Return the vectors and biases `[items, dim + 1]` of the items at these catalogue `rows`."""
        if self.ids is None:
            return self.describe(self.features[rows])
        has_features = len(self.features) > 0
        if not has_features:
            return self._at_length(self.ids(rows))
        return self._at_length(self.project(self.features[rows]) + self.forget(self.ids(rows)))

    @torch.no_grad()
    def follow_popularity(self, before: np.ndarray, now: np.ndarray) -> None:
        if self.ids is not None:
            self.ids.weight[:, -1] += self.ids.weight.new_tensor(np.log1p(now) - np.log1p(before))

    def _at_length(self, items: Tensor) -> Tensor:
        """`[items, dim + 1]`, with each vector at the set length, if there is one. The biases stay as they are."""
        if not self._length:
            return items
        vectors, biases = items.split([items.shape[1] - 1, 1], dim=1)
        scales = self._length * (vectors.square().sum(1, keepdim=True) + _TINY_SQUARE).rsqrt()
        return torch.cat([vectors * scales, biases], 1)


class Encoder(nn.Module):
    """One pre-norm, bidirectional attention block over the window, plus the long-term taste."""

    def __init__(self, settings: Mip) -> None:
        super().__init__()
        dim = settings.dim
        self.heads = settings.heads
        self.buckets = AgeBuckets(_MINUTE, _AGE_BUCKETS)
        # These three are added to an event's vector: for its age, its place, and a cut that falls inside a basket.
        self.ages = nn.Parameter(torch.zeros(_AGE_BUCKETS, dim))
        self.positions = nn.Parameter(torch.zeros(settings.window, dim))
        self.in_basket = nn.Parameter(torch.zeros(dim))
        self.norm_in = nn.LayerNorm(dim)
        self.norm_out = nn.LayerNorm(dim)
        self.project = nn.Linear(dim, 3 * dim)  # The queries, keys and values.
        self.merge = nn.Linear(dim, dim)  # It joins the heads.
        self.feed = None
        if settings.feed_forward:
            self.feed = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim))
        self.taste = nn.Linear(dim, dim, bias=False)  # It maps the summary, which is added to every context.
        nn.init.eye_(self.taste.weight)
        self.drop = Dropout(settings.dropout)

    def forward(
        self,
        vectors: Tensor,
        ages: Tensor,
        valid: Tensor,
        summary: Tensor,
        split: Tensor | None = None,
        positions: Tensor | None = None,
    ) -> Tensor:
        """Return each event's context, `[batch, window, dim]`. Only training gives `split` and `positions`.

        Args:
            vectors: `[batch, window, dim + 1]`: the events' items.
            ages: `[batch, window]`: the events' ages in days.
            valid: `[batch, window]`: which places hold an event.
            summary: `[batch, dim + 1]`: the whole history's items, summed and scaled.
            split: `[batch, 1, 1]`: 1 where the targets open with the rest of a basket. None looks to the next basket.
            positions: `[batch, window]`: where each event stood before the windows were packed.
        """
        by_position = self.positions if positions is None else functional.embedding(positions, self.positions)
        x = self.drop(vectors[..., :-1] * _INTO_BLOCK + by_position + self.buckets(ages) @ self.ages)
        if split is not None:
            x = x + split * self.in_basket
        x = x + self.drop(self._attend(self.norm_in(x), valid))
        if self.feed is not None:
            x = x + self.drop(self.feed(x))
        x = self.norm_out(x)
        taste = self.taste(self.drop(summary[:, :-1]))
        return (x + taste[:, None]) * _OUT_OF_BLOCK

    def _attend(self, x: Tensor, valid: Tensor) -> Tensor:
        """Apply self-attention. Queries, keys and values get a product each, which is quicker than cutting one up."""
        dim = self.merge.in_features
        weights = self.project.weight.view(3, dim, dim)
        biases = self.project.bias.view(3, dim)
        scale = (dim / self.heads) ** -0.5
        query = self._by_head(functional.linear(x, weights[_QUERY] * scale, biases[_QUERY] * scale))
        # The keys get no bias, since it would add the same to all of a query's logits.
        key = self._by_head(functional.linear(x, weights[_KEY]))
        value = self._by_head(functional.linear(x, weights[_VALUE]))
        logits = query @ key.mT + torch.where(valid, 0.0, MASKED)[:, None, None]
        attended = (logits.softmax(-1) @ value).transpose(1, 2).flatten(2)
        # Attention sums to 1, so the values' bias can be added after it, with that of `merge`.
        return functional.linear(attended, self.merge.weight, self.merge(biases[_VALUE]))

    def _by_head(self, x: Tensor) -> Tensor:
        """Split `x` `[batch, window, dim]` into `[batch, heads, window, dim / heads]`."""
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class Weigher(nn.Module):
    """An interest is its events' attention pool, with a learned share of the newest context."""

    places: Tensor
    """`[window]`: each place's distance from the end of the window, which is 1 for the newest event."""

    def __init__(self, settings: Mip, item_count: int) -> None:
        super().__init__()
        dim = settings.dim
        self.buckets = AgeBuckets(_MINUTE, _AGE_BUCKETS)
        self.attend = nn.Linear(dim, 1)  # Each event's logit in its interest's pool.
        # An interest's logit, from its vector, its events' counts by age, and two more numbers: its size and its
        # recency.
        self.weigh = nn.Sequential(nn.Linear(dim + _AGE_BUCKETS + 2, 64), nn.ReLU(), nn.Linear(64, 1))
        # The offset starts near minus the log of the normaliser of a softmax whose logits are all 0.
        offset = nn.Linear(128, 1)
        nn.init.constant_(offset.bias, -math.log(item_count))
        self.normalise = nn.Sequential(nn.Linear(dim, 128), nn.ReLU(), offset)
        self.register_buffer("places", torch.arange(settings.window, 0, -1.0), persistent=False)
        # The newest context's share. The two after it correct that share, and the logits, for a cut inside a basket.
        self.newest = nn.Parameter(torch.zeros(1))
        self.newest_in_basket = nn.Parameter(torch.zeros(1))
        self.weigh_in_basket = nn.Linear(dim + _AGE_BUCKETS + 2, 1)

    def forward(
        self, contexts: Tensor, membership: Tensor, ages: Tensor, split: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Make an interest of each cluster of events.

        Args:
            contexts: `[batch, window, dim]`, from the encoder.
            membership: `[batch, interests, window]`: 1 where an event belongs to an interest.
            ages: `[batch, window]`: the events' ages in days.
            split: `[batch, 1, 1]`, as the encoder takes it.

        Returns:
            The interests `[batch, interests, dim + 1]`, and their weights and offsets `[batch, interests]`. An offset
            estimates minus the log of the softmax's normaliser, so that interests' scores can be compared.
        """
        pool = (self.attend(contexts).mT + (1 - membership) * MASKED).softmax(-1)
        # The 5 makes the correction move five times as fast as the share that it corrects.
        newest = self.newest if split is None else self.newest + 5 * split * self.newest_in_basket
        # The two shares always sum to 2, and at first the pool has all of that.
        interests = (pool @ contexts) * (2 - newest) + contexts[:, -1:] * newest
        sizes = membership.sum(-1, keepdim=True)
        log_sizes = sizes.clamp(min=1).log()
        recency = (membership / self.places).amax(-1, keepdim=True).sqrt()
        histogram = (membership @ self.buckets(ages)).add(1).log()
        features = torch.cat([interests, histogram, log_sizes, recency], -1)
        logits = self.weigh(features) + log_sizes
        if split is not None:
            logits = logits + split * self.weigh_in_basket(features)
        weights = torch.where(sizes > 0, logits, MASKED).squeeze(-1).softmax(-1)
        offsets = self.normalise(interests.detach()).squeeze(-1)
        return functional.pad(interests, (0, 1), value=1.0), weights, offsets


class MipModel(Model):
    """MIP's preset `default`.

    Args:
        settings: The model's settings.
        popularity: `[items]`: how many users had each. The biases start from it, and negatives are drawn by it.
        features: `[items, width]`: frozen vectors, or the codes of traits. None learns from ids alone.
        traits: The item attributes that the fit has chosen.
    """

    def __init__(
        self, settings: Mip, popularity: np.ndarray, features: np.ndarray | None, traits: Traits | None = None
    ) -> None:
        super().__init__()
        if settings.dim % settings.heads:
            raise DataError(f"dim ({settings.dim}) must be a multiple of heads ({settings.heads}).")
        self.spec = Spec(
            model="mip",
            preset="default",
            window=settings.window,
            older=settings.older_events,
            interests=settings.interests,
            dim=settings.dim,
            cluster_on="items",
            traits=traits is not None and bool(traits.weights.any()),
        )
        self.plan = structs.replace(
            MIXTURE_PLAN,
            merge_cost=(settings.merge_cost, _MERGE_POWER),
            interests_per_root=None if settings.merge_cost else _INTERESTS_PER_ROOT,
        )
        self.traits = traits
        self.items = ItemTower(settings, popularity, features, traits)
        self.encoder = Encoder(settings)
        self.weigher = Weigher(settings, len(popularity))
        self.drop = Dropout(_INTEREST_DROPOUT)
        sample_size = settings.negatives if len(popularity) > settings.negatives else None
        self._candidates = Candidates(popularity, sample_size)
        self._kept = 1 - settings.event_dropout  # The chance that a step leaves an event visible.

    @property
    def large_table(self) -> Tensor | None:
        ids = self.items.ids
        return ids.weight if isinstance(ids, nn.Embedding) and ids.sparse else None

    def prepared(self, batches: Sequence[Batch], randoms: Sequence[np.random.Generator]) -> Iterator[Batch]:
        """Yield the `batches` with `labels`, which hide some events at random and put the others in clusters.

        The items' vectors are fetched once for all these steps, and a thread clusters by those. So no step waits for a
        copy from the GPU, nor for Ward.
        """
        windows = np.concatenate([batch.window for batch in batches])
        rows, places = np.unique(windows.clip(0), return_inverse=True)
        vectors = self.item_vectors(rows)
        ends = np.cumsum([batch.window.size for batch in batches])
        places_by_batch = np.split(places.ravel(), ends[:-1])

        def clustered(batch: Batch, random: np.random.Generator, places: np.ndarray) -> Batch:
            valid = (batch.window >= 0) & (random.random(batch.window.shape) < self._kept)
            valid[:, -1] = True  # The newest event is never hidden.
            points = vectors.take(places.reshape(valid.shape), axis=0)
            codes = self.traits.of_rows(batch.window) if self.traits is not None and self.spec.traits else None
            return replace(batch, labels=self.labels_of(points, valid, codes))

        with ThreadPoolExecutor(1) as thread:
            yield from thread.map(clustered, batches, randoms, places_by_batch)

    def loss(self, batch: Batch, random: np.random.Generator) -> Tensor:
        assert batch.labels is not None, "The batch must be `prepared`."
        # The candidates stand for the catalogue in the softmax. `against` has the hard negatives, but for the user's
        # own.
        candidates, log_chances = self._candidates.draw(random)
        against = np.empty(0, candidates.dtype)
        if batch.against is not None:
            against = np.where(batch.owns(batch.against), -1, batch.against)
        summarised, shares = self._summarised(batch, random)
        # `table` has the vector of every item that occurs, and the five arrays are the five given, as places in it.
        table, (window, seen, targets, columns, rivals) = self.gather(
            batch.window, summarised.values, batch.targets, candidates, against
        )
        vectors = functional.embedding(window, table.detach())
        liked = functional.embedding(targets, table)
        starts = self.tensor(summarised.offsets[:-1])
        summary = functional.embedding_bag(seen, table, starts, mode="sum", per_sample_weights=self.tensor(shares))
        membership = self.tensor(kernels.membership(batch.labels, self.spec.interests))
        contexts = self._contexts(batch, valid=batch.labels >= 0, table=table, window=window, summary=summary)
        interests, weights, offsets = self._interests(batch, contexts, membership)

        # A history's own targets enter its softmax exactly, whether or not they were sampled.
        wanted = self.tensor(batch.targets >= 0)
        logits = (interests @ liked.mT).masked_fill(~wanted[:, None], MASKED)
        # Each candidate's bias loses the log of its chance of being drawn, so that the sample's sum estimates the
        # whole.
        corrections = functional.pad(self.tensor(log_chances)[:, None], (self.spec.dim, 0))
        keys = functional.embedding(columns, table) - corrections
        interest_counts = batch.labels.max(axis=1) + 1
        without_targets = self._log_normalisers(batch, interest_counts, interests, candidates, keys)
        normalisers = torch.logaddexp(without_targets, logits.logsumexp(-1))  # [batch, interests]
        priors = (weights.clamp(min=1e-30).log() - normalisers)[..., None]
        joint = logits + priors  # [batch, interests, targets]

        under_mixture = losses.mixture(joint)
        under_own_cluster = losses.own_cluster(joint, vectors, membership, liked)
        surprise = torch.lerp(under_mixture, under_own_cluster, _OWN_CLUSTER)
        if batch.against is not None:
            rival_vectors = functional.embedding(rivals, table)
            is_rival = self.tensor(against >= 0)
            surprise = surprise + losses.contrast(joint, liked, interests, priors, rivals=rival_vectors, real=is_rival)
        return (losses.over_targets(surprise, wanted) + losses.offset_error(offsets, normalisers, weights)).mean()

    def _summarised(self, batch: Batch, random: np.random.Generator) -> tuple[Lists, np.ndarray]:
        """A sample of each history's items, with shares under which their sum stands for the history's summary."""
        counts = np.diff(batch.seen_offsets)
        chances = np.minimum(self._kept, _SUMMARISED_ITEMS / counts)
        is_drawn = random.random(len(batch.seen)) < chances.repeat(counts)
        shares = (1 / chances / np.sqrt(counts)).astype(np.float32)
        return Lists(batch.seen_offsets, batch.seen).where(is_drawn), shares.repeat(counts)[is_drawn]

    def _contexts(self, batch: Batch, valid: np.ndarray, table: Tensor, window: Tensor, summary: Tensor) -> Tensor:
        """Return the contexts of the `valid` events, whose vectors are `table[window]`. Other places hold junk."""
        # A GPU gets one group, since it is held back by the number of its calls and not by their size.
        packing = pack(valid, group_count=1 if table.is_cuda else _GROUPS)
        vectors = functional.embedding(window.flatten()[self.tensor(packing.spots)], table)
        vectors = self.typed(vectors, None if batch.types is None else batch.types.take(packing.spots))
        sizes = [group.positions.size for group in packing.groups]
        contexts = []
        for (rows, positions), group_vectors in zip(packing.groups, vectors.split(sizes), strict=True):
            group_contexts = self.encoder(
                vectors=group_vectors.unflatten(0, positions.shape),
                ages=self.tensor(batch.ages[rows[:, None], positions]),
                valid=self.tensor(valid[rows[:, None], positions]),
                summary=functional.embedding(self.tensor(rows), summary),
                split=None if batch.split is None else self.tensor(batch.split[rows, None, None]),
                positions=self.tensor(positions),
            )
            contexts.append(group_contexts.flatten(0, 1))
        return functional.embedding(self.tensor(packing.unpacking), torch.cat(contexts))

    def _interests(self, batch: Batch, contexts: Tensor, membership: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The weigher's outputs, as in serving but for dropout."""
        split = None if batch.split is None else self.tensor(batch.split)[:, None, None]
        interests, weights, offsets = self.weigher(contexts, membership, self.tensor(batch.ages), split)
        return torch.cat([self.drop(interests[..., :-1]), interests[..., -1:]], -1), weights, offsets

    def _log_normalisers(
        self, batch: Batch, interest_counts: np.ndarray, interests: Tensor, candidates: np.ndarray, keys: Tensor
    ) -> Tensor:
        """Return `[batch, interests]`: the log of each interest's softmax normaliser, and 0 for an unused interest.

        It sums over the `candidates`, without the items that the history has seen or has as targets.
        """
        is_used = np.arange(interests.shape[1]) < interest_counts[:, None]
        used = self.tensor(np.flatnonzero(is_used))
        queries = functional.embedding(used, interests.flatten(0, 1))
        left_out = self.tensor(_own_places(batch, interest_counts, candidates))
        normalisers = LogNormaliser.apply(queries, keys, left_out)
        return normalisers.new_zeros(is_used.size).index_put((used,), normalisers).view(is_used.shape)


def _own_places(batch: Batch, interest_counts: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return the flat places in `[used interests, candidates]` whose item the history has seen or has as a target."""
    owners = np.append(batch.seen_owners(), np.indices(batch.targets.shape)[0])
    items = np.append(batch.seen, batch.targets)
    is_candidate = np.isin(items, candidates, kind="table")
    columns = candidates.searchsorted(items[is_candidate])
    owners = owners[is_candidate]
    # Each used interest is one line, and a history's lines follow one another. An item is left out of all of them.
    first_lines = interest_counts.cumsum() - interest_counts
    first_places = first_lines[owners] * len(candidates) + columns
    interest_numbers = np.arange(interest_counts.max())
    places = first_places[:, None] + interest_numbers * len(candidates)
    return places[interest_numbers < interest_counts[owners, None]]
