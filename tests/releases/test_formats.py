"""What each release wrote still opens, and gives the answers that it gave."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from retrieval import Receipt, Recommender, Store
from retrieval.live import open_live
from retrieval.model.formats import load_bundle
from retrieval.query import make_query
from tests import shop, stores
from tests.commands import run
from training.run import Run

FROZEN = sorted(run.parent for run in Path(__file__).parent.glob("*/*/run"))


def assert_holds(actual, recorded):
    """Later releases may add fields."""
    if isinstance(recorded, dict):
        for name in recorded.keys() - {"notes"}:
            assert_holds(actual[name], recorded[name])
    elif isinstance(recorded, list):
        for pair in zip(actual, recorded, strict=True):
            assert_holds(*pair)
    else:
        assert actual == pytest.approx(recorded, abs=1e-3)


def test_every_model_is_frozen():
    assert len(FROZEN) >= 10


@pytest.mark.parametrize("folder", FROZEN, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_bundle_and_a_run_give_the_recorded_answers(folder, backing, tmp_path):
    stores.thaw(folder.parent, backing)
    recorded = json.loads((folder.parent / "answers.json").read_text())
    folder = shutil.copytree(folder, tmp_path / folder.name)  # A bundle that is served takes note of its store.
    recommender, trained = (
        Recommender.load(folder / "bundle", store=backing.location),
        Run.load(folder / "run").engine(),
    )
    exported = load_bundle(folder / "bundle")  # Only that can describe the store's new item.
    own = replace(trained.bundle, id=exported.id, folder=exported.folder, intake=exported.intake)
    trained = replace(trained, bundle=own, live=open_live(own, backing.location))
    for query, answer in zip(recorded["queries"], recorded["answers"][folder.name], strict=True):
        assert_holds(msgspec.to_builtins(recommender.recommend(k=5, **query)), answer)
        assert_holds(msgspec.to_builtins(trained.answer(make_query(k=5, **query))), answer)
    events = [("new", "jazz-17", shop.END + 2), ("8", "jazz-5", 1), ("9", "jazz-5")]
    assert Store(backing.location).record_many(events) == Receipt(1, 1, 1)


def test_the_oldest_run_still_has_a_report(tmp_path):
    run("retrieval-train", "report", "--run", FROZEN[0] / "run", "--out", tmp_path / "report.html")
    assert "the best baseline" in (tmp_path / "report.html").read_text()
