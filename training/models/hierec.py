"""HieRec: Qi et al., "Hierarchical User Interest Modeling for Personalized News Recommendation" (ACL 2021).

Eq. 1 to 3 are computed for each event, which then stands for its subtopic and its topic. That keeps every
shape fixed, however many of them a history has.
"""

from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from retrieval.errors import DataError
from retrieval.model.catalogue import Taxonomy
from retrieval.model.plan import ScoringPlan
from retrieval.model.spec import Spec
from retrieval.pipeline.cluster import SUBTOPIC, TOPIC, USER
from training.models.base import MASKED, Batch, Model
from training.models.news import BRISK
from training.models.towers import Tower
from training.settings import HieRec, PaperHieRec

Either: TypeAlias = HieRec | PaperHieRec

# What the mean cosine is multiplied by when training starts.
_FIRST_SCALE = 10.0
_FEW, _FEW_STEPS = ("weigher.gains", "items.prior", "items.common"), 150


class _Level(nn.Module):
    """What one level of the hierarchy learns: φ, which weighs its parts, and an embedding of each node."""

    def __init__(self, settings: Either, dim: int, nodes: int, counted: bool) -> None:
        super().__init__()
        self.counts = nn.Embedding(settings.window + 1, settings.attention) if counted else None
        width, output = dim + settings.attention * counted, nn.Linear(settings.attention, 1, bias=False)
        self.phi = nn.Sequential(nn.Linear(width, settings.attention), nn.Tanh(), output)
        # The last row stays zero. It serves padding, and the nodes of items that came after training.
        self.nodes = nn.Embedding(nodes + 1, dim, padding_idx=nodes)
        nn.init.zeros_(self.nodes.weight)
        nn.init.zeros_(output.weight)

    def logits(self, parts: Tensor, clicks: Tensor | None = None) -> Tensor:
        """`[batch, 1, window]`, from vectors `[batch, window, dim]` and their click counts."""
        if self.counts is not None and clicks is not None:
            parts = torch.cat([parts, self.counts(clicks.squeeze(-1).long())], dim=-1)
        return self.phi(parts).mT

    def embedding(self, codes: Tensor) -> Tensor:
        spare = self.nodes.num_embeddings - 1
        return self.nodes(torch.where(codes < 0, spare, codes.long().clamp(max=spare)))


def _together(codes: Tensor) -> Tensor:
    """`[batch, window, window]`: 1 where two events share a code."""
    return (codes[:, :, None] == codes[:, None, :]).float()


