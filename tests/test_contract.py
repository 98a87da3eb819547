"""What every model promises, on every way of serving it."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retrieval import PolyrecError, Recommender
from tests import planted
from tests.planted import ITEMS, genre_of
from tests.servers import PATHS, ids, layout, path_to

KINDS = ["default", "paper", "default-vectors", "paper-vectors", "hierec", "hierec-paper"]
SEEN = {item for user, item, _ in planted.events(users=8) if user == "7"}


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module", params=PATHS)
def served(request, made, server, kind):
    with path_to(request.param, made, server, kind) as own:
        yield own


@pytest.mark.parametrize(
    "query",
    [
        {},
        {"k": 1000, "order": "budget"},
        {"order": "score", "weights": "decay"},
        {"calibration": 3},
        {"interests": 1, "weights": "equal"},
        {"interests": 9, "history": [("jazz-3", "2024-01-01"), "ничего"]},
        {"exclude": ITEMS[::2], "allow": ITEMS[::3], "include_seen": True},
        {"offset": 45, "k": 10, "max_per": {"category": 30}, "pin": {"jazz-3": 47}, "show": ["category"]},
        {"about": ["jazz-3"], "boost": [{"filter": {"category": "baking"}, "by": 4}], "max_repeats": 0.2},
        *({"clustering": name, "interests": 2} for name in ("kmeans", "spectral", "birch", "dbscan")),
    ],
    ids=lambda query: "-".join(query),
)
def test_every_path_gives_the_answer_of_a_new_recommender(served, made, kind, query):
    actual, expected = (own.recommend(user=7, **query) for own in (served, Recommender.load(made(kind).bundle)))
    assert [(i.item, i.interest, i.attributes, i.because) for i in actual.items] == [
        (i.item, i.interest, i.attributes, i.because) for i in expected.items
    ]
    assert [i.score for i in actual.items] == pytest.approx([i.score for i in expected.items], abs=1e-4)
    assert [i.weight for i in actual.interests] == pytest.approx([i.weight for i in expected.interests], abs=1e-4)
    for field in ("kind", "topic", "subtopic", "history", "name", "name_parts"):
        assert [getattr(i, field) for i in actual.interests] == [getattr(i, field) for i in expected.interests]
    assert (actual.notes, actual.bundle) == (expected.notes, expected.bundle)


@pytest.mark.parametrize("query", [{}, {"rows": 5, "per_row": 6, "history": ["jazz-3"], "max_per": {"category": 14}}])
def test_every_path_gives_the_rows_of_a_new_recommender(served, made, kind, query):
    actual, expected = (own.rows(user=7, **query) for own in (served, Recommender.load(made(kind).bundle)))
    assert layout(actual) == layout(expected)
    assert len(actual.rows) >= 4


def test_an_answer_is_consistent_with_itself(served):
    answer = served.recommend(user="7", k=40)
    assert [item.rank for item in answer.items] == list(range(1, 41))
    assert all(item.title == planted.title_of(item.item) for item in answer.items)
    weights = [interest.weight for interest in answer.interests]
    assert sum(weights) == pytest.approx(1)
    assert weights == sorted(weights, reverse=True)
    supplied = Counter(item.interest for item in answer.items)
    assert [interest.budget for interest in answer.interests] == [supplied[n] for n in range(len(weights))]
    assert all(interest.history and set(interest.history) <= SEEN for interest in answer.interests)
    assert all(interest.name for interest in answer.interests)
    assert all(
        item.because and set(item.because) <= set(answer.interests[item.interest].history) for item in answer.items
    )
    assert (answer.user, answer.fallback, answer.notes) == ("7", False, [])


def test_items_come_from_the_users_own_genres(served):
    own = [
        genre_of(item) in planted.tastes_of(user)
        for user in range(30)
        for item in ids(served.recommend(user=user, k=10))
    ]
    assert sum(own) / len(own) > 0.75  # Chance is a third.


some_items = st.lists(st.sampled_from([*ITEMS[::3], "unknown"]), max_size=80)


@settings(max_examples=20)
@given(
    history=some_items,
    exclude=some_items,
    allow=st.none() | some_items,
    k=st.integers(1, 500),
    include_seen=st.booleans(),
    order=st.sampled_from(["budget", "score"]),
)
def test_an_answer_holds_min_k_eligible_distinct_items(served, **query):
    eligible = set(ITEMS if query["allow"] is None else query["allow"]) - {"unknown", *query["exclude"]}
    eligible -= set() if query["include_seen"] else set(query["history"])
    found = ids(served.recommend(**query))
    assert len(found) == len(set(found)) == min(query["k"], len(eligible))
    assert set(found) <= eligible


def test_an_items_score_depends_on_no_other_candidate(served):
    everything = served.recommend(user="7", k=1000, order="score")
    some = everything.items[3::17]
    among_few = served.recommend(user="7", allow=[item.item for item in some], order="score")
    assert ids(among_few) == [item.item for item in some]
    assert [i.score for i in among_few.items] == pytest.approx([i.score for i in some], abs=1e-5)


def test_seen_items_are_left_out_from_beyond_the_window_too(served):
    assert set(ids(served.recommend(user="7", k=10_000))) == set(ITEMS) - SEEN
    assert set(ids(served.recommend(user="7", k=10_000, include_seen=True))) == set(ITEMS)


@pytest.mark.parametrize(
    ("history", "count"),
    [(["jazz-1"], 50), (["jazz-1"] * 50, 50), ([(item, planted.START) for item in ITEMS[:30]], 50), (ITEMS[3:], 3)],
    ids=["one event", "one item fifty times", "all times equal", "nearly everything"],
)
def test_unusual_histories_are_ordinary(served, history, count):
    answer = served.recommend(history=history)
    assert len(answer.items) == count
    assert all(abs(item.score) < 1000 for item in answer.items)
    assert not answer.fallback


def test_a_stored_history_and_the_same_one_given_agree(served):
    history = [(item, time) for user, item, time in planted.events(users=8) if user == "7"]
    dated = [(item, datetime.fromtimestamp(time, UTC)) for item, time in history]
    assert served.recommend(history=history).items == served.recommend(user=7).items
    assert served.recommend(history=dated[::-1]).items == served.recommend(user=7).items


def test_a_history_follows_the_users_own(served):
    answer = served.recommend(user="7", history=["jazz-59"], k=1000)
    assert set(ids(answer)) == set(ITEMS) - SEEN - {"jazz-59"}
    assert any(interest.history[0] == "jazz-59" for interest in answer.interests)


@pytest.mark.parametrize("query", [{"user": "nobody"}, {"history": ["nothing", "ничего"]}])
def test_the_unknown_get_the_popular_items_and_are_told(served, query):
    counts = Counter(item for _, item, _ in planted.events())
    answer = served.recommend(k=5, **query)
    assert [counts[item] for item in ids(answer)] == sorted(counts.values(), reverse=True)[:5]
    assert answer.fallback
    assert "popular" in answer.notes[-1]


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ({"k": 0}, "k"),
        ({"k": 10_001}, "k"),
        ({"history": ["jazz-1"] * 10_001}, "history"),
        ({"history": "jazz-1"}, "history"),
        ({"history": [("jazz-1", "yesterday")]}, "history"),
        ({"clustering": "magic"}, "clustering"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_a_bad_query_names_its_field(served, query, field):
    with pytest.raises(PolyrecError, match=f"`{field}"):
        served.recommend(user="7", **query)


def test_threads_can_share_it(served):
    def ask(user):
        return ids(served.recommend(user=user, k=10))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(64))) == list(map(ask, range(64)))


def test_many_users_get_the_lists_that_each_gets_alone(served):
    users, options = [*range(70), "nobody", 7], {"k": 6, "exclude": ITEMS[::2]}
    frame = served.recommend_many(users, titles=True, **options).to_pandas()
    expected = [(str(user), own) for user in users for own in served.recommend(user, **options).items]
    assert list(frame.drop(columns="score").itertuples(index=False)) == [
        (user, own.item, own.rank, own.interest, own.title) for user, own in expected
    ]
    assert list(frame.score) == pytest.approx([own.score for _, own in expected], abs=1e-4)
    answer, columns = served.recommend(7, k=6), served.recommend_many([7], k=6, reasons=True).columns
    assert list(columns["interest_name"]) == [answer.interests[own.interest].name for own in answer.items]
    assert list(columns["because"]) == ["|".join(own.because) for own in answer.items]
    assert list(columns["reason"]) == [own.reason for own in answer.items]
    asked = {"titles": True, "reasons": True, "show": ["category"]}
    assert list(served.recommend_many([], **asked).columns) == list(served.recommend_many([7], **asked).columns)
