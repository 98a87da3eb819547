"""The events that give a fit's figures decide nothing about the model that they measure."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

from retrieval.errors import PolyrecWarning
from tests import planted
from training.data.source import Source
from training.fitting.validation import Validation
from training.recipe import Recipe


def with_other_items(data, validation):
    """The log in which each test user's held-out events are with items of genres that they do not like."""
    histories = data.histories
    is_held_out = validation.held_out.held_out_of(histories)
    items = histories.items.copy()
    random = np.random.default_rng(0)
    for row in validation.test_split.users:
        tastes = planted.tastes_of(histories.users.take([row])[0])
        unliked = data.catalogue.ids.find([item for item in planted.ITEMS if planted.genre_of(item) not in tastes])
        is_changed = is_held_out & (histories.owners() == row)
        items[is_changed] = random.choice(unliked, is_changed.sum(), replace=False)
    return replace(data, histories=replace(histories, items=items))


@pytest.mark.parametrize("flags", [{"holdout": "user"}, {"trending": True}])
def test_other_test_events_change_the_figure_and_no_choice(files, monkeypatch, flags):
    noted = []
    learn_plan = Validation.learn_plan

    def noting(validation, model):
        noted.append((validation, learn_plan(validation, model)))
        return noted[-1][1]

    monkeypatch.setattr(Validation, "learn_plan", noting)
    recipe = Recipe(assignments=["steps=40", "check_every=20", "batch=32", "window=8", "last_pass=0"], **flags)
    data, _ = recipe.load(Source(files / "log.csv", items=files / "items.csv"))
    run = recipe.fit(data)
    with warnings.catch_warnings(action="ignore", category=PolyrecWarning):
        changed_run = recipe.fit(with_other_items(data, noted[0][0]))

    (validation, measured), (_, changed_measured) = noted
    assert len(validation.test_split.users) == len(validation.held_out.users) // 3
    assert changed_run.outcome.checks == run.outcome.checks
    assert changed_measured.plan == measured.plan
    assert changed_run.outcome.model < 0.1 < 0.3 < run.outcome.model
    # The served gains have learned from the test events too.
    assert changed_run.plan.gains != run.plan.gains
