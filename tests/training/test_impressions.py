import csv
import io
import math
import shutil

import numpy as np
import pytest
from sklearn.metrics import ndcg_score, roc_auc_score

from retrieval.errors import DataError
from retrieval.model.catalogue import Ids
from retrieval.tables.behaviors import read_behaviors
from tests import planted
from tests.commands import refusal, run
from training.data.loading import load_dataset
from training.data.source import Source
from training.data.token_vectors import read_token_vectors
from training.evaluation.impressions import impression_figures
from training.fitting.impressions import ImpressionSampler
from training.run import Run

NEWS = (
    'N1\tsports\tgolf\t"Unclosed quote\t\thttp://a\t[{"WikidataId": "Q1"}, {"WikidataId": "Q2"}]\t[]\n'
    "N2\tsports\t\t東京 \u2028 ٱلْعَرَبِيَّة\tAn abstract\t\t\t\n"
    'N3\tfinance\tgolf\tSay "when"\t\thttp://c\n'
    "N4\tfinance\tgolf\t\t\t\t[]\t[]\n"
)
BEHAVIORS = (
    "1\tU1\t11/13/2019 2:14:46 PM\tN1 N9\tN4-1 N2-0\n"
    "2\tU1\t11/12/2019 12:00:01 AM\tN1 N9\tN2-0 N3-1 N8-0\n"
    "3\tU2\t11/12/2019 9:00:00 AM\t\tN1-0 N2-0\n"
)


def mind(folder, news=NEWS, behaviors=BEHAVIORS, **how):
    folder.mkdir()
    (folder / "news.tsv").write_text(news, **{"encoding": "utf-8", **how})
    (folder / "behaviors.tsv").write_text(behaviors, **{"encoding": "utf-8", **how})
    return folder


def impressions(tmp_path, candidates):
    lines = "".join(f"{n}\tU\t1\t\t{shown}\n" for n, shown in enumerate(candidates))
    (tmp_path / "b.tsv").write_text(lines)
    return read_behaviors(tmp_path / "b.tsv", Ids.of(["a", "b", "c", "a-1"]))


@pytest.mark.parametrize("form", ["folder", "windows", "file", "zip", "zipped folder"])
def test_mind_as_it_is_shipped(tmp_path, form):
    path = mind(tmp_path / "train", **({"encoding": "utf-8-sig", "newline": "\r\n"} if form == "windows" else {}))
    if "zip" in form:
        inside = (path, ".") if form == "zip" else (tmp_path, "train")
        path = tmp_path / shutil.make_archive(tmp_path / "train", "zip", *inside)
    data, reading = load_dataset(Source(path / "behaviors.tsv" if form == "file" else path), topics=True)
    assert data.catalogue.titles.take() == ['"Unclosed quote', "東京 \u2028 ٱلْعَرَبِيَّة", 'Say "when"', None]
    assert data.catalogue.taxonomy.take() == [("sports", "golf"), ("sports", None), *[("finance", "golf")] * 2]
    assert data.catalogue.taxonomy.subtopics.tolist() == [0, 1, 2, 2]
    assert data.catalogue.attribute("entities") == ["Q1 Q2", None, None, None]
    assert [data.histories[user][0].tolist() for user in (0, 1)] == [[0, 2, 3], []]
    assert (reading.impressions, reading.first_time) == (3, "2019-11-12T00:00:01Z")
    assert [note.split(" that")[0] for note in reading.notes] == [
        "Skipped 2 ids in histories",
        "Skipped 1 ids in lists of candidates",
    ]


def test_news_that_a_spreadsheet_saved_again(tmp_path):
    shipped, saved = NEWS + 'N5\tsports\tgolf\t"Fore"\t\t\t[]\t[]\n', io.StringIO()
    csv.writer(saved, delimiter="\t").writerows(line.split("\t") for line in shipped.split("\n")[:-1])
    for name, news in {"shipped": shipped, "saved": saved.getvalue()}.items():
        catalogue = load_dataset(Source(mind(tmp_path / name, news)))[0].catalogue
        assert catalogue.titles.take()[::2] == ['"Unclosed quote', 'Say "when"', '"Fore"']
        assert catalogue.attribute("entities")[0] == "Q1 Q2"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"news": NEWS + "N5\tsports\tgolf\n"}, r"Line 5 of .*news\.tsv has 3 fields"),
        ({"news": NEWS.replace('"Q2"}]', '"Q2')}, r"Line 1 of .*news\.tsv has entities"),
        ({"news": NEWS.replace("N3", "")}, r"Line 3 of .*news\.tsv has '' for an id"),
        ({"news": "\n"}, "news.tsv is empty"),
        ({"behaviors": BEHAVIORS + "\n4\tU2\t11/12/2019"}, r"Line 5 of .*behaviors\.tsv has 3 fields"),
        ({"behaviors": BEHAVIORS.replace("N3-1", "N3-2")}, r"Line 2 of .*behaviors\.tsv has the candidate 'N3-2'"),
        ({"behaviors": BEHAVIORS.replace("11/13", "13/11")}, r"Line 1 of .*behaviors\.tsv has '13/11"),
        ({"behaviors": BEHAVIORS.replace("-0", "").replace("-1", "")}, "test set"),
    ],
)
def test_a_malformed_line_is_named_by_file_and_number(tmp_path, files, cause):
    with pytest.raises(DataError, match=cause):
        load_dataset(Source(mind(tmp_path / "train", **files)))


def test_an_id_that_ends_like_a_label(tmp_path):
    assert impressions(tmp_path, ["a-1 b c"]).candidates.values.tolist() == [3, 1, 2]
    assert impressions(tmp_path, ["a-1-0 a-1"]).candidates.values.tolist() == [3, 0]


