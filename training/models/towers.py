"""What the item towers share. A tower maps catalogue rows to vectors."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from retrieval.text import TraitEncoder


class Tower(nn.Module):
    """Maps catalogue rows to vectors.

    Its `features` `[items, width]` are frozen. They are part of the data, so no checkpoint holds them.
    """

    features: Tensor

    def __init__(self, features: np.ndarray | None) -> None:
        super().__init__()
        frozen = torch.empty(0) if features is None else torch.tensor(features)
        self.register_buffer("features", frozen, persistent=False)

    def describe(self, features: Tensor) -> Tensor:
        """Return the vectors of items that are known by their `features` `[items, width]` alone, as new ones are."""
        raise NotImplementedError

    def follow_popularity(self, before: np.ndarray, now: np.ndarray) -> None:
        """Move each item's bias by the change in its popularity, from `before` to `now`. By default it does nothing."""


class Standardiser(nn.Module):
    """Centres features and brings them to a typical length of 1. Text vectors share one large direction."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: np.ndarray) -> None:
        super().__init__()
        spread = np.sqrt(features.var(axis=0, dtype=np.float64).sum())
        self.register_buffer("mean", torch.tensor(features.mean(axis=0, dtype=np.float64), dtype=torch.float32))
        self.register_buffer("scale", torch.tensor(1 / (spread or 1), dtype=torch.float32))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale


class TraitBag(nn.Module):
    """The sum of the vectors of an item's traits. The n traits that it has in one field each count 1/√n.

    The last column, the bias, stays 0: an item with popular traits would otherwise crowd out the long tail.
    """

    same_field: Tensor
    """`[slots, slots]`: 1 where two of an item's places for traits belong to one field, such as one attribute."""

    def __init__(self, encoder: TraitEncoder, dim: int) -> None:
        super().__init__()
        learned = [field for field in encoder.fields if field.learned]
        fields = torch.arange(len(learned)).repeat_interleave(torch.tensor([field.slots for field in learned]))
        self.register_buffer("same_field", (fields[:, None] == fields).float(), persistent=False)
        # One row for each trait, after one for the code 0, which is padding.
        self.table = nn.Parameter(0.02 * torch.randn(1 + sum(len(field.labels) for field in learned), dim))

    def forward(self, codes: Tensor) -> Tensor:
        """Return `[items, dim + 1]` from the traits' `codes` `[items, slots]`. The learned fields come first."""
        codes = codes[:, : len(self.same_field)]
        present = (codes > 0).float()
        weights = present * (present @ self.same_field).clamp(min=1).rsqrt()
        if self.training:  # Most slots are padding, and skipping them halves the time.
            used = codes > 0
            sizes = used.sum(1, dtype=codes.dtype)
            starts = sizes.cumsum(0, dtype=codes.dtype) - sizes
            sums = functional.embedding_bag(
                codes[used], self.table, starts, mode="sum", per_sample_weights=weights[used]
            )
        else:
            sums = (weights[:, None] @ functional.embedding(codes, self.table))[:, 0]
        return functional.pad(sums, (0, 1))


class Forgetting(nn.Module):
    """Hides the learned part of some items in each step, so that features alone learn to stand for an item."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._rate = rate

    def forward(self, learned: Tensor) -> Tensor:
        """Return `learned` `[items, width]` with some rows at 0, or as it is outside training."""
        if not self.training:
            return learned
        return learned * (torch.rand(len(learned), 1, device=learned.device) >= self._rate)
