"""HieRec: Qi et al., "Hierarchical User Interest Modeling for Personalized News Recommendation" (ACL 2021).

Eq. 1 to 3 are computed for each event, which then stands for its subtopic and its topic. That keeps every
shape fixed, however many of them a history has.

A user has a vector at three *levels*: for each clicked subtopic, for each clicked topic, and for the whole user. A
*node* is one subtopic or topic. An item's score (Eq. 4) sums its products with the vectors of its own subtopic, its own
topic and the user, each times a factor. The *window* is the clicks that the model reads.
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

HieRecSettings: TypeAlias = HieRec | PaperHieRec

# The preset `default` first scores an item by its mean cosine to the user's clicks, times this.
_FIRST_SCALE = 10.0
# The preset `default` first trains these parameters alone, for this many steps at most. They are the levels' weights,
# how an item's bias follows its popularity, and the part of a vector that all items share.
_FIRST_STAGE_PARAMETERS = ("weigher.gains", "items.prior", "items.common")
_FIRST_STAGE_STEPS = 150


class _Level(nn.Module):
    """What one level of the hierarchy learns: φ, which weighs its parts, and an embedding of each node.

    With `counted`, φ also reads an embedding of each part's number of clicks.
    """

    def __init__(self, settings: HieRecSettings, dim: int, nodes: int, counted: bool) -> None:
        super().__init__()
        self.counts = nn.Embedding(settings.window + 1, settings.attention) if counted else None
        width = dim + settings.attention if counted else dim
        output = nn.Linear(settings.attention, 1, bias=False)
        self.phi = nn.Sequential(nn.Linear(width, settings.attention), nn.Tanh(), output)
        # The last row stays zero. It serves padding, and the nodes of items that came after training.
        self.nodes = nn.Embedding(nodes + 1, dim, padding_idx=nodes)
        nn.init.zeros_(self.nodes.weight)
        nn.init.zeros_(output.weight)

    def logits(self, parts: Tensor, clicks: Tensor | None = None) -> Tensor:
        """Return the logits `[batch, 1, window]` of `parts` `[batch, window, dim]` with these click counts."""
        if self.counts is not None and clicks is not None:
            parts = torch.cat([parts, self.counts(clicks.squeeze(-1).long())], dim=-1)
        return self.phi(parts).mT

    def embedding(self, codes: Tensor) -> Tensor:
        """Return the embeddings `[batch, window, dim]` of the nodes with these `codes`. An unknown node's is 0."""
        zero_row = self.nodes.num_embeddings - 1
        return self.nodes(torch.where(codes < 0, zero_row, codes.long().clamp(max=zero_row)))


def _together(codes: Tensor) -> Tensor:
    """`[batch, window, window]`: 1 where two events share a code."""
    return (codes[:, :, None] == codes[:, None, :]).float()


