"""Which events an item is credited to, and the phrase that says why it is listed."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from msgspec import structs

from retrieval import Recommender
from retrieval.answer import follows_weights
from retrieval.model.plan import NETWORK, Gains
from retrieval.pipeline.wording import verb_for
from retrieval.recommender import open_engine
from retrieval.signals.followers import Followers
from tests import shop
from tests.commands import run
from tests.planted import title_of

HISTORY = [f"jazz-{number}" for number in range(8)]


@pytest.fixture(scope="module")
def in_shop(made):
    return Recommender.load(made("shop").bundle)


def following(bundle, pairs, gain=20.0):
    """A recommender in which only these pairs of a leader and a follower are known, with this gain."""
    engine = open_engine(bundle)
    ids = engine.bundle.catalogue.ids
    rows = np.full((len(ids), 1), -1, np.int32)
    rows[ids.find(list(pairs)), 0] = ids.find(list(pairs.values()))
    followers = Followers(rows, (rows >= 0).astype(np.float32))
    usual = {NETWORK: 1.0} | {f"followers.{column}": gain for column in followers.columns}
    changed = replace(engine.bundle, stored={"followers": followers}).with_gains(Gains(usual, {}))
    return Recommender(replace(engine, bundle=changed))


def test_the_first_reason_is_the_event_without_which_the_score_falls_most(bundle):
    pairs = {"jazz-2": "jazz-40", "jazz-6": "jazz-41"}
    recommender = following(bundle, pairs)
    for item in recommender.recommend(history=HISTORY, allow=list(pairs.values()), interests=1).items:
        without = {
            event: recommender.rank([item.item], history=[other for other in HISTORY if other != event])[0].score
            for event in HISTORY
        }
        assert item.because[0] == min(without, key=without.get)
        assert (pairs[item.because[0]], item.reason) == (item.item, f"goes with {title_of(item.because[0])}")


def test_a_follower_goes_with_an_item_however_often_the_history_has_it(bundle):
    (item,) = following(bundle, {"jazz-2": "jazz-40"}).recommend(history=["jazz-2"] * 8, allow=["jazz-40"]).items
    assert item.reason == f"goes with {title_of('jazz-2')}"


def test_a_light_interest_lists_what_follows_its_own_events(bundle):
    history = ["baking-1", "baking-2", *HISTORY]
    candidates = [f"{genre}-{number}" for genre in ("baking", "jazz") for number in range(20, 60)]

    def best_baking(recommender, calibration):
        answer = recommender.recommend(history=history, allow=candidates, k=80, calibration=calibration)
        return [item.item for item in answer.items if item.item.startswith("baking")]

    # The signal itself counts for next to nothing here.
    unlikely = best_baking(following(bundle, {"jazz-1": "jazz-2"}, gain=1e-3), calibration=1)[20]
    recommender = following(bundle, {"baking-1": unlikely}, gain=1e-3)
    assert best_baking(recommender, calibration=1)[0] == unlikely != best_baking(recommender, calibration=0)[0]


def test_no_item_is_its_own_reason(recommender, in_shop):
    answers = [recommender.recommend(history=HISTORY, allow=HISTORY, include_seen=True), in_shop.recommend(7)]
    for item in (item for answer in answers for item in answer.items):
        assert item.item not in item.because and item.reason
    (alone,) = recommender.recommend(history=["jazz-1"] * 3, allow=["jazz-1"], include_seen=True).items
    assert (alone.because, alone.reason) == ((), "chosen 3 times")


def test_a_repeat_says_how_often_and_how_lately(in_shop):
    staple = shop.staple_of(7)
    times = [time for user, item, time, _ in shop.events(users=8) if (user, item) == ("7", staple)]
    month = datetime.fromtimestamp(max(times), UTC).strftime("%B")
    (item,) = in_shop.recommend(7, allow=[staple]).items
    assert (item.because, item.reason) == ((), f"bought {len(times)} times, last in {month}")

    history = [("jazz-1", "2022-05-03", "buy"), ("jazz-1", "2022-05-03", "buy"), ("jazz-1", "2024-01-02", "view")]
    history += [("jazz-2", "2023-11-20", "view"), ("jazz-2", "2023-12-01", "view")]
    reasons = {item.item: item.reason for item in in_shop.recommend(history=history, allow=["jazz-1", "jazz-2"]).items}
    assert reasons == {"jazz-1": "bought once, in May 2022", "jazz-2": "viewed twice, last in December"}


def test_items_that_no_event_explains_have_a_reason_too(recommender, in_shop):
    assert in_shop.recommend(3, allow=[shop.NEW_HIT]).items[0].reason.startswith("trending now")
    assert {item.reason for item in in_shop.recommend("stranger", k=3).items} == {"trending now"}
    assert {item.reason for item in recommender.recommend("stranger", k=3).items} == {"popular"}
    assert recommender.recommend(7, k=3, pin={"banking-3": 1}).items[0].reason == "featured"


@pytest.mark.parametrize(
    ("column", "past"), [("movieId", "watched"), ("StockCode", "bought"), ("article_id", "read"), ("item", "chose")]
)
def test_without_types_the_verb_comes_from_what_the_log_calls_its_items(bundle, column, past):
    opened = open_engine(bundle).bundle
    catalogue = replace(opened.catalogue, columns=structs.replace(opened.catalogue.columns, item=column))
    assert verb_for(replace(opened, catalogue=catalogue)).past == past


def test_a_weight_is_shown_only_beside_its_share_of_the_list(bundle, recommender):
    query = ["retrieval-client", "query", "--bundle", bundle, "--history=jazz-1,jazz-2,jazz-3,baking-1,baking-2"]
    assert run(*query, "-k", 20).out.count(": weight") == 2
    shortest = run(*query, "-k", 1).out
    assert (shortest.count(": weight"), "budget 0" in shortest) == (1, False)
    assert "No place in this list: baking" in shortest

    by_score = {"history": ["jazz-1", "jazz-2", "baking-1"], "order": "score", "filter": {"category": "baking"}}
    assert not follows_weights(recommender.recommend(k=20, **by_score))
    assert "weight" not in run(*query, "-k", 20, "--order=score", "--filter=category=baking").out
