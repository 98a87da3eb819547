"""Repeats, trends, event types and filters, on every way of serving a bundle."""

from collections import Counter
from datetime import timedelta

import numpy as np
import pytest

from retrieval import PolyrecError, Recommender
from tests import shop
from tests.commands import refusal, run
from tests.planted import genre_of, tastes_of
from tests.servers import PATHS, ids, path_to
from tests.shop import DAY, END, NEW_HIT, OLD_HIT

EVENTS = list(shop.events())
CATALOGUE = {item for _, item, _, _ in EVENTS}


@pytest.fixture(scope="module", params=PATHS)
def served(request, made, server):
    with path_to(request.param, made, server, "shop") as own:
        yield own


def had(user, *actions):
    return {item for own, item, _, action in EVENTS if own == str(user) and action in actions}


def test_every_path_agrees(served, made):
    history = [("jazz-3", END, "View"), ("jazz-4", None, "hide"), "jazz-5"]
    query = {"user": 7, "history": history, "filter": {"price": {">": 2}}, "now": END - DAY, "max_age": "10w"}
    actual, expected = (own.recommend(**query) for own in (served, Recommender.load(made("shop").bundle)))
    assert [(i.item, i.interest) for i in actual.items] == [(i.item, i.interest) for i in expected.items]
    assert [i.score for i in actual.items] == pytest.approx([i.score for i in expected.items], abs=1e-3)
    assert "jazz-4" not in ids(actual)


def test_a_staple_comes_first_in_a_group_of_its_own(served):
    for user in range(30, 42):  # These have the new hit. For the others, it and the staple are close.
        answer = served.recommend(user, k=20)
        assert answer.items[0].item == shop.staple_of(user)
        kinds = [answer.interests[item.interest].kind for item in answer.items]
        assert [kind == "repeat" for kind in kinds] == [item in had(user, "buy", "view") for item in ids(answer)]
        weights, supplied = [own.weight for own in answer.interests], Counter(i.interest for i in answer.items)
        assert (sum(weights), weights) == (pytest.approx(1), sorted(weights, reverse=True))
        assert [own.budget for own in answer.interests] == [supplied[n] for n in range(len(weights))]


def test_a_shorter_answer_is_a_prefix(served):
    assert ids(served.recommend(7, k=8)) == ids(served.recommend(7))[:8]


def test_new_items_are_those_that_will_be_bought_and_not_those_looked_at(served):
    found = [(user, item) for user in range(30) for item in ids(served.recommend(user, k=10, include_seen=False))]
    assert not any(item in had(user, "buy", "view") for user, item in found)
    assert np.mean([genre_of(item) == tastes_of(user)[0] for user, item in found]) > 0.75


def test_a_hidden_item_stays_out_until_it_is_wanted_again(served):
    hidden = shop.hidden_by(7)
    assert set(ids(served.recommend(7, k=1000))) == CATALOGUE - {hidden}
    assert hidden in ids(served.recommend(7, [(hidden, END, "view")], k=1000))


def test_strangers_get_what_is_trending_at_the_time(served):
    answer = served.recommend("stranger", k=3)
    assert (ids(answer)[0], answer.interests[0].kind, answer.fallback) == (NEW_HIT, "trending", True)
    assert ids(served.recommend(now=END - 45 * DAY))[0] == OLD_HIT
    assert ids(served.recommend(now="2099-01-01", k=3)) == ids(answer)


def test_a_trend_reaches_known_users_too(served):
    answers = [served.recommend(user, k=5) for user in range(12)]
    assert all(a.interests[a.items[ids(a).index(NEW_HIT)].interest].kind == "trending" for a in answers)


@pytest.mark.parametrize("user", ["7", "stranger"])
@pytest.mark.parametrize("k", [5, 1000])
def test_a_filtered_answer_is_full(served, user, k):
    conditions = {"category": ["jazz", "banking"], "price": {">=": 10, "<": 30}, "in stock": True}
    prices = {item: shop.price_of(item) for item in CATALOGUE if genre_of(item) in ("jazz", "banking")}
    eligible = {item for item, price in prices.items() if 10 <= price < 30 and price % 2 > 1} - had(user, "hide")
    found = ids(served.recommend(user, k=k, filter=conditions))
    assert set(found) <= eligible
    assert len(set(found)) == min(k, len(eligible))


def test_age_counts_from_an_items_first_event(served):
    assert ids(served.recommend(7, max_age=timedelta(days=13))) == [NEW_HIT]
    assert ids(served.recommend(7, max_age="13d", now=END + 5 * DAY)) == []


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"filter": {"colour": "red"}}, "category, price, in stock"),
        ({"max_age": "7"}, "max_age"),
        ({"now": "today"}, "now"),
    ],
)
def test_what_is_unknown_is_named(served, query, cause):
    with pytest.raises(PolyrecError, match=cause):
        served.recommend(7, **query)


def test_a_type_that_the_log_lacked_counts_as_a_view(served):
    liked = served.recommend(history=[("jazz-1", None, "like")])
    assert liked.items == served.recommend(history=[("jazz-1", None, "view")]).items
    assert "like" in liked.notes[0]


def test_rank_scores_as_recommend_does(made):
    recommender = Recommender.load(made("shop").bundle)
    for user in ("7", "stranger"):
        answer = recommender.recommend(user, k=10, order="score", signals=True)
        ranked = recommender.rank(ids(answer)[::-1], user)
        overall = [i.score - i.signals["leaning"].term - i.signals["calibration"].term for i in answer.items]
        assert [i.score for i in ranked] == pytest.approx(overall, abs=1e-4)


def test_the_command_line(made):
    query = ["retrieval-client", "query", "--bundle", made("shop").bundle, "--user", 7]
    flags = ["--filter", "category=jazz,baking", "--filter", "price <= 9", "--filter=price>2", "--new-only"]
    answer = run(*query, *flags, "--history", "jazz-4@/hide,jazz-5@2024-03-01/view", "--json").json
    expected = {f"{genre}-{n}" for genre in ("jazz", "baking") for n in range(2, 9)} - {"jazz-4", "jazz-5"}
    assert {item["item"] for item in answer["items"]} == expected - had(7, "buy", "view")
    assert all(heading in run(*query).out for heading in ("Again: weight", "Trending: weight"))
    assert "No item's category is 'Jazz'" in run(*query, "--filter", "category=Jazz").out
    assert "not a condition" in refusal(*query, "--filter", "price")
    assert "twice" in refusal(*query, "--filter", "category=jazz", "--filter", "category=baking")
