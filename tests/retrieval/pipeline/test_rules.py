"""The rules of a page, against brute force over the whole list."""

import csv
from collections import Counter
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retrieval import PolyrecError, Recommender
from retrieval.model.catalogue import Attributes, Texts
from tests import shop
from tests.commands import refusal, run
from tests.planted import GENRES, ITEMS, genre_of, tastes_of
from tests.servers import ids

users = st.sampled_from(["7", "8", "20", "nobody"])


@pytest.fixture(scope="module", params=["default", "hierec", "shop"])
def served(request, made):
    return Recommender.load(made(request.param).bundle)


@pytest.fixture(scope="module")
def in_shop(made):
    return Recommender.load(made("shop").bundle)


@cache
def had(user):
    return {item for own, item, *_ in shop.events() if own == user}


@settings(max_examples=15)
@given(
    users,
    st.integers(1, 170),
    st.sampled_from([{}, {"order": "score"}, {"max_per": {"category": 25}, "pin": {"jazz-3": 60}}]),
)
def test_pages_of_any_size_are_slices_of_one_list(served, user, size, options):
    whole = served.recommend(user, k=1000, **options).items
    pages = [served.recommend(user, k=size, **options)]
    pages += [served.recommend(user, k=size, offset=start, **options) for start in range(size, 400, max(size, 70))]
    for page, start in zip(pages, [0, *range(size, 400, max(size, 70))], strict=True):
        assert [(own.item, own.rank) for own in page.items] == [
            (own.item, own.rank) for own in whole[start : start + size]
        ]
    assert len({own.item for own in whole}) == len(whole)


@given(
    user=users,
    k=st.integers(1, 120),
    cap=st.none() | st.integers(2, 30),
    share=st.none() | st.sampled_from([0, 0.1, 0.3, 0.5, 1]),
    pins=st.dictionaries(st.sampled_from([f"{genre}-57" for genre in GENRES]), st.integers(1, 40), max_size=3),
)
def test_caps_and_pins_give_the_greedy_list(in_shop, user, k, cap, share, pins):
    pins = {item: rank for rank, item in {rank: item for item, rank in pins.items()}.items()}
    # Few enough that every one is a candidate, so that the model's order is known exactly.
    allow = [*sorted(had(user))[:12], *ITEMS[::12], *pins]
    options = {"allow": allow, "order": "score"}
    left = [item for item in ids(in_shop.recommend(user, **options)) if item not in pins]
    by_rank, expected = {rank: item for item, rank in pins.items()}, []

    def fits(item):
        others = [*expected, *by_rank.values()]
        repeats = sum(own in had(user) for own in [*others, item])
        capped = cap is not None and sum(genre_of(own) == genre_of(item) for own in others) >= cap
        return not capped and (share is None or item not in had(user) or repeats <= share * (len(expected) + 1) + 1e-9)

    while item := by_rank.pop(len(expected) + 1, None) or next(
        (own for own in left if own not in expected and fits(own)), None
    ):
        expected.append(item)
    expected += [by_rank[rank] for rank in sorted(by_rank)]
    rules = {"max_per": {"category": cap} if cap else {}, "max_repeats": share, "pin": pins}
    assert ids(in_shop.recommend(user, k=k, **options, **rules)) == expected[:k]


@settings(max_examples=10)
@given(users, st.integers(1, 9))
def test_a_capped_list_is_as_full_as_the_catalogue_allows(served, user, cap):
    assert Counter(map(genre_of, ids(served.recommend(user, k=60, max_per={"category": cap})))) == dict.fromkeys(
        GENRES, cap
    )


@pytest.mark.parametrize("share", [0, 0.2, 0.34])
def test_repeats_keep_to_their_share_in_every_prefix(in_shop, share):
    def repeats(**rule):
        return np.cumsum([item in had("7") for item in ids(in_shop.recommend("7", k=80, **rule))])

    ranks = np.arange(1, 81)
    assert (repeats() > 0.34 * ranks).any()
    assert (repeats(max_repeats=share) <= share * ranks).all()
    assert repeats(max_repeats=share).any() == (share > 0)


def test_each_part_of_a_cell_counts_and_equal_values_are_one():
    columns = {"genres": ["Comedy|Romance", "Romance | Drama", None, "N/A"], "size": ["7", "7.0", "8", "\\N"]}
    attributes = Attributes({name: Texts.of(texts) for name, texts in columns.items()})
    genres, sizes = (
        [sorted(value for _, value in own) for own in attributes.parts(name, np.arange(4))] for name in columns
    )
    assert (genres, sizes) == ([["Comedy", "Romance"], ["Drama", "Romance"], [], []], [["7"], ["7"], ["8"], []])


@settings(max_examples=15)
@given(users, st.sampled_from(list(GENRES)), st.sampled_from([1e-6, 0.5, 3, 1e6]))
def test_a_boost_multiplies_the_odds_of_any_item(served, user, genre, by):
    plain = served.recommend(user, k=1000)
    odds = {own.item: own.score for own in (plain.items if plain.fallback else served.rank(ids(plain), user))}
    odds = {item: own + np.log(by) * (genre_of(item) == genre) for item, own in odds.items()}
    found = ids(served.recommend(user, k=10, order="score", boost=[{"filter": {"category": genre}, "by": by}]))
    assert [odds[item] for item in found] == pytest.approx(sorted(odds.values(), reverse=True)[:10], abs=1e-3)


