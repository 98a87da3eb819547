"""The terms of the loss of MIP's preset `default`.

`joint` is `[batch, interests, targets]`: the log of `weight · p(target | interest)`. `liked` holds the targets'
vectors, `[batch, targets, dim + 1]`. An item vector's last column is its bias, so `[..., :-1]` leaves the bias out.

An interest's *normaliser* is the sum under its softmax over the items. Its *offset* is the network's estimate of minus
the log of that. `MASKED` is a very low logit, which hides padding.
"""

import torch
from torch import Tensor
from torch.nn import functional

from training.models.base import MASKED


def mixture(joint: Tensor) -> Tensor:
    """Return `[batch, targets]`: minus the log of each target's probability under all of the interests."""
    return -joint.logsumexp(1)


def own_cluster(joint: Tensor, vectors: Tensor, membership: Tensor, liked: Tensor) -> Tensor:
    """Return `[batch, targets]`: minus the log of each target's probability under the one interest nearest to it.

    The nearest is the one whose events point most nearly at the target. Their `vectors` are `[batch, window, dim + 1]`,
    and their `membership` is `[batch, interests, window]`.
    """
    with torch.no_grad():
        lengths = torch.linalg.vector_norm(vectors[..., :-1], dim=-1).clamp(min=1e-12)
        sums = (membership / lengths[:, None]) @ vectors
        centres = functional.normalize(sums[..., :-1], dim=-1)
        unused = (1 - membership.amax(-1, keepdim=True)) * MASKED
        nearest = (centres @ liked[..., :-1].mT + unused).argmax(1, keepdim=True)
    return -joint.gather(1, nearest).squeeze(1)


def contrast(joint: Tensor, liked: Tensor, interests: Tensor, priors: Tensor, rivals: Tensor, real: Tensor) -> Tensor:
    """Return `[batch, targets]`: how far each target is from beating some rival items.

    The items' biases are left out, so what counts is how well an item suits this user.

    Args:
        joint: `[batch, interests, targets]`, as above.
        liked: `[batch, targets, dim + 1]`: the targets' vectors.
        interests: `[batch, interests, dim + 1]`.
        priors: `[batch, interests, 1]`: the log of each interest's weight over its normaliser.
        rivals: `[batch, n, dim + 1]`: the rivals' vectors.
        real: `[batch, n]`: which rivals are not padding.
    """
    suits = (interests[..., :-1] @ rivals[..., :-1].mT + priors).logsumexp(1)
    beaten = suits.masked_fill(~real, MASKED).logsumexp(-1, keepdim=True)
    target_biases = liked[..., -1]
    # `joint` includes each target's bias, so adding the bias here takes it out again.
    return functional.softplus(beaten - joint.logsumexp(1) + target_biases)


def over_targets(losses: Tensor, wanted: Tensor) -> Tensor:
    """Return `[batch]`: the mean of `losses` `[batch, targets]` over the targets in the mask `wanted`.

    The next few items count most, since they say more of the user now than the thirtieth does.
    """
    nearness = wanted * torch.arange(1, wanted.shape[1] + 1, device=wanted.device) ** -0.5  # The n-th counts 1/√n.
    return (losses * nearness).sum(-1) / nearness.sum(-1)


def offset_error(offsets: Tensor, normalisers: Tensor, weights: Tensor) -> Tensor:
    """Return `[batch]`: how far the offsets are from minus the log normalisers, which serving cannot afford to compute.

    Each argument is `[batch, interests]`, and an interest's squared error counts by its weight.
    """
    return (weights.detach() * (offsets + normalisers.detach()) ** 2).sum(-1)
