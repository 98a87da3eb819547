"""Training until validation stops improving, and then a last pass over every event."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from retrieval.errors import DataError, DeviceError
from retrieval.query import Device
from training.data.dataset import Dataset
from training.fitting.checkpoint import Checkpoint, fingerprint
from training.fitting.impressions import ImpressionSampler, ImpressionValidation
from training.fitting.learner import Learner
from training.fitting.progress import Check, Outcome, Progress, Watcher
from training.fitting.sampling import Sampler
from training.fitting.stretch import StretchValidation
from training.fitting.validation import Validation, by_user
from training.models import Model, build_model
from training.run import RUN, Run
from training.settings import HieRec, ModelSettings, PaperHieRec, Settings
from training.signals.counting import count_signals

Builder = Callable[[ModelSettings, Dataset, np.ndarray], Model]


def fit(
    data: Dataset,
    settings: Settings,
    out: Path | None = None,
    device: Device = "auto",
    watcher: Watcher | None = None,
    build: Builder = build_model,
) -> Run:
    """Fit a model. With `out`, the run is saved there, and an interrupted fit resumes."""
    checkpoint = None
    if out is not None:
        RUN.check_target(out)
        unfinished = out.resolve().with_name(f"{out.resolve().name}.unfinished")
        checkpoint = Checkpoint(unfinished, fingerprint([RUN.version, settings], *data.arrays()))
    with _reproducible(settings.seed):
        run = _Fit(data, settings, _choose(device), checkpoint, watcher or Watcher(), build).run()
    if out is not None and checkpoint is not None:
        run.save(out)
        checkpoint.remove()
    return run


class _Fit:
    def __init__(
        self,
        data: Dataset,
        settings: Settings,
        device: str,
        checkpoint: Checkpoint | None,
        watcher: Watcher,
        build: Builder,
    ) -> None:
        self.data, self.settings, self.checkpoint, self.watcher = data, settings, checkpoint, watcher
        self.validation = _validation(data, settings)
        self.learner = Learner(build(settings.model, data, self.validation.fame()).to(device), settings.schedule)
        self.progress = (checkpoint and checkpoint.resume(self.learner)) or Progress()
        watcher.began(device, self.validation.metric, self.progress.step)

    def run(self) -> Run:
        progress, stages = self.progress, len(self.learner.model.stages)
        sampler = self.validation.sampler(everything=False)
        if progress.step == 0:
            self.learner.go_back(0)
            if self.learner.model.useful_untrained:
                progress.best = self.validation.measure(self.learner.average)
        while progress.stage < stages:
            self._until_no_better(sampler)
            progress.stage, progress.stage_began = progress.stage + 1, progress.step
            self.learner.go_back(min(progress.stage, stages - 1))
        validation, data = self.validation, self.data
        finish = progress.finish = progress.finish or validation.finish(self.learner.average, progress.best)
        self._last_pass(validation.sampler(everything=True))
        signals = count_signals(data.histories, len(data.catalogue), self.settings, finish)
        outcome = Outcome(validation.metric, finish.figure, validation.popularity(), progress.step, progress.checks)
        return Run(self.learner.average.eval(), data, self.settings, outcome, signals)

    def _until_no_better(self, sampler: Sampler | ImpressionSampler) -> None:
        progress, schedule = self.progress, self.settings.schedule
        most_steps = self.learner.model.stages[progress.stage] or schedule.steps
        last_step = progress.stage_began + min(most_steps, schedule.steps)
        waiting = schedule.patience * schedule.check_every
        while progress.step < min(last_step, max(progress.best_step, progress.stage_began) + waiting):
            loss = self._train(sampler, last_step)
            figure = self.validation.measure(self.learner.average)
            progress.checks.append(Check(progress.step, progress.stage, loss, figure))
            if figure > progress.best:
                progress.best, progress.best_step = figure, progress.step
                self.learner.keep()
            self._save()

    def _last_pass(self, sampler: Sampler | ImpressionSampler) -> None:
        progress = self.progress
        last_step = progress.stage_began + math.ceil(self.settings.schedule.last_pass * progress.best_step)
        while progress.step < last_step:
            self._train(sampler, last_step)
            self._save()

    def _train(self, sampler: Sampler | ImpressionSampler, last_step: int) -> float:
        """Train up to the next check, and return the mean loss."""
        progress, schedule, losses = self.progress, self.settings.schedule, []
        for _ in range(min(schedule.check_every, last_step - progress.step)):
            progress.step += 1
            # Seeded by the step, so that a resumed fit ends where an unbroken one would.
            random = np.random.default_rng([self.settings.seed, progress.step])
            losses.append(self.learner.step(progress.step, sampler.draw(schedule.batch, random), random))
            if not math.isfinite(losses[-1]):
                raise DataError(f"Training diverged at step {progress.step}. Lower it with --set learning_rate=…")
            self.watcher.stepped(progress, float(np.mean(losses)), last_step)
        return float(np.mean(losses))

    def _save(self) -> None:
        if self.checkpoint is not None:
            self.checkpoint.save(self.learner, self.progress)


def _validation(data: Dataset, settings: Settings) -> Validation | ImpressionValidation:
    if settings.aims.gap and not data.histories.timed:
        raise DataError("--gap is a time, and the log's events have none. Leave it out.")
    if (stretch := StretchValidation.of(data, settings)) is not None:
        return stretch
    if data.impressions is not None and isinstance(settings.model, HieRec | PaperHieRec):
        return ImpressionValidation(data, settings.model)
    return Validation(data, settings, by_user(data.histories, settings))


def _choose(device: Device) -> str:
    if device == "cuda" and not torch.cuda.is_available():
        raise DeviceError("CUDA was asked for, but PyTorch cannot use a GPU here. Use --device cpu or auto.")
    return "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"


@contextmanager
def _reproducible(seed: int) -> Iterator[None]:
    """Seed PyTorch and keep it to deterministic kernels, leaving the caller's state as it was."""
    before = (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled())
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(before[0], warn_only=before[1])
