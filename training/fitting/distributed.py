"""The workers that `torchrun` starts. Each takes a share of every batch. The first validates, and writes the run."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from retrieval.errors import DeviceError
from retrieval.query import Device

_Result = TypeVar("_Result")
# Long, because the other workers wait while the first validates.
_TIMEOUT = timedelta(hours=2)


@dataclass(frozen=True)
class Team:
    """This process's place among the workers of a fit."""

    rank: int = 0
    """Its number among all workers, from 0."""
    size: int = 1
    """How many workers there are."""
    local_rank: int = 0
    """Its number among the workers of its machine."""

    @property
    def leads(self) -> bool:
        """Whether this is the first worker, which validates and writes files."""
        return self.rank == 0

    def share(self, batch: int) -> int:
        """How many of a step's `batch` examples each worker draws."""
        return max(round(batch / self.size), 1)

    def agreed(self, work: Callable[[], _Result]) -> _Result:
        """Call `work` in the first worker alone, and return its result in every worker.

        Every worker must reach this call. If `work` fails, torchrun ends the others.
        """
        message: list[Any] = [work() if self.leads else None]
        if self.size > 1:
            distributed.broadcast_object_list(message)
        return message[0]

    def copy_leaders(self, model: nn.Module) -> None:
        """Give this worker's `model` the first worker's parameters. Every worker must reach this call."""
        if self.size > 1:
            for parameter in model.parameters():
                distributed.broadcast(parameter.data, src=0)

    def average_gradients(self, parameters: Iterable[Tensor]) -> None:
        """Replace each gradient by its mean over the workers, which must all reach this call.

        DistributedDataParallel would do this in a thread during the backward pass, where a sparse gradient shares its
        memory with tensors that are still in use. It would also have to be made anew for each stage of training.
        """
        if self.size == 1:
            return
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        # Each worker gathers every worker's gradients, and sums them in the same order.
        own = [None if parameter.grad is None else _for_sending(parameter.grad) for parameter in trained]
        by_worker: list[Any] = [None] * self.size
        distributed.all_gather_object(by_worker, own)
        for parameter, *gradients in zip(trained, *by_worker, strict=True):
            present = [gradient for gradient in gradients if gradient is not None]
            if present:
                total = sum(present[1:], start=present[0])
                parameter.grad = total.to(parameter.device) / self.size

    def device(self, asked: Device) -> str:
        """PyTorch's name for the device that this worker trains on, where `asked` is `cpu`, `cuda` or `auto`."""
        if asked == "cpu":
            return "cpu"
        if not torch.cuda.is_available():
            if asked == "cuda":
                raise DeviceError("CUDA was asked for, but PyTorch cannot use a GPU here. Use --device cpu or auto.")
            return "cpu"
        if self.size == 1:
            return "cuda"
        return f"cuda:{self.local_rank % torch.cuda.device_count()}"


ALONE = Team()


def _for_sending(gradient: Tensor) -> Tensor:
    """Return the `gradient` on the CPU, and with each row once if it is sparse."""
    return (gradient.coalesce() if gradient.is_sparse else gradient).cpu()


@contextmanager
def joined() -> Iterator[Team]:
    """Connect to the other workers for the length of the block, and yield the team. Without torchrun it is `ALONE`."""
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield ALONE
        return
    distributed.init_process_group("gloo", timeout=_TIMEOUT)
    try:
        yield Team(
            rank=distributed.get_rank(),
            size=distributed.get_world_size(),
            local_rank=int(os.environ["LOCAL_RANK"]),
        )
    finally:
        distributed.destroy_process_group()