def test_about_gives_what_goes_with_it_in_an_order_of_the_users_own(served):
    genre = next(genre for genre in GENRES if genre not in (*tastes_of(7), *tastes_of(8)))
    about = [f"{genre}-1", f"{genre}-2"]
    lists = [ids(served.recommend(user, about=about, k=10, include_seen=True)) for user in ("7", "8", None)]
    for own in lists:
        assert sum(genre_of(item) == genre for item in own) >= 6
        assert not set(own) & set(about)
    assert lists[0] != lists[1]


def test_a_pin_gives_way_only_to_what_makes_an_item_ineligible(in_shop):
    def first(item, **options):
        answer = in_shop.recommend("7", k=3, pin={item: 1}, **options)
        assert (ids(answer)[0] == item) != any("Pinned" in note for note in answer.notes)
        return ids(answer)[0] == item

    assert first("jazz-3") and first(shop.staple_of(7), include_seen=False)
    assert not first("jazz-3", exclude=["jazz-3"]) and not first("jazz-3", filter={"category": "baking"})
    assert not first("polka-1") and not first(shop.hidden_by(7))


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"pin": {"jazz-1": 2, "jazz-2": 2}}, "`pin`.*jazz-1.*jazz-2"),
        ({"pin": {"jazz-1": 2}, "about": ["jazz-1"]}, "`pin`.*`about`"),
        ({"pin": {"jazz-1": 1, "jazz-2": 2}, "max_per": {"category": 1}}, "`pin`.*`max_per`"),
        ({"offset": 9990}, "`offset`.*`k`"),
        ({"max_per": {"colour": 1}}, "`max_per`.*category"),
        ({"show": ["colour"]}, "`show`.*category"),
        ({"boost": [{"filter": {"price": "low"}, "by": 2}]}, "`boost`.*numbers"),
        ({"boost": [{"filter": {"price": 1}, "by": 0}]}, "`boost"),
        ({"about": "jazz-1"}, "`about`"),
        ({"max_repeats": 30}, "`max_repeats`"),
    ],
)
def test_rules_that_cannot_hold_are_named(in_shop, rules, cause):
    with pytest.raises(PolyrecError, match=cause):
        in_shop.recommend("7", **rules)


def test_similar_and_rank_take_filters_and_rank_puts_the_rejected_last(in_shop):
    cheap, near = {"price": {"<": 30}}, [own.item for own in in_shop.similar("jazz-1", k=400)]
    expected = [item for item in near if shop.price_of(item) < 30][1:6]
    gone = [item for item in near if shop.price_of(item) < 30][:1]
    assert [own.item for own in in_shop.similar("jazz-1", k=5, filter=cheap, exclude=gone)] == expected
    given = [shop.hidden_by(7), "polka-1", "banking-2", "banking-3", "banking-40"]
    assert [own.item for own in in_shop.rank(given, "7")][-2:] == ["polka-1", shop.hidden_by(7)]
    assert [own.item for own in in_shop.rank(given, "7", filter=cheap, exclude=["banking-3"])] == [
        "banking-2",
        given[0],
    ]
    assert [own.item for own in in_shop.rank(["53", "54.0", "55"], "7", exclude=["53.0", 54])] == ["55"]


def test_similar_shows_attributes_and_rank_goes_by_the_time_that_it_is_given(in_shop):
    for own in in_shop.similar("jazz-1", show=["price"]):
        assert own.attributes == {"price": str(shop.price_of(own.item))}
    hits = [shop.OLD_HIT, shop.NEW_HIT]
    assert in_shop.rank(hits)[0].item == shop.NEW_HIT
    assert in_shop.rank(hits, now=shop.START + 25 * shop.DAY)[0].item == shop.OLD_HIT


def test_the_flags_give_the_rules_in_query_and_in_batch(made, in_shop, tmp_path):
    flags = ["--bundle", made("shop").bundle, "-k", 4, "--offset=2", "--about=jazz-1", "--boost=3:price<20"]
    flags += ["--max-per=category=3", "--pin=baking-5=4", "--max-repeats=0.3", "--show=price,in stock"]
    rules = {"about": ["jazz-1"], "boost": [{"filter": {"price": {"<": 20}}, "by": 3}], "max_per": {"category": 3}}
    expected = ids(in_shop.recommend("7", k=4, offset=2, pin={"baking-5": 4}, max_repeats=0.3, **rules))
    items = run("retrieval-client", "query", "--user=7", *flags, "--json").json["items"]
    assert [own["item"] for own in items] == expected
    assert items[1] | {"rank": 4, "attributes": {"price": "5.5", "in stock": "yes"}} == items[1]
    run("retrieval-client", "batch", *flags, "--out", tmp_path / "lists.csv")
    with (tmp_path / "lists.csv").open() as file:
        rows = [(row["item"], row["rank"], row["price"]) for row in csv.DictReader(file) if row["user"] == "7"]
    assert rows == [(item, str(rank), str(shop.price_of(item))) for rank, item in enumerate(expected, 3)]
    assert "2:brand=acme" in refusal("retrieval-client", "query", "--user=7", "--boost=category=jazz")
