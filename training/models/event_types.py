"""Telling any model's encoder each event's type."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class TypeEmbedding(nn.Module):
    """Each type scales and shifts its events' vectors.

    Each type has two codes. Training uses the second, `code + types`, to ask for any event and not only for targets.
    """

    def __init__(self, types: int, dim: int) -> None:
        super().__init__()
        self.scales = nn.Parameter(torch.zeros(2 * types, 1))
        self.shifts = nn.Parameter(torch.zeros(2 * types, dim))

    def forward(self, vectors: Tensor, types: Tensor) -> Tensor:
        """Return `vectors` `[batch, window, dim or more]`, scaled and shifted by their `types` `[batch, window]`."""
        shifts = functional.pad(self.shifts, (0, vectors.shape[-1] - self.shifts.shape[-1]))
        # The parameter is a quarter of the scale's log, so that the log moves four times as fast. Scales start at 1.
        scales = (4 * functional.embedding(types, self.scales)).exp()
        return vectors * scales + functional.embedding(types, shifts)


class TypedEncoder(nn.Module):
    """An `encoder` whose first input is the events' types, which an `embedding` applies to their vectors."""

    def __init__(self, embedding: TypeEmbedding, encoder: nn.Module) -> None:
        super().__init__()
        self.embedding = embedding
        self.encoder = encoder

    def forward(
        self, types: Tensor, vectors: Tensor, second: Tensor, third: Tensor | None = None, fourth: Tensor | None = None
    ) -> Tensor:
        """Run the encoder. Its other arguments are named one by one, as `torch.export` would take `*others` as one."""
        others = [tensor for tensor in (second, third, fourth) if tensor is not None]
        return self.encoder(self.embedding(vectors, types), *others)
