"""Logs that are not what they seem. Pasting the flags of the warning must give the clean log's result."""

import shlex
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from tests.commands import refusal, run
from training.data.loading import load_dataset
from training.data.source import Source

RANDOM = np.random.default_rng(0)
USERS, ITEMS = np.repeat(np.arange(100, 130), 6), RANDOM.integers(500, 540, 180)
TIMES = 1_700_006_400 + 86_400 * np.arange(180)
DAYS = [datetime.fromtimestamp(time, UTC) for time in TIMES]
CLEAN = pd.DataFrame({"user_id": USERS, "sku": ITEMS, "created_at": TIMES})
ROWS = np.arange(180)


def with_more(count, **cells):
    return pd.concat([CLEAN, CLEAN[:count].assign(**cells)])


# The column that the warning must name, and the log. One named by its number has no header.
CASES = {
    "line ids": ("item_id", CLEAN.assign(item_id=9000 + ROWS)),
    "line numbers within an order": ("item_no", CLEAN.assign(item_no=10 + 10 * (ROWS % 9))),
    "a mostly empty user": (
        "user_id",
        CLEAN.assign(anonymous_id=USERS, user_id=np.where(ROWS % 3, np.nan, USERS)),
    ),
    "row numbers": ("column1", CLEAN.reset_index()),
    "a type first": ("column1", CLEAN.set_index(np.where(ROWS % 2, "like", "read")).reset_index()),
    "stars before the item": ("column2", CLEAN.assign(stars=ROWS % 5 + 1)[["user_id", "stars", "sku", "created_at"]]),
    "the user's date": ("date", CLEAN.assign(date=[f"2019-01-{user - 99:02}" for user in USERS])),
    "the item's date": ("date", CLEAN.assign(date=[f"{1450 + item}-01-01" for item in ITEMS])),
    "rounded times": ("timestamp", CLEAN.assign(timestamp=[f"{time:.2E}" for time in TIMES])),
    "two-digit years": ("ts", CLEAN[["user_id", "sku"]].assign(ts=[f"{day:%y%m%d}" for day in DAYS])),
    "days": ("ts", CLEAN[["user_id", "sku"]].assign(ts=TIMES // 86_400)),
    "a guest": ("user_id", with_more(20, user_id="Guest")),
    "a shared id": ("user_id", with_more(90, user_id=1)),
    "no item": ("sku", with_more(90, sku="(not set)")),
    "clicks": ("clicked", with_more(90).assign(clicked=[True] * 180 + [False] * 90)),
    "labels": ("label", with_more(90).assign(label=[1] * 179 + [None] + [0] * 90)),
}


def inspect(*arguments):
    return run("retrieval-train", "inspect", *arguments, "--json").json


@pytest.mark.parametrize("case", CASES)
def test_the_warning_names_the_column_and_its_flags_put_it_right(tmp_path, case):
    column, frame = CASES[case]
    frame.to_csv(log := tmp_path / "log.csv", index=False, header=not column.startswith("column"))
    warning = inspect(log)["warnings"][0]
    assert column in warning["text"]
    reading = inspect(log, *shlex.split(warning["flags"]))
    found = [reading[name] for name in ("users", "items", "events", "first_time", "warnings")]
    assert found == [30, len(set(ITEMS)), 180, "2023-11-15T00:00:00Z", []]


def test_a_cell_with_an_object_for_its_item():
    frame = CLEAN.astype(str).groupby("user_id").sku.agg(lambda items: {"ids": list(items)}).astype(str)
    warning, *_ = load_dataset(Source(frame.reset_index()))[1].warnings
    assert "sku holds lists" in warning.text


def test_variants_names_and_ids_with_spaces_raise_no_doubt():
    frame = CLEAN.assign(product_id=[f"{item // 2} {item // 2 * 7}" for item in ITEMS], product_name=ITEMS // 4)
    assert load_dataset(Source(frame))[1].warnings == []


def types_of(frame, **flags):
    data, reading = load_dataset(Source(frame, **flags))
    histories, items = data.histories, data.catalogue.ids.take(data.histories.items)
    rejected = {item for item, own in zip(items, histories.rejected(), strict=True) if own}
    return rejected, reading


@pytest.mark.parametrize(
    ("column", "values", "flag", "condition"),
    [
        ("rating", [5, 3.5, 4, None], "neutral", "rating < 4"),
        ("Book-Rating", [9, 5, 8, 10], "neutral", '"Book-Rating" < 8'),
        ("stars", ["4,5", "2,5", "4", "5"], "neutral", "stars < 4"),
        ("stars", ["4,5", "2,5", "4", "unrated"], "neutral", "try_cast(replace(stars::TEXT, ',', '.') AS DOUBLE) < 4"),
        ("watch_ratio", [0.9, 0.03, 1.4, None], "neutral", "watch_ratio < 0.1"),
        ("percent_watched", ["90%", "3%", "55%", "100%"], "neutral", "percent_watched < 10"),
        ("value", [5, 1, 4, 4], "neutral", "value < 4"),
        ("liked", [True, False, True, None], "dislike", "liked IN ('false')"),
    ],
)
def test_a_low_rating_is_no_liking(column, values, flag, condition):
    frame = pd.DataFrame({"user": "u", "item": list("abcd"), column: values})
    assert shlex.split(types_of(frame)[1].warnings[0].flags) == [f"--{flag}", condition]
    data, reading = load_dataset(Source(frame, **{flag: condition}))
    assert (reading.event_types, reading.warnings) == ({"like": 3, flag: 1}, [])
    assert data.histories.is_target().tolist() == [True, False, True, True]
    assert data.histories.rejected().tolist() == [False, flag == "dislike", False, False]


MOVES = {
    "some back": [841, -2],
    "all back": [3, 2, -5],
    "all back in parts": [3, -1, -2],
    "bought again": [1, -1, 1],
    "from before the log": [-4],
    "an old return, then some back": [-10, 5, -2],
}
SALES = pd.DataFrame(
    [("u", item, 1_700_000_000 + day, units) for item, own in MOVES.items() for day, units in enumerate(own)],
    columns=["user", "item", "time", "Quantity"],
)
KINDS = SALES.assign(kind=np.where(SALES.Quantity < 0, "return", "buy"))


@pytest.mark.parametrize(
    ("frame", "flags"),
    [
        (SALES, {"quantity": "Quantity"}),
        (SALES[::-1], {"quantity": "Quantity"}),
        (KINDS, {"event": "kind", "negative": ["return"]}),
        (KINDS.assign(Quantity=SALES.Quantity.abs()), {"event": "kind", "negative": ["return"], "quantity": "4"}),
    ],
)
def test_only_the_return_of_everything_rejects_an_item(frame, flags):
    rejected, reading = types_of(frame, **flags)
    assert rejected == {"all back", "all back in parts", "from before the log"}
    assert (reading.left_out, reading.warnings) == ({"partial return": 3}, [])


def test_a_quantity_that_is_no_number_is_named(tmp_path):
    SALES.assign(Quantity="1,000").to_csv(tmp_path / "log.csv")
    assert "'1,000'" in refusal("retrieval-train", "inspect", tmp_path / "log.csv", "--quantity", "Quantity")
