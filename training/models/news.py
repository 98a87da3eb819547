"""HieRec's two news encoders: the published one, and one that starts from frozen features."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from retrieval.text import WORDS, Vocabulary
from training.models.base import MASKED
from training.models.speed import Dropout
from training.models.towers import Forgetting, Standardiser, Tower
from training.settings import HieRec, PaperHieRec

# HieRec has a few single parameters, such as the slope of popularity here and the scales of the levels in `hierec.py`.
# They are multiplied by this, since Adam moves every number at one pace and they have much further to go than a weight.
BRISK = 10.0
# The width of the hidden layer in `FeatureTower`.
_HIDDEN = 256
# The width of each attention head in `TokenTower`, and how many heads read a title's entities.
_HEAD_WIDTH = 20
_ENTITY_HEADS = 5


class FeatureTower(Tower):
    """The news encoder of the preset `default`, whose vectors are `[centred unit features; learned part; bias]`.

    The learned part and the bias start near zero. Both are a function of the features, plus, with ids, what is known of
    the item itself.
    """

    fame: Tensor
    """`[items]`: the log of each item's popularity. Stored runs have it under this name."""

    def __init__(self, settings: HieRec, popularity: np.ndarray, features: np.ndarray) -> None:
        super().__init__(features)
        self.standardise = Standardiser(features)
        self.project = nn.Linear(features.shape[1], settings.dim + 1, bias=False)
        nn.init.normal_(self.project.weight, std=0.002)
        output = nn.Linear(_HIDDEN, settings.dim + 1, bias=False)
        nn.init.zeros_(output.weight)
        # A small network that adds what the linear `project` cannot. Its output starts at 0.
        self.bend = nn.Sequential(nn.Linear(features.shape[1], _HIDDEN), nn.ReLU(), Dropout(0.3), output)
        # What all items have in common, so that a share of the history counts even where the features differ.
        self.common = nn.Parameter(torch.full((1,), 0.02 / BRISK))
        self.ids = None
        if settings.with_ids:
            self.ids = nn.Embedding(len(popularity), settings.dim + 1, sparse=True)
            nn.init.zeros_(self.ids.weight)
            self.register_buffer("fame", torch.tensor(np.log1p(popularity)))
            # The slope and the intercept by which an item's bias follows the log of its popularity.
            self.prior = nn.Parameter(torch.zeros(2))
            self.forget = Forgetting(settings.id_dropout)

    def describe(self, features: Tensor) -> Tensor:
        units = functional.normalize(self.standardise(features), dim=-1)
        # Scale up, as a unit vector's entries are small for a hidden layer, and then down to the projection's size.
        learned = self.project(units) + self.bend(units * 10) / 5
        common_in_first_column = functional.pad(BRISK * self.common, (0, learned.shape[1] - 1))
        return torch.cat([units, learned + common_in_first_column], dim=-1)

    def forward(self, rows: Tensor) -> Tensor:
        """Return the vectors `[items, features + dim + 1]` of the items at these catalogue `rows`."""
        vectors = self.describe(self.features[rows])
        if self.ids is None:
            return vectors
        log_popularity = self.fame[rows, None]
        by_id = self.ids(rows)
        slope, intercept = self.prior[0], self.prior[1]
        popularity_bias = BRISK * (slope * log_popularity + intercept)
        by_id = by_id + functional.pad(popularity_bias, (by_id.shape[1] - 1, 0))
        # An item that training never met has a popularity of 0, and is known by its features alone, as a new one is.
        by_id = self.forget(by_id * (log_popularity > 0))
        return vectors + functional.pad(by_id, (self.features.shape[1], 0))


class TokenTower(Tower):
    """The published news encoder: `n = Wt·nt + We·ne`, from a title's words and its entities."""

    def __init__(self, settings: PaperHieRec, features: np.ndarray, vocabulary: Vocabulary) -> None:
        super().__init__(features)
        self.words = _Reader(len(vocabulary.words), settings.word_dim, settings.heads, settings)
        self.entities = _Reader(len(vocabulary.entities), settings.entity_dim, _ENTITY_HEADS, settings)
        self.merge = nn.Linear((settings.heads + _ENTITY_HEADS) * _HEAD_WIDTH, settings.dim, bias=False)

    def describe(self, features: Tensor) -> Tensor:
        # An item's features are the codes of its title's words in the first `WORDS` places, and then of its entities.
        return self._vectors(features[:, :WORDS], features[:, WORDS:])

    def forward(self, rows: Tensor) -> Tensor:
        """Return the vectors `[items, dim]` of the items at these catalogue `rows`."""
        words, entities = self.features[rows].tensor_split([WORDS], dim=1)
        # Most titles are far shorter than the limit.
        longest_title = max(int(words.count_nonzero(1).max()), 1)
        return self._vectors(words[:, :longest_title], entities)

    def _vectors(self, words: Tensor, entities: Tensor) -> Tensor:
        return self.merge(torch.cat([self.words(words), self.entities(entities)], dim=-1))


class _Reader(nn.Module):
    """Embeddings, multi-head self-attention and additive pooling, from `[items, tokens]` to `[items, width]`."""

    def __init__(self, tokens: int, dim: int, heads: int, settings: PaperHieRec) -> None:
        super().__init__()
        self.heads = heads
        width = heads * _HEAD_WIDTH
        self.table = nn.Embedding(tokens + 1, dim, sparse=True)
        nn.init.normal_(self.table.weight, std=0.3)
        self.project = nn.Linear(dim, 3 * width, bias=False)
        self.pool = nn.Sequential(nn.Linear(width, settings.attention), nn.Tanh(), nn.Linear(settings.attention, 1))
        self.drop = Dropout(settings.dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        is_token = (tokens > 0).float()  # The code 0 is padding.
        padding = (1 - is_token) * MASKED
        embedded = self.drop(self.table(tokens.long()))  # [items, tokens, dim]
        by_head = self.project(embedded).unflatten(-1, (3 * self.heads, -1)).transpose(1, 2)
        query, key, value = by_head.chunk(3, 1)  # Each is [items, heads, tokens, head width].
        logits = query @ key.mT / math.sqrt(_HEAD_WIDTH)
        attention = (logits + padding[:, None, None]).softmax(-1)
        states = self.drop((attention @ value).transpose(1, 2).flatten(2))  # [items, tokens, width]
        shares = (self.pool(states).squeeze(-1) + padding).softmax(-1) * is_token
        return (shares[:, None] @ states).squeeze(1)
