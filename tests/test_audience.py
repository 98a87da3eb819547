import numpy as np
import pytest

from retrieval import Recommender
from retrieval.errors import QueryError, StoreError
from retrieval.kernels import DAY
from retrieval.model.activity import Activity, tallies
from retrieval.model.catalogue import Histories
from tests import planted, shop, stores
from tests.commands import refusal, run


@pytest.fixture
def site(made, tmp_path):
    return Recommender.load(made("shop").bundle, store=tmp_path / "store.sqlite")


def users_of(audience):
    return [member.user for member in audience.users]


def test_the_audience_has_the_items_taste_and_its_regular_buyers_come_first(site):
    item = shop.staple_of(6)
    audience = site.audience([item], k=20)
    users = users_of(audience)
    regulars = {str(user) for user in range(240) if shop.staple_of(user) == item}
    assert set(users[: len(regulars)]) == regulars
    assert np.mean([planted.tastes_of(user)[0] == "football" for user in users]) >= 0.9
    scores = [member.score for member in audience.users]
    assert len(set(users)) == 20 and scores == sorted(scores, reverse=True)


def test_it_leaves_out_the_forgotten_and_those_who_dislike_an_item(site):
    item = shop.hidden_by(0)
    everyone = set(users_of(site.audience([item, "jazz-1"])))
    assert everyone == {str(user) for user in range(240) if shop.hidden_by(user) not in (item, "jazz-1")}
    site.store.forget(6)
    site.store.record(12, item, type="hide")
    assert set(users_of(site.audience([item, "jazz-1"]))) == everyone - {"6", "12"}


def test_it_finds_new_users_for_new_items(bundle, tmp_path):
    site = Recommender.load(bundle, store=tmp_path / "store.sqlite")
    site.store.update_items([{"item": "jazz-new", "title": "Bebop piano swing", "category": "jazz"}])
    site.store.record_many([("guest", f"jazz-{number}", planted.START + 60 * shop.DAY) for number in range(28)])
    site.store.record_many([(5, "jazz-new"), (11, "jazz-new")])
    users = users_of(site.audience(["jazz-new"], k=60))
    assert "guest" in users and not {"5", "11"} & set(users)
    assert np.mean([user == "guest" or "jazz" in planted.tastes_of(user) for user in users]) >= 0.9


def test_a_merged_guest_is_listed_once_as_their_account(site):
    site.store.record("guest", "jazz-3", type="buy")
    site.store.merge("guest", 5)
    site.store.merge(11, 17)
    users = users_of(site.audience(["jazz-55"]))
    assert sorted(map(int, users)) == [user for user in range(240) if user != 11]


def test_without_repeats_those_who_have_the_item_are_left_out(recommender):
    owners = {user for user, item, _ in planted.events() if item == "jazz-1"}
    assert set(users_of(recommender.audience(["jazz-1"]))) == set(map(str, range(300))) - owners


def test_it_is_refused_while_the_store_cannot_say_who_is_forgotten(made, tmp_path, monkeypatch):
    monkeypatch.setattr("retrieval.store.in_redis.cache_folder", lambda: tmp_path)
    with stores.Redis(tmp_path) as redis:
        location = redis.location
    with pytest.raises(StoreError):
        Recommender.load(made("shop").bundle, store=location).audience(["jazz-1"])


@pytest.mark.parametrize(
    ("items", "k", "field"),
    [([], 5, "items"), (["nothing"], 5, "items"), (planted.ITEMS, 5, "items"), (["jazz-1"], 0, "k")],
)
def test_bad_requests_name_their_field(recommender, items, k, field):
    with pytest.raises(QueryError) as refused:
        recommender.audience(items, k)
    assert refused.value.field == field


def test_the_command_gives_the_same_users(bundle, recommender):
    found = run("retrieval-client", "audience", "jazz-1,jazz-2", "-k5", "--bundle", bundle, "--json").json
    assert [member["user"] for member in found["users"]] == users_of(recommender.audience(["jazz-1", "jazz-2"], 5))
    assert "not in the catalogue" in refusal("retrieval-client", "audience", "nothing", "--bundle", bundle)


def test_activity_tells_those_who_come_often_from_those_who_have_left(recommender):
    random = np.random.default_rng(0)
    kinds = [(60, 100), (10, 100), (60, 40)] * 100  # How many events, and until which day.
    each = [np.sort(random.integers(days * DAY, size=count)) for count, days in kinds]
    times = np.concatenate(each)
    offsets = np.cumsum([0, *map(len, each)])
    like = recommender._engine.bundle.histories
    histories = Histories(like.users, offsets, np.zeros(len(times), np.int32), times, np.zeros(len(times), np.uint8))
    activity = Activity.learn(histories, 100 * DAY, 10 * DAY)
    rates = np.exp(activity.log_rates(tallies(offsets[:-1], offsets[1:], times, 100 * DAY, activity.horizon)))
    often, seldom, gone = rates.reshape(-1, 3).mean(axis=0)
    assert often == pytest.approx(6, rel=0.3) and gone < seldom < often / 2
