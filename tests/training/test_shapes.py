"""Logs that are no plain list of events. Each is read as the plain one is, or refused by name."""

import json
import shlex
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest

from retrieval.errors import DataError
from retrieval.tables.events import read_events
from retrieval.tables.flags import RecordFlags
from tests.logs import events_in, read

RANDOM = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": np.repeat(np.arange(100, 130), 6).astype(str),
        "item": np.concatenate([RANDOM.permutation(np.arange(5, 25))[:6] for _ in range(30)]).astype(str),
        "time": 1_700_006_400 + 25 * 3600 * np.arange(180),
    }
)
EVENTS = list(LOG.itertuples(index=False, name=None))
UNTIMED = [(user, item, None) for user, item, _ in EVENTS]
MOMENTS = pd.to_datetime(LOG.time, unit="s")
PAIRS = LOG[["user", "item"]]


def saved(folder, frame, **options):
    frame.to_csv(folder / "log.csv", **{"index": False} | options)
    return folder / "log.csv"


def by_user(frame, join=list):
    return frame.groupby("user").agg(lambda values: join(values.tolist())).reset_index()


@pytest.mark.parametrize(
    "join",
    [
        str,
        json.dumps,
        lambda values: str(tuple(values)),
        lambda values: str(np.array(values)),
        lambda values: str(list(np.array(values))),
        lambda values: "{" + ",".join(map(str, values)) + "}",
        *(lambda values, mark=mark: mark.join(map(str, values)) for mark in "|, "),
    ],
)
def test_rows_that_hold_lists_as_text(tmp_path, join):
    assert events_in(saved(tmp_path, by_user(LOG, join))) == EVENTS
    assert events_in(saved(tmp_path, by_user(PAIRS, join))) == UNTIMED


def test_lists_of_dates_and_ratings_are_spread_in_step_and_other_cells_repeated(tmp_path):
    rows = by_user(PAIRS.assign(read_at=MOMENTS, rating=[5, 1] * 90)).assign(tags=[["a", "b"]] * 30)
    rows = rows.rename(columns={"item": "item_ids"})
    typed = pl.DataFrame(rows.to_dict("list"))
    typed.write_parquet(tmp_path / "log.parquet")
    for log in (saved(tmp_path, rows), typed, tmp_path / "log.parquet"):
        events, reading = read(log, where=["rating > 3"])
        assert events == EVENTS[::2]
        assert "item_ids holds lists" in reading.notes[0]


def test_a_few_rows_with_two_items_among_many_with_one():
    log = pd.DataFrame({"user": "u", "item": ["5", "6"] * 5 + ["6;5"] * 2})
    assert [item for _, item, _ in events_in(log)] == ["5", "6"] * 5 + ["6", "5"] * 2


def test_baskets_of_names_share_their_rows_time(tmp_path):
    baskets = pd.DataFrame(
        {"user": [1, 2, 3, 4], "items": ["oat milk,tea", "tea", "tea,jam,oat milk", None], "time": 9}
    )
    events, reading = read(saved(tmp_path, baskets))
    assert [item for _, item, _ in events] == ["oat milk", "tea", "tea", "tea", "jam", "oat milk"]
    assert ({time for *_, time in events}, reading.left_out) == ({9}, {"no item": 1})


