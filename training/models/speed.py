"""Cheaper arithmetic for training steps. Validation, export and serving stay in float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn


@cache
def product_type(device: str) -> torch.dtype:
    """Return bfloat16 on a CPU that multiplies it natively, about four times as fast, and otherwise float32."""
    native = device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


@contextmanager
def quick_products() -> Iterator[None]:
    """Let float32 matrix products round their inputs to `product_type`."""
    backend = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = backend.fp32_precision
    if product_type("cpu") == torch.bfloat16:
        backend.fp32_precision = "bf16"
    try:
        yield
    finally:
        backend.fp32_precision = before


class Dropout(nn.Module):
    """Dropout that draws eight decisions from each random number. PyTorch's takes a fifth of a CPU step."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        # Each value gets one random byte, and is dropped if that is below this. So the rate is rounded down to 256ths.
        self._dropped = int(rate * 256)

    def forward(self, x: Tensor) -> Tensor:
        """Return `x` with some values at 0 and the rest scaled up, or as it is outside training."""
        if not self.training or not self._dropped:
            return x
        bits = torch.empty(x.numel() // 8 + 1, dtype=torch.int64, device=x.device).random_(-(2**63), None)
        kept = bits.view(torch.uint8)[: x.numel()].view(x.shape) >= self._dropped
        return x * (kept.view(torch.uint8).to(x.dtype) * (256 / (256 - self._dropped)))