def _attend(logits: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    return (logits + (1 - mask) * MASKED).softmax(-1) @ values


class Encoder(nn.Module):
    def __init__(self, settings: Either, dim: int, subtopics: int) -> None:
        super().__init__()
        self.dim, self.level = dim, _Level(settings, dim, subtopics, counted=False)

    def forward(self, vectors: Tensor, subtopics: Tensor) -> Tensor:
        """Eq. 1: `[batch, window, dim]`, the vector of each event's subtopic."""
        news = vectors[..., : self.dim] if vectors.shape[-1] > self.dim else vectors
        return _attend(self.level.logits(news), _together(subtopics), news) + self.level.embedding(subtopics)


class Weigher(nn.Module):
    lambdas: Tensor
    budgets: Tensor

    def __init__(self, settings: Either, dim: int, taxonomy: Taxonomy) -> None:
        super().__init__()
        self.topic = _Level(settings, dim, len(taxonomy.topic_names), counted=True)
        self.user = _Level(settings, dim, 0, counted=True)
        self.paper = isinstance(settings, PaperHieRec)
        self.gains = None if self.paper else nn.Parameter(torch.zeros(3))
        shares = {
            "lambdas": (settings.subtopic_lambda, settings.topic_lambda),
            "budgets": (settings.subtopic_budget, settings.topic_budget),
        }
        for name, (fine, coarse) in shares.items():
            if fine + coarse > 1 + 1e-9:
                raise DataError(f"subtopic_{name[:-1]} and topic_{name[:-1]} add up to more than 1. Lower one.")
            own = [fine, coarse] if taxonomy.has_subtopics else [0, fine + coarse]
            self.register_buffer(name, torch.tensor([*own, round(1 - fine - coarse, 6)]))

    def levels(self, contexts: Tensor, subtopics: Tensor, topics: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """`us` and `ut` for each event and `ug` once, `[batch, window or 1, dim]`, and their factors in Eq. 4."""
        valid, in_topic = (topics >= 0).float()[:, None], _together(topics)
        fine, coarse = _together(subtopics).sum(-1, keepdim=True), in_topic.sum(-1, keepdim=True)
        beta = self.topic.logits(contexts, fine) + self._once(fine)
        by_topic = _attend(beta, in_topic, contexts) + self.topic.embedding(topics)  # Eq. 2
        alpha = self.user.logits(by_topic, coarse) + self._once(coarse)
        whole = _attend(alpha, valid, by_topic)  # Eq. 3
        events, mix = valid.sum(-1, keepdim=True), self._mix()
        shares = [clicks / events.clamp(min=1) for clicks in (fine, coarse, events)]  # ws, wt, and 1
        return [contexts, by_topic, whole], [mix[level] * share for level, share in enumerate(shares)]

    def forward(
        self, contexts: Tensor, membership: Tensor, levels: Tensor, subtopics: Tensor, topics: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Interests that hold the terms of their own level and those above, their weights, and offsets of 0."""
        fine, coarse, whole = map(torch.mul, *self.levels(contexts, subtopics, topics))
        sizes, level = membership.sum(-1, keepdim=True), levels[..., None]
        mean = membership / sizes.clamp(min=1)
        interests = whole + (mean * (level <= TOPIC)) @ coarse + (mean * (level == SUBTOPIC)) @ fine
        weights = self.budgets[levels.long()] * (sizes / sizes.amax(1, keepdim=True).clamp(min=1)).squeeze(-1)
        return interests if self.paper else functional.pad(interests, (0, 1), value=1.0), weights, weights * 0

    def _once(self, clicks: Tensor) -> Tensor | float:
        """The paper counts a node once, however many events stand for it. The default starts from their mean."""
        return -clicks.log().mT if self.paper else 0.0

    def _mix(self) -> Tensor:
        """The default learns a gain for each level, from the user's level alone: the untrained baseline."""
        if self.gains is None:
            return self.lambdas
        start = functional.pad(_FIRST_SCALE * (self.lambdas[USER:] > 0), (USER, 0))
        return start + self.lambdas.sqrt() * self.gains * _FIRST_SCALE * BRISK


class HieRecModel(Model):
    """Preset `default` first learns its few gains and priors alone, and then everything."""

    weigher: Weigher

    def __init__(self, settings: Either, items: Tower, dim: int, taxonomy: Taxonomy) -> None:
        super().__init__()
        paper = isinstance(settings, PaperHieRec)
        self.spec = Spec(
            model="hierec",
            preset="paper" if paper else "default",
            window=settings.window,
            interests=settings.window,
            dim=dim,
            cluster_on="subtopics" if taxonomy.has_subtopics else "topics",
        )
        self.plan = ScoringPlan(combine="hierarchy", order="budget")
        self.items = items
        self.encoder = Encoder(settings, dim, len(taxonomy.subtopic_names) * taxonomy.has_subtopics)
        self.weigher = Weigher(settings, dim, taxonomy)
        self.useful_untrained, self.stages = not paper, (None,) if paper else (_FEW_STEPS, None)
        self._settings, self._codes, self._item_count = settings, taxonomy.codes, len(taxonomy.topics)

    def begin(self, stage: int) -> None:
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(stage == len(self.stages) - 1 or name in _FEW)

    def loss(self, batch: Batch, random: np.random.Generator) -> Tensor:
        negatives = batch.negatives
        if negatives is None:
            negatives = batch.sampled(self._item_count, self._settings.negatives, random)
        candidates = np.hstack([batch.targets, negatives])
        scores = self.scores(batch.window, candidates, batch.types).masked_fill(self.tensor(candidates < 0), MASKED)
        liked, others = scores.tensor_split([batch.targets.shape[1]], dim=1)
        surprise = functional.softplus(others.logsumexp(-1, keepdim=True) - liked)  # Eq. 5
        wanted = self.tensor(batch.targets >= 0)
        return ((surprise * wanted).sum(-1) / wanted.sum(-1)).mean()

    def scores(self, window: np.ndarray, candidates: np.ndarray, types: np.ndarray | None = None) -> Tensor:
        """Eq. 4: `[batch, candidates]`, from catalogue rows."""
        table, (clicked, shown) = self.gather(window, candidates)
        news, bias = (part.contiguous() for part in table.tensor_split([self.spec.dim], dim=1))
        codes = [self.tensor(level) for level in self._codes(window)]
        contexts = self.encoder(self.typed(functional.embedding(clicked, news), types), codes[0])
        vectors, factors = self.weigher.levels(contexts, *codes)
        # One product, and the scalar factors after it: tensors as wide as the vectors are what a step costs.
        products = (torch.cat(vectors, dim=1) @ functional.embedding(shown, news).mT) * torch.cat(factors, dim=1)
        *by_event, whole = products.split(window.shape[1], dim=1)
        scores = whole.squeeze(1) + bias.sum(-1)[shown]
        if self._settings.trained_levels == "user":
            return scores
        for term, own, theirs in zip(by_event, codes, self._codes(candidates), strict=True):
            # Every event of a node holds the node's vector. An unclicked node has no events, and adds nothing.
            same = (own[:, :, None] == self.tensor(theirs)[:, None]).float()
            scores = scores + (term * same).sum(1) / same.sum(1).clamp(min=1)
        return scores
