"""Learning repeats, trends and event types."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.generated import large_log, news_log
from retrieval.errors import PolyrecWarning
from retrieval.kernels import DAY, NO_TIME
from retrieval.model.catalogue import EventTypes, Histories, Ids
from retrieval.model.plan import NETWORK_ALONE
from retrieval.query import Query
from tests import planted, shop
from tests.commands import refusal, run
from training.data.loading import load_dataset
from training.data.source import Source
from training.data.splits import Split, last_stretch, split_at
from training.evaluation.rules import Rule, nearby_lists, rule_lists
from training.fitting.sampling import Sampler
from training.recipe import Recipe
from training.run import Run
from training.settings import Aims
from training.signals.forecast import learn_forecast

BRIEF = ["steps=40", "check_every=40", "batch=48", "window=16"]
TYPES = EventTypes(("buy", "view", "hide"), 1, 1)


def history(items, days, types=None):
    codes = None if types is None else np.array([TYPES.names.index(name) for name in types.split()])
    return Histories.of(
        Ids.of("u"), np.zeros(len(items), int), np.array(items), np.array(days) * DAY, codes, types and TYPES
    )


def test_news_fades_in_minutes_or_hours_and_a_steady_log_does_not(tmp_path):
    def half_life(log):
        data, reading = load_dataset(Source(log))
        start = last_stretch(data.histories.times)
        return learn_forecast(data.histories, len(data.catalogue), start, Aims()).half_life / DAY, reading

    days, reading = half_life(news_log(tmp_path / "news.csv", 20_000, days=2))
    assert days < 1 / 12
    assert reading.half_life_seconds < 6 * 3600
    days, reading = half_life(large_log(tmp_path / "steady.csv", 1000, 20_000))
    assert days > 14
    assert reading.half_life_seconds is None


@pytest.mark.parametrize("personal", [True, False])
def test_known_users_leave_the_trending_list_only_where_that_pays(files, tmp_path, personal):
    # The planted users keep to two genres. The readers of news on one topic are all alike.
    # Followers are left out, since even there they help, by telling which articles were read at the same time.
    recipe = Recipe(trending=True, assignments=["steps=1", "window=4", "neighbours=0"])
    log = files / "log.csv" if personal else news_log(tmp_path / "news.csv", 40_000, days=3, topics=1)
    data = recipe.load(Source(log))[0]
    with nullcontext() if personal else pytest.warns(PolyrecWarning, match="Nothing personal"):
        engine = recipe.fit(data).engine()
    assert (engine.bundle.plan.horizon < DAY / 5) != personal  # The last tenth of the news is seven hours.
    same, histories = [], data.histories
    for user in np.argsort(-histories.lengths())[:20]:
        own = engine.answer(Query(histories.users.take([user])[0]))
        trending = engine.answer(Query(exclude=data.catalogue.ids.take(histories[user][0])))
        same.append([item.item for item in own.items] == [item.item for item in trending.items])
    assert np.mean(same) == (not personal)


def test_what_is_wanted_of_the_future():
    events = history([0, 1, 2, 0, 1, 3, 3, 4, 4, 5], range(10), "buy view buy buy buy buy buy buy hide view")

    def wanted(**aims):
        return split_at(events, events.times >= 3 * DAY, Aims(**aims)).wanted[0].tolist()

    assert (wanted(), wanted(repeats=True)) == ([1, 3], [0, 1, 3])


def test_examples_aim_at_targets_and_against_what_was_rejected():
    events = history([0, 1, 2, 2, 3, 4, 5], range(7), "view view view buy hide view buy")
    batch = Sampler(events, 6, 6, 6).draw(300, np.random.default_rng(0))
    aimed = batch.types[:, -1] < TYPES.first_negative
    assert 0.4 < aimed.mean() < 0.6
    assert (set(batch.targets[aimed].flat), set(batch.targets[~aimed].flat)) == ({2, 5, -1}, {1, 2, 4, 5, -1})
    met = (batch.against == 3).all(axis=1)
    # One rejected item to five others.
    assert (set(batch.against[~met].flat), met.mean()) == ({-1}, pytest.approx(0.2, abs=0.05))
    assert 3 not in batch.window
    assert (batch.sampled(1000, 10, np.random.default_rng(0))[met, 1::2] == 3).all()


def test_an_example_has_the_history_that_serving_had_at_its_cut():
    # Item 0 is hidden late. Item 2 is hidden early, and bought after all.
    events = history([0, 1, 2, 2, 3, 4, 0, 2, 5], range(9), "buy buy buy hide buy buy hide buy buy")
    batch = Sampler(events, 6, 6, 6).draw(400, np.random.default_rng(0))
    seen = np.split(batch.seen, batch.seen_offsets[1:-1])
    found = {(tuple(w[w >= 0]), tuple(own), t[0]) for w, own, t in zip(batch.window, seen, batch.targets, strict=True)}
    assert found == {
        ((0,), (0,), 1),
        ((0, 1), (0, 1), 2),
        ((0, 1), (0, 1), 3),
        ((0, 1, 3), (0, 1, 3), 4),
        ((1, 2, 3, 4, 2), (1, 2, 3, 4), 5),
    }


def test_buy_again_then_trending_by_hand():
    owners, items, days = np.array([[0, 0, 0], [0, 0, 1], [0, 1, 9], [1, 2, 0], [1, 2, 0], [1, 2, 0], [1, 3, 8]]).T
    split = Split(Histories.of(Ids.of("ab"), owners, items, days * DAY), np.array([0]), [])
    assert Rule(DAY).lists(split, 3, False).tolist() == [[3, 2, -1]]
    assert Rule(DAY, 100 * DAY, 1).lists(split, 3, True).tolist() == [[0, 1, 3]]
    assert Rule(100 * DAY, DAY, 1 / 3).lists(split, 3, True).tolist() == [[1, 2, 0]]


def test_the_rule_for_visits_by_hand():
    # Item 2 was chosen next to item 1, and item 3 two events from it. Item 4 is popular, and near neither.
    visits = [[0, 1], [1, 2, 3], [4], [4], [5]]
    owners = np.arange(5).repeat([len(visit) for visit in visits])
    log = Histories.of(Ids.of("abcde"), owners, np.concatenate(visits), np.full(len(owners), NO_TIME))
    split = Split(log, np.array([0]), [])
    assert nearby_lists(split, 4, repeats=False).tolist() == [[2, 3, 4, 5]]
    assert nearby_lists(split, 4, repeats=True).tolist() == [[1, 0, 2, 3]]
    assert list(rule_lists(split, 4, Aims(repeats=True))) == ["see again, then nearby"]


def test_observed_negatives_are_learned_from(tmp_path):
    # Both halves of a genre are bought alike, but those who go on to hide items hide only the odd half.
    rows = [(*row, "buy") for row in planted.events(length=10)]
    genres = {user: planted.tastes_of(user)[0] for user in range(300)}
    rows += [(u, f"{genre}-{(2 * u + n) % 60}", 0, "hide") for u, genre in genres.items() for n in range(1, 30, 2)]
    log = planted.write_csv(tmp_path / "log.csv", ["user", "item", "time", "event"], rows)
    recipe = Recipe(assignments=[*BRIEF, "steps=100", "check_every=100", "learning_rate=0.01"])
    engine = recipe.fit(recipe.load(Source(log, event="event", negative=["hide"]))[0]).engine()
    # The network alone: the other signals count purchases, which bring the odd half back to over a third of a list.
    engine = replace(engine, bundle=engine.bundle.with_gains(NETWORK_ALONE))
    found = [own.item for even in planted.ITEMS[::2] for own in engine.answer(Query(history=[even], k=15)).items]
    # Purchases alone would give a half. The odd items are bought as often, and keep about a quarter: 0.25 to 0.28.
    assert np.mean([int(item.partition("-")[2]) % 2 for item in found]) < 0.3


@pytest.mark.parametrize(("model", "preset"), [("hierec", "default"), ("mip", "paper")])
def test_the_other_models_take_the_same_flags(files, model, preset):
    flags = {"event": "action", "target": ["buy"], "negative": ["hide"]}
    recipe = Recipe(model, preset, repeats=True, trending=True, assignments=BRIEF)
    data = recipe.load(Source(files / "shop.csv", files / "products.csv", files / "vectors.npz", **flags))[0]
    engine = recipe.fit(data).engine()
    for user in ("1", "3", "7"):
        answer = engine.answer(Query(user, k=30))
        assert {item.item for item in answer.items[:3]} > {shop.staple_of(user), shop.NEW_HIT}
        assert len({item.item for item in answer.items}) == 30
    assert engine.answer(Query()).items[0].item == shop.NEW_HIT


def test_repeats_are_learned_without_times(tmp_path):
    # Each user has a staple, which is every other purchase, and is no favourite of anyone like them.
    random = np.random.default_rng(0)
    staples = random.integers(300, size=200)
    rows = [(user, staple if n % 2 else random.integers(300)) for user, staple in enumerate(staples) for n in range(10)]
    recipe = Recipe(repeats=True, assignments=BRIEF)
    data = recipe.load(Source(planted.write_csv(tmp_path / "log.csv", ["user", "item"], rows)))[0]
    engine = recipe.fit(data).engine()
    for user in range(10):
        answer = engine.answer(Query(str(user)))
        first = answer.items[0]
        assert (first.item, answer.interests[first.interest].kind) == (str(staples[user]), "repeat")


def test_evaluate_reports_the_rules_and_the_parts(files, tmp_path):
    rows = [*shop.events(), ("newcomer", shop.NEW_HIT, shop.END, "buy")]
    log = planted.write_csv(tmp_path / "log.csv", ["user", "item", "time", "action"], rows)
    flags = [*shop.FLAGS, "--repeats", "--trending", "-k", 20, *(f"--set={change}" for change in BRIEF)]
    result = run("retrieval-train", "evaluate", log, *flags, "--json").json
    recall = {name: figures["recall@20"]["value"] for name, figures in result["figures"].items()}
    assert recall["model"] > recall["buy again, then trending"] > recall["trending"]
    assert list(result["parts"]) == ["repeat items", "new items", "known users", "new users"]
    assert result["parts"]["new users"]["users"] == 1
    assert result["parts"]["repeat items"]["recall"]["model"]["value"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "--trending", "--time-column=none"], "times that differ"),
        (["evaluate", "--trending", "--protocol=user"], "--protocol time"),
    ],
)
def test_aims_that_a_log_cannot_meet(files, arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in refusal("retrieval-train", *arguments, files / "log.csv")


def test_a_shops_validation_figure_is_that_of_the_lists_that_are_served(made):
    outcome = Run.load(made("shop").run).outcome
    assert outcome.model == pytest.approx(outcome.quality.figures["model"][outcome.metric].value, abs=1e-4)
