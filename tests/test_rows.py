"""What a home page promises, for every model. `test_contract.py` asks for one on every way of serving."""

import json
from collections import Counter

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retrieval import NamePart, PolyrecError, Recommender
from retrieval.recommender import open_engine
from retrieval.support.wire import ANSWER, QUERY, text_column
from tests import planted, shop
from tests.commands import refusal, run
from tests.planted import GENRES, ITEMS, genre_of, tastes_of, title_of
from triton_repo.models.python_steps import PythonSteps

SHOP_EVENTS = list(shop.events(users=12))


@pytest.fixture(scope="module")
def in_shop(made):
    return Recommender.load(made("shop").bundle)


def items_of(page):
    return [item.item for row in page.rows for item in row.items]


def had(user, action):
    return {item for own, item, _, done in SHOP_EVENTS if (own, done) == (str(user), action)}


def assert_sound(page, rows, per_row):
    """Full rows, nothing twice, and headings that are true of the planted items."""
    assert len(page.rows) <= rows
    assert all([item.rank for item in row.items] == list(range(1, per_row + 1)) for row in page.rows)
    assert len(set(items_of(page))) == len(page.rows) * per_row
    assert len({row.heading.casefold() for row in page.rows}) == len(page.rows)
    for row in page.rows:
        for item in row.items:
            assert item.reason and item.item not in item.because
            for part in row.name_parts:
                if part.attribute == "category":
                    assert genre_of(item.item) == part.value == row.heading
                elif part.attribute == "subcategory":
                    assert title_of(item.item).split()[0] == part.value == row.heading
                elif part.attribute == "title":
                    assert part.value in title_of(item.item).lower()
                else:
                    assert row.heading.endswith(title_of(part.item)) and part.item != item.item


@pytest.mark.parametrize("kind", ["default", "paper", "default-vectors", "hierec", "hierec-paper", "shop"])
def test_every_model_fills_a_page_for_known_users_and_strangers(made, kind):
    recommender = Recommender.load(made(kind).bundle)
    for user in (*range(8), "stranger"):
        page = recommender.rows(user, rows=4, per_row=5)
        assert_sound(page, 4, 5)
        assert (len(page.rows), page.fallback) == (4, user == "stranger")


def test_interests_come_in_order_of_weight_and_then_rows_for_single_items(recommender):
    history = [f"{genre}-{number}" for number in range(9) for genre in ("jazz", "baking")[: 1 + (number < 3)]]
    page = recommender.rows(history=history)
    assert [(row.heading, row.kind) for row in page.rows[:2]] == [("jazz", "interest"), ("baking", "interest")]
    assert page.rows[0].name_parts == (NamePart("category", "jazz"),)
    assert [page.interests[row.items[0].interest].name for row in page.rows[:2]] == ["jazz", "baking"]
    for row in page.rows[2:]:
        (anchor,) = row.name_parts
        assert (row.kind, row.heading) == ("because", f"Because you chose {title_of(anchor.item)}")
        assert anchor.item in history
        assert {(genre_of(item.item), item.because[0]) for item in row.items} == {(genre_of(anchor.item), anchor.item)}
    assert not set(items_of(page)) & set(history)


def test_no_heading_names_a_withdrawn_item(bundle, tmp_path):
    recommender = Recommender.load(bundle, store=tmp_path / "store.sqlite")

    def anchors():
        page = recommender.rows(history=["jazz-1", "jazz-2"], interests=1, per_row=5)
        return {row.name_parts[0].item for row in page.rows if row.kind == "because"}

    assert anchors() == {"jazz-1", "jazz-2"}
    recommender.store.withdraw(["jazz-2"])
    assert anchors() == {"jazz-1"}


def test_an_items_score_is_the_one_that_it_has_in_a_list(recommender):
    (row,) = recommender.rows(history=["jazz-1", "jazz-2"], rows=1, signals=True).rows
    listed = recommender.recommend(history=["jazz-1", "jazz-2"], k=10)
    assert [item.item for item in row.items] == [item.item for item in listed.items]
    assert [item.score for item in row.items] == pytest.approx([item.score for item in listed.items], abs=1e-4)
    for item in row.items:
        assert sum(part.term for part in item.signals.values()) == pytest.approx(item.score, abs=1e-3)


def test_a_shop_has_its_purchases_first_and_the_trend_last(in_shop):
    for user in range(8):
        page = in_shop.rows(user, per_row=5)
        again, *others, trending = page.rows
        assert (again.heading, again.kind, again.items[0].item) == ("Buy again", "repeat", shop.staple_of(user))
        assert {item.item for item in again.items} <= had(user, "buy")
        assert (trending.heading, trending.kind) == ("Trending", "trending")
        assert {row.heading for row in others} == set(tastes_of(user))
        assert not set(items_of(page)[5:]) & (had(user, "buy") | had(user, "view"))