@pytest.mark.parametrize("form", ["{0}|{1}", "{0} {1}", "{{{0}-{1}}}", "Mug {0}, size {1}", "({0},{1})"])
def test_an_id_in_parts_is_no_list(form):
    items = [form.format(int(item) % 5, int(item) // 5) for item in LOG.item]
    assert [item for _, item, _ in events_in(LOG.assign(item=items))] == items


DATES = {
    "numbers": {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M"},
    "a prefix and a month's name": {"order_day": "%d", "order_month": "%B", "order_year": "%y", "order_hour": "%H"},
    "a suffix": {"year_read": "%Y", "month_read": "%m", "date_read": "%d", "hour_read": "%H"},
    "a day named date": {"year": "%Y", "month": "%m", "date": "%d", "hour": "%H"},
    "a clock": {"Year": "%Y", "Month": "%m", "Day": "%d", "Time": "%H:%M"},
    "a date and an hour": {"date": "%Y-%m-%d", "hour": "%H"},
    "parts beside the whole": {"year": "%Y", "month": "%m", "hour": "%H", "created_at": "%Y-%m-%d %H:%M"},
}


def with_dates(patterns):
    return PAIRS.assign(**{column: MOMENTS.dt.strftime(pattern) for column, pattern in patterns.items()})


@pytest.mark.parametrize("case", DATES)
def test_a_date_in_several_columns(case):
    assert events_in(with_dates(DATES[case])[::-1]) == EVENTS


def test_hours_of_play_are_no_time_of_day():
    times = [time for *_, time in events_in(with_dates({"date": "%Y-%m-%d", "hours": "%H", "played_hour": "%H"}))]
    assert times == (LOG.time // 86_400 * 86_400).tolist()


def test_a_films_year_and_a_users_birthday_are_no_time():
    assert events_in(with_dates({"year": "%Y", "birth_year": "%Y", "birth_month": "%m", "birth_day": "%d"})) == UNTIMED


MATRIX = LOG.assign(stars=np.arange(180) % 5 + 1).pivot(index="user", columns="item", values="stars")
WIDE = pd.DataFrame(by_user(PAIRS).set_index("user").item.to_dict()).T
REFUSED = {
    "a matrix": (MATRIX.to_csv(), "matrix of users by items"),
    "a matrix with an empty corner": (MATRIX.rename_axis(None).fillna(0).to_csv(), "matrix"),
    "a bare matrix": (MATRIX.notna().astype(int).to_csv(header=False, index=False), "matrix"),
    "a matrix of items by users": (MATRIX.T.add_prefix("u").to_csv(), "matrix"),
    "a sparse matrix": ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n", "Matrix Market"),
    "items across the columns": (WIDE.map(lambda item: f"90{item}").to_csv(header=False), "across its columns"),
    "numbered columns": ("user,item,item2,item3\n1,a,b,c\n", "items in several columns"),
    "lines of any length": ("".join(f"{n} {'501 ' * (n % 7)}502\n" for n in range(50)), "a line of its own"),
    "a small matrix": (",10,11,12\n1,5,,3\n2,,4,\n3,1,,\n", "matrix"),
    "items with their times": ('user,items\n1,"[(5, 1700000000), (6, 1700000001)]"\n', "lists within lists"),
    "items with their ratings": ("user,item\n1,5:4|6:1\n2,6:3|7:5|8:2\n", "lists of pairs"),
    "lists of objects": ('{"user": 1, "items": [{"id": 5, "ts": 9}]}\n', "lists of objects"),
    "uneven lists": ("user,item,ts\n" + '1,"[1,2]","[8,9]"\n' * 20 + '2,"[1,2,3]","[8,9]"\n', "differ in length"),
    "lists that were cut short": (f'user,item\n1,"{np.arange(2000)}"\n', "cut short"),
    "the page and the clicks": ('user,article_id,article_ids_clicked\n1,7,"[8]"\n', "article_ids_clicked"),
    "no year": (with_dates({"month": "%m", "day": "%d"}).to_csv(index=False), "columns month, day"),
    "weeks": (with_dates({"year": "%Y", "week": "%W"}).to_csv(index=False), "columns year, week"),
    "unnamed parts": (with_dates(DATES["numbers"]).to_csv(index=False, header=False), "column3, column4, column5"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_no_list_of_events_is_refused_by_name(tmp_path, case):
    text, cause = REFUSED[case]
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(DataError, match=cause):
        read(tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("item", "user"),
    [("B00{:0>7}", "A2X{:0>10}"), ("sku-{}", "{}"), ("{}", "u{}@example.com"), ("Heat {} (1995)", "{}")],
)
def test_without_a_header_the_ids_show_which_column_is_the_item(tmp_path, item, user):
    log = LOG.assign(user=LOG.user.map(user.format), item=LOG.item.map(item.format))
    for order in (["item", "user", "time"], ["user", "item", "time"]):
        assert events_in(saved(tmp_path, log[order], header=False)) == list(log.itertuples(index=False, name=None))


def test_without_a_header_an_items_file_shows_it(tmp_path):
    items = pd.DataFrame({"item": [*range(5, 25), 100], "title": "Mug"})
    with pytest.raises(DataError, match="--user-column 2 --item-column 1"):
        read(saved(tmp_path, LOG[["item", "user", "time"]], header=False), items=items)


def share_rising(events):
    steps = pairwise(events)
    return np.mean([int(earlier[1]) < int(later[1]) for earlier, later in steps if earlier[0] == later[0]])


NUMBERED = PAIRS.assign(item=PAIRS.item.astype(int))
SORTED = {
    "by number": NUMBERED.sort_values(["user", "item"]),
    "by text": PAIRS.sort_values(["user", "item"]),
    "downwards": NUMBERED.sort_values("item", ascending=False),
    "grouped": NUMBERED.sort_values("item", key=lambda items: items * 7 % 20),
    "by title": PAIRS.assign(title=[chr(65 + int(item) * 7 % 20) for item in PAIRS.item]).sort_values(
        ["user", "title"]
    ),
    "by plays": PAIRS.assign(plays=np.tile([90, 70, 70, 8, 3, 1], 30)),
    "with one time for each user": NUMBERED.assign(time=PAIRS.user.astype(int) * 10**7).sort_values(["user", "item"]),
}


@pytest.mark.parametrize("case", SORTED)
def test_the_items_order_is_not_taken_for_time(case):
    events, reading = read(SORTED[case])
    column = {"by title": "title", "by plays": "plays"}.get(case, "item")
    assert f"sorted by {column}" in reading.notes[0]
    assert sorted(event[:2] for event in events) == sorted(event[:2] for event in EVENTS)
    assert 0.35 < share_rising(events) < 0.65
    assert [event[:2] for event in events] == [event[:2] for event in events_in(SORTED["by number"])]


def test_times_undo_a_sort_and_an_unsorted_log_keeps_its_order():
    for log, expected in ((LOG.sort_values("item"), EVENTS), (PAIRS, UNTIMED)):
        events, reading = read(log)
        assert (events, reading.notes) == (expected, [])


@pytest.mark.parametrize(
    ("columns", "holder"),
    [
        ({"event": "interaction", "type": ["click", "purchase"]}, "type"),
        ({"event_type": "track", "action": ["a", "b"]}, "action"),
        ({"event": ["view", "buy"], "type": ["shoes", "hats"]}, "event"),
        ({"event": ["interaction", "feedback"], "kind": ["view", "buy"]}, "kind"),
    ],
)
def test_of_two_columns_the_one_with_the_types_is_taken(columns, holder):
    log = pd.DataFrame({"user": "u", "item": ["a", "b"], **columns})
    assert [advice.flags for advice in read(log)[1].warnings] == [f"--event {holder}"]
    assert [event.type for event in read_events(log, 9, RecordFlags()).rows] == columns[holder]


def test_one_event_shows_its_type_too_and_an_items_type_is_none():
    event = pd.DataFrame({"user": ["u"], "item": "a", "event": "interaction", "type": "click"})
    assert read_events(event, 9, RecordFlags()).rows[0].type == "click"
    assert read(pd.DataFrame({"user": "u", "item": ["a", "b"], "type": ["shoes", "hats"]}))[1].warnings == []


@pytest.mark.parametrize("flags", [{}, {"event": "EVENT_TYPE"}])
def test_an_events_value_means_what_its_type_says(flags):
    values = {"Rating": [5, 2], "watch": [0.9, 0.02], "like": [1, 0], "purchase": [3, 0.05], "click": [None, None]}
    rows = [("u", f"{kind}{place}", kind, value) for kind in values for place, value in enumerate(values[kind])]
    log = pd.DataFrame(rows, columns=["USER_ID", "ITEM_ID", "EVENT_TYPE", "EVENT_VALUE"])
    flag, condition = shlex.split(read(log, **flags)[1].warnings[0].flags)
    assert flag == "--neutral"
    assert [item for _, item, _ in events_in(log, where=[condition])] == ["Rating1", "watch1", "like1"]


def test_a_condition_on_a_value_holds_for_events_that_all_lack_one():
    clicks = pd.DataFrame({"user": ["u"], "item": "a", "event": "click", "value": None})
    flags = RecordFlags(neutral="event = 'rating' AND value < 4")
    assert read_events(clicks, 9, flags).rows[0].type == "click"