def test_negatives_are_those_of_the_clicks_own_impression(tmp_path):
    batch = ImpressionSampler(impressions(tmp_path, ["a-1 b-0", "b-1 c-0 a-0"]), 2, 3).draw(
        50, np.random.default_rng(0)
    )
    drawn = {(target, frozenset(others)) for (target,), others in zip(batch.targets, batch.negatives, strict=True)}
    assert drawn == {(0, frozenset({1, -1})), (1, frozenset({0, 2, -1}))}


def test_figures_are_those_of_the_official_definitions(tmp_path):
    random = np.random.default_rng(0)
    clicks = [random.permutation(size) < size // 5 + 1 for size in range(2, 40)]
    scores = [random.random(len(own)) for own in clicks]
    shown = impressions(tmp_path, [" ".join(f"a-{int(click)}" for click in own) for own in clicks])
    pairs = list(zip(clicks, scores, strict=True))
    expected = {
        "auc": [roc_auc_score(*pair) for pair in pairs],
        "mrr": [np.mean([1 / np.sum(own >= score) for score in own[clicked]]) for clicked, own in pairs],
        **{f"ndcg@{k}": [ndcg_score([clicked], [own], k=k) for clicked, own in pairs] for k in (5, 10)},
    }
    figures = impression_figures(scores, shown)
    assert {name: e.value for name, e in figures.items()} == pytest.approx({n: np.mean(v) for n, v in expected.items()})


def test_ties_do_not_profit_from_clicks_that_are_listed_first(tmp_path):
    shown = impressions(tmp_path, ["a-1 b-0"] * 400)
    assert impression_figures([np.zeros(2)] * 400, shown)["auc"].value == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("flags", [[], ["--preset=paper", *planted.SMALL_HIEREC]], ids=["default", "paper"])
def test_a_test_set_of_new_articles_is_ranked(tmp_path, flags):
    train = planted.write_mind(tmp_path / "train", planted.ITEMS[::2])
    test = planted.write_mind(tmp_path / "dev", planted.ITEMS[::2], shown=planted.ITEMS[1::2], users=40)
    brief = ["--model=hierec", *flags, "--set=steps=40", "--set=check_every=20", "--set=window=8", "--json"]
    result = run("retrieval-train", "evaluate", train, "--test", test, *brief).json
    assert (result["protocol"], result["impressions"]) == ("impressions", 80)
    assert list(result["figures"]["model"]) == ["auc", "mrr", "ndcg@5", "ndcg@10"]
    assert result["figures"]["model"]["auc"]["value"] > 0.9 > 0.6 > result["figures"]["popularity"]["auc"]["value"]


def test_words_and_entities_start_from_given_vectors(tmp_path):
    train = planted.write_mind(tmp_path / "train")
    (train / "entity_embedding.vec").write_text("Q0\t1\t2\t\nQ99\t3\t4\t\n")
    (tmp_path / "glove.txt").write_text("the 0 0 0\nGoal 9 9 9\ngoal 1 2 3\n. . . 5 5 5\nOven 4 5 6\n")
    flags = ["--model=hierec", "--preset=paper", "--word-vectors", tmp_path / "glove.txt", "--set=learning_rate=0"]
    run("retrieval-train", "fit", train, *flags, "--set=steps=1", "--set=window=4", "--out", tmp_path / "run")
    fitted = Run.load(tmp_path / "run")
    tower, vocabulary = fitted.model.items, fitted.data.text
    assert [tower.words.table.weight[vocabulary.words[w]].tolist() for w in ("goal", "oven")] == [[1, 2, 3], [4, 5, 6]]
    assert tower.entities.table.weight[vocabulary.entities["Q0"]].tolist() == [1, 2]


@pytest.mark.parametrize("line", ["goal 1 2", "goal 1 2 x", f"goal 1 2 {math.nan}", "goal 1 2 3 4"])
def test_a_bad_word_vector_is_named(tmp_path, line):
    (tmp_path / "glove.txt").write_text(f"2 3\nthe 0 0 0\n{line}\n")
    with pytest.raises(DataError, match=r"Line 3 of .*glove\.txt is not a token and 3 numbers"):
        read_token_vectors(tmp_path / "glove.txt", {"goal": 1})


def test_events_on_items_that_the_items_file_lacks_are_counted_and_skipped(files, tmp_path):
    items = planted.write_items(tmp_path / "items.csv", planted.ITEMS[10:])
    data, reading = load_dataset(Source(files / "log.csv", items), topics=True)
    lacking = sum(item in planted.ITEMS[:10] for _, item, _ in planted.events())
    assert reading.left_out == {"item not in the items file": lacking}
    assert reading.events == reading.rows - lacking
    assert [topic for topic, _ in data.catalogue.taxonomy.take()] == list(
        map(planted.genre_of, data.catalogue.ids.take())
    )


def test_what_hierec_needs_is_named(files, tmp_path):
    def fit(*flags):
        return refusal("retrieval-train", "fit", files / "log.csv", "--model=hierec", *flags, "--out", tmp_path / "run")

    assert "Add --items" in fit()
    assert "--topic-column" in fit(
        "--items", planted.write_csv(tmp_path / "a.csv", ["item", "title"], [["jazz-1", "A"]])
    )
    assert "--title-column" in fit(
        "--items", planted.write_csv(tmp_path / "b.csv", ["item", "genre"], [["jazz-1", "A"]])
    )
    assert "Choose one" in fit("--text-model=a/b", "--item-vectors", files / "vectors.npz")
