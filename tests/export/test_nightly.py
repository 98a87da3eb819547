"""The nightly job, on the generated shop."""

import shutil
import signal
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from msgspec import structs

import polyrec
from export.nightly.switching import identity_of, take_home
from retrieval import PolyrecError, Store
from retrieval.model.formats import BUNDLE, FolderFormat
from retrieval.model.formats.generations import generations_in, kept_bundles
from retrieval.query import Query
from retrieval.recommender import open_engine
from tests import planted, shop
from tests.commands import attempt, run
from tests.conftest import once
from tests.stores import stored
from training.listening import LOGGED
from training.nightly.outcome import Refresh
from training.nightly.refitting import refit_tonight
from training.run import RUN, Run

STORE = "artifacts/store.sqlite"
COLUMNS = ["user", "item", "time", "action"]


def purchases_on(day):
    """Each of 120 users buys three items of their heavy genre."""
    random = np.random.default_rng(day)
    for user in map(str, range(120)):
        start = shop.END + day * shop.DAY + int(random.integers(80_000))
        numbers = (int(user) + 2 + random.permutation(48)[:3]) % 50
        for place, number in enumerate(numbers):
            yield user, f"{planted.tastes_of(user)[0]}-{number}", start + 10 * place, "buy"


def set_up(folder, shop_made, files):
    for part in ("run", "bundle", "triton"):
        shutil.copytree(getattr(shop_made, part), folder / "artifacts" / part, ignore=shutil.ignore_patterns(".store"))
    for name in ("shop.csv", "products.csv"):
        shutil.copyfile(files / name, folder / name)


@pytest.fixture
def unrefreshed(made, files, tmp_path, monkeypatch):
    """The working folder, with the shop's files and its artifacts."""
    set_up(tmp_path, made("shop"), files)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def refreshed(made, files, tmp_path, monkeypatch):
    """The same after a day in the store, on which a guest has signed in, and one refresh. Gives that one's JSON."""
    folder = files / "refreshed"
    with once(folder) as first:
        if first:
            set_up(folder, made("shop"), files)
            store = Store(folder / STORE)
            store.record_many([*purchases_on(0), ("guest", "jazz-57", shop.END, "buy")])
            store.merge("guest", "0")
            (folder / "result.json").write_text(run("retrieval-train", "refresh", folder / "artifacts", "--json").out)
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".store"))
    monkeypatch.chdir(tmp_path)
    return msgspec.json.decode(Path("result.json").read_bytes(), type=Refresh)


def live(home="artifacts"):
    return RUN.identity(Path(home, "run")), BUNDLE.identity(Path(home, "bundle"))


def contents():
    """Of every file but the lock and the store's, which is read in its place."""
    files = [file for file in Path("artifacts").rglob("*") if file.is_file() and "store" not in file.name]
    return {file: file.read_bytes() for file in files if file.suffix != ".lock"}, stored(STORE)


def served_events(user, store=STORE):
    snapshot, (history,) = open_engine(Path("artifacts/bundle"), store=store).look_up([Query(user=user)])
    return list(zip(snapshot.bundle.catalogue.ids.take(history.items), history.times.tolist(), strict=True))


def refresh(*flags):
    result = attempt("retrieval-train", "refresh", "--json", *flags)
    return result.status, result.json["status"], result.json["reason"]


def test_a_refresh_switches_in_a_model_of_every_event_with_the_runs_own_settings(refreshed, made):
    first = Run.load(made("shop").run)
    tonight = Run.load(Path("artifacts/run"))
    assert (refreshed.status, refreshed.new_events) == ("refreshed", 361)
    assert (refreshed.previous, refreshed.bundle) == (BUNDLE.identity(made("shop").bundle), live()[1])
    assert refreshed.comparison.recall.keys() == {"tonight", "live", "trending", "buy again, then trending"}
    assert len(tonight.data.histories.items) == len(first.data.histories.items) + 361
    assert (tonight.settings.model, tonight.settings.schedule.batch) == (first.settings.model, 48)
    assert any(refreshed.bundle in folder.name for folder in Path("artifacts/triton").iterdir())
    before = contents()
    assert refresh() == (0, "unchanged", "There are no new events.")
    Store().record("7", "jazz-3", shop.END + shop.DAY, "buy")
    assert "too few" in polyrec.refresh().reason
    assert contents()[0] == before[0]


def test_a_guest_is_in_the_users_history_once_and_can_still_be_forgotten_alone(refreshed):
    guests_event = ("jazz-57", 1000 * shop.END)
    events = served_events("0")
    assert events == served_events("0", store="none")
    assert events.count(guests_event) == 1
    Store().forget("guest")
    events.remove(guests_event)
    assert served_events("0") == events


def test_a_rollback_and_then_a_refresh_and_pruning_lose_no_event(refreshed):
    first_day = served_events("0")
    assert run("retrieval-client", "store", "prune", "--in-bundle", "--json").json["events"] == 0
    assert polyrec.rollback().bundle == live()[1] == refreshed.previous
    assert served_events("0") == first_day
    with pytest.raises(PolyrecError, match="none to return to"):
        polyrec.rollback()
    assert run("retrieval-train", "rollback", "--to", refreshed.bundle, "--json").json["bundle"] == live()[1]

    Store().record_many(purchases_on(1))
    both_days = served_events("0")
    second = polyrec.refresh(keep=2)
    assert [bundle.id for bundle in kept_bundles(Path("artifacts"))] == [refreshed.bundle, second.bundle]
    assert (second.pruned_events, len(stored(STORE))) == (361, 360)
    assert served_events("0") == served_events("0", store="none") == both_days
    assert refresh("--store", "none")[:2] == (1, "failed")

    polyrec.rollback()
    assert served_events("0") == both_days
    assert refit_tonight(Path("artifacts"), STORE, {}, "cpu", LOGGED).new_events == 360


