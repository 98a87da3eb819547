from functools import reduce

import numpy as np
import pytest

from retrieval.errors import QueryError
from retrieval.query import Options, Query, make_query, parse_query
from retrieval.support.times import milliseconds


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


def nested(wrap):
    return reduce(lambda inner, _: wrap(inner), range(2000), 1)


@pytest.mark.parametrize(
    "huge",
    [
        lambda: {"filter": nested(lambda inner: {"a": inner})},
        lambda: {"filter": {"a": nested(lambda inner: [inner])}},
        lambda: {"filter": {"a": {"<": 10**400}}},
        lambda: {"filter": {"a": 10**5000}},
        lambda: {"filter": {"a": "x" * 10**7}},
        lambda: {"now": 10**400},
        lambda: {"user": 10**5000},
        lambda: {"user": "x" * 10**7},
        lambda: {"history": ["x" * 10**7]},
        lambda: {"exclude": ["x" * 10**7]},
        lambda: {"order": "x" * 10**7},
        lambda: {"x" * 10**7: 1},
    ],
)
def test_what_is_past_a_limit_gets_a_short_error(huge):
    with pytest.raises(QueryError, match=r"^Bad query.{,400}$"):
        make_query(**huge())


@pytest.mark.parametrize("text", [b'{"filter": {"a": 1%s}}' % (b"0" * 400), b'{"user": "%s"}' % (b"x" * 1000)], ids=len)
def test_json_has_the_same_limits(text):
    with pytest.raises(QueryError, match=r"^Bad query.{,200}$"):
        parse_query(text)


def test_json_takes_whole_numbers_as_ids():
    query = parse_query(b'{"user": 42, "history": [1, [2, null]], "exclude": [3], "about": [4]}')
    assert query == make_query("42", ["1", ("2", None)], exclude=["3"], about=["4"])
    for bad in b'{"user": 42, "k": "5"}', b'{"user": 42, "colour": 1}', b'{"order": 1}', b'{"user": 1, "history": 2}':
        with pytest.raises(QueryError):
            parse_query(bad)


def test_a_bad_condition_of_a_boost_is_the_boosts_fault():
    with pytest.raises(QueryError) as refused:
        make_query(boost=[{"filter": {"price": {"<": [1, 2]}}, "by": 2}])
    assert refused.value.field == "boost"
