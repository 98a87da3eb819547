"""Names and headings, for the planted model's items under other titles and attributes."""

from dataclasses import replace

import pytest
from msgspec import structs

from retrieval import NamePart, Recommender
from retrieval.model.catalogue import Texts
from retrieval.model.traits import Traits
from retrieval.recommender import open_engine
from retrieval.text import TraitEncoder, find_fields
from tests.planted import genre_of, title_of

HISTORY = [f"jazz-{number}" for number in range(6)]
LISTED = [f"jazz-{number}" for number in range(10, 20)]


@pytest.fixture(scope="module")
def described(bundle):
    """A recommender in which the jazz items have the titles and attributes that these functions of a number give.

    The other items have their genre in each attribute, unless `others` has its cells by item.
    """
    engine = open_engine(bundle)
    items = engine.bundle.catalogue.ids.take()

    def column(of_jazz, other):
        return Texts.of(of_jazz(int(item[5:])) if genre_of(item) == "jazz" else other(item) for item in items)

    def describe(title=lambda number: f"Record {number}", others=None, **attributes):
        of_others = {name: cells.get for name, cells in (others or {}).items()}
        columns = {name: column(of_jazz, of_others.get(name, genre_of)) for name, of_jazz in attributes.items()}
        catalogue = replace(engine.bundle.catalogue, titles=column(title, title_of), attributes=columns, indexed=None)
        encoder = TraitEncoder([structs.replace(field, learned=True) for field in find_fields(catalogue)])
        traits = Traits.of(encoder, encoder.encode(catalogue), engine.bundle.popularity)
        return Recommender(replace(engine, bundle=replace(engine.bundle, catalogue=catalogue, traits=traits)))

    return describe


def interest_of(recommender, listed=LISTED):
    (interest,) = recommender.recommend(history=HISTORY, allow=listed, interests=1).interests
    return interest


def test_a_name_is_true_of_the_listed_items_and_not_only_of_the_history(recommender):
    named = interest_of(recommender)
    assert (named.name, named.name_parts) == ("jazz", (NamePart("category", "jazz"),))
    assert interest_of(recommender, [*LISTED[:8], "baking-1", "baking-2"]).name == "jazz"

    mixed = interest_of(recommender, [*LISTED[:2], "baking-1", "baking-2"])
    (part,) = mixed.name_parts
    assert part.item in HISTORY
    assert (mixed.name, part.title) == (f"Like {title_of(part.item)}", title_of(part.item))


def test_a_second_trait_is_named_only_if_the_items_have_both(described):
    recommender = described(genre=lambda _: "Jazz", made=lambda number: "1961" if number < 20 else "1999")
    assert interest_of(recommender).name.split(", ")[0] == "Jazz"
    recommender = described(genre=lambda _: "Jazz", mood=lambda number: "Calm" if number < 15 else "Wild")
    assert interest_of(recommender, LISTED[:5]).name_parts == (NamePart("mood", "Calm"), NamePart("genre", "Jazz"))
    assert interest_of(recommender).name == "Jazz"


@pytest.mark.parametrize(
    ("titles", "name"),
    [
        (["SET OF 6 RED CAKE CASES", "PACK OF 72 SKULL CAKE CASES", "60 CAKE CASES, ASSORTED"], "Cake cases"),
        (["Grey hot water bottle", "Hot water bottle, skulls", "Fawn hot water bottle"], "Hot water bottle"),
        (["Star Wars: Hope", "Star Wars (1980)", "The making of Star Wars"], "Star Wars"),
        (["Flat TV", "Curved TV", "Old TV"], "TV"),
        (["नई किताबें", "किताबें पुरानी", "सस्ती किताबें"], "किताबें"),
        (["작은 가방", "가방 검정", "여행 가방"], "가방"),
        (["三角钢琴", "钢琴凳", "电子钢琴"], "钢琴"),
        (["黒いピアノ", "ピアノの本", "電子ピアノ"], "ピアノ"),
    ],
)
def test_a_phrase_is_taken_whole_from_any_script(described, titles, name):
    recommender = described(lambda number: titles[number % 3])
    interest = interest_of(recommender)
    assert (interest.name, interest.name_parts) == (name, (NamePart("title", name.lower()),))
    assert recommender.rows(history=HISTORY, rows=1, interests=1).rows[0].heading == name


@pytest.mark.parametrize(
    "description",
    [
        {"title": lambda number: f"Set of 6 large pink {'abcdefghij'[number % 10]}{'klmnop'[number // 10]}x"},
        {"title": lambda number: f"No. {number}", "tag": lambda _: "B07X4"},
        {"title": lambda number: f"No. {number}", "brand": lambda _: "1742"},
        {"title": lambda number: f"No. {number}", "contents": lambda _: "12 oz"},
        {"title": lambda number: f"No. {number}", "pack size": lambda _: "Family"},
        {"title": lambda number: f"No. {number}", "shelf": lambda _: "Other"},
    ],
    ids=["fillers", "a code", "a number", "an amount", "a size", "other"],
)
def test_no_filler_size_or_code_is_a_name(described, description):
    recommender = described(**description)
    assert interest_of(recommender).name.startswith("Like ")
    assert recommender.rows(history=HISTORY, rows=1, interests=1).rows[0].kind == "because"


def test_two_interests_of_one_kind_get_different_names(described):
    recommender = described(lambda number: f"No. {number}", genre=lambda _: "Jazz")
    first, second = recommender.recommend(history=HISTORY[:2], k=8, interests=2).interests
    (item,) = second.history
    assert (first.name, second.name) == ("Jazz", f"Jazz, like No. {item[5:]}")
    assert second.name_parts == (NamePart("genre", "Jazz"), NamePart(item=item, title=f"No. {item[5:]}"))


def test_a_rare_category_is_found_beyond_the_networks_candidates(described):
    """The network holds the last astronomy items to be no more like jazz than any other."""
    rare = [f"astronomy-{number}" for number in range(50, 60)]
    recommender = described(others={"mood": dict.fromkeys(rare, "Calm")}, mood=lambda n: "Calm" if n < 6 else None)
    (row,) = recommender.rows(history=HISTORY, rows=1, interests=1).rows
    assert (row.heading, {item.item for item in row.items}) == ("Calm", set(rare))


def test_an_item_that_has_changed_its_category_leaves_the_name_and_the_row(bundle, tmp_path):
    recommender = Recommender.load(bundle, store=tmp_path / "store.sqlite")
    moved = [item.item for item in recommender.rows(history=HISTORY, rows=1).rows[0].items[:4]]
    recommender.store.update_items([{"item": item, "category": "baking"} for item in moved])
    (row,) = recommender.rows(history=HISTORY, rows=1, show=["category"]).rows
    assert (row.heading, [item.attributes["category"] for item in row.items]) == ("jazz", ["jazz"] * 10)
    assert NamePart("category", "jazz") not in interest_of(recommender, moved).name_parts
    assert NamePart("category", "jazz") in interest_of(recommender, [item.item for item in row.items]).name_parts
