"""Making PyTorch give one model for one seed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.utils import deterministic


@contextmanager
def reproducible(seed: int, device: str) -> Iterator[None]:
    """Seed PyTorch and keep it to deterministic kernels within the block, and then put the caller's state back.

    Args:
        seed: The seed of PyTorch's generators.
        device: PyTorch's name for the device that the block uses.
    """
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    was_warning_only = torch.is_deterministic_algorithms_warn_only_enabled()
    was_filling_memory = deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    # PyTorch also counts the GPUs that an old driver cannot run, and fails when it is asked for their state.
    gpu_count = 0 if device == "cpu" else torch.cuda.device_count()
    with torch.random.fork_rng(devices=range(gpu_count)):
        torch.manual_seed(seed)
        torch.use_deterministic_algorithms(True, warn_only=True)
        # Or every new tensor would be filled with NaN first, which takes a twentieth of a step.
        deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(was_deterministic, warn_only=was_warning_only)
            deterministic.fill_uninitialized_memory = was_filling_memory  # type: ignore[attr-defined]
