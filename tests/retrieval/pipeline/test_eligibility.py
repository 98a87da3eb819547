import numpy as np
import pytest

from retrieval.errors import QueryError
from retrieval.model.catalogue import Attributes, Texts
from retrieval.query import make_query

COLUMNS = {
    "price": ["9.50", "10", "1e2", "N/A", None],
    "brand": ["9007199254740993", "9007199254740992", "7", "7.0", None],
    "code": ["007", "7", "None", "x' OR '1'='1", None],
    "stock": ["TRUE", "no", "1", "false", None],
    "count": ["0", "1", "1", "0", "0"],
    "genres": ["Action|Comedy", "Comedy", "Drama | Action", "Dramatic", None],
    "added": ["2024-03-01", "2024-03-02 10:00:00", "2023-12-31", "NaT", None],
    "euros": ["9,50", "10", "11", "12", "13"],
}


def passing(**conditions):
    attributes = Attributes({name: Texts.of(values) for name, values in COLUMNS.items()})
    return attributes.passing(make_query(filter=conditions).filter).rows.tolist()


@pytest.mark.parametrize(
    ("conditions", "rows"),
    [
        ({"price": 9.5}, [0]),
        ({"price": {">=": "10", "<": 100}}, [1]),
        ({"price": {"!=": [10, 100]}}, [0, 3, 4]),
        ({"brand": 9007199254740993}, [0]),
        ({"brand": np.array([7])}, [2, 3]),
        ({"code": 7}, [1]),
        ({"code": ["007", "None"]}, [0, 2]),
        ({"code": "x' OR '1'='1"}, [3]),
        ({"code": ".*"}, []),
        ({"code": []}, []),
        ({"stock": True}, [0, 2]),
        ({"stock": "No"}, [1, 3]),
        ({"count": {"<": 5, ">": 0}}, [1, 2]),
        ({"genres": "Action"}, [0, 2]),
        ({"genres": {"!=": "Drama"}, "price": {"<": 50}}, [0, 1]),
        ({"added": {">=": np.datetime64("2024-03-01")}}, [0, 1]),
    ],
)
def test_a_value_is_compared_as_its_column_means_it(conditions, rows):
    assert passing(**conditions) == rows


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ({"euros": {"<": 10}}, "text, such as '9,50'"),
        ({"price": "cheap"}, "holds numbers"),
        ({"stock": "maybe"}, "true or false"),
        ({"added": {">": 2024}}, "dates"),
        ({"price": {"<": [1, 2]}}, "one value"),
        ({"price": {"<": float("nan")}}, "not finite"),
        ({"price": {"~": 1}}, "`filter"),
        ({"price": None}, "`filter"),
        ({"code": ["a"] * 10_001}, "10000"),
    ],
)
def test_a_condition_that_cannot_be_meant_is_refused(conditions, cause):
    with pytest.raises(QueryError, match=cause):
        passing(**conditions)