def test_a_bundle_that_was_rolled_back_from_is_not_returned_to_after_the_next_switch(refreshed):
    polyrec.rollback()
    with take_home(Path("artifacts"), []) as home:
        previous = identity_of(home.folder)
        home.switch_to_draft(shutil.copytree("artifacts/generations/2", home.scratch / "tonight"))
        home.drop_generations(previous, keep=3)
    assert [folder.name for folder in generations_in(home.folder)] == ["1", "3"]


def shuffled(rows, column):
    return rows.assign(**{column: np.random.default_rng(0).permutation(rows[column])})


DAMAGES = {
    "cut short": (lambda old, new: [old[: len(old) * 9 // 10]], "lacks"),
    "an older file": (lambda old, new: [old[old.time < old.time.quantile(0.99)]], "newest events"),
    "its start lost": (
        lambda old, new: [old[(old.time > old.time.quantile(0.3)) | (old.action == "hide")], new],
        "lacks",
    ),
    "doubled": (lambda old, new: [old, new, old, new], "doubled"),
    "items shuffled": (lambda old, new: [shuffled(old, "item"), new], "lacks"),
    "times shifted": (lambda old, new: [old.assign(time=old.time + 3600), new], "lacks"),
    "no times": (lambda old, new: [old.drop(columns="time")], "column time is gone"),
    "no types": (lambda old, new: [old.drop(columns="action")], "cannot be read"),
    "the day doubled": (lambda old, new: [old, new, new], "copies"),
    "the day's users shuffled": (lambda old, new: [old, shuffled(new, "user")], "shuffled"),
    "the day backdated": (lambda old, new: [old, new.assign(time=new.time - 30 * shop.DAY)], "older than"),
    "the day in the future": (lambda old, new: [old, new.assign(time=new.time + 30_000 * shop.DAY)], "future"),
}


@pytest.mark.parametrize("name", DAMAGES)
def test_a_damaged_log_is_rejected_and_changes_nothing(unrefreshed, name):
    damage, expected = DAMAGES[name]
    parts = damage(pd.read_csv("shop.csv"), pd.DataFrame(purchases_on(0), columns=COLUMNS))
    pd.concat(parts).to_csv("tonight.csv", index=False)
    Store().record("7", "jazz-3", shop.END, "buy")
    before = contents()
    exit_status, status, reason = refresh("--log", "tonight.csv")
    assert (exit_status, status, contents()) == (3, "rejected", before)
    assert expected in reason


def test_an_items_file_without_a_column_is_rejected(unrefreshed):
    with pytest.warns(polyrec.PolyrecWarning, match="price is gone"):
        assert polyrec.refresh(items=pd.read_csv("products.csv").drop(columns="price")).status == "rejected"


def test_a_worse_model_is_rejected_though_its_log_is_an_honest_moving_window(unrefreshed):
    earlier = Run.load(Path("artifacts/run"))
    upside_down = {column: -gain for column, gain in earlier.plan.gains.usual.items()}
    plan = structs.replace(earlier.plan, gains=structs.replace(earlier.plan.gains, usual=upside_down))
    replace(earlier, plan=plan).save(Path("artifacts/run"))
    log = pd.concat([pd.read_csv("shop.csv"), pd.DataFrame(purchases_on(2), columns=COLUMNS)])
    log[log.time > planted.START + 3 * shop.DAY].to_csv("tonight.csv", index=False)
    Store().forget("5")
    before = contents()
    exit_status, status, reason = refresh("--log", "tonight.csv")
    assert (exit_status, status, contents()) == (3, "rejected", before)
    assert "worse than the live one" in reason


def test_sigterm_stops_a_refresh_which_says_so(unrefreshed, monkeypatch):
    monkeypatch.setattr("training.nightly.refitting.load_dataset", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    before = contents()
    assert refresh()[:2] == (130, "interrupted")
    assert contents() == before


def test_two_cannot_run_at_once(unrefreshed):
    with FileLock("artifacts/.refresh.lock"):
        assert refresh()[:2] == (4, "busy")
        with pytest.raises(PolyrecError, match="Another refresh"):
            polyrec.rollback()


def test_a_switch_that_is_interrupted_is_undone_and_so_is_one_that_is_killed(refreshed, monkeypatch):
    before = live()
    copy = FolderFormat.copy

    def stop_before_the_bundle(kind, source, target):
        if kind is BUNDLE:
            shutil.copytree("artifacts", "killed")  # What a kill at this moment would leave.
            raise KeyboardInterrupt
        copy(kind, source, target)

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(FolderFormat, "copy", stop_before_the_bundle)
        polyrec.rollback()
    assert live() == before != live("killed")
    assert polyrec.refresh("killed").status == "unchanged"
    assert live("killed") == before
    assert any(refreshed.bundle in folder.name for folder in Path("killed/triton").iterdir())
