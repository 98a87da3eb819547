"""What a fit finds out of its log: which events to hold out, whether trends pay, and the settings."""

import warnings

import numpy as np
import pytest

from retrieval.errors import DataError, PolyrecWarning
from retrieval.kernels import DAY, NO_TIME
from retrieval.model.catalogue import Histories, Ids
from retrieval.query import Query
from tests import planted
from tests.commands import refusal
from training.data.holdout import are_strangers, by_time, by_user, decide
from training.data.source import Source
from training.data.splits import latest_events
from training.recipe import Recipe
from training.settings import Aims, Profile, choose_settings

ITEMS = 1000
BRIEF = ["steps=20", "check_every=20", "batch=32", "window=8"]


def log_of(users, length, *, turning=False, visits=False, seed=0):
    """A hundred days. Popularity is steady or moves through the catalogue, and users come all along or only once."""
    random = np.random.default_rng(seed)
    days = random.uniform(0, 100, (users, length))
    if visits:
        days = days[:, :1] + np.arange(length) / 1440
    days = np.sort(days).ravel()
    ranks = random.geometric(0.02, len(days))
    items = (9 * days.astype(int) + 100 - ranks) % ITEMS if turning else ranks % ITEMS
    return Histories.of(Ids.of(map(str, range(users))), np.arange(len(days)) // length, items, days * DAY)


@pytest.mark.parametrize(
    ("log", "asked", "holdout", "trending"),
    [
        ({"users": 1500, "turning": True}, {}, "time", True),
        ({"users": 1500}, {}, "time", False),
        ({"users": 1500, "turning": True}, {"holdout": "user"}, "user", False),
        ({"users": 1500}, {"trending": True}, "time", True),
        ({"users": 200, "turning": True}, {}, None, False),
        ({"users": 200, "turning": True}, {"holdout": "time"}, "time", True),
        ({"users": 200}, {"repeats": True}, "time", False),
        ({"users": 5000, "turning": True, "visits": True}, {"repeats": True}, None, False),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_log_decides_unless_a_flag_does(log, asked, holdout, trending, seed):
    aims = decide(log_of(length=12, seed=seed, **log), ITEMS, Aims(**asked))
    assert (aims.holdout, aims.trending) == (holdout, trending)


def test_a_published_preset_gets_no_trends_unasked():
    assert decide(log_of(1500, 12, turning=True), ITEMS, Aims(), is_free=False) == Aims()


def test_the_stretch_is_shorter_where_many_users_come_back():
    few = by_time(log_of(2000, 10), ITEMS, Aims(repeats=True))
    many = by_time(log_of(30_000, 10), ITEMS, Aims(repeats=True))
    assert (few.start / DAY, many.start / DAY) == pytest.approx((90, 95), abs=0.5)
    assert many.split.past.times.max() < many.start


def test_of_visits_the_newest_are_held_out_unless_any_are_asked_for():
    log = log_of(10_000, 4, visits=True)

    def first_day(aims):
        split = by_user(log, ITEMS, aims, seed=0)
        return min(log[user][1][0] for user in split.users) / DAY

    assert first_day(Aims()) > 75
    assert first_day(Aims(holdout="user")) < 1


def test_visits_are_cut_at_any_click_and_are_strangers_to_training():
    log = log_of(30_000, 4, visits=True)
    aims = Aims(repeats=True)
    split = by_user(log, ITEMS, aims, seed=0)
    lengths = split.past.lengths()[split.users]
    assert np.bincount(lengths) / len(lengths) == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.04)
    next_items = log.items[log.offsets[split.users] + lengths]
    assert np.concatenate(split.wanted).tolist() == next_items.tolist()
    assert are_strangers(split, aims)
    assert not are_strangers(split, Aims(repeats=True, holdout="user"))


def test_more_users_validate_where_each_has_one_target():
    assert len(by_user(log_of(150_000, 4), ITEMS, Aims(), seed=0).users) > 5000
    assert len(by_user(log_of(5000, 4), ITEMS, Aims(), seed=0).users) == 2000


def test_with_repeats_a_last_click_is_held_out_even_if_it_is_a_repeat():
    log = Histories.of(Ids.of("a"), np.zeros(4, int), np.array([0, 1, 2, 1]), np.full(4, NO_TIME))
    assert latest_events(log).tolist() == [False, False, True, True]
    assert latest_events(log, repeats=True).tolist() == [False, False, False, True]


def test_the_window_is_for_the_users_who_come_back(tmp_path):
    regulars = [(f"r{user}", item, 2 * item + 1) for user in range(20) for item in range(50)]
    passing = [(f"p{user}", item, user % 100 + 1) for user in range(300) for item in range(2)]
    data = Recipe().load(Source(planted.write_log(tmp_path / "log.csv", regulars + passing)))[0]
    windows = [choose_settings("mip", "default", data.profile(by_time)).model.window for by_time in (False, True)]
    assert windows == [12, 50]


def test_weights_halve_in_the_same_share_of_an_epoch_on_any_large_log():
    profiles = [Profile(50, ITEMS, events, False, {}) for events in (100_000, 1_000_000, 10_000_000)]
    decays = [choose_settings("mip", "default", profile).schedule.weight_decay for profile in profiles]
    assert decays == [1, 0.2, 0.02]


def test_with_no_flag_a_fit_follows_trends_and_a_refit_goes_on_doing_so(tmp_path):
    log = log_of(1500, 12, turning=True)
    rows = zip(log.owners(), log.items, planted.START + log.times // 1000, strict=True)
    recipe = Recipe(assignments=BRIEF)
    data = recipe.load(Source(planted.write_log(tmp_path / "log.csv", rows)))[0]
    run = recipe.fit(data)
    for fitted in (run, recipe.fit(data, earlier=run)):
        listed = fitted.engine().answer(Query("0", k=10)).items
        # The items from 900 on are those of the last ten days.
        assert np.mean([int(entry.item) >= 900 for entry in listed]) >= 0.8
    with pytest.raises(DataError, match="other --holdout"):
        Recipe(holdout="user", assignments=BRIEF).fit(data, earlier=run)


@pytest.mark.parametrize("in_order", [True, False])
def test_without_times_the_order_of_the_visits_tells_what_is_popular_now(tmp_path, in_order):
    log = log_of(3000, 4, turning=True, visits=True)
    days = log.times[log.offsets[:-1]] / DAY
    visits = np.argsort(days) if in_order else np.arange(len(days))
    rows = [(visit, item) for visit in visits for item in log[visit][0]]
    recipe = Recipe(assignments=[*BRIEF, "learning_rate=0", "neighbours=0"])
    with warnings.catch_warnings(action="ignore", category=PolyrecWarning):  # The network learns nothing here.
        run = recipe.fit(recipe.load(Source(planted.write_csv(tmp_path / "log.csv", ["user", "item"], rows)))[0])
    assert (run.plan.gains.usual.get("trends.forecast", 0) > 0.1) == in_order


@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.parametrize("timed", [True, False])
def test_a_visit_that_goes_back_and_forth_is_offered_its_own_items(tmp_path, repeats, timed):
    # Four clicks in ten go back to the item before the last. All others are at random.
    random = np.random.default_rng(0)
    rows = []
    for visit in range(600):
        items = list(random.integers(400, size=2))
        while len(items) < 8:
            items.append(items[-2] if random.random() < 0.4 else random.integers(400))
        rows += [(visit, item, planted.START + 3600 * visit + place) for place, item in enumerate(items)]
    source = Source(planted.write_log(tmp_path / "log.csv", rows), time_column=None if timed else "none")
    recipe = Recipe(repeats=repeats, assignments=BRIEF)
    with warnings.catch_warnings(action="ignore", category=PolyrecWarning):  # Nothing but the repeats can be foreseen.
        engine = recipe.fit(recipe.load(source)[0]).engine()
    for first in range(0, 100, 10):
        visit = [str(item) for item in range(first, first + 5)]
        assert visit[-2] in [entry.item for entry in engine.answer(Query(history=visit, k=2, include_seen=True)).items]
        is_offered = any(entry.item in visit for entry in engine.answer(Query(history=visit)).items)
        assert is_offered == repeats


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--holdout=time", "--time-column=none"], "times that differ"), (["--holdout=user", "--trending"], "future's")],
)
def test_a_hold_out_that_cannot_be_had(files, flags, cause, tmp_path):
    assert cause in refusal("retrieval-train", "fit", files / "log.csv", *flags, "--out", tmp_path / "run")