def _attend(logits: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    """Return a mean of the `values` for each row of the `mask`, by a softmax of the `logits` where that row has 1."""
    return (logits + (1 - mask) * MASKED).softmax(-1) @ values


class Encoder(nn.Module):
    """The subtopic level, which pools each subtopic's clicks."""

    def __init__(self, settings: HieRecSettings, dim: int, subtopics: int) -> None:
        super().__init__()
        self.dim = dim
        self.level = _Level(settings, dim, subtopics, counted=False)

    def forward(self, vectors: Tensor, subtopics: Tensor) -> Tensor:
        """Return the vector of each event's subtopic, `[batch, window, dim]` (Eq. 1).

        Args:
            vectors: `[batch, window, dim]`: the clicked items. A further column, the bias, is ignored.
            subtopics: `[batch, window]`: their subtopics' codes.
        """
        news = vectors[..., : self.dim] if vectors.shape[-1] > self.dim else vectors
        pooled = _attend(self.level.logits(news), _together(subtopics), news)
        return pooled + self.level.embedding(subtopics)


def _level_shares(setting: str, subtopic_share: float, topic_share: float, has_subtopics: bool) -> Tensor:
    """Return the shares of the subtopic, topic and user levels. Without subtopics, the topics take their share."""
    if subtopic_share + topic_share > 1 + 1e-9:
        raise DataError(f"subtopic_{setting} and topic_{setting} add up to more than 1. Lower one.")
    user_share = round(1 - subtopic_share - topic_share, 6)
    if has_subtopics:
        return torch.tensor([subtopic_share, topic_share, user_share])
    return torch.tensor([0, subtopic_share + topic_share, user_share])


class Weigher(nn.Module):
    """The topic and user levels, and the interests that the three levels make together."""

    lambdas: Tensor
    """`[3]`: how much the subtopic, topic and user levels count in a score."""
    budgets: Tensor
    """`[3]`: the same levels' shares of a list."""

    def __init__(self, settings: HieRecSettings, dim: int, taxonomy: Taxonomy) -> None:
        super().__init__()
        self.topic = _Level(settings, dim, nodes=len(taxonomy.topic_names), counted=True)
        self.user = _Level(settings, dim, nodes=0, counted=True)
        self.paper = isinstance(settings, PaperHieRec)
        # What is learned of each level's weight. These are not the gains of signals.
        self.gains = None if self.paper else nn.Parameter(torch.zeros(3))
        lambdas = _level_shares("lambda", settings.subtopic_lambda, settings.topic_lambda, taxonomy.has_subtopics)
        budgets = _level_shares("budget", settings.subtopic_budget, settings.topic_budget, taxonomy.has_subtopics)
        self.register_buffer("lambdas", lambdas)
        self.register_buffer("budgets", budgets)

    def levels(self, contexts: Tensor, subtopics: Tensor, topics: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Compute the user's vectors at the three levels, and their factors in Eq. 4.

        Args:
            contexts: `[batch, window, dim]`: the vector of each event's subtopic, from the encoder.
            subtopics: `[batch, window]`: the code of each event's subtopic.
            topics: `[batch, window]`: the code of each event's topic, and -1 for padding.

        Returns:
            The vectors `us` and `ut`, each `[batch, window, dim]`, and `ug`, `[batch, 1, dim]`. Then the factor of
            each, with 1 in place of `dim`.
        """
        valid = (topics >= 0).float()[:, None]
        same_topic = _together(topics)
        subtopic_clicks = _together(subtopics).sum(-1, keepdim=True)
        topic_clicks = same_topic.sum(-1, keepdim=True)

        beta = self.topic.logits(contexts, subtopic_clicks) + self._count_once(subtopic_clicks)
        topic_vectors = _attend(beta, same_topic, contexts) + self.topic.embedding(topics)  # Eq. 2
        alpha = self.user.logits(topic_vectors, topic_clicks) + self._count_once(topic_clicks)
        user_vector = _attend(alpha, valid, topic_vectors)  # Eq. 3

        all_clicks = valid.sum(-1, keepdim=True)
        level_weights = self._level_weights()
        factors = []
        for level, clicks in enumerate((subtopic_clicks, topic_clicks, all_clicks)):
            click_share = clicks / all_clicks.clamp(min=1)  # ws, wt, and 1
            factors.append(level_weights[level] * click_share)
        return [contexts, topic_vectors, user_vector], factors

    def forward(
        self, contexts: Tensor, membership: Tensor, levels: Tensor, subtopics: Tensor, topics: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Make interests that each hold the terms of their own level and of those above it.

        Args:
            contexts: `[batch, window, dim]`, from the encoder.
            membership: `[batch, interests, window]`: 1 where an event belongs to an interest.
            levels: `[batch, interests]`: whether each is a subtopic, a topic or the whole user.
            subtopics: `[batch, window]`: the code of each event's subtopic.
            topics: `[batch, window]`: the code of each event's topic, and -1 for padding.

        Returns:
            The interests `[batch, interests, width]`, their weights `[batch, interests]`, and offsets of 0.
        """
        vectors, factors = self.levels(contexts, subtopics, topics)
        subtopic_terms = vectors[SUBTOPIC] * factors[SUBTOPIC]
        topic_terms = vectors[TOPIC] * factors[TOPIC]
        user_term = vectors[USER] * factors[USER]

        sizes = membership.sum(-1, keepdim=True)
        level = levels[..., None]
        mean = membership / sizes.clamp(min=1)
        # The levels are numbered subtopic, topic, user, so `level <= TOPIC` holds for the first two.
        interests = user_term + (mean * (level <= TOPIC)) @ topic_terms + (mean * (level == SUBTOPIC)) @ subtopic_terms
        relative_sizes = (sizes / sizes.amax(1, keepdim=True).clamp(min=1)).squeeze(-1)
        weights = self.budgets[levels.long()] * relative_sizes
        if not self.paper:
            interests = functional.pad(interests, (0, 1), value=1.0)  # It multiplies an item's bias.
        return interests, weights, weights * 0

    def _count_once(self, clicks: Tensor) -> Tensor | float:
        """Return what to add to the logits so that a node counts once, as in the paper, however many `clicks` it has.

        The preset `default` adds nothing, so that it starts from the mean of the events.
        """
        return -clicks.log().mT if self.paper else 0.0

    def _level_weights(self) -> Tensor:
        """Return the weight of each level in a score.

        The paper's are fixed. The preset `default` learns them, from a start with the user's level alone, which is the
        untrained baseline.
        """
        if self.gains is None:
            return self.lambdas
        # `[0, 0, _FIRST_SCALE]`, unless the user's level has no share. `BRISK` makes the `gains` learn faster.
        start = functional.pad(_FIRST_SCALE * (self.lambdas[USER:] > 0), (USER, 0))
        return start + self.lambdas.sqrt() * self.gains * _FIRST_SCALE * BRISK


class HieRecModel(Model):
    """HieRec, in either preset. The preset `default` first learns its few gains and priors alone, and then everything.

    Args:
        settings: The preset's settings.
        items: The news encoder.
        dim: The width of an item's vector, without any bias.
        taxonomy: The items' topics and subtopics.
    """

    weigher: Weigher

    def __init__(self, settings: HieRecSettings, items: Tower, dim: int, taxonomy: Taxonomy) -> None:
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
        subtopic_count = len(taxonomy.subtopic_names) if taxonomy.has_subtopics else 0
        self.encoder = Encoder(settings, dim, subtopic_count)
        self.weigher = Weigher(settings, dim, taxonomy)
        self.useful_untrained = not paper
        self.stage_limits = (None,) if paper else (_FIRST_STAGE_STEPS, None)
        self._settings = settings
        self._taxonomy = taxonomy

    def begin(self, stage: int) -> None:
        is_last_stage = stage == len(self.stage_limits) - 1
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(is_last_stage or name in _FIRST_STAGE_PARAMETERS)

    def loss(self, batch: Batch, random: np.random.Generator) -> Tensor:
        negatives = batch.negatives
        if negatives is None:
            negatives = batch.sampled(len(self._taxonomy.topics), self._settings.negatives, random)
        candidates = np.hstack([batch.targets, negatives])
        scores = self.scores(batch.window, candidates, batch.types).masked_fill(self.tensor(candidates < 0), MASKED)
        target_scores, negative_scores = scores.tensor_split([batch.targets.shape[1]], dim=1)
        surprise = functional.softplus(negative_scores.logsumexp(-1, keepdim=True) - target_scores)  # Eq. 5
        is_target = self.tensor(batch.targets >= 0)
        return ((surprise * is_target).sum(-1) / is_target.sum(-1)).mean()

    def scores(self, window: np.ndarray, candidates: np.ndarray, types: np.ndarray | None = None) -> Tensor:
        """Return the scores `[batch, candidates]` of Eq. 4.

        Args:
            window: `[batch, window]`: the catalogue rows of the clicks, padded with -1.
            candidates: `[batch, candidates]`: the catalogue rows to score.
            types: `[batch, window]`: the clicks' event types, where the log has any.
        """
        table, (click_places, candidate_places) = self.gather(window, candidates)
        news, bias = (part.contiguous() for part in table.tensor_split([self.spec.dim], dim=1))
        subtopics, topics = (self.tensor(codes) for codes in self._taxonomy.codes(window))
        clicked = self.typed(functional.embedding(click_places, news), types)
        contexts = self.encoder(clicked, subtopics)
        vectors, factors = self.weigher.levels(contexts, subtopics, topics)

        # Multiply all levels by the candidates at once, and only then by the factors. A step's cost is in wide tensors.
        products = torch.cat(vectors, dim=1) @ functional.embedding(candidate_places, news).mT
        terms = products * torch.cat(factors, dim=1)
        subtopic_terms, topic_terms, user_term = terms.split(window.shape[1], dim=1)
        # `bias` has one column, or none in the preset `paper`, where the sum is then 0.
        scores = user_term.squeeze(1) + bias.sum(-1)[candidate_places]
        if self._settings.trained_levels == "user":
            return scores
        candidate_subtopics, candidate_topics = (self.tensor(codes) for codes in self._taxonomy.codes(candidates))
        scores = scores + _term_of_own_node(subtopic_terms, subtopics, candidate_subtopics)
        return scores + _term_of_own_node(topic_terms, topics, candidate_topics)


def _term_of_own_node(terms: Tensor, event_nodes: Tensor, candidate_nodes: Tensor) -> Tensor:
    """Return each candidate's term from its own subtopic or topic, `[batch, candidates]`.

    `terms` is `[batch, window, candidates]`, where every event of a node holds the node's term. An unclicked node has
    no events, and adds nothing.
    """
    same_node = (event_nodes[:, :, None] == candidate_nodes[:, None]).float()
    return (terms * same_node).sum(1) / same_node.sum(1).clamp(min=1)
