import numpy as np
import pytest

from retrieval.errors import QueryError
from retrieval.query import Options, Query, make_query, milliseconds, parse_query


def test_recommends_keywords_are_the_querys_fields():
    assert {"user", "history", "k", *Options.__annotations__} == set(Query.__struct_fields__)


@pytest.mark.parametrize(
    "time", ["2024-03-01T10:00", "2024-03-01 11:00+01:00", "2024-03-01T10:00:00Z", 1709287200, "1709287200000"]
)
def test_one_instant_however_written(time):
    assert milliseconds(time) == 1_709_287_200_000


def test_numpy_values_are_taken_as_they_are():
    query = make_query(np.int64(4), np.array([1, 2]), k=np.int32(3), exclude=np.array(["007"]))
    assert query == Query(user="4", history=["1", "2"], k=3, exclude=["007"])


@pytest.mark.parametrize("text", [b"", b"{", b"[]", b'{"k": "5"}', b'{"user": 4.5}', b"\xff", b"[" * 10**5])
def test_bad_json_is_a_query_error(text):
    with pytest.raises(QueryError, match="Bad query"):
        parse_query(text)
