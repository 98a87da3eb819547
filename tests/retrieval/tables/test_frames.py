"""Polars frames, which are read through their Arrow C stream."""

import sys
from uuid import UUID

import polars as pl
import pytest

from retrieval.errors import DataError
from retrieval.tables.tables import open_table


@pytest.fixture(autouse=True)
def without_pyarrow(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("pyarrow")]:
        monkeypatch.setitem(sys.modules, name, None)


def cells(frame):
    with open_table(frame) as table:
        return table.first_rows


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pl.Series(["a", None], dtype=pl.Categorical), ["a", ""]),
        (pl.Series([None, None]), ["", ""]),
        (pl.Series([[None], []]), ["[NULL]", "[]"]),
        (pl.Series([2**100, 1], dtype=pl.Int128), [str(2**100), "1"]),
        (pl.Series([0.5, 4], dtype=pl.Float16), ["0.5", "4.0"]),
        (pl.Series([UUID(int=1), None], dtype=pl.Object), [str(UUID(int=1)), ""]),
        (pl.Series([0], dtype=pl.Datetime("ms", "Asia/Tokyo")), ["1970-01-01 00:00:00+00"]),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")),
)
def test_each_type_is_read_as_its_text(column, expected):
    assert cells(pl.DataFrame({"value": column})) == {"value": expected}


def test_a_frame_of_slices_with_nested_fields():
    frame = pl.DataFrame({"user": [{"id": f"u{number}", "name": None} for number in range(5)]})
    assert cells(pl.concat([frame[3:], frame[1:2]], rechunk=False))["user.id"] == ["u3", "u4", "u1"]


def test_a_lazy_frame_is_collected():
    lazy = pl.LazyFrame({"item": ["a", "b"], "price": [1, 2]})
    assert cells(lazy.filter(pl.col("price") > 1)) == {"item": ["b"], "price": ["2"]}
    with pytest.raises(DataError, match=r"Cannot collect the lazy frame.*colour"):
        cells(lazy.select("colour"))
