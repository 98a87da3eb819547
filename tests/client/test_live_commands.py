import shutil

import pytest

from retrieval.store.opening import open_backend
from tests.commands import attempt, refusal, run
from tests.stores import stored

MARCH = 1709287200_000


@pytest.fixture
def here(bundle, tmp_path, monkeypatch):
    """A folder in which the bare commands work."""
    shutil.copytree(bundle, tmp_path / "artifacts/bundle")
    monkeypatch.chdir(tmp_path)


def top(user):
    return [own["item"] for own in run("retrieval-client", "query", "--user", user, "-k", 3, "--json").json["items"]]


def test_the_verbs_need_no_set_up(here, tmp_path):
    assert "Recorded 1 event in" in run("retrieval-client", "record", "--user", "new", "--item", "jazz-1").out
    first, second, _ = top("new")
    assert first.startswith("jazz")
    (tmp_path / "gone.csv").write_text(f"item_id\n{second}\n")
    withdrawn = run("retrieval-client", "withdraw", f"{first},jaz-1", "--items", "gone.csv", "--json")
    assert (withdrawn.json, "'jaz-1'" in withdrawn.err) == ({"withdrawn": 3}, True)
    assert {first, second}.isdisjoint(top("new"))
    assert run("retrieval-client", "restore", first, second, "--json").json == {"restored": 2}
    assert top("new")[:2] == [first, second]
    run("retrieval-client", "forget", 7)
    assert top(7) == top("nobody")
    run("retrieval-client", "batch", "--out", "recs.csv", "-k", 1)
    users = [line.split(",")[0] for line in (tmp_path / "recs.csv").read_text().splitlines()]
    assert ("7" in users, users[-1], len(users)) == (False, "new", 301)
    assert "1 event, 1 withdrawn item, 1 forgotten user" in run("retrieval-client", "doctor").out
    paths = run("retrieval-client", "bench", "--queries", 10, "--concurrency", 1, "--json").json["paths"]
    assert list(paths) == ["in process", "in process, no store"]


@pytest.mark.parametrize(
    "text",
    [
        "user,item,time,action\n007,a,2024-03-01T10:00,view\n8,b,2024-03-01T10:01,buy\n",
        "\ufeffExport\r\nEvent;SKU;Customer;Date\r\nView;a;007;01.03.2024 10:00\r\n;;;\r\nBUY;b;8;01.03.2024 10:01",
        '{"user":"007","item":"a","ts":1709287200,"type":"view"}\n{"user":8,"item":"b","ts":1709287260,"type":"buy"}\n',
    ],
)
def test_a_file_is_recorded_once(tmp_path, text):
    (tmp_path / "events").write_bytes(text.encode())
    command = ["retrieval-client", "record", tmp_path / "events", "--store", tmp_path / "store", "--json"]
    assert run(*command).json == {"recorded": 2, "repeated": 0, "forgotten": 0}
    assert run(*command).json == {"recorded": 0, "repeated": 2, "forgotten": 0}
    assert stored(str(tmp_path / "store")) == [("007", "a", MARCH, "view"), ("8", "b", MARCH + 60_000, "buy")]


@pytest.mark.parametrize(
    ("row", "named"),
    [
        (",c,2024-03-01,buy", "has no user"),
        ("9,,2024-03-01,buy", "has no item"),
        ("9,c,,buy", "has no time"),
        ("9,c,soon,buy", "(9, c, soon, buy) has a time that cannot be read"),
        ("9,c,2024-03-01,", "has no event type"),
        ("9,c", "line 4 of"),
    ],
)
def test_a_file_with_a_bad_row_records_nothing_and_names_it(made, tmp_path, row, named):
    good = "8,b,2024-03-01,buy\n"
    (tmp_path / "events.csv").write_text(f"user,item,time,action\n{good * 2}{row}\n{good}")
    flags = ["--store", tmp_path / "store", "--bundle", made("shop").bundle]
    message = refusal("retrieval-client", "record", tmp_path / "events.csv", *flags)
    assert named in message
    assert "Row 3 after the header" in message or "line 4" in message
    assert not (tmp_path / "store").exists()


def test_what_cannot_work_is_named(here, tmp_path):
    assert "either a FILE" in refusal("retrieval-client", "record", "--user", 1)
    assert "no folder" in refusal("retrieval-client", "forget", 1, "--store", tmp_path / "typo/store")
    assert "no bundle" in refusal("retrieval-client", "forget", 1, "--bundle", "typo")
    assert "whole URL" in refusal("retrieval-client", "forget", 1, "--store", "localhost:6379")
    assert "retrieval-server" in refusal("retrieval-client", "query", "--user=1", "--triton=127.0.0.1:1", "--store=s")
    (tmp_path / "artifacts/store.sqlite").write_text("damaged " * 100)
    assert run("retrieval-client", "query", "--user", 1, "--json").json["degraded"]
    assert "FAILED  store" in attempt("retrieval-client", "doctor").out


def test_an_id_that_meets_nobody_and_a_type_that_counts_as_a_liking_are_pointed_out(here):
    assert run("retrieval-client", "forget", "53.0").err == ""
    assert top(53) == top("nobody")
    assert "no user '5300'" in run("retrieval-client", "forget", 5300).err
    record = ["retrieval-client", "record", "--user", 1, "--item", "jazz-1", "--type"]
    assert "'unsubscribe' counts as a liking" in run(*record, "unsubscribe").err
    assert run(*record, "hide").err == ""


def test_an_answer_says_which_store_it_had(here):
    for words in (["query", "--user", 7], ["doctor"], ["batch", "-k", 1, "--out", "recs.csv"]):
        assert "no store yet at" in run("retrieval-client", *words).out
    run("retrieval-client", "forget", 7)
    assert "with the store at artifacts/store.sqlite" in run("retrieval-client", "query", "--user", 7).out
    assert "ok      store       no store, so" in run("retrieval-client", "doctor", "--store", "none").out


def test_a_file_is_filtered_and_keeps_its_quantities(tmp_path):
    rows = ["1,a,5", "1,a,-5", "1,b,5", "1,b,-2", "1,c,-1", ",d,1", "2,post,1"]
    lines = "".join(f"{row},{MARCH + 60_000 * place}\n" for place, row in enumerate(rows))
    (tmp_path / "events.csv").write_text(f"user,item,units,time\n{lines}")
    flags = ["--store", tmp_path / "store", "--quantity=units", "--where", "item != 'post'"]
    assert "--skip-guests" in refusal("retrieval-client", "record", tmp_path / "events.csv", *flags)
    done = run("retrieval-client", "record", tmp_path / "events.csv", *flags, "--skip-guests")
    assert "1 (filtered by --where), 1 (no user)" in done.err
    events = open_backend(str(tmp_path / "store")).events_after(0, 9)
    assert [(event.item, event.quantity) for event in events] == [("a", 5), ("a", -5), ("b", 5), ("b", -2), ("c", -1)]
