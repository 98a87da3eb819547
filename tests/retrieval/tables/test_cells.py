"""Lists, numbers and quotes, as shops and their tools write them."""

import csv
import json

import pandas as pd
import pytest

from retrieval.errors import DataError
from retrieval.live import Naming
from retrieval.model.catalogue.values import as_kept, key_of
from retrieval.tables.items import read_items
from retrieval.tables.updates import read_updates
from tests.logs import events_in, read

GENRES = [["Drama"], ["Comedy"], ["Action", "Drama"], ["Comedy", "Sci-Fi"], ["Action", "Comedy", "Drama"], []]
WAYS = {
    "commas": ", ".join,
    "tight commas": ",".join,
    "semicolons": "; ".join,
    "slashes": " / ".join,
    "lines": "\n".join,
    "Python": str,
    "a tuple": lambda genres: str(tuple(genres)) if genres else "",
    "NumPy": lambda genres: str(genres).replace(",", ""),
    "JSON": json.dumps,
    "nested": lambda genres: json.dumps([genres]),
    "objects": lambda genres: str([{"id": 7, "name": genre} for genre in genres]),
    "PostgreSQL": lambda genres: "{" + ",".join(genres) + "}",
    "R": lambda genres: f"c({json.dumps(genres)[1:-1]})" if len(genres) > 1 else "".join(genres),
    "quoted": lambda genres: ", ".join(map(repr, genres)),
}


def items_with(column, cells):
    return read_items(pd.DataFrame({"item": range(len(cells)), column: cells}))


def cells_of(column, cells):
    return items_with(column, cells).catalogue.attribute(column)


def saved(folder, text):
    (folder / "table.csv").write_text(text)
    return folder / "table.csv"


@pytest.mark.parametrize("way", WAYS)
def test_a_list_however_it_is_written(way):
    # Nothing in this column's name says that it holds lists.
    assert cells_of("style", list(map(WAYS[way], GENRES))) == ["|".join(genres) or None for genres in GENRES]


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("class:token_seq", ["Action Drama", "War"], ["Action|Drama", "War"]),
        ("genres", ["Action, Drama"], ["Action|Drama"]),
        ("genres", ["A B", "B C", "C A", "A"], ["A|B", "B|C", "C|A", "A"]),
        ("mood", ["a b", "b c a", "c a", "a", "b", "c"], ["a|b", "b|c|a", "c|a", "a", "b", "c"]),
        ("style", ["a + b", "b + c", "c", "a"], ["a|b", "b|c", "c", "a"]),
        ("hashtags", ["#jazz #live", "#pop"], ["#jazz|#live", "#pop"]),
        ("category_ids", ["101,205", "307"], ["101|205", "307"]),
        ("authors", ["Smith, John; Doe, Jane", "Poe, E. A."], ["Smith, John|Doe, Jane", "Poe, E. A."]),
        (
            "cast",
            ["Al Lee, Bo Ray", "Cy Fox, Jr., Di Orr", "Poe, Ed"],
            ["Al Lee|Bo Ray", "Cy Fox, Jr.|Di Orr", "Poe, Ed"],
        ),
        ("tags", ['{"a, b",it\'s}', '["caf\\u00e9"]'], ["a, b|it's", "café"]),
        ("categories", ["Shoes, Bags,Women,Boots", "Toys,Dolls"], ["Shoes, Bags|Women|Boots", "Toys|Dolls"]),
    ],
)
def test_lists_that_a_columns_name_or_its_values_reveal(column, cells, expected):
    assert cells_of(column, cells) == expected


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("author", ["Smith, John", "Smith, Jane", "Doe, John", "James, Henry", "Baldwin, James", "Homer"]),
        ("authors", ["Smith, John", "Smith, Jane", "Le Guin, Ursula K.", "García Márquez, Gabriel"]),
        ("brand", ["Acme, Inc.", "Acme", "Zeta, Ltd", "Zeta"]),
        ("city", ["Paris, France", "Lyon, France", "Paris, Texas", "France"]),
        ("category", ["Clothing, Shoes & Jewelry", "Home, Garden & Tools", "Books"]),
        ("genre", ["Folk, World, & Country", "Hip Hop", "Pop Rock", "Rock"]),
        ("genres", ["Science Fiction", "Historical Fiction", "Literary Fiction", "Fiction", "Science"]),
        ("summary", ["A quiet town wakes up one day, and nobody is there; who took them all away from it?"]),
        ("artist", ["AC/DC", "Queen"]),
        ("colour", ["Dark Blue", "Blue", "Light Blue", "Dark Red", "Red"]),
        ("released", ["1/2/2020", "2/1/2020"]),
        ("size", ["10,5", "XL", "9"]),
        ("year", ["(1995)", "(2001)"]),
        ("code", ["007", "1,5"]),
        ("weight", ["1.250", "2", "0.5"]),
        ("specs", ['{"colour": "red", "size": 2}']),
    ],
)
def test_what_is_no_list_and_no_number_stays_as_it_is(column, cells):
    assert cells_of(column, cells) == cells


