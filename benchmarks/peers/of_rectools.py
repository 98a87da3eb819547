"""RecTools' EASE and SASRec."""

from datetime import timedelta

import numpy as np
import pandas as pd
from pytorch_lightning import Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import EASEModel, SASRecModel
from rectools.models.base import ModelBase

from benchmarks.peers.task import K, Task

_EPOCHS = 100


class _RecTools:
    """A model of RecTools', with the dataset that it was fitted on."""

    epochs: float | None = None

    def __init__(self, model: ModelBase, task: Task) -> None:
        events = {
            Columns.User: task.users,
            Columns.Item: task.items,
            Columns.Weight: 1.0,
            Columns.Datetime: pd.to_datetime(task.times, unit="ms"),
        }
        self._dataset = Dataset.construct(pd.DataFrame(events))
        self._model = model.fit(self._dataset)

    def recommend(self, users: np.ndarray) -> np.ndarray:
        table = self._model.recommend(users, self._dataset, k=K, filter_viewed=True, on_unsupported_targets="ignore")
        lists = np.full((len(users), K), -1)
        lists[users.searchsorted(table[Columns.User]), table[Columns.Rank] - 1] = table[Columns.Item]
        return lists


def limited_trainer(seconds: float) -> Trainer:
    """Return a quiet trainer that stops after so many `seconds`."""
    return Trainer(
        max_epochs=_EPOCHS,
        max_time=timedelta(seconds=seconds),
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def sasrec(task: Task) -> _RecTools:
    """Fit SASRec until the task's time is up, and note how many epochs that was."""
    seed_everything(0)
    # Padding costs as much as events do, so a length that suits the log buys the peer more epochs.
    length = int(np.clip(np.quantile(np.bincount(task.users), 0.95), 10, 50))
    model = SASRecModel(
        **task.settings,
        session_max_len=length,
        get_trainer_func=limited_trainer,
        get_trainer_func_kwargs={"seconds": task.seconds},
    )
    fitted = _RecTools(model, task)
    fitted.epochs = model.fit_trainer.global_step / len(model.data_preparator.get_dataloader_train())
    return fitted


def ease(task: Task) -> _RecTools:
    """Fit EASE."""
    model = EASEModel(**task.settings, recommend_n_threads=1, recommend_use_gpu_ranking=False)
    return _RecTools(model, task)
