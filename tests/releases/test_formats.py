"""What each release wrote still opens, and gives much the answers that it gave."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from retrieval import PolyrecError, Receipt, Recommender, Store
from retrieval.live import open_live
from retrieval.model.formats import load_bundle
from retrieval.query import make_query
from tests import shop, stores
from tests.commands import run
from training.run import Run

FROZEN = sorted(run.parent for run in Path(__file__).parent.glob("*/*/run"))


def overlap(answer, recorded):
    """The share of the recorded items that an answer has."""
    return len({item.item for item in answer.items} & {item["item"] for item in recorded["items"]}) / len(
        recorded["items"]
    )


def assert_as_good(answers, recorded):
    assert np.mean([overlap(*pair) for pair in zip(answers, recorded, strict=True)]) >= 0.8
    for answer, old in zip(answers, recorded, strict=True):
        assert (len(answer.items), answer.fallback, answer.degraded) == (len(old["items"]), old["fallback"], False)
        # The user's events are all there, in the same interests.
        histories = sorted(interest.history for interest in answer.interests if interest.history)
        assert histories == sorted(interest["history"] for interest in old["interests"] if interest["history"])


def test_every_model_is_frozen():
    assert len(FROZEN) >= 15


@pytest.mark.parametrize("folder", FROZEN, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_bundle_and_a_run_give_answers_as_good_as_the_recorded_ones(folder, backing, tmp_path):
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
    queries, answers = recorded["queries"], recorded["answers"][folder.name]
    assert_as_good([recommender.recommend(k=5, **query) for query in queries], answers)
    assert_as_good([trained.answer(make_query(k=5, **query)) for query in queries], answers)
    events = [("new", "jazz-17", shop.END + 2), ("8", "jazz-5", 1), ("9", "jazz-5")]
    assert Store(backing.location).record_many(events) == Receipt(1, 1, 1)


def test_the_oldest_run_still_has_a_report(tmp_path):
    run("retrieval-train", "report", "--run", FROZEN[0] / "run", "--out", tmp_path / "report.html")
    assert "the best baseline" in (tmp_path / "report.html").read_text()


def test_what_a_store_of_format_3_adds_is_kept(backing):
    release = Path(__file__).with_name("0.3")
    stores.thaw(release, backing)
    store = Store(backing.location)
    assert store.record_many([{"user": "10", "item": "baking-17", "id": "order-1"}]) == Receipt(0, 1, 0)
    with pytest.raises(PolyrecError, match="was merged into another user"):
        store.merge("guest", into="11")
