import subprocess
import sys

import numpy as np
import pytest
import torch

from retrieval.query import Query
from tests import planted
from tests.commands import refusal, run
from training.data.loading import load_dataset
from training.data.source import Source
from training.fitting.fit import FitContext, fit
from training.fitting.progress import Watcher
from training.report.course import course_of
from training.run import Run
from training.settings import choose_settings, override

BRIEF = ["steps=20", "check_every=10", "batch=16", "window=12"]


@pytest.fixture(scope="module")
def data(files):
    return load_dataset(Source(files / "log.csv"))[0]


def settings_for(data, *changes, preset="default", seed=0):
    return override(choose_settings("mip", preset, data.profile(), seed), [*BRIEF, *changes])


def same_weights(one, other):
    pairs = zip(one.model.state_dict().values(), other.model.state_dict().values(), strict=True)
    return all(torch.equal(a, b) for a, b in pairs)


def test_a_gpu_that_its_driver_cannot_run_is_left_alone(data, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert fit(data, settings_for(data, "steps=1"), context=FitContext(device="cpu")).outcome.steps


def test_threads_are_told_to_sleep_before_pytorch_loads(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY")
    script = "import os, sys, training; print(os.environ['OMP_WAIT_POLICY'], 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["PASSIVE", "False"]


class Interrupter(Watcher):
    def __init__(self, at=None):
        self.at = at

    def began(self, device, metric, step):
        self.first = step

    def stepped(self, progress, loss, last_step):
        if progress.step == self.at:
            raise KeyboardInterrupt


def test_planted_interests_and_their_unequal_weights_are_recovered(recommender):
    heavy_weights, pure, own = [], [], []
    for user in range(100):
        answer = recommender.recommend(user=user, k=20, interests=2)
        genres = [{planted.genre_of(item) for item in interest.history} for interest in answer.interests]
        pure.append(sorted(map(sorted, genres)) == sorted([genre] for genre in planted.tastes_of(user)))
        own += [planted.genre_of(item.item) in genres[item.interest] for item in answer.items]
        heavy = planted.tastes_of(user)[0]
        heavy_weights.append(sum(i.weight for i, g in zip(answer.interests, genres, strict=True) if heavy in g))
    assert np.mean(pure) > 0.9
    assert np.mean(own) > 0.9
    assert np.mean(heavy_weights) == pytest.approx(planted.HEAVY_SHARE, abs=0.08)


def test_of_level_models_the_last_is_kept(data):
    settings = settings_for(data, "learning_rate=0", "steps=100", "patience=2", "last_pass=0.5")
    outcome = fit(data, settings).outcome
    assert (outcome.steps, course_of(outcome, settings.schedule).kept.step) == (30 + 15, 30)


def test_a_seed_gives_one_model(data):
    first = fit(data, settings_for(data))
    assert same_weights(first, fit(data, settings_for(data)))
    assert not same_weights(first, fit(data, settings_for(data, seed=1)))


@pytest.mark.parametrize(
    ("preset", "changes", "at"),
    [("default", [], 15), ("default", ["dense_items=10", "negatives=50"], 22), ("paper", [], 35)],
)
def test_an_interrupted_fit_ends_where_an_unbroken_one_does(data, tmp_path, preset, changes, at):
    settings, watcher = settings_for(data, *changes, preset=preset), Interrupter()
    with pytest.raises(KeyboardInterrupt):
        fit(data, settings, tmp_path / "run", FitContext(watcher=Interrupter(at)))
    assert not (tmp_path / "run").exists()
    fit(data, settings, tmp_path / "run", FitContext(watcher=watcher))
    assert watcher.first == at // 10 * 10
    assert same_weights(Run.load(tmp_path / "run"), fit(data, settings, context=FitContext("cpu")))
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_other_settings_start_afresh(data, tmp_path):
    watcher = Interrupter()
    with pytest.raises(KeyboardInterrupt):
        fit(data, settings_for(data), tmp_path / "run", FitContext(watcher=Interrupter(15)))
    fit(data, settings_for(data, seed=1), tmp_path / "run", FitContext(watcher=watcher))
    assert watcher.first == 0


def test_it_stops_when_validation_does_not_improve(data):
    outcome = fit(data, settings_for(data, "steps=1000", "patience=2", "learning_rate=0")).outcome
    assert outcome.steps < 50


def test_the_last_pass_learns_from_validation_events(tmp_path):
    # Everyone ends with the same item, so it occurs only among the latest events.
    rows = [*planted.events(users=12, length=4), *((u, "finale", 2 * 10**9) for u in range(12))]
    data = load_dataset(Source(planted.write_log(tmp_path / "log.csv", rows)))[0]

    def score(last_pass):
        engine = fit(data, settings_for(data, "steps=10", f"last_pass={last_pass}")).engine()
        return engine.answer(Query(history=[rows[0][1]], allow=["finale"])).items[0].score

    assert score(10) > score(0) + 0.5


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("default", ["dense_items=10", "negatives=60"]),
        ("paper", ["loss=triplet", "time_encoding=one-hot"]),
        ("paper", ["training=joint", "time_encoding=two-hot"]),
    ],
)
def test_each_variant_learns(data, preset, changes):
    settings = settings_for(data, "steps=120", "check_every=40", "batch=48", *changes, preset=preset)
    outcome = fit(data, settings).outcome
    assert outcome.model > 2 * outcome.popularity


@pytest.mark.parametrize("kind", ["default-vectors", "paper-vectors"])
def test_given_vectors_stay_frozen(made, kind):
    fitted = Run.load(made(kind).run)
    order = [planted.ITEMS.index(item) for item in fitted.data.catalogue.ids.take()]
    assert np.array_equal(fitted.data.features, planted.vectors()[order])
    assert not any(p.shape == fitted.data.features.shape for p in fitted.model.parameters())


def test_no_better_than_popularity_is_said(files, tmp_path):
    # Everyone has the same few items, in any order, and then one of their own.
    random = np.random.default_rng(0)
    rows = [(u, item, n) for u in range(60) for n, item in enumerate([f"own{u}", *random.permutation(5)])]
    log = planted.write_log(tmp_path / "log.csv", rows)
    brief = [f"--set={change}" for change in BRIEF]
    assert "no better than popularity" in run("retrieval-train", "fit", log, *brief, "--out", tmp_path / "a").err


def test_bad_input_leaves_an_earlier_run_whole(made, tmp_path):
    earlier = made("default").run
    tiny = planted.write_log(tmp_path / "tiny.csv", planted.events(users=3))
    assert "too small" in refusal("retrieval-train", "fit", tiny, "--out", earlier)
    assert "no file" in refusal("retrieval-train", "fit", tmp_path / "missing.csv", "--out", earlier)
    assert "dropout" in refusal("retrieval-train", "fit", tiny, "--set", "dropout=2", "--out", earlier)
    assert len(Run.load(earlier).data.histories) == 300


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_an_absent_gpu_is_named(files, tmp_path):
    assert "CUDA" in refusal("retrieval-train", "fit", files / "log.csv", "--device=cuda", "--out", tmp_path)
