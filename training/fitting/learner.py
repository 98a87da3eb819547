"""A model in training: its optimisers, its moving average, and the best of it so far."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from training.fitting.distributed import ALONE, Team
from training.fitting.rows import RowOptimiser
from training.models.base import Batch, Model
from training.models.speed import quick_products
from training.settings import Schedule

# The learning rate rises from 0 to its full value over this many steps.
_WARM_UP_STEPS = 50
# Averaging touches every parameter, so a large table is averaged less often and in larger strides.
_PARAMETERS_AVERAGED_PER_STEP = 2_000_000


class Learner:
    """Three copies of one model.

    Attributes:
        model: The copy that the optimisers change.
        average: A moving average of `model`. This is the copy that is validated, and in the end saved.
        best: `average` as it was at the last call of `keep`.
    """

    def __init__(self, model: Model, schedule: Schedule, team: Team = ALONE) -> None:
        """Copy the model, and make its optimisers.

        Args:
            model: The model to train, already on its device.
            schedule: The learning rate, the weight decay and the length of the moving average.
            team: The workers whose gradients are averaged.
        """
        self.model = model
        self.average = _copy_of(model)
        self.best = _copy_of(model)
        self._schedule = schedule
        self._team = team
        parameter_count = sum(parameter.numel() for parameter in model.parameters())
        self._sparse_tables = _sparse_tables(model)
        # A stride is the number of steps between two updates of the average, or two decays of the sparse tables.
        self._stride = 1 + parameter_count // _PARAMETERS_AVERAGED_PER_STEP
        self._optimisers = _optimisers(model, self._sparse_tables, schedule.weight_decay)

    def step(self, number: int, batch: Batch, random: np.random.Generator) -> float:
        """Take one step of gradient descent, and update the moving average.

        Args:
            number: The step's number in the whole fit, from 1.
            batch: The examples to learn from.
            random: The step's generator. It also seeds PyTorch, for dropout.

        Returns:
            The batch's loss before the step.
        """
        torch.manual_seed(int(random.integers(2**63)))
        self.model.train()
        with quick_products():
            loss = self.model.loss(batch, random)
            loss.backward()
        self._team.average_gradients(self.model.parameters())
        learning_rate = self._schedule.learning_rate * min(number / _WARM_UP_STEPS, 1)
        self._apply_gradients(learning_rate)
        ends_stride = number % self._stride == 0
        if ends_stride and self._schedule.weight_decay:
            self._decay_sparse_tables(learning_rate)
        # With `average` at 0 the average is a plain copy, which must never lag.
        if ends_stride or not self._schedule.average:
            self._update_average(number)
        return loss.item()

    def keep(self) -> None:
        """Remember the moving average as the best model so far."""
        self.best.load_state_dict(self.average.state_dict())

    def go_back(self) -> None:
        """Return to the best model so far, to train on from there."""
        self.model.load_state_dict(self.best.state_dict())
        self.average.load_state_dict(self.best.state_dict())

    def begin(self, stage: int) -> None:
        """Start the model's stage number `stage`, from 0. A stage chooses which parameters train."""
        self.model.begin(stage)
        self.average.begin(stage)
        self._team.copy_leaders(self.model)

    def state(self) -> dict[str, Tensor]:
        """Every tensor that `restore` needs, by name.

        The models' are named like `average.items.ids.weight`. The optimisers' are named like `0/3/exp_avg`, for the
        optimiser's number, the parameter's number and the statistic.
        """
        tensors = dict(self._models().state_dict())
        for optimiser_number, optimiser in enumerate(self._optimisers):
            for parameter_number, statistics in optimiser.state_dict()["state"].items():
                for statistic, value in statistics.items():
                    tensors[f"{optimiser_number}/{parameter_number}/{statistic}"] = torch.as_tensor(value)
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Put the models and the optimisers back as they were when `state` returned `tensors`."""
        model_tensors = {name: tensor for name, tensor in tensors.items() if "/" not in name}
        optimiser_tensors = {name: tensor for name, tensor in tensors.items() if "/" in name}
        self._models().load_state_dict(model_tensors)
        self._restore_optimisers(optimiser_tensors)

    def _apply_gradients(self, learning_rate: float) -> None:
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = learning_rate
            optimiser.step()
            optimiser.zero_grad()

    def _decay_sparse_tables(self, learning_rate: float) -> None:
        """Apply the weight decay of a whole stride of steps to the sparse tables, which overfit at once without any.

        A large item table's biases, its last column, do not decay. A rare item's is seldom touched, and would drift up
        to the average.
        """
        factor = math.exp(-self._stride * learning_rate * self._schedule.weight_decay)
        for table in self._sparse_tables:
            decaying = table.data[:, :-1] if table is self.model.large_table else table.data
            decaying.mul_(factor)

    @torch.no_grad()
    def _update_average(self, step_number: int) -> None:
        # The average spans few steps at first, so that it soon forgets the untrained model. With the 5 here, it spans
        # about a fifth of the steps so far, until it reaches the schedule's length.
        decay_per_step = min(self._schedule.average, step_number / (step_number + 5))
        decay = decay_per_step**self._stride
        for averaged, current in zip(self.average.parameters(), self.model.parameters(), strict=True):
            averaged.lerp_(current, 1 - decay)

    def _restore_optimisers(self, tensors: dict[str, Tensor]) -> None:
        states: list[dict[int, dict[str, Any]]] = [{} for _ in self._optimisers]
        for name, tensor in tensors.items():
            optimiser_number, parameter_number, statistic = name.split("/")
            state = states[int(optimiser_number)]
            statistics = state.setdefault(int(parameter_number), {})
            statistics[statistic] = tensor.item() if statistic == "step" else tensor
        for optimiser, state in zip(self._optimisers, states, strict=True):
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def _models(self) -> nn.Module:
        return nn.ModuleDict({"model": self.model, "average": self.average, "best": self.best})


def _copy_of(model: Model) -> Model:
    """A deep copy that shares the items' features and traits, which are large and never change."""
    already_copied = {id(part): part for part in (model.items.features, model.traits)}
    return copy.deepcopy(model, already_copied)


def _sparse_tables(model: Model) -> list[Tensor]:
    """The embedding tables whose gradients cover only the rows that a batch has used."""
    return [module.weight for module in model.modules() if isinstance(module, nn.Embedding) and module.sparse]


def _optimisers(model: Model, sparse_tables: list[Tensor], weight_decay: float) -> list[torch.optim.Optimizer]:
    """AdamW for the dense parameters, of which only the matrices decay, and another for any sparse tables."""
    sparse_ids = {id(table) for table in sparse_tables}
    dense = [parameter for parameter in model.parameters() if id(parameter) not in sparse_ids]
    matrices = [parameter for parameter in dense if parameter.ndim > 1]
    vectors_and_scalars = [parameter for parameter in dense if parameter.ndim <= 1]
    groups = [
        {"params": matrices, "weight_decay": weight_decay},
        {"params": vectors_and_scalars, "weight_decay": 0},
    ]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, fused=True)]
    if model.large_table is not None:
        optimisers.append(RowOptimiser([model.large_table]))
    elif sparse_tables:
        optimisers.append(torch.optim.SparseAdam(sparse_tables))
    return optimisers
