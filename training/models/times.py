"""Encodings of an event's age in days. A negative age is an unknown one."""

import torch
from torch import Tensor, nn


class AgeBuckets(nn.Module):
    """Buckets that double in width: [0, shortest), [shortest, 2 × shortest), and so on."""

    edges: Tensor

    def __init__(self, shortest: float, count: int) -> None:
        super().__init__()
        self.count = count
        # Ages are compared with edges, since two runtimes may round a logarithm to different sides of a bucket's edge.
        edges = torch.tensor([-torch.inf, 0, *(shortest * 2.0 ** torch.arange(count - 2)), torch.inf])
        self.register_buffer("edges", edges, persistent=False)

    def forward(self, ages: Tensor) -> Tensor:
        """Return the one-hot bucket `[..., count]` of each of the `ages`. The first bucket is for unknown ages."""
        ages = ages[..., None]
        return ((ages >= self.edges[:-1]) & (ages < self.edges[1:])).float()


def two_hot(ages: Tensor, count: int) -> Tensor:
    """Return `[..., count]`: each age in days, shared between the two powers of two around it (MIP's section 4.4)."""
    place = torch.log2(ages.clamp(min=0) + 1).clamp(max=count - 1)
    steps = torch.arange(count, device=ages.device)
    return torch.relu(1 - (place[..., None] - steps).abs()) * (ages >= 0)[..., None]


def sinusoid(values: Tensor, count: int) -> Tensor:
    """Return `[..., count]`: sines of the `values` at even places, and cosines at odd ones (MIP's Eq. 1)."""
    angles = values[..., None] / 1e4 ** (torch.arange(0, count, 2, device=values.device) / count)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)
