from dataclasses import replace

import numpy as np
import pytest

from retrieval.index import ExactIndex
from retrieval.model.catalogue import Catalogue, Ids, Taxonomy, Texts
from retrieval.model.formats import load_bundle
from retrieval.model.item_network import with_borrowed

# Two columns of features and a learned one, whose mean is 4. The last three items are new.
TRAINED = np.array([[1, 0, 1], [0.8, 0.6, 3], [1, 0, 8]], np.float32)
BRANCHES = [("a", "x"), ("a", "y"), ("b", "x"), ("a", "y"), ("a", "z"), ("c", "x")]


@pytest.fixture
def small(made):
    catalogue = Catalogue(Ids.of("012345"), Texts.of([None] * 6), taxonomy=Taxonomy.of(BRANCHES))
    return replace(load_bundle(made("hierec").bundle), catalogue=catalogue, index=ExactIndex(TRAINED))


def test_a_new_item_borrows_from_its_topic_by_likeness(small):
    vectors = with_borrowed(small, np.array([3, 4, 5]), np.array([[1, 0, 0.5]] * 3, np.float32), trained=3, width=2)
    # For the first, a shared subtopic makes up for a cosine of 0.8, so its two neighbours count alike.
    expected = [0.5 + (-3 - 1) / 2, 0.5 + (-3 * np.e**2 - 1) / (np.e**2 + 1), 0.5]
    np.testing.assert_allclose(vectors, [[1, 0, learned] for learned in expected], rtol=1e-5)


def test_an_item_that_export_treats_as_new_borrows_nothing_from_itself(small):
    vectors = with_borrowed(small, np.array([0, 2]), np.array([[1, 0, 0]] * 2, np.float32), trained=3, width=2)
    np.testing.assert_allclose(vectors[:, 2], [-1, 0])
