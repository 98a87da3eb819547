"""A guest signs in. `bulk`, `u0` and `u1` are in the bundle, and the other ids only in the store."""

import pytest

import polyrec
from retrieval import PolyrecError, Store
from retrieval.recommender import open_engine
from retrieval.store.backend import Change
from retrieval.store.merges import Merges
from tests import planted, sales
from tests.commands import refusal, run
from tests.sales import END, history, offered
from training.data.loading import load_dataset
from training.data.source import Source

STORE = "artifacts/store.sqlite"
IN_BUNDLE = {"jazz-1", "jazz-2"}


def in_fit(log="events.csv"):
    """Each user's items, as the next fit would have them."""
    data, _ = load_dataset(Source(log, quantity="quantity", dislike="stars < 2", store=STORE))
    events = data.histories.accepted()
    return {user: set(data.catalogue.ids.take(events[row][0])) for row, user in enumerate(events.users.take())}


def test_a_running_recommender_joins_stored_bundled_and_later_events(folder, backing):
    served = polyrec.load(store=backing.location)
    store = Store(backing.location)
    store.record_many([("ada", "baking-1", END), ("guest", "baking-2", END + 1), ("guest", "jazz-9", END, "hide")])
    assert history(served, "ada") == {"baking-1"}

    assert [store.merge("guest", "ada"), store.merge("guest", "ada"), store.merge("ada", "guest")] == [
        True,
        False,
        False,
    ]
    assert history(served, "ada") == {"baking-1", "baking-2"}
    assert "jazz-9" not in offered(served, "ada")
    store.merge("bulk", "guest")
    store.record("guest", "baking-3", END + 2)
    assert history(served, "ada") == history(served, "bulk") == {"baking-1", "baking-2", "baking-3", *IN_BUNDLE}

    with pytest.raises(PolyrecError, match="another user") as refused:
        store.merge("guest", "u1")
    assert refused.value.field == "source"
    assert store.forget("guest") == 3
    assert (history(served, "ada"), history(served, "bulk")) == ({"baking-1"}, set())


def test_a_long_history_that_is_kept_in_memory_gains_the_events_of_each_id(folder):
    served = polyrec.load()
    served.store.record_many(("ada", "jazz-1", END + second) for second in range(40))
    assert history(served, "ada") == {"jazz-1"}
    served.store.record("guest", "jazz-2", END + 50)
    served.store.merge("guest", "ada")
    for user, item in [("guest", "jazz-3"), ("ada", "jazz-4"), ("guest", "jazz-5")]:
        served.store.record(user, item, END + 60)
        assert {"jazz-2", item} <= history(served, "ada")


def test_a_return_counts_against_what_the_guest_bought(folder):
    served = polyrec.load()
    served.store.merge("bulk", "ada")
    served.store.record("ada", "jazz-1", END, quantity=-3)
    assert history(served, "ada") == in_fit()["ada"] == IN_BUNDLE
    served.store.record("ada", "jazz-1", END + 9, quantity=-1)
    assert history(served, "ada") == in_fit()["ada"] == {"jazz-2"}


def test_forgetting_the_user_forgets_their_guests_and_a_repeated_merge_brings_nothing_back(folder):
    served = polyrec.load()
    store = served.store
    store.record_many([("guest", "baking-2", END), ("u0", "baking-3", END)])
    store.merge("guest", "u0")
    store.merge("bulk", "u0")
    assert store.forget("u0") == 2
    store.merge("guest", "u0")
    assert [history(served, user) for user in ("u0", "guest", "bulk")] == [set(), set(), set()]
    assert not {"u0", "guest", "bulk"} & in_fit().keys()


def test_a_merge_revives_no_one_who_was_forgotten_before(folder):
    served = polyrec.load()
    store = served.store
    store.forget("u0")
    store.forget("u1")
    store.merge("u0", "bulk")
    assert history(served, "bulk") == in_fit()["bulk"] == IN_BUNDLE
    store.merge("bulk", "u1")
    assert history(served, "u1") == IN_BUNDLE
    # Every bundle hides what it has under the id u1, so the fit leaves these events with the guest.
    assert (in_fit()["bulk"], "u1" in in_fit()) == (IN_BUNDLE, False)


def test_a_fit_has_one_user_under_the_logs_spelling(folder):
    rows = [("0.5" if user == "bulk" else f"{user[1:]}.0", *rest) for user, *rest in sales.rows()]
    planted.write_csv(folder / "numbers.csv", sales.COLUMNS, rows)
    store = Store()
    store.record("guest", "baking-2", END)
    apart = in_fit("numbers.csv")
    store.merge("guest", 2)
    store.merge(1, 2)
    joined = in_fit("numbers.csv")
    assert apart.keys() - joined.keys() == {"guest", "1.0"}
    assert joined["2.0"] == apart["1.0"] | apart["2.0"] | {"baking-2"}


def test_the_command_a_backup_and_the_list_of_users(folder):
    assert run("retrieval-client", "merge", "bulk", "ada", "--json").json == {"merged": True}
    assert "already" in run("retrieval-client", "merge", "bulk", "ada").out
    assert "is no into" in refusal("retrieval-client", "merge", "bulk", " ")
    run("retrieval-client", "store", "backup", "copy.sqlite")
    run("retrieval-client", "store", "restore", "copy.sqlite", "--store", "other.sqlite")
    assert history(polyrec.load(store="other.sqlite"), "ada") == IN_BUNDLE
    users = open_engine(folder / "artifacts/bundle", store=STORE).users()
    assert sorted(users) == sorted(["ada", *(f"u{number}" for number in range(80))])


def test_two_ids_that_were_merged_into_each_other_at_once_are_one_person():
    marks = [Change("merged", guest, 1, user) for guest, user in [("b", "a"), ("a", "b"), ("c", "b")]]
    merges = Merges().with_marks(marks)
    assert {merges.ids_of(user) for user in "abc"} == {("a", "b", "c")}


def test_a_merged_guests_event_that_a_query_repeats_counts_once(folder):
    served = polyrec.load(store=STORE)
    served.store.merge("bulk", into="u1")
    bundle = open_engine(folder / "artifacts/bundle").bundle
    items, times, _ = bundle.histories.events(bundle.histories.users.row("bulk"))
    repeated = (bundle.catalogue.ids.take(items)[0], int(times[0]))
    assert served.recommend("u1", [repeated]) == served.recommend("u1")
