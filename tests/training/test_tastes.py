"""Interests that people recognise: which attributes a fit takes, and what a query then shows."""

import csv

import numpy as np
import pytest

from retrieval import Recommender
from retrieval.errors import DataError
from retrieval.model.catalogue import Catalogue, Histories, Ids, Texts
from tests import planted
from tests.commands import run
from tests.planted import genre_of
from training.data.loading import load_dataset
from training.data.source import Source
from training.data.splits import Split, latest_events, split_at
from training.evaluation.tastes import item_kinds, taste_figures
from training.fitting.traits import CHANGING, IGNORED, UNHELPFUL, UNSHARED, USED, choose_traits
from training.recipe import Recipe
from training.settings import Features


def some(genre, count):
    return [f"{genre}-{number}" for number in range(count)]


@pytest.fixture(scope="module")
def described(files, tmp_path_factory):
    """Beside the genre: noise, two copies of the genre under suspect names, and a count of the log's events."""
    events, random = [item for _, item, _ in planted.events()], np.random.default_rng(0)
    header = ["item", "genre", "colour", "inStock", "avg_rating", "demand", "url"]
    rows = [
        (item, genre_of(item), random.choice(list("abcde")), genre_of(item), n // 60, events.count(item), f"u{n}")
        for n, item in enumerate(planted.ITEMS)
    ]
    items = planted.write_csv(tmp_path_factory.mktemp("described") / "items.csv", header, rows)
    data = load_dataset(Source(files / "log.csv", items))[0]
    return items, data.catalogue, split_at(data.histories, latest_events(data.histories))


def test_validation_takes_what_helps_and_nothing_that_may_leak(described):
    changing = dict.fromkeys(["inStock", "avg_rating", "demand"], CHANGING)
    verdicts = choose_traits(*described[1:], Features())[1]
    assert verdicts == {"genre": USED, "colour": UNHELPFUL, "url": UNSHARED, **changing}


def test_the_choice_can_be_overridden(described):
    traits, _ = choose_traits(*described[1:], Features(only=("Colour", "demand")))
    assert [field.name for field in traits.encoder.fields] == ["colour", "demand"]
    traits, verdicts = choose_traits(*described[1:], Features(ignore=("genre",)))
    assert (traits, verdicts["genre"]) == (None, IGNORED)
    with pytest.raises(DataError, match=r"'size' is no feature.*colour"):
        choose_traits(*described[1:], Features(only=("size",)))


@pytest.mark.parametrize(("flags", "line"), [([], "Features   genre\n"), (["--features=none"], "Features   none\n")])
def test_a_fit_says_what_it_used(files, described, tmp_path, flags, line):
    fit = ["fit", files / "log.csv", "--items", described[0], "--set=steps=1", "--out", tmp_path / "run"]
    assert line in run("retrieval-train", *fit, *flags).out


def test_titles_in_the_log_are_learned_from_and_name_interests(tmp_path):
    rows = [(*event, planted.title_of(event[1])) for event in planted.events()]
    log, recipe = (
        planted.write_csv(tmp_path / "log.csv", ["user", "item", "time", "title"], rows),
        Recipe(assignments=["steps=1"]),
    )
    recommender = Recommender(recipe.fit(recipe.load(Source(log))[0]).engine())
    pianos = [item for item in some("jazz", 60) if "piano" in planted.title_of(item).lower()][:8]
    answer = recommender.recommend(history=pianos, k=5, interests=1)
    assert answer.interests[0].name == "Piano"
    assert all("piano" in item.title.lower() for item in answer.items)


@pytest.mark.parametrize("length", [4, 12, 50])
def test_the_count_follows_the_spread_and_not_the_length(recommender, length):
    for genres in (["jazz"], ["jazz", "baking"], ["jazz", "baking", "banking", "football"]):
        history = [f"{genre}-{number}" for number in range(length) for genre in genres]
        # A name is true of its items, and the longest history leaves only ten of each genre.
        assert sorted(own.name for own in recommender.recommend(history=history, k=10).interests) == sorted(genres)


def test_an_old_taste_keeps_an_interest_and_gets_items_of_its_kind(recommender):
    answer = recommender.recommend(history=some("jazz", 40) + some("baking", 40), k=20)
    assert {own.name: own.budget > 0 for own in answer.interests} == {"jazz": True, "baking": True}
    for item in answer.items:
        assert {genre_of(own) for own in (item.item, *item.because)} == {answer.interests[item.interest].name}


def test_calibration_draws_the_list_to_the_historys_mix(recommender):
    def error(strength):
        answer = recommender.recommend(history=some("jazz", 18) + some("baking", 6), k=40, calibration=strength)
        return abs(next(own.weight for own in answer.interests if own.name == "jazz") - 0.75)

    assert error(2) == pytest.approx(error(0) / 2, abs=1e-5)
    plain, firm = (recommender.recommend(history=some("jazz", 9), k=60, calibration=own).items for own in (0, 2))
    rises = {item.item: item.score for item in firm}
    assert all((rises[item.item] - item.score > 1) == (genre_of(item.item) == "jazz") for item in plain)


def test_the_figures_of_taste_by_hand():
    # Three items of each of four kinds. The user has had two of the first kind and one of the second.
    items = Catalogue(Ids.of(map(str, range(12))), Texts.of([None] * 12), {"kind": Texts.of("aaabbbcccddd")})
    owners, rows = np.array([[0, 0], [0, 1], [0, 3], *([1, n] for n in range(10)), [2, 2], [3, 2], [2, 0]]).T
    order = np.argsort(owners, kind="stable")
    past = Histories.of(Ids.of("uvwx"), owners[order], rows[order], np.zeros(len(rows)))
    split, lists = Split(past, np.array([0]), [np.array([2, 4, 5, 6, 11])]), {"model": np.array([[2, 4, 7, 8]])}
    figures = taste_figures(lists, split, item_kinds(items, past))["model"]
    expected = {"calibration": 1 / 4 + 1 / 4, "lesser_interest_recall@4": 1 / 2, "long_tail_recall@4": 1 / 3}
    assert {name: own.value for name, own in figures.items()} == pytest.approx(expected)


def test_names_and_reasons_are_in_every_output(bundle, tmp_path):
    shown = run("retrieval-client", "query", "--bundle", bundle, "--history=jazz-1,jazz-2", "-k", 1).out
    assert ("jazz: weight 1.00" in shown, "like " in shown) == (True, True)
    run("retrieval-client", "batch", "--bundle", bundle, "-k", 1, "--reasons", "--out", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert np.mean([row["interest_name"] == genre_of(row["item"]) == genre_of(row["because"]) for row in rows]) > 0.95
