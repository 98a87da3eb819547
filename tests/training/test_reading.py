import gzip
import json
import zipfile
from datetime import UTC, datetime

import duckdb
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from retrieval.errors import DataError, QueryError
from retrieval.tables import history_of
from retrieval.tables.id_lists import read_ids
from retrieval.tables.names import USER
from tests.logs import read
from training.data.loading import load_dataset
from training.data.source import Source

EVENTS = [
    ("007", "85123A", 1_292_234_400),
    ("007", "0042", 1_292_925_660),
    ("12", "0042", 1_293_012_000),
    ("12", "71053", 1_294_012_920),
    ("9", "71053", 1_295_000_040),
]


def lines(row, header=None, end="\n"):
    rows = [row.format(u=u, i=i, t=t, d=datetime.fromtimestamp(t, UTC)) for u, i, t in EVENTS]
    return end.join([header, *rows] if header else rows) + end


@pytest.fixture
def log(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return tmp_path / "log.csv"

    return save


CLEAN = lines("{u},{i},{t}", "user,item,time")
SHAPES = {
    "MovieLens-100K": lines("{u}\t{i}\t4\t{t}"),
    "MovieLens-1M": lines("{u}::{i}::4::{t}"),
    "MovieLens-20M": lines("{u},{i},3.5,{t}", "userId,movieId,rating,timestamp"),
    "MovieLens on Kaggle": lines("{u},{i},3.5,{d:%Y-%m-%d %H:%M:%S}", '"userId","movieId","rating","timestamp"'),
    "Amazon ratings": lines("{u},{i},5.0,{t}"),
    "Amazon 2014": lines(
        '{{"reviewerID": "{u}", "asin": "{i}", "reviewerName": "A", "unixReviewTime": {t}, "reviewTime": "01 2, 2011"}}'
    ),
    "Amazon 2023": lines(
        '{{"title": "Nice {t}", "asin": "x", "parent_asin": "{i}", "user_id": "{u}", "timestamp": {t}000}}'
    ),
    "Taobao": lines("{u},{i},2520377,pv,{t}"),
    "RecBole": lines("{u}\t{i}\t4\t{t}.0", "user_id:token\titem_id:token\trating:float\ttimestamp:float"),
    "a shop": lines("C536,{i},-1,{d:%m/%d/%Y %H:%M},{u}", "InvoiceNo,StockCode,Quantity,InvoiceDate,Customer ID"),
    "a German spreadsheet": "\ufeffExport\r\n\r\n" + lines("{u};{i};{d:%d.%m.%Y %H:%M}", "User;Item;Date", "\r\n"),
    "a date and a clock": lines("{u},{i},{d:%Y-%m-%d},{d:%H:%M}", "user,item,date,time"),
    "a midnight and a clock": lines("{u},{i},{d:%Y-%m-%d} 00:00:00,{d:%H:%M}", "user,item,date,time"),
    "a spreadsheet's midnight": lines("{u},{i},{d:%m/%d/%Y} 12:00:00 AM,{d:%I:%M %p}", "user,item,date,time"),
    "twelve hours": lines("{u},{i},{d:%m/%d/%Y %I:%M:%S %p}", "user,item,time"),
    "a zone": lines("{u},{i},{d:%Y-%m-%dT%H:%M:%S}+00:00", "user,item,created_at"),
    "an offset after a space": lines("{u},{i},{d:%Y-%m-%d %H:%M:%S} +0000", "user,item,time"),
    "digits down to the minute": lines("{u},{i},{d:%Y%m%d%H%M}", "user,item,time"),
    "mail's dates": lines('{u},{i},"{d:%a, %d %b %Y %H:%M:%S} +0000"', "user,item,time"),
    "a web server's": lines("{u},{i},{d:%d/%b/%Y:%H:%M:%S} +0000", "user,item,time"),
    "JavaScript's": lines("{u},{i},{d:%a %b %d %Y %H:%M:%S} GMT+0000 (Universal Time)", "user,item,time"),
    "Java's": lines("{u},{i},{d:%Y-%m-%dT%H:%M:%S}Z[UTC]", "user,item,time"),
    "indented objects": lines('{{\n"user": "{u}",\n"item": "{i}",\n"time": {t}\n}}'),
    "a JSON array": json.dumps([{"user": u, "item": i, "time": t} for u, i, t in EVENTS], indent=2),
    "nested fields": lines('{{"user": {{"id": "{u}"}}, "page": {{"product_id": "{i}"}}, "timestamp": {t}}}'),
    "month names": lines('{u},{i},"{d:%b %d, %Y %H:%M}"', "user,item,time"),
    "spaces and blank rows": lines(" {u} , {i} , {t} ", "user , item , time", "\n\n") + ",,\n",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_reads_alike_with_no_flags(log, shape):
    assert read(log(SHAPES[shape]))[0] == EVENTS


def test_a_comment_above_json_lines_is_counted_and_passed_over(log):
    events, reading = read(log("# Exported on Monday\n" + SHAPES["Amazon 2014"]))
    assert events == EVENTS
    assert sum(reading.left_out.values()) == 1


@pytest.mark.parametrize("shape", ["Amazon 2014", "MovieLens-1M"])
def test_gzip(tmp_path, shape):
    (tmp_path / "log.gz").write_bytes(gzip.compress(SHAPES[shape].encode()))
    assert read(tmp_path / "log.gz")[0] == EVENTS


def test_parquet(tmp_path):
    query = "SELECT u AS user, i AS item, to_timestamp(t) AS time FROM (VALUES {}) v(u, i, t)"
    duckdb.sql(query.format(", ".join(map(str, EVENTS)))).write_parquet(str(tmp_path / "log.parquet"))
    assert read(tmp_path / "log.parquet")[0] == EVENTS


@pytest.mark.parametrize(
    "frame",
    [
        lambda frame: frame,
        lambda frame: frame.set_index(["user", "time"]).astype("category"),
        lambda frame: frame.assign(time=frame.time.dt.tz_convert("Asia/Tokyo")),
        lambda frame: frame.assign(month=pd.Period("2011-01"), band=pd.cut(range(5), 2)),
        lambda frame: frame.set_axis(range(3), axis=1),
        lambda frame: frame.set_index("user", drop=False),
        lambda frame: frame.set_index("time").rename_axis(None),
        lambda frame: frame.assign(date=frame.time.dt.normalize(), time=frame.time.dt.time),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).select("user", "time", product=pl.struct(id="item")).lazy(),
        pa.Table.from_pandas,
    ],
)
def test_a_frame_reads_as_its_file_does(frame):
    given = pd.DataFrame(EVENTS, columns=["user", "item", "time"])
    assert read(frame(given.assign(time=pd.to_datetime(given.time, unit="s", utc=True))))[0] == EVENTS


def test_a_frames_float_ids_are_whole_or_refused():
    events, reading = read(pd.DataFrame({"user": [53, None, 7], "item": ["85123A", "b", 71053.0]}))
    assert (events, reading.left_out) == ([("53", "85123A", None), ("7", "71053", None)], {"no user": 1})
    for ids in (pd.Series([2.0**53 + 2]), pd.Series([2**24 + 1], dtype="float32")):
        with pytest.raises(DataError, match=r"Column user of the frame .* rounded"):
            read(pd.DataFrame({"user": ids, "item": "a"}))
    with pytest.raises(DataError, match="is no table"):
        read([("u", "a")])


def test_a_frames_cells_keep_their_values():
    assert read(pa.table({"user": ["Zoë's".encode()], "item": [b"\0\1"]}))[0] == [("Zoë's", r"\x00\x01", None)]
    items = pd.Series([1] * 5003 + [2.5] + [1] * 5000, dtype=object)
    assert read(pd.DataFrame({"user": "u", "item": items}))[0][5003][1] == "2.5"
    times = pd.Series([1_700_000_128], dtype="float32")
    assert read(pd.DataFrame({"user": "u", "item": "a", "time": times}))[0] == [("u", "a", 1_700_000_128)]


def test_a_frames_columns_of_one_name_are_not_chosen_between():
    names = ["user", "item", "item"]
    for frame in (pd.DataFrame([[1, 2, 3]], columns=names), pa.table([[1], [2], [3]], names=names)):
        with pytest.raises(DataError, match="could be the item column"):
            read(frame)
        assert read(frame, item_column="3")[0] == [("1", "3", None)]


def test_a_history_needs_names_for_its_columns():
    with pytest.raises(QueryError, match="columns have no names"):
        history_of(pd.DataFrame(["85123A"]), None)


def test_merged_cells_count_and_hidden_sheets_do_not(tmp_path):
    given = pd.DataFrame(EVENTS, columns=["user", "item", "time"]).set_index(["user", "item"])
    with pd.ExcelWriter(tmp_path / "log.xlsx", engine="openpyxl") as writer:
        for name in ("Orders", "Backup"):
            given.to_excel(writer, sheet_name=name, startrow=2, startcol=1)
        writer.sheets["Backup"].sheet_state = "hidden"
    assert read(tmp_path / "log.xlsx")[0] == EVENTS


def test_a_list_of_ids_may_be_a_workbook(tmp_path):
    pd.DataFrame({"ID": [123456789012345, "007"]}).to_excel(tmp_path / "users.xlsx", index=False)
    assert read_ids(tmp_path / "users.xlsx", USER) == ["123456789012345", "007"]


@pytest.mark.parametrize(("text", "cause"), [("user\n1.23457E+11\n", "rounded"), ("user;age\n7;30\n", "several")])
def test_a_list_that_has_lost_its_ids_is_refused(log, text, cause):
    with pytest.raises(DataError, match=cause):
        read_ids(log(text), USER)


def test_a_workbook_and_a_zip_are_folders(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Exported on Monday"])
    for name, rows in {"2010": EVENTS[:3], "2011": EVENTS[3:]}.items():
        sheet = book.create_sheet(name)
        sheet.append(["Customer ID", "StockCode", "InvoiceDate"])
        for user, item, time in rows:
            moment = datetime.fromtimestamp(time, UTC).replace(tzinfo=None)
            sheet.append([user, int(item) if item == "71053" else item, moment])
    book.save(tmp_path / "log.xlsx")
    assert read(tmp_path / "log.xlsx")[0] == EVENTS
    assert read(tmp_path / "log.xlsx/2011")[0] == EVENTS[3:]
    for name, members in {"one": {"__MACOSX/._log.csv": "\0"}, "two": {"films.csv": "item,title\na,b\n"}}.items():
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for member, text in {"data/log.csv": CLEAN, "README.txt": "Hello", **members}.items():
                archive.writestr(member, text)
    assert read(tmp_path / "one.zip")[0] == read(tmp_path / "two.zip/data/log.csv")[0] == EVENTS
    with pytest.raises(DataError, match=r"two\.zip/films\.csv has the columns"):
        read(tmp_path / "two.zip")


@pytest.mark.parametrize("form", ["csv", "parquet", "json"])
def test_a_partition_is_a_column_and_overwrites_none(tmp_path, form):
    folder = tmp_path / "user=9" / "date=2011-01-01"
    folder.mkdir(parents=True)
    rows = pd.DataFrame(EVENTS, columns=["user", "item", "created_at"]).assign(kind=["add to cart"] * 3 + ["buy"] * 2)
    duckdb.connect().register("rows", rows).execute(f"COPY rows TO '{folder}' (FORMAT {form}, PARTITION_BY kind)")
    events, reading = read(folder, event="kind")
    assert (events, reading.event_types) == (EVENTS, {"add to cart": 3, "buy": 2})


@pytest.mark.parametrize(
    ("time", "flag"),
    [
        ("2024-07-14 04:00:00 -0500", None),
        ("2024-07-14 05:30:00.000 -03:30", None),
        ("2024-07-14 14:30:00 +0530 IST m=+0.01", None),
        ("07/14/2024 2:00 AM PDT", None),
        ("14 Jul 2024 11:00 GMT+02:00", None),
        ("2024-07-14T09:00Z", None),
        ("2024-07-14 10:00:00 Europe/London", None),
        ("2024-07-14 10:00:00 BST", None),
        ("2024-07-14 17:00:00 CST", "CST=+8"),
        ("14/07/2024 15:00 BST", "day-first BST=+6"),
        ("2024071409", None),
    ],
)
def test_zones(log, time, flag):
    events, reading = read(log(f"user,item,time\nu,a,{time}\n"), time_format=flag)
    assert events[0][2] == datetime(2024, 7, 14, 9, tzinfo=UTC).timestamp()
    assert [own.flags for own in reading.warnings] == ["--time-format BST=+1"] * (time.endswith("BST") and not flag)


@pytest.mark.parametrize("pattern", ["", "*.csv"])
def test_hourly_files_some_nearly_empty(tmp_path, pattern):
    header, *rows = lines("{u},s1,{i},{t}000", "user_id,session_id,click_article_id,click_timestamp").splitlines(True)
    for hour, some in enumerate([rows[:3], [], rows[3:4], rows[4:]]):
        (tmp_path / f"clicks_{hour}.csv").write_text("".join([header, *some]))
    (tmp_path / "clicks_9.csv").touch()
    assert read(tmp_path / pattern)[0] == EVENTS


def test_flags_override_the_choice(log):
    assert read(log(lines("{i},{u},5.0,{t}")), user_column="2", item_column="1")[0] == EVENTS
    assert read(log(lines("{u},{i},{t}", "who,what,when")), user_column="who", item_column="what")[0] == EVENTS


def test_without_times_the_rows_order_counts(log):
    assert read(log("user,item\nu,b\nu,a\n"))[0] == [("u", "b", None), ("u", "a", None)]


def test_rows_left_out_are_counted(log):
    events, reading = read(log(CLEAN + ",5,1292234400\n12,,1292234400\n3,4,\n9,71053,12950"))
    assert events == EVENTS
    assert reading.left_out == {"no user": 1, "no item": 1, "no time": 1, "malformed line": 1}
    assert reading.rows == 9


def test_ids_that_pandas_wrote_as_floats(log):
    events, reading = read(log("user,item\n17850.0,a\n,b\nNA,b\n12.0,c\n"))
    assert [user for user, _, _ in events] == ["17850", "12"]
    assert reading.left_out == {"no user": 2}


def test_ids_that_differ_by_a_decimal_zero_are_one_unless_decimals_are_meant(log):
    assert read(log("user,item\n7,1.0\n7.0,1.5\n"))[0] == [("7", "1.0", None), ("7", "1.5", None)]


def test_where_compares_numbers_as_numbers(log):
    path = log("user,item,rating,country\nu,a,10,FR\nu,b,2,FR\nu,c,9,UK\nu,d,,FR\n")
    events, reading = read(path, where=["rating >= 4", "country = 'FR'"])
    assert (events, reading.left_out) == ([("u", "a", None)], {"filtered by --where": 3})


@pytest.mark.parametrize("where", ["clicked", "clicked = true", "lower(clicked) = 'true'"])
def test_where_compares_booleans_however_they_are_written(log, where):
    assert read(log("user,item,clicked\nu,a,TRUE\nu,b,False\nu,c,\n"), where=[where])[0] == [("u", "a", None)]


def test_a_title_in_the_log_is_the_items_commonest(log):
    data, _ = load_dataset(Source(log("user,item,description\n1,a,MUG\n2,a,damaged\n3,a,MUG\n1,b,\n")))
    assert data.catalogue.titles.take() == ["MUG", None]


def test_ambiguous_dates_need_a_flag(log):
    path = log("user,item,time\nu,a,03/04/2024\nu,b,05/04/2024\n")
    with pytest.raises(DataError, match="day-first or month-first"):
        read(path)
    assert read(path, time_format="day-first")[0][0][2] == datetime(2024, 4, 3, tzinfo=UTC).timestamp()
    assert read(path, time_format="month-first")[0][0][2] == datetime(2024, 3, 4, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("", {}, "is empty"),
        ("user,item,time\n", {}, "is empty"),
        ("<html><table><tr><td>user</td><td>item</td></tr></table></html>", {}, "is HTML"),
        ("user_id,customer_id,item\n1,2,3\n", {}, "user_id, customer_id.*--user-column"),
        ("foo,bar,baz\n1,2,3\n", {}, "foo, bar, baz.*--user-column"),
        ("user,item\n1.23457E+11,a\n", {}, "rounded"),
        ('user,item\n1,"a\n2,b\n3,c\n', {}, "quote opens on line 2"),
        ("user,item,time\n1,a,soon\n2,b,later\n", {}, "no times"),
        ("user,item,time\n1,a,13/01/2024\n2,b,01/13/2024\n", {}, "mixes"),
        (json.dumps({"events": [{"user": 1, "item": 2}]}), {}, "no table of JSON objects"),
        ("user,item,time\n1,a,2024-01-01 10:00 XYZ\n", {}, "--time-format XYZ="),
        (CLEAN, {"user_column": "buyer"}, "names no one column"),
        (CLEAN, {"where": ["stars > 3"]}, "The columns are user, item, time"),
        (CLEAN, {"where": ["item = 'x'"]}, "No row"),
    ],
)
def test_what_cannot_be_read_is_explained(log, text, flags, cause):
    with pytest.raises(DataError, match=cause):
        read(log(text), **flags)


def test_another_encoding_is_asked_for_and_then_read(log):
    path = log(CLEAN, "utf-16")
    with pytest.raises(DataError, match="--encoding"):
        read(path)
    assert read(path, encoding="utf-16")[0] == EVENTS
