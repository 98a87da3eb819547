"""Reading attributes as traits, and what the kernels make of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

from retrieval.kernels import directions, read_only
from retrieval.kernels.traits import TraitTable, kinds_of
from retrieval.kernels.ward import Blend, Stops, cluster_windows
from retrieval.kernels.window import Clusters
from retrieval.model.catalogue import Catalogue, Ids, Texts
from retrieval.model.traits import Traits
from retrieval.pipeline.calibration import add_bonuses
from retrieval.pipeline.favours import Favours
from retrieval.text import TraitEncoder, find_fields


def catalogue(titles=None, **attributes):
    count = len(titles or next(iter(attributes.values())))
    columns = {name: Texts.of(cells) for name, cells in attributes.items()}
    return Catalogue(Ids.of(map(str, range(count))), Texts.of(titles or [None] * count), columns)


def traits_of(items):
    encoder = TraitEncoder(find_fields(items))
    return Traits.of(encoder, encoder.encode(items), np.ones(len(items)))


def labels_of(items, new=None):
    traits = traits_of(items)
    return [[traits.labels[code] for code in own if code] for own in traits.encoder.encode(new or items)]


@pytest.mark.parametrize(
    "cell", ["Red|Blue", "Red, Blue", "red;BLUE", " Red | Blue |", "['Red', 'Blue']", '["Red","Blue"]', "Red > Blue"]
)
def test_a_list_is_read_however_it_was_written(cell):
    cells = ["Red", "Blue", cell, cell, "N/A", "N/A", None]
    assert labels_of(catalogue(tags=cells)) == [["Red"], ["Blue"], *[["Red", "Blue"]] * 2, [], [], []]


def test_a_comma_in_a_few_names_parts_nothing():
    assert labels_of(catalogue(brand=["Acme, Inc."] * 2 + ["Zeta", "Yota"] * 5))[0] == ["Acme, Inc."]


def test_a_comma_in_every_name_parts_nothing():
    assert labels_of(catalogue(author=["Smith, John", "Smith, Jane", "Doe, John"] * 2))[0] == ["Smith, John"]


@pytest.mark.parametrize("form", ["{}00", "{}00.0", "${}00.00", "{}00,00 €"])
def test_numbers_fall_into_ranges(form):
    known = catalogue(price=[form.format(number) for number in range(1, 18)] + ["on request"])
    new = catalogue(price=["5", "300", "499.99", "1,500.00", "ask"])
    expected = [["price under 300"], ["price 300 to 500"], ["price 300 to 500"], ["price from 1,500"], []]
    assert labels_of(known, new) == expected


def test_years_flags_codes_and_words():
    films = catalogue(
        [f"The Wild West {n} (196{n})" for n in range(5)] + ["2001 (1984)"] * 5,
        colour=["yes"] * 2 + ["no"] * 8,
        studioId=[str(n // 2) for n in range(10)],
        url=[f"x{n}" for n in range(10)],
    )
    assert labels_of(films)[::9] == [["colour", "studioId 0", "1960s", "wild", "west"], ["studioId 4", "1980s"]]
    assert labels_of(catalogue(made=["1994-03-01", "1999", "2001.0", "2002"]))[1:3] == [["1990s"], ["2000s"]]


def test_a_column_of_decades_stands_for_the_years_of_titles():
    films = catalogue([f"No. {n} (19{n % 2 + 6}1)" for n in range(4)], decade=["1960s", "1970s"] * 2)
    assert [(field.name, field.form) for field in find_fields(films)] == [("decade", "decades")]


@pytest.mark.parametrize(
    ("title", "words"),
    [
        ("हिन्दी किताबें", ["हिन्दी", "किताबें"]),
        ("책 가방", ["책", "가방"]),
        ("A TV of the 4K kind, B07X", ["tv", "kind"]),
        ("Cafe\u0301 钢琴", ["café", "钢", "琴"]),
    ],
)
def test_words_are_taken_whole_from_any_script(title, words):
    assert labels_of(catalogue([title] * 5 + ["lamp"] * 5))[0] == words


def test_numbered_categories_are_no_amounts():
    assert labels_of(catalogue(Brand=[str(1990 + n // 2) for n in range(40)]))[2] == ["Brand 1991"]


def test_a_new_item_has_the_traits_that_training_met():
    known = catalogue(genre=["Jazz", "Jazz", "Folk", "Folk"], size=["S", "S", "M", "M"])
    assert labels_of(known, catalogue(genre=["folk", "Punk"])) == [["Folk"], []]


@given(seed=st.integers(0, 10**6), size=st.integers(2, 40), limit=st.floats(0.5, 6))
def test_ward_with_traits_and_a_limit_agrees_with_scikit_learn(seed, size, limit):
    random = np.random.default_rng(seed)
    points, weights = directions(random.normal(size=(size, 5)), 5), random.uniform(0.5, 3, 9).astype(np.float32)
    codes, weights[0] = np.array([random.permutation(9)[:3] for _ in points], np.int32), 0
    dense = directions(np.eye(9)[codes].sum(axis=1) * np.sqrt(weights), 9)
    clustering = AgglomerativeClustering(None, distance_threshold=limit**0.5)
    expected = clustering.fit_predict(np.hstack([0.7**0.5 * points, 0.3**0.5 * dense]))
    stops, blend = Stops(size, 0.0, float(limit), 0.0), Blend(0.3, weights, 3)
    (labels,) = cluster_windows(points[None], 5, np.ones((1, size), bool), np.array([0]), stops, codes[None], blend)
    assert adjusted_rand_score(expected, labels) == 1


def test_kinds_and_their_gains_by_hand():
    codes = read_only(np.array([[1, 2, 4], [1, 2, 4], [1, 3, 0], [2, 0, 0]]), np.int32)
    usual = read_only(np.array([1, 0.1, 0.2, 0.1, 0.05]), np.float32)
    # Item 0 comes twice and counts once. Item 9 is newer than the table.
    members, window = np.array([[0, 1, 1, 1, 1, 1]], np.float32), np.array([[-1, 0, 1, 0, 2, 9]])
    traits = TraitTable(codes, slots=3, first_word=4, usual=usual, weights=np.ones(5, np.float32))
    kinds, strengths, shares, sizes = kinds_of(traits, Clusters(np.arange(2), np.ones(1), members, window, np.ones(1)))
    assert (kinds.tolist(), sizes.tolist()) == ([[1, 2, 0, 4, 0, 0]], [3])
    assert shares[0, [0, 1, 3]] == pytest.approx([1, 2 / 3, 2 / 3])
    one, two, word = (2 * s**3 * np.log(s / p) for s, p in [(3.1 / 4, 0.1), (2.2 / 4, 0.2), (2.05 / 4, 0.05)])
    affinities = np.zeros((4, 1), np.float32)
    favours = Favours(kinds, strengths, top_ups=np.float32([0.5]), proposed=np.int32([0]))
    add_bonuses(traits, favours, np.arange(2), np.array([0, 4]), np.array([0, 2, 3, 9]), affinities)
    assert affinities[:, 0] == pytest.approx([one + two + word, one, two, 0.5], abs=1e-5)
