"""The paper's rivals that no package offers, made from the parts of MIP's preset `paper`."""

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
        self.key, self.heads = nn.Linear(dim, heads * dim), heads
        self.query = nn.Parameter(torch.randn(1 if shared else heads, dim))

    def forward(self, vectors: Tensor, valid: Tensor) -> Tensor:
        """`[batch, heads, dim]`, from `[batch, window, dim]`."""
        logits = (self.key(vectors).unflatten(-1, (self.heads, -1)) * self.query).sum(-1).mT
        return (logits + torch.where(valid, 0.0, MASKED)[:, None]).softmax(-1) @ vectors


class _AsTheyAre(nn.Module):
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
        return functional.normalize(self.pool(contexts, membership.amax(1) > 0), dim=-1), weights, weights * 0


def pintext2(settings: PaperMip, data: Dataset, popularity: np.ndarray) -> PaperMipModel:
    settings = structs.replace(settings, interests=settings.heads, training="joint")
    model = PaperMipModel(settings, len(popularity), None)
    model.encoder, model.weigher = _AsTheyAre(), _Heads(settings)
    return model


class _IntervalAttention(nn.Module):
    """One block, in which the newest event attends to the rest through their places and the time since them."""

    def __init__(self, settings: PaperMip) -> None:
        super().__init__()
        dim = settings.dim
        self.buckets = AgeBuckets(1 / 1440, 24)
        self.places = nn.Parameter(torch.zeros(settings.window, 2 * dim))
        self.intervals = nn.Parameter(torch.zeros(self.buckets.count, 2 * dim))
        self.query, self.pair = nn.Linear(dim, dim), nn.Linear(dim, 2 * dim)
        self.feed = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), Dropout(settings.dropout), nn.Linear(dim, dim))

    def forward(self, vectors: Tensor, ages: Tensor, valid: Tensor) -> Tensor:
        key, value = (self.pair(vectors) + self.places + self.buckets(ages) @ self.intervals).chunk(2, -1)
        logits = self.query(vectors[:, -1:]) @ key.mT / math.sqrt(key.shape[-1])
        user = vectors[:, -1:] + (logits + torch.where(valid, 0.0, MASKED)[:, None]).softmax(-1) @ value
        return (user + self.feed(user)).expand_as(vectors)


def tisasrec(settings: PaperMip, data: Dataset, popularity: np.ndarray) -> PaperMipModel:
    model = PaperMipModel(structs.replace(settings, interests=1, training="joint"), len(popularity), None)
    model.encoder = _IntervalAttention(settings)
    model.weigher.requires_grad_(False)  # It stays at a weight of 1.
    return model


class _Medoids(Networks):
    device = "cpu"

    def run(self, network: Network, tensors: Tensors) -> Tensors:
        vectors = tensors["vectors"]
        if network == "encoder":
            return {"contexts": vectors}
        membership = tensors["membership"]
        # Among unit vectors, the member nearest to all the others is the one nearest to their sum.
        medoids = np.where(membership > 0, membership @ vectors @ vectors.swapaxes(1, 2), -np.inf).argmax(axis=-1)
        weights = membership.max(axis=-1)
        return {
            "interests": np.take_along_axis(vectors, medoids[..., None], 1),
            "weights": weights,
            "offsets": weights * 0,
        }


def pinnersage(trained: Engine) -> Engine:
    """Medoids of Ward's clusters of another model's item vectors. Ask it with `weights="decay"`."""
    spec = structs.replace(trained.bundle.spec, cluster_on="items")
    plan = structs.replace(trained.bundle.plan, order="budget")
    return Engine(replace(trained.bundle, spec=spec, plan=plan), _Medoids())
