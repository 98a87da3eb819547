"""The paper's rivals that no package offers, and one ablation, made from the parts of MIP's preset `paper`.

`pintext2`, `tisasrec` and `first_stage_alone` each make an untrained model, as the `Builder` of a fit.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from msgspec import structs
from torch import Tensor, nn
from torch.nn import functional

from retrieval.engine import Engine
from retrieval.model.networks import Network, Networks, Tensors
from training.data.dataset import Dataset
from training.models.base import MASKED
from training.models.mip_paper import PaperMipModel
from training.models.speed import Dropout
from training.models.times import AgeBuckets
from training.settings import PaperMip


class GlobalQuery(nn.Module):
    """Table 10: each head pools the events by a query that all users share, and that the heads may share too."""

    def __init__(self, dim: int, heads: int, *, shared: bool) -> None:
        super().__init__()
        self.heads = heads
        self.key = nn.Linear(dim, heads * dim)
        self.query = nn.Parameter(torch.randn(1 if shared else heads, dim))

    def forward(self, vectors: Tensor, valid: Tensor) -> Tensor:
        """Pool the `valid` ones of `vectors` `[batch, window, dim]` into `[batch, heads, dim]`."""
        keys = self.key(vectors).unflatten(-1, (self.heads, -1))  # [batch, window, heads, dim]
        logits = (keys * self.query).sum(-1).mT  # [batch, heads, window]
        return _attention(logits, valid) @ vectors


def _attention(logits: Tensor, valid: Tensor) -> Tensor:
    """Return the softmax of `logits` `[batch, queries, window]` over the `valid` events `[batch, window]`."""
    return (logits + torch.where(valid, 0.0, MASKED)[:, None]).softmax(-1)


class _NoEncoder(nn.Module):
    """An encoder that leaves the items' vectors as they are."""

    def forward(self, vectors: Tensor, ages: Tensor, valid: Tensor) -> Tensor:
        return vectors


class _Heads(nn.Module):
    """Interests that take no notice of the clusters, each with a weight of 1."""

    def __init__(self, settings: PaperMip) -> None:
        super().__init__()
        self.pool = GlobalQuery(settings.dim, settings.interests, shared=True)
        self.register_buffer("learned", torch.ones(()))

    def forward(self, contexts: Tensor, membership: Tensor, ages: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weights = membership.amax(-1)
        valid = membership.amax(1) > 0
        interests = functional.normalize(self.pool(contexts, valid), dim=-1)
        return interests, weights, torch.zeros_like(weights)


def pintext2(settings: PaperMip, data: Dataset, popularity: np.ndarray) -> PaperMipModel:
    """Make PinText2, whose interests are heads that pool the history by one shared query."""
    settings = structs.replace(settings, interests=settings.heads, training="joint")
    model = PaperMipModel(settings, len(popularity), features=None)
    model.encoder = _NoEncoder()
    model.weigher = _Heads(settings)
    return model


class _IntervalAttention(nn.Module):
    """One block, in which the newest event attends to the rest through their places and the time since them."""

    def __init__(self, settings: PaperMip) -> None:
        super().__init__()
        dim = settings.dim
        self.buckets = AgeBuckets(1 / 1440, 24)
        self.places = nn.Parameter(torch.zeros(settings.window, 2 * dim))
        self.intervals = nn.Parameter(torch.zeros(self.buckets.count, 2 * dim))
        self.query = nn.Linear(dim, dim)
        self.key_and_value = nn.Linear(dim, 2 * dim)
        self.feed = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), Dropout(settings.dropout), nn.Linear(dim, dim))

    def forward(self, vectors: Tensor, ages: Tensor, valid: Tensor) -> Tensor:
        """Return the user's one vector as the context of every event, `[batch, window, dim]`."""
        pairs = self.key_and_value(vectors) + self.places + self.buckets(ages) @ self.intervals
        keys, values = pairs.chunk(2, -1)
        newest = vectors[:, -1:]  # [batch, 1, dim]
        logits = self.query(newest) @ keys.mT / math.sqrt(keys.shape[-1])
        user = newest + _attention(logits, valid) @ values
        return (user + self.feed(user)).expand_as(vectors)


def tisasrec(settings: PaperMip, data: Dataset, popularity: np.ndarray) -> PaperMipModel:
    """Make a model in the style of TiSASRec, with one vector for each user."""
    settings = structs.replace(settings, interests=1, training="joint")
    model = PaperMipModel(settings, len(popularity), features=None)
    model.encoder = _IntervalAttention(settings)
    model.weigher.requires_grad_(False)  # It stays at a weight of 1.
    return model


class _FirstStageAlone(PaperMipModel):
    """MIP without its second stage, so that every interest keeps a weight of 1."""

    def __init__(self, settings: PaperMip, item_count: int, features: np.ndarray | None) -> None:
        super().__init__(settings, item_count, features)
        self.stage_limits = (None,)
        self.weigher.learned.zero_()

    def begin(self, stage: int) -> None:
        """Leave the learned weights switched off."""


def first_stage_alone(settings: PaperMip, data: Dataset, popularity: np.ndarray) -> PaperMipModel:
    """Make MIP without the stage that learns the interests' weights."""
    model = _FirstStageAlone(settings, len(popularity), data.features)
    if data.histories.event_types is not None:
        model.take_types(data.histories.event_types.first_negative)
    return model


class _Medoids(Networks):
    """Stands in for the two networks. Each interest is its cluster's medoid, with a weight of 1."""

    device = "cpu"

    def run(self, network: Network, tensors: Tensors) -> Tensors:
        vectors = tensors["vectors"]  # [batch, window, dim]
        if network == "encoder":
            return {"contexts": vectors}
        membership = tensors["membership"]  # [batch, interests, window]
        # Among unit vectors, the member nearest to all the others is the one nearest to their sum.
        nearness = membership @ vectors @ vectors.swapaxes(1, 2)
        medoids = np.where(membership > 0, nearness, -np.inf).argmax(axis=-1)
        weights = membership.max(axis=-1)
        return {
            "interests": np.take_along_axis(vectors, medoids[..., None], axis=1),
            "weights": weights,
            "offsets": np.zeros_like(weights),
        }


def pinnersage(trained: Engine) -> Engine:
    """Make PinnerSage, which takes the medoids of Ward's clusters of a `trained` model's item vectors.

    Query it with `weights="decay"`.
    """
    spec = structs.replace(trained.bundle.spec, cluster_on="items")
    plan = structs.replace(trained.bundle.plan, order="budget")
    return Engine(replace(trained.bundle, spec=spec, plan=plan), _Medoids())
