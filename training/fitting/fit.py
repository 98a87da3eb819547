"""Training until validation stops improving, and then a last pass over every event.

A fit from scratch goes through these steps:

1. Hold out some events, for validation and for a test, and choose the attributes to learn from.
2. Train each of the model's stages until its validation figure stops improving, and go back to its best weights.
3. Learn the rest of the score on the validation events, and measure the result on the test events.
4. Learn the rest of the score again and train a little longer, now with every held-out event.
5. Count the signals on the whole log.

A refit starts from an earlier run's weights, and takes a fixed number of steps in place of 2 to 4. See `refit.py`.

An interrupted fit runs the same code again. Each step looks at the saved `Progress`, and skips what is done.

A *stage* is a part of training with its own choice of what is learned. Most models have one. A *check* measures the
model on the validation events, and a stage runs *out of patience* after several without a better figure.

The `Learner` has the model that trains, and its moving `average`, which is what is measured and saved. A `TestedPlan`
is the rest of the score with its test figure. A refit's *trial* is the newest events, which it holds back to measure
itself on. Where several workers share a fit, `team.agreed` runs a function in the first, and all get its result.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from retrieval.engine import Engine
from retrieval.errors import DataError
from retrieval.query import Device
from training.data.dataset import Dataset
from training.data.holdout import by_user
from training.evaluation.figures import Quality
from training.fitting.checkpoint import Checkpoint, fingerprint
from training.fitting.distributed import ALONE, Team
from training.fitting.impressions import ImpressionSampler, ImpressionValidation
from training.fitting.learner import Learner
from training.fitting.progress import Check, Outcome, Progress, TestedPlan, Watcher
from training.fitting.refit import Refit
from training.fitting.sampling import Sampler
from training.fitting.seeding import reproducible
from training.fitting.time_holdout import TimeHoldout
from training.fitting.traits import choose_traits
from training.fitting.validation import Validation
from training.models import Model, build_model
from training.models.base import Batch
from training.run import RUN, Run
from training.settings import HieRec, Mip, ModelSettings, PaperHieRec, Settings
from training.signals.counting import count_stored

# A model prepares this many steps at once, by its weights before the first of them.
_STEPS_PREPARED = 10

Builder = Callable[[ModelSettings, Dataset, np.ndarray], Model]
"""Makes an untrained model from its settings, the dataset, and how many users had each item."""


@dataclass(frozen=True)
class FitContext:
    """What a fit works with, beside its data and settings."""

    device: Device = "auto"
    watcher: Watcher = field(default_factory=Watcher)
    """Hears how the fit is going."""
    team: Team = ALONE
    """The workers that share the fit."""
    refit: Refit | None = None
    """The earlier run to start from. None fits from scratch."""
    build: Builder = build_model
    review: Callable[[Engine, Quality], None] | None = None
    """Is shown a refit and its figures before it learns from the held-back events. It raises to stop the refit."""


def fit(data: Dataset, settings: Settings, out: Path | None = None, context: FitContext | None = None) -> Run:
    """Fit a model to a log.

    Args:
        data: The log and its catalogue.
        settings: The model, its schedule and its seed.
        out: The folder to save the run in. With it, the model's quality is measured for the report, and a checkpoint
            is kept beside the folder, from which an interrupted fit resumes. With None, nothing is written.
        context: The device, the workers, and any earlier run to start from. None is one process, from scratch.

    Returns:
        The trained model, with its data, its signals and its validation figures.
    """
    context = context or FitContext()
    checkpoint = None
    if out is not None:
        RUN.check_target(out)
        checkpoint = _checkpoint_beside(out, data, settings, context.refit)
        _check_same_inputs(context.team, checkpoint)
    device = context.team.device(context.device)
    with reproducible(settings.seed, device):
        run = _Fit(data, settings, context, device, checkpoint).run()
    if out is not None and checkpoint is not None and context.team.leads:
        run.save(out)
        checkpoint.remove()
    return run


class _Fit:
    """One fit, from the untrained model to the run."""

    def __init__(
        self, data: Dataset, settings: Settings, context: FitContext, device: str, checkpoint: Checkpoint | None
    ) -> None:
        self.settings = settings
        self.checkpoint = checkpoint
        self.watcher = context.watcher
        self.team = context.team
        self.refit = context.refit
        self.review = context.review
        self.validation = _choose_validation(data, settings)
        self.data = self._with_traits(data)
        if self.refit is None:
            model = context.build(settings.model, self.data, self.validation.past_popularity())
            self.progress = Progress()
        else:
            model = self._model_from_earlier(self.refit, context.build)
            self.progress = Progress(stage=len(model.stage_limits))  # The earlier run has been through the stages.
        self.learner = Learner(model.to(device), settings.schedule, self.team)
        self._resume()
        hardware = device if self.team.size == 1 else f"{device}, with {self.team.size} workers"
        self.watcher.began(hardware, self.validation.metric, self.progress.step)

    def run(self) -> Run:
        """Train to the end, and return the run without saving it."""
        self._begin_stage()
        if self.refit is None:
            tested, outcome = self._from_scratch()
        else:
            tested, outcome = self._from_earlier(self.refit)
        data = self.data
        model = self.learner.average.eval()
        stored = count_stored(model.engine(data.catalogue, data.histories, tested.plan).bundle)
        return Run(model, data, self.settings, outcome, tested.plan, stored)

    def _with_traits(self, data: Dataset) -> Dataset:
        """`data` with the attributes to learn from: the earlier run's, or those that help on validation events."""
        if self.refit is not None:
            return data.with_traits(self.refit.traits())
        if isinstance(self.settings.model, Mip) and isinstance(self.validation, Validation):
            traits, verdicts = choose_traits(data.catalogue, self.validation.split, self.settings.features)
            self.watcher.chose(verdicts)
            return data.with_traits(traits)
        return data

    def _model_from_earlier(self, refit: Refit, build: Builder) -> Model:
        """A model for today's catalogue, with the earlier run's weights."""
        trial = refit.trial(self.settings)
        past = self.data.histories if trial is None else trial.split.past
        if isinstance(self.settings.model, Mip):
            # Each item's bias starts from its popularity. A refit is too short to raise a new item's from nothing, so
            # this counts every event that the refit trains on, and not only those that a fit would.
            popularity = past.popularity(len(self.data.catalogue))
        else:
            popularity = self.validation.past_popularity()
        model = build(self.settings.model, self.data, popularity)
        model = refit.carry_into(model)
        refit.place_new_items(model, past)
        return model

    def _resume(self) -> None:
        """Take up the learner's state and the progress from the checkpoint, if there is one of this fit."""
        if self.checkpoint is None:
            return
        saved = self.team.agreed(self.checkpoint.load)
        if saved is not None:
            learner_state, progress = saved
            self.learner.restore(learner_state)
            self.progress = progress

    def _from_scratch(self) -> tuple[TestedPlan, Outcome]:
        progress = self.progress
        self._train_stages()
        if progress.tested is None:  # Otherwise a resumed fit has done both already.
            progress.tested = self._learn_plan()
            self._prepare_last_pass()
        tested = progress.tested
        sampler = self.validation.sampler(everything=True)
        last_pass_steps = math.ceil(self.settings.schedule.last_pass * progress.kept_step)
        # The last pass counts as one more stage, so `stage_began` is the step at which it starts.
        self._train_until(sampler, last_step=progress.stage_began + last_pass_steps)
        outcome = Outcome(
            metric=self.validation.metric,
            model=tested.figure,
            popularity=self.validation.popularity(),
            checks=progress.checks,
            full_steps=progress.step,
            steps=progress.step,
            quality=progress.quality,
            additions=tested.additions,
        )
        return tested, outcome

    def _train_stages(self) -> None:
        """Train each remaining stage until it stops improving, and leave the learner with the best weights."""
        progress = self.progress
        model = self.learner.average
        if progress.step == 0 and model.useful_untrained:
            progress.best = self._measure()
        sampler = self.validation.sampler(everything=False)
        while progress.stage < len(model.stage_limits):
            self._train_until_no_better(sampler)
            progress.stage += 1
            progress.stage_began = progress.step
            self.learner.go_back()
            self._begin_stage()

    def _learn_plan(self) -> TestedPlan:
        """Learn the rest of the score, measure it on the test events, and then learn it again with those."""
        model = self.learner.average
        tested = self.team.agreed(lambda: self.validation.learn_plan(model))
        if self.checkpoint is not None:  # Only a run that is saved has a report.
            self.progress.quality = self.team.agreed(lambda: self.validation.quality(model, tested))
        return self.team.agreed(lambda: self.validation.learn_from_all(model, tested))

    def _prepare_last_pass(self) -> None:
        """After a hold-out in time, move each item's bias by the change in its popularity.

        The last pass is too short to raise the bias of an item that first appeared among the held-out events.
        """
        if not isinstance(self.validation, TimeHoldout):
            return
        popularity = self.data.histories.popularity(len(self.data.catalogue))
        for model in (self.learner.model, self.learner.average):
            model.items.follow_popularity(self.validation.past_popularity(), popularity)

    def _from_earlier(self, refit: Refit) -> tuple[TestedPlan, Outcome]:
        """Train for two thirds of the steps without the newest events, measure on those, and then train on all."""
        progress = self.progress
        model = self.learner.average
        steps = self.settings.schedule.steps
        new_share = refit.new.mean()  # The share of the events that the earlier run lacks.
        tested = refit.earlier_plan()
        trial = refit.trial(self.settings)
        if trial is not None and progress.quality is None:
            if progress.step == 0:  # The figure of the earlier run's weights, for the report to compare with.
                progress.earlier = self.team.agreed(lambda: trial.served(model, tested))
            trial_sampler = trial.sampler(everything=False, newest=new_share)
            self._train_until(trial_sampler, last_step=2 * steps // 3)
            progress.quality = self.team.agreed(lambda: trial.quality(model, tested))
            if self.review is not None:
                self.review(trial.engine(model, tested), progress.quality)
        sampler = self.validation.sampler(everything=True, newest=new_share)
        self._train_until(sampler, last_step=steps)
        outcome = refit.outcome(progress.step, progress.quality, earlier=progress.earlier)
        return tested, outcome

    def _begin_stage(self) -> None:
        """Tell the learner which stage to train. The last pass, one more stage in `Progress`, repeats the last one."""
        last_stage = len(self.learner.model.stage_limits) - 1
        self.learner.begin(min(self.progress.stage, last_stage))

    def _measure(self) -> float:
        return self.team.agreed(lambda: self.validation.measure(self.learner.average))

    def _train_until_no_better(self, sampler: Sampler | ImpressionSampler) -> None:
        """Train and validate in turn, until the stage runs out of steps or of patience."""
        progress = self.progress
        schedule = self.settings.schedule
        stage_limit = self.learner.model.stage_limits[progress.stage]
        most_steps = schedule.steps if stage_limit is None else min(stage_limit, schedule.steps)
        last_step = progress.stage_began + most_steps
        while progress.step < last_step and not self._is_out_of_patience():
            loss = self._train_to_next_check(sampler, last_step)
            self._validate(loss)
            self._save()

    def _is_out_of_patience(self) -> bool:
        schedule = self.settings.schedule
        waiting_since = max(self.progress.best_step, self.progress.stage_began)
        return self.progress.step - waiting_since >= schedule.patience * schedule.check_every

    def _validate(self, loss: float) -> None:
        """Add a point to the training curve, and keep the model if it is the best so far or close to it."""
        progress = self.progress
        figure = self._measure()
        progress.checks.append(Check(step=progress.step, stage=progress.stage, loss=loss, validation=figure))
        if figure > progress.best * (1 - self.settings.schedule.tie):
            progress.kept_step = progress.step
            self.learner.keep()
        if figure > progress.best:
            progress.best = figure
            progress.best_step = progress.step

    def _train_until(self, sampler: Sampler | ImpressionSampler, last_step: int) -> None:
        """Train up to `last_step`, with checkpoints and without validation."""
        while self.progress.step < last_step:
            self._train_to_next_check(sampler, last_step)
            self._save()

    def _train_to_next_check(self, sampler: Sampler | ImpressionSampler, last_step: int) -> float:
        """Take `check_every` steps, or fewer if `last_step` comes first, and return their mean loss."""
        step_count = min(self.settings.schedule.check_every, last_step - self.progress.step)
        losses = []
        for batch, random in self._next_batches(sampler, step_count):
            self.progress.step += 1
            loss = self.learner.step(self.progress.step, batch, random)
            if not math.isfinite(loss):
                raise DataError(f"Training diverged at step {self.progress.step}. Try a lower --set learning_rate=…")
            losses.append(loss)
            self.watcher.stepped(self.progress, float(np.mean(losses)), last_step)
        return float(np.mean(losses))

    def _next_batches(
        self, sampler: Sampler | ImpressionSampler, step_count: int
    ) -> Iterator[tuple[Batch, np.random.Generator]]:
        """The batch and the generator of each of the next `step_count` steps, which are prepared a few at a time."""
        steps = range(self.progress.step + 1, self.progress.step + 1 + step_count)
        batch_size = self.team.share(self.settings.schedule.batch)
        for start in range(0, step_count, _STEPS_PREPARED):
            # Seeded by the step, so that a resumed fit ends where an unbroken one would.
            seeds = [[self.settings.seed, step, self.team.rank] for step in steps[start : start + _STEPS_PREPARED]]
            randoms = [np.random.default_rng(seed) for seed in seeds]
            batches = [sampler.draw(batch_size, random) for random in randoms]
            yield from zip(self.learner.model.prepared(batches, randoms), randoms, strict=True)

    def _save(self) -> None:
        if self.checkpoint is not None and self.team.leads:
            self.checkpoint.save(self.learner, self.progress)


def _checkpoint_beside(out: Path, data: Dataset, settings: Settings, refit: Refit | None) -> Checkpoint:
    """The checkpoint `<out>.unfinished`, which only a fit with the same inputs resumes from."""
    folder = out.resolve()
    path = folder.with_name(f"{folder.name}.unfinished")
    earlier_id = None if refit is None else refit.earlier.id
    description = [RUN.version, settings, earlier_id]
    return Checkpoint(path, fingerprint(description, *data.arrays()))


def _check_same_inputs(team: Team, checkpoint: Checkpoint) -> None:
    leaders_fingerprint = team.agreed(lambda: checkpoint.fingerprint)
    if checkpoint.fingerprint != leaders_fingerprint:
        raise DataError("The workers have read different logs or settings. Give each the same files and flags.")


def _choose_validation(data: Dataset, settings: Settings) -> Validation | ImpressionValidation:
    """Hold out the end of the log if the aims say so, or HieRec's newest impressions, or some users' last events."""
    if settings.aims.holdout == "time" or settings.aims.trending:
        return TimeHoldout(data, settings)
    if data.impressions is not None and isinstance(settings.model, HieRec | PaperHieRec):
        return ImpressionValidation(data, settings.model)
    split = by_user(data.histories, len(data.catalogue), settings.aims, settings.seed)
    return Validation(data, settings, split)
