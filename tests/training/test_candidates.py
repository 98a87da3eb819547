"""The table for a ranker, on the planted shop."""

import pandas as pd
import pytest

import polyrec
from tests import planted, shop
from tests.commands import refusal, run

HEADER = ["user", "item", "time", "action"]
FITTED_UNTIL = shop.START + 50 * shop.DAY
MOMENT = shop.START + 56 * shop.DAY
EVENTS = list(shop.events(users=60))
FLAGS = [*shop.FLAGS, "-k20"]


def log_of(path, events):
    return planted.write_csv(path, HEADER, events)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The whole log, and a bundle that was fitted on its first fifty days."""
    folder = tmp_path_factory.mktemp("candidates")
    log_of(folder / "log.csv", EVENTS)
    early = log_of(folder / "early.csv", [event for event in EVENTS if event[2] <= FITTED_UNTIL])
    small = ["--set=window=24", "--set=batch=16", "--set=steps=5"]
    run("retrieval-train", "fit", early, *shop.FLAGS, "--repeats", "--trending", *small, "--out", folder / "run")
    run("retrieval-export", "--run", folder / "run", "--out", folder / "bundle")
    return folder


def table_of(log, *flags):
    out = log.with_suffix(".parquet")
    run("retrieval-train", "candidates", log, *FLAGS, *flags, "--out", out)
    return pd.read_parquet(out)


@pytest.fixture(scope="module")
def table(folder):
    moments = ["--at", MOMENT, "--at", MOMENT + 7 * shop.DAY]
    return table_of(folder / "log.csv", "--bundle", folder / "bundle", *moments, "--horizon=6d")


def at_the_first_moment(table):
    return table[table.moment == pd.Timestamp(MOMENT, unit="s")]


def test_a_label_says_whether_the_item_was_bought_within_the_horizon(table):
    assert table.groupby(["moment", "user"]).size().tolist() == [20] * 120
    purchases = [(user, item, time) for user, item, time, action in EVENTS if action == "buy"]
    for moment, rows in table.groupby("moment"):
        start = moment.timestamp()
        bought = {(user, item) for user, item, time in purchases if start < time <= start + 6 * shop.DAY}
        assert rows.label.tolist() == [pair in bought for pair in zip(rows.user, rows.item, strict=True)]
        assert rows.label.any()


def test_the_rows_are_what_a_site_would_have_served(folder, table, tmp_path):
    site = polyrec.load(folder, store=tmp_path / "store.sqlite")
    since = sorted((event for event in EVENTS if FITTED_UNTIL < event[2] <= MOMENT), key=lambda event: event[2])
    site.store.update_items([{"item": item} for item in sorted({event[1] for event in since})])
    site.store.record_many(since)
    for user, rows in list(at_the_first_moment(table).groupby("user"))[::10]:
        served = site.recommend(user, k=20, now=MOMENT, signals=True).items
        assert rows.item.tolist() == [own.item for own in served]
        for name in served[0].signals:
            values = [own.signals[name].value for own in served]
            assert rows[f"value:{name}"].tolist() == pytest.approx(values, abs=1e-4)
        assert rows.filter(like="term:").sum(axis=1).tolist() == pytest.approx(rows.score.tolist(), abs=1e-3)


@pytest.mark.parametrize("is_fitted", [True, False], ids=["its own fit", "a bundle"])
def test_later_events_change_only_the_labels(folder, tmp_path, is_fitted):
    other = [(user, "a-later-item" if time > MOMENT else item, time, action) for user, item, time, action in EVENTS]
    model = ["--repeats", "--set=batch=8", "--set=steps=2"] if is_fitted else ["--bundle", folder / "bundle"]
    real = table_of(log_of(tmp_path / "real.csv", EVENTS), *model, "--at", MOMENT)
    changed = table_of(log_of(tmp_path / "changed.csv", other), *model, "--at", MOMENT)
    assert real.label.any() and not changed.label.any()
    pd.testing.assert_frame_equal(real.drop(columns="label"), changed.drop(columns="label"), atol=1e-4)


def test_python_gives_the_same_table(folder, table):
    log = pd.DataFrame(EVENTS, columns=HEADER)
    options = {"event": "action", "target": ["buy"], "negative": ["hide"], "horizon": "6d", "k": 20}
    own = polyrec.candidates(log, bundle=folder / "bundle", at=MOMENT, **options).to_pandas()
    columns = ["user", "item", "rank", "label"]
    assert own[columns].to_numpy().tolist() == at_the_first_moment(table)[columns].to_numpy().tolist()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--at", FITTED_UNTIL - shop.DAY], "would give the labels away"),
        (["--at", shop.END + shop.DAY], "no label can follow"),
        (["--at", MOMENT, "--horizon=30d"], "would miss what came later"),
        (["--at", "soon"], "is not a time"),
        (["--horizon", "long"], "is not a duration"),
        (["--set=steps=3"], "no fit"),
    ],
)
def test_a_table_that_would_mislead_is_refused(folder, tmp_path, flags, message):
    out = tmp_path / "table.parquet"
    given = [folder / "log.csv", *FLAGS, "--bundle", folder / "bundle", *flags, "--out", out]
    assert message in refusal("retrieval-train", "candidates", *given)
    assert not out.exists()