def test_an_update_is_parted_as_the_items_file_was():
    naming = Naming(items_with("style", list(map(", ".join, GENRES))).catalogue)
    updated = naming.row({"Style": "War, Western", "author": "Smith, John"})
    assert updated.attributes == {"style": "War|Western", "author": "Smith, John"}


@pytest.mark.parametrize(
    "cells",
    [
        ["$4.50", "$1,299.00", "-$20.00"],
        ["4,50 €", "1.299,00 €", "-20,00 €"],
        ["4,5", "1.299", "\u221220"],
        ["4.5", "1,299", "(20.00)"],
        ["4,50\u00a0zł", "1\u202f299,00\u00a0zł", "-20,- zł"],
        ["CHF 4.50", "CHF 1\u2019299.00", "CHF -20.00"],
        ["4.5 USD", "US$1,299", "$-20"],
        ["R$ 4,50", "R$ 1.299", "R$ 20,00-"],
        ["\uff14\uff0e\uff15円", "1,299円", "-20円"],
        ["4.5%", "1299%", "-20%"],
    ],
    ids=" ".join,
)
def test_a_number_however_it_is_written(cells):
    assert list(map(float, cells_of("price", cells))) == [4.5, 1299, -20]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["₹1,29,999", "₹499"], ["129999", "499"]),
        (["¥1,299", "¥12,999"], ["1299", "12999"]),
        (["1.299 €", "2.499 €"], ["1299", "2499"]),
        (["1,299", "999"], ["1299", "999"]),
        (["1,299", "0,750"], ["1.299", "0.750"]),
        (["Free", "$1.50", "$2", "$3", "on request", "N/A"], ["0", "1.50", "2", "3", None, "N/A"]),
    ],
)
def test_a_column_settles_what_one_cell_leaves_open(cells, expected):
    assert cells_of("price", cells) == expected


@pytest.mark.parametrize(
    ("cells", "cause"), [(["1,299", "2,499"], "decimal or part the thousands"), (["$5", "€5"], "mixes")]
)
def test_numbers_that_cannot_be_compared_stay_text_and_the_cause_is_named(cells, cause):
    items = items_with("price", cells)
    assert items.catalogue.attribute("price") == cells
    assert cause in items.notes[0]


def test_a_point_among_semicolons_is_not_guessed_at(tmp_path):
    with pytest.raises(DataError, match=r"Column price .* '1\.299', whose point"):
        read_items(saved(tmp_path, "item;price\na;1.299\nb;2.499\n"))
    assert read_updates(saved(tmp_path, "item;price\na;1.299\nb;999\n"), 9)[0] == {"item": "a", "price": "1299"}


def test_a_filter_or_an_update_may_write_a_price_as_the_shop_does():
    assert [key_of("number", text) for text in ("$1,299.50", "12,5 €", "1,299", "cheap")] == [1299.5, 12.5, None, None]


def test_a_price_that_came_so_through_the_store_is_kept_as_a_plain_number():
    assert [as_kept("number", text) for text in ("$1,299.50", "7.0", "cheap")] == ["1299.50", "7.0", None]
    assert as_kept("text", "$5") == "$5"


def test_a_logs_conditions_and_quantities_read_written_numbers(tmp_path):
    log = saved(tmp_path, "user;item;price;qty\nu;a;1.299,00 €;1.000\nu;b;9,99 €;2,5\nu;a;5,00 €;-999\n")
    assert events_in(log, where=["price > 10"]) == [("u", "a", None)]
    for as_text in ("price LIKE '9,%'", "price = '9,99 €'", "replace(price, ',', '.') = '9.99 €'"):
        assert events_in(log, where=[as_text]) == [("u", "b", None)]
    assert read(log, quantity="qty")[1].left_out == {"partial return": 1}


TITLES = ['The "Paper" Harbour', '"Copper"; or, The Orchard', 'A 12" Signal', "C:\\temp\\", 'Two\n"lines"']


@pytest.mark.parametrize(
    ("separator", "quoting"),
    [(";", csv.QUOTE_ALL), (",", csv.QUOTE_MINIMAL), (",", csv.QUOTE_NONE), ("\t", csv.QUOTE_ALL)],
)
def test_backslashes_protect_quotes_and_separators(tmp_path, separator, quoting):
    # They come after more plain rows than are looked at to find the separator.
    titles = ["Plain"] * 400 + (TITLES[:3] if separator == "\t" else TITLES)
    with (tmp_path / "books.csv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting, escapechar="\\", doublequote=False)
        writer.writerows([("item", "title"), *enumerate(titles)])
    assert read_items(tmp_path / "books.csv").catalogue.titles.take() == titles


def test_a_backslash_is_text_in_standard_csv_and_where_it_protects_nothing(tmp_path):
    titles = ["C:\\", "a, C:\\", json.dumps('say "when"')]
    pd.DataFrame({"item": range(3), "title": titles}).to_csv(tmp_path / "items.csv", quoting=csv.QUOTE_ALL, index=False)
    assert read_items(tmp_path / "items.csv").catalogue.titles.take() == titles
    log = saved(tmp_path, 'user,item,title\n1,AC\\DC,"a \\"b\\", c"\n\\N,x,y\n')
    assert events_in(log) == [("1", "AC\\DC", None)]
