"""Bundles whose graph is searched give lists as good as those that their release gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from retrieval import Store
from tests.releases import freeze_large

FROZEN = Path(__file__).with_name("0.1-large")
RECORDED = json.loads((FROZEN / "answers.json").read_text())


def recall(lists):
    """The mean share of a known user's next events that their list has, by the rule that made the log."""
    per_aisle = freeze_large.ITEMS // freeze_large.AISLES
    within_aisle = np.diff((np.arange(per_aisle + 1) / per_aisle) ** 0.25)
    shares = []
    for query, (items, *_) in zip(freeze_large.QUERIES, lists, strict=True):
        if query["user"].isdigit():
            user = int(query["user"])
            aisles = np.zeros(freeze_large.AISLES)
            aisles[user % freeze_large.AISLES] += 0.7
            aisles[user // freeze_large.AISLES + 7] += 0.3
            shares.append(np.outer(aisles, within_aisle).ravel()[list(map(int, items))].sum())
    return np.mean(shares)


@pytest.mark.parametrize("kind", RECORDED)
def test_a_large_bundle_gives_lists_as_good_as_the_recorded_ones(kind, tmp_path):
    shutil.unpack_archive(FROZEN / f"{kind}.tar.xz", tmp_path / "bundle")
    freeze_large.write_to(Store(tmp_path / "store"))
    answers = freeze_large.answers(tmp_path / "bundle", tmp_path / "store")
    overlaps = []
    for (items, *_), (recorded, *_) in zip(answers, RECORDED[kind], strict=True):
        assert len(items) == len(recorded)
        overlaps.append(len(set(items) & set(recorded)) / len(recorded))
    assert np.mean(overlaps) >= 0.8
    assert recall(answers) >= 0.97 * recall(RECORDED[kind])