def test_viewed_items_are_not_said_to_have_been_bought(in_shop):
    page = in_shop.rows(7, rows=10, per_row=5)
    (viewed,) = [row for row in page.rows if row.kind == "viewed"]
    assert {item.item for item in viewed.items} <= had(7, "view") - had(7, "buy") - had(7, "hide")
    anchors = {row.name_parts[0].item: row.heading.split()[2] for row in page.rows if row.kind == "because"}
    assert anchors == {item: "bought" if item in had(7, "buy") else "viewed" for item in anchors}
    assert set(anchors.values()) == {"bought", "viewed"}


def test_a_stranger_gets_the_popular_items_and_then_categories(recommender, in_shop):
    counts = Counter(item for _, item, _ in planted.events())
    first, *others = recommender.rows().rows
    assert [counts[item.item] for item in first.items] == sorted(counts.values(), reverse=True)[:10]
    assert {row.kind for row in [first, *others]} == {"popular"}
    assert {row.heading for row in others} < set(GENRES)
    trending = in_shop.rows("stranger").rows[0]
    assert (trending.heading, trending.items[0].item) == ("Trending", shop.NEW_HIT)


@settings(max_examples=30)
@given(
    user=st.sampled_from([7, 8, "stranger"]),
    rows=st.integers(1, 8),
    per_row=st.integers(1, 12),
    categories=st.lists(st.sampled_from(list(GENRES)), min_size=1, unique=True),
    exclude=st.lists(st.sampled_from(ITEMS), max_size=80),
    cap=st.integers(1, 40),
    max_repeats=st.none() | st.sampled_from([0, 0.3, 0.5, 1]),
)
def test_filters_exclusions_and_caps_hold_for_the_whole_page(in_shop, user, rows, per_row, categories, cap, **options):
    conditions = {"category": categories, "price": {"<": 50}}
    page = in_shop.rows(user, rows, per_row, filter=conditions, max_per={"category": cap}, **options)
    assert_sound(page, rows, per_row)
    items = items_of(page)
    assert all(genre_of(item) in categories and shop.price_of(item) < 50 for item in items)
    assert not set(items) & {*options["exclude"], *had(user, "hide")}
    assert max(Counter(map(genre_of, items)).values(), default=0) <= cap
    is_own = [item in had(user, "buy") | had(user, "view") for item in items]
    if options["max_repeats"] is not None:
        assert all(sum(is_own[:rank]) <= options["max_repeats"] * rank + 1e-9 for rank in range(len(items) + 1))
    assert (len(page.rows) < rows) == any("could be filled" in note for note in page.notes)


def test_a_cap_on_repeats_moves_their_row_down(in_shop):
    kinds = {share: [row.kind for row in in_shop.rows(7, per_row=5, max_repeats=share).rows] for share in (0.2, 0.5)}
    assert "repeat" not in kinds[0.2]
    assert kinds[0.5].index("repeat") == 1


def test_a_boost_lifts_its_items_within_a_row(in_shop):
    def prices(**options):
        (row,) = in_shop.rows(7, rows=1, per_row=5, include_seen=False, **options).rows
        return [shop.price_of(item.item) for item in row.items]

    assert max(prices()) > 20
    assert max(prices(boost=[{"filter": {"price": {"<": 20}}, "by": 1e6}])) < 20


def test_a_row_that_cannot_be_filled_is_left_out(recommender):
    allowed = [f"jazz-{number}" for number in range(10, 35)]
    page = recommender.rows(history=["jazz-1"], allow=allowed)
    assert (len(page.rows), page.notes) == (2, ["Only 2 of the 4 rows could be filled."])
    assert recommender.rows(7, allow=[]).rows == []


@pytest.mark.parametrize("option", [{"rows": 0}, {"per_row": 201}, {"k": 5}, {"offset": 10}, {"pin": {"jazz-1": 1}}])
def test_a_bad_option_is_named(recommender, option):
    with pytest.raises(PolyrecError) as refused:
        recommender.rows(7, **option)
    assert [refused.value.field] == list(option)


def test_one_request_to_triton_can_mix_lists_and_pages(bundle, recommender):
    queries = [b'{"user": "7", "k": 3}', b'{"user": 8, "rows": 2}', b'{"rows": 0}', b'{"user": "9", "k": 2}']
    answers = PythonSteps(open_engine(bundle)).engine({QUERY: text_column(queries)})[ANSWER][:, 0]
    first, page, refused, last = map(json.loads, answers)
    assert [(answer["user"], len(answer["items"])) for answer in (first, last)] == [("7", 3), ("9", 2)]
    assert [item["item"] for row in page["rows"] for item in row["items"]] == items_of(recommender.rows(8, rows=2))
    assert refused["field"] == "rows"


def test_the_command_line_and_a_notebook(bundle, recommender):
    command = ["retrieval-client", "rows", "--bundle", bundle, "--user", 7, "--rows", 3, "--per-row", 2]
    page = recommender.rows(7, rows=3, per_row=2, filter={"category": {"!=": "banking"}})
    assert run(*command, "--filter=category!=banking", "--json").json == json.loads(msgspec.json.encode(page))
    lines = run(*command, "--filter=category!=banking").out.splitlines()
    assert all(row.heading in lines and f">{row.heading}</td>" in page._repr_html_() for row in page.rows)
    assert "`per_row`" in refusal(*command, "--per-row", 0)
