"""The terms of the loss of MIP's preset `default`.

`joint` is `[batch, interests, targets]`: the log of `weight · p(target | interest)`. `liked` holds the targets'
vectors, `[batch, targets, dim + 1]`.
"""

import torch
from torch import Tensor
from torch.nn import functional

from training.models.base import MASKED


def mixture(joint: Tensor) -> Tensor:
    """`[batch, targets]`: minus the log of each target's probability under all of the interests."""
    return -joint.logsumexp(1)


def own_cluster(joint: Tensor, vectors: Tensor, membership: Tensor, liked: Tensor) -> Tensor:
    """`[batch, targets]`: the same under one interest, whose events' `vectors` point most nearly at the target."""
    with torch.no_grad():
        lengths = torch.linalg.vector_norm(vectors[..., :-1], dim=-1).clamp(min=1e-12)
        sums = (membership / lengths[:, None]) @ vectors
        centres = functional.normalize(sums[..., :-1], dim=-1)
        unused = (1 - membership.amax(-1, keepdim=True)) * MASKED
        nearest = (centres @ liked[..., :-1].mT + unused).argmax(1, keepdim=True)
    return -joint.gather(1, nearest).squeeze(1)


def contrast(joint: Tensor, liked: Tensor, interests: Tensor, priors: Tensor, rivals: Tensor, real: Tensor) -> Tensor:
    """`[batch, targets]`: how far each target is from beating the `real` ones of `rivals` `[batch, n, dim + 1]`.

    The items' biases are left out, so what counts is how well an item suits this user.
    """
    suits = (interests[..., :-1] @ rivals[..., :-1].mT + priors).logsumexp(1)
    beaten = suits.masked_fill(~real, MASKED).logsumexp(-1, keepdim=True)
    return functional.softplus(beaten - joint.logsumexp(1) + liked[..., -1])


def over_targets(losses: Tensor, wanted: Tensor) -> Tensor:
    """`[batch]`: a mean in which the next few items count most. They say more of the user now than the thirtieth."""
    nearness = wanted * torch.arange(1, wanted.shape[1] + 1, device=wanted.device) ** -0.5
    return (losses * nearness).sum(-1) / nearness.sum(-1)


def offset_error(offsets: Tensor, normalisers: Tensor, weights: Tensor) -> Tensor:
    """`[batch]`: how far the offsets are from minus the log of the normalisers, which serving cannot afford."""
    return (weights.detach() * (offsets + normalisers.detach()) ** 2).sum(-1)
