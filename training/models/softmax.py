"""Each interest's softmax over the catalogue: whole, or estimated from a sample."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from training.models.base import MASKED
from training.models.speed import product_type

_LN2 = math.log(2)


class Candidates:
    """The items that stand for the catalogue in one step's softmax.

    Args:
        popularity: `[items]`: how many users had each. An item is drawn by about the square root of that.
        sample: How many draws a step makes. None takes the whole catalogue.
    """

    def __init__(self, popularity: np.ndarray, sample: int | None) -> None:
        self._sample = sample
        self._chances = np.sqrt(popularity + 1.0, dtype=np.float64)
        self._chances /= self._chances.sum()
        self._cumulative = self._chances.cumsum()

    def draw(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a step's sorted rows, and the log of each one's chance of being among them (the log-Q correction)."""
        if self._sample is None:
            return np.arange(len(self._chances)), np.zeros(len(self._chances), np.float32)
        points = np.sort(random.random(self._sample))  # In order, they are found several times as quickly.
        rows = np.unique(self._cumulative[:-1].searchsorted(points))
        log_chance_of_missing = self._sample * np.log1p(-self._chances[rows])
        return rows, np.log(-np.expm1(log_chance_of_missing)).astype(np.float32)


class LogNormaliser(torch.autograd.Function):
    """`logsumexp(queries @ keys.T)`, without the places `left_out` of that product, flattened.

    `queries` is `[interests, dim]` and `keys` `[columns, dim]`. The logits are by far the largest tensor of a step.
    With the gradient written by hand, they are made once and reused in place, where autograd would make five such.
    """

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, left_out: Tensor) -> Tensor:
        # The logits are in base 2, since exp2 is quicker than exp.
        narrow = product_type(queries.device.type)
        queries = (queries / _LN2).to(narrow)
        keys = keys.to(narrow)
        logits = queries @ keys.T
        logits.view(-1).index_fill_(0, left_out, MASKED)
        top = logits.amax(dim=-1, keepdim=True)
        # Each row's largest logit is taken off so that nothing overflows, and is put back in the result.
        odds = logits.sub_(top).exp2_()
        total = odds.sum(dim=-1, keepdim=True).float()
        ctx.save_for_backward(queries, keys, odds, total)
        return (top.float() * _LN2 + total.log()).squeeze(-1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, keys, odds, total = ctx.saved_tensors
        scale = gradients[0][..., None] / total
        # The saved queries were divided by ln 2, which this undoes.
        scaled = (queries * scale * _LN2).to(odds.dtype)
        query_gradients = odds @ keys * scale
        key_gradients = (scaled.T @ odds).T.float()
        return query_gradients, key_gradients, None
