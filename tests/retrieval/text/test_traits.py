"""Reading attributes as traits, and what the kernels make of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

from retrieval.kernels import directions, favour_kinds, kinds_of, nearest_events, read_only, ward_batch
from retrieval.model.catalogue import Catalogue, Ids, Texts
from retrieval.model.traits import Traits
from retrieval.pipeline.names import names_of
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
    given = points[None], np.ones((1, size), bool), np.array([size]), np.array([limit])
    assert adjusted_rand_score(expected, ward_batch(*given, (codes[None], weights, 0.3))[0]) == 1


def test_kinds_and_their_gains_by_hand():
    codes = read_only(np.array([[1, 2, 4], [1, 2, 4], [1, 3, 0], [2, 0, 0]]), np.int32)
    usual = read_only(np.array([1, 0.1, 0.2, 0.1, 0.05]), np.float32)
    # Item 0 comes twice and counts once. Item 9 is newer than the table.
    members, window = np.array([[0, 1, 1, 1, 1, 1]], np.float32), np.array([[-1, 0, 1, 0, 2, 9]])
    kinds, strengths, shares, sizes = kinds_of(codes, usual, 4, np.arange(2), members, window)
    assert (kinds.tolist(), sizes.tolist()) == ([[1, 2, 0, 4, 0, 0]], [3])
    assert shares[0, [0, 1, 3]] == pytest.approx([1, 2 / 3, 2 / 3])
    one, two, word = (2 * s**3 * np.log(s / p) for s, p in [(3.1 / 4, 0.1), (2.2 / 4, 0.2), (2.05 / 4, 0.05)])
    affinities = np.zeros((4, 1), np.float32)
    given = codes, np.arange(5) > 0, kinds, strengths, np.ones(1)
    favour_kinds(*given, np.arange(2), np.array([0, 4]), np.array([0, 2, 3, 9]), affinities)
    assert affinities[:, 0] == pytest.approx([one + two + word, one, two, 0], abs=1e-5)


def test_a_name_comes_from_attributes_or_else_words_or_else_an_item():
    titles = ["cake tin", "cake stand"] * 5 + ["odd"] + ["lamp"] * 29
    traits = traits_of(catalogue(titles, room=["Kitchen"] * 5 + [None] * 6 + ["Hall"] * 29))
    groups = [[0, 1], [2, 4], [6, 8], [10], [9]]
    members = np.array([np.isin(np.arange(11), own) for own in groups], np.float32)
    names = names_of(traits, members, np.arange(11), list("abcde"), [[titles[row] for row in own] for own in groups])
    assert names == ["Kitchen", "Kitchen: cake tin", "cake tin", "d", "e"]


@pytest.mark.parametrize(
    ("title", "name"),
    [("METAL SIGN", "metal sign"), ("Sci-Fi set", "sci, set"), ("钢琴", "钢琴"), ("pop-art", "pop-art")],
)
def test_a_names_words_stand_together_where_the_titles_have_them_so(title, name):
    traits = traits_of(catalogue([title] * 5 + ["lamp"] * 35))
    (found,) = names_of(traits, np.ones((1, 2), np.float32), np.arange(2), ["a"], [[title]])
    assert sorted(found.split(", ")) == name.split(", ")


def test_two_names_differ_in_more_than_their_order():
    traits = traits_of(catalogue(tags=["a|b"] * 6 + ["a", "b"] + ["c"] * 32))
    members = np.array([np.isin(np.arange(8), own) for own in ([0, 1, 2, 6], [3, 4, 5, 7])], np.float32)
    assert names_of(traits, members, np.arange(8), ["x", "y"], [[], []]) == ["a, b", "b, a: y"]


def test_an_item_is_explained_by_the_nearest_events_of_its_own_interest():
    angles = np.radians([0, 10, 10, 50, 12, 15, 105, 200, 0])
    units = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    members, window = np.array([[1, 1, 1, 1, 0], [0, 0, 0, 0, 1]], np.float32), np.array([0, 1, 1, 3, 4])
    typical, nearest = nearest_events(read_only(3 * units), 2, window, members, np.arange(5, 9), np.array([0, 0, 0, 2]))
    assert (typical.tolist(), nearest.tolist()) == ([2, 4], [[2, 0], [3, -1], [3, -1], [-1, -1]])
