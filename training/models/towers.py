"""What the item towers share. A tower maps catalogue rows to vectors."""

import numpy as np
import torch
from torch import Tensor, nn


class Tower(nn.Module):
    """`features` `[items, width]` are frozen. They are part of the data, so no checkpoint holds them."""

    features: Tensor

    def __init__(self, features: np.ndarray | None) -> None:
        super().__init__()
        self.register_buffer("features", torch.empty(0) if features is None else torch.tensor(features), False)

    def describe(self, features: Tensor) -> Tensor:
        """The vectors of items that are known by these features alone, as new ones are."""
        raise NotImplementedError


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


class Forgetting(nn.Module):
    """Hides the learned part of some items in each step, so that features alone learn to stand for an item."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._rate = rate

    def forward(self, learned: Tensor) -> Tensor:
        if not self.training:
            return learned
        return learned * (torch.rand(len(learned), 1, device=learned.device) >= self._rate)
