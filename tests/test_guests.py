"""Users' attributes. Everyone in France favours one genre, and everyone in Norway another."""

import pandas as pd
import pytest

import polyrec
from retrieval.errors import DataError
from retrieval.tables.users import read_users
from tests import planted
from tests.commands import run

COUNTRIES = {"football": "Brazil", "baking": "France", "astronomy": "Chile", "jazz": "Norway"}
SIGNED_UP = "9000"  # The users file has them, and the log does not.


def country_of(user):
    return COUNTRIES.get(planted.tastes_of(user)[0], "")


def share_of(genre, answer):
    return sum(planted.genre_of(own.item) == genre for own in answer.items) / len(answer.items)


@pytest.fixture(scope="module")
def folder(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guests")
    rows = [(user, country_of(user), f"user{user}@example.com") for user in range(300)]
    users = planted.write_csv(folder / "users.csv", ["id", "country", "email"], [*rows, (SIGNED_UP, "Norway", "")])
    small = ["--set=window=24", "--set=batch=16", "--set=steps=5"]
    fitted = run("retrieval-train", "fit", files / "log.csv", "--users", users, *small, "--out", folder / "run")
    assert "Guests" in fitted.out + fitted.err
    run("retrieval-export", "--run", folder / "run", "--out", folder / "bundle")
    return folder


@pytest.fixture
def site(folder, tmp_path):
    return polyrec.load(folder, store=tmp_path / "store.sqlite")


def test_a_guest_starts_from_what_their_country_chooses(site):
    assert share_of("baking", site.recommend(k=20)) < 0.5
    assert share_of("baking", site.recommend(k=20, context={"country": "France"})) > 0.9
    assert share_of("jazz", site.recommend(k=20, context={"Country": " norway "})) > 0.9


def test_the_command_takes_a_context(folder):
    answer = run("retrieval-client", "query", "--bundle", folder / "bundle", "--context=country=Chile", "-k5", "--json")
    assert {planted.genre_of(own["item"]) for own in answer.json["items"]} == {"astronomy"}


def test_a_user_of_the_file_needs_no_context_and_a_context_goes_over_the_file(site):
    assert share_of("jazz", site.recommend(SIGNED_UP, k=20)) > 0.9
    assert share_of("baking", site.recommend(SIGNED_UP, k=20, context={"country": "France"})) > 0.9


@pytest.mark.parametrize("context", [{"country": "Atlantis"}, {"country": None}, {"country": 7}, {"device": "phone"}])
def test_what_is_unknown_changes_no_list(site, context):
    answer = site.recommend(context=context)
    assert answer.items == site.recommend().items
    assert any("device" in note for note in answer.notes) == ("device" in context)


def test_a_forgotten_users_attributes_are_not_used(site):
    site.store.forget(SIGNED_UP)
    assert site.recommend(SIGNED_UP).items == site.recommend().items


def test_the_context_is_a_term_of_the_score(site):
    (best,) = site.recommend(k=1, context={"country": "France"}, signals=True).items
    assert best.signals["context.country"].term > 0
    assert sum(part.term for part in best.signals.values()) == pytest.approx(best.score, abs=1e-4)


def test_rank_takes_a_context(site):
    ranked = {
        country: site.rank(["jazz-1", "baking-1"], context={"country": country}) for country in ("France", "Norway")
    }
    assert (ranked["France"][0].item, ranked["Norway"][0].item) == ("baking-1", "jazz-1")


def test_no_file_holds_what_is_one_users_alone(folder):
    for path in [*(folder / "run").rglob("*"), *(folder / "bundle").rglob("*")]:
        assert path.is_dir() or b"@example.com" not in path.read_bytes()


def values_in(rows):
    people = read_users(rows, "utf-8", None).people
    texts = [text for own in people.values.values() for text in own]
    return {
        user: [texts[code] for code in codes if code >= 0]
        for user, codes in zip(people.ids.take(), people.codes.tolist(), strict=True)
    }


def test_a_users_file_reads_alike_however_it_is_saved(tmp_path):
    rows = [(user, "NA" if user % 2 else "France") for user in range(10)]
    expected = {str(user): [country.lower()] for user, country in rows}
    assert values_in(planted.write_csv(tmp_path / "plain.csv", ["user", "country"], rows)) == expected
    assert values_in(pd.DataFrame(rows, columns=["customer_id", "country"]).astype({"customer_id": float})) == expected
    lines = ["\ufeffCountry;User ID", "Chile;0", *(f" {country.upper()} ;{user}" for user, country in rows), ";1"]
    (tmp_path / "excel.csv").write_text("\r\n".join(lines), newline="")
    assert values_in(tmp_path / "excel.csv") == expected


def test_an_accent_is_one_value_however_it_is_encoded():
    rows = [(user, "Re\u0301union" if user % 2 else "R\u00e9union") for user in range(6)]
    assert values_in(pd.DataFrame(rows, columns=["user", "country"])) == {str(user): ["réunion"] for user in range(6)}


@pytest.mark.parametrize(
    ("header", "message"),
    [(["user"], "only the users' ids"), (["user", "name"], "5 users share"), (["code", "name"], "holds the users")],
)
def test_a_users_file_that_teaches_nothing_is_refused(tmp_path, header, message):
    rows = [[f"u{user}", f"Name {user}"][: len(header)] for user in range(10)]
    with pytest.raises(DataError, match=message):
        values_in(planted.write_csv(tmp_path / "users.csv", header, rows))
