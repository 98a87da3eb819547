import json
import math
import shutil
import subprocess
import sys

import numpy as np
import pytest

from retrieval import Recommender
from retrieval.building.new_items import add_items
from retrieval.model.formats import load_bundle
from tests import planted
from tests.commands import refusal, run
from tests.planted import genre_of, tastes_of

NEW = [f"{genre}-{number}" for genre in planted.GENRES for number in range(100, 106)]


def add(bundle, out, *arguments):
    said = run("retrieval-client", "add-items", *arguments, "--bundle", bundle, "--out", out).out
    return Recommender.load(out), said


def ranks(bundle, behaviors, out):
    said = run("retrieval-client", "rank", "--bundle", bundle, "--behaviors", behaviors, "--out", out).out
    return {line.split(" ")[0]: json.loads(line.split(" ")[1]) for line in out.read_text().splitlines()}, said


@pytest.mark.parametrize("kind", ["default-text", "default-vectors", "paper-vectors", "hierec", "hierec-paper"])
def test_new_items_are_retrieved_for_those_who_would_like_them(made, kind, tmp_path):
    file = planted.write_items(tmp_path / "new.csv", [*NEW, "jazz-1"])
    given = ["--item-vectors", planted.write_vectors(tmp_path / "new.npz", NEW)] * kind.endswith("vectors")
    recommender, said = add(made(kind).bundle, tmp_path / "bundle", file, *given)
    assert "36 new items; 1 were there already" in said
    found = [(user, i) for user in range(60) for i in recommender.recommend(user, k=36).items if i.item in NEW]
    assert len(found) > 60 * 36 * 0.03  # They are a tenth of the catalogue.
    assert np.mean([genre_of(item.item) in tastes_of(user) for user, item in found]) > 0.7
    assert all(item.title == planted.title_of(item.item) for _, item in found)

    before, after = load_bundle(made(kind).bundle), load_bundle(tmp_path / "bundle")
    assert after.catalogue.ids.take() == before.catalogue.ids.take() + NEW
    assert np.array_equal(after.index.vectors[:360], before.index.vectors)
    assert after.index.graph.get_current_count() == 396
    assert after.index.breadth.bias_unit == before.index.breadth.bias_unit
    assert after.id != before.id
    from_new = recommender.recommend(history=NEW[-6:], k=5, order="score")
    assert [genre_of(item.item) for item in from_new.items] == ["jazz"] * 5


def test_vectors_alone_can_be_added_twice_and_in_place(made, tmp_path):
    bundle = shutil.copytree(made("default-vectors").bundle, tmp_path / "bundle")
    for some in (NEW[:20], NEW[20:]):
        run("retrieval-client", "add-items", planted.write_vectors(tmp_path / "v.npz", some), "--bundle", bundle)
    assert load_bundle(bundle).catalogue.ids.take()[360:] == NEW
    run("retrieval-server", "--bundle", bundle, "--triton-out", tmp_path / "triton")
    assert (tmp_path / f"triton/lookup_{load_bundle(bundle).id}/1/bundle/manifest.json").is_file()


def test_a_topic_that_training_never_met(made, tmp_path):
    rows = [["chess-1", "Bishop takes rook", "chess", "openings"], ["chess-2", "Queen's gambit", "chess", ""]]
    file = planted.write_csv(tmp_path / "new.csv", ["item", "title", "category", "subcategory"], rows)
    answer = add(made("hierec").bundle, tmp_path / "bundle", file)[0].recommend(history=["chess-1"], k=1)
    assert (answer.items[0].item, answer.interests[0].kind, answer.interests[0].topic) == ("chess-2", "topic", "chess")


def test_a_column_in_another_case_is_the_same_attribute(bundle, tmp_path):
    file = planted.write_csv(tmp_path / "new.csv", ["item", "title", "Category"], [["fresh", "Unheard", "jazz"]])
    add_items(bundle, file, None, tmp_path / "bundle")
    grown = load_bundle(tmp_path / "bundle")
    assert (grown.catalogue.attribute("category")[-1], "Category" in grown.catalogue.attributes) == ("jazz", False)
    assert grown.traits.labels[grown.traits.codes[-1, 0]] == "jazz"


def test_what_cannot_be_added_is_refused_and_nothing_is_written(made, tmp_path):
    def refused(kind, *arguments):
        return refusal(
            "retrieval-client", "add-items", *arguments, "--bundle", made(kind).bundle, "--out", tmp_path / "b"
        )

    file = planted.write_items(tmp_path / "new.csv", NEW)
    assert "only by their learned ids" in refused("paper", file)
    assert "add --item-vectors" in refused("default-vectors", file)
    assert "fitted on 12" in refused(
        "default-vectors", planted.write_csv(tmp_path / "v.csv", ["item", "x"], [["a", 1]])
    )
    assert "no titles" in refused("default-text", planted.write_csv(tmp_path / "t.csv", ["item", "price"], [["a", 1]]))
    assert "Name it category" in refused(
        "hierec", planted.write_csv(tmp_path / "c.csv", ["item", "title"], [["a", "A"]])
    )
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize("kind", ["default-text", "hierec", "hierec-paper"])
def test_rank_reads_new_candidates_from_the_news_beside_the_behaviours(made, kind, tmp_path):
    mind = planted.write_mind(tmp_path / "dev", shown=NEW, users=30)
    found, said = ranks(made(kind).bundle, mind / "behaviors.tsv", tmp_path / "prediction.txt")
    assert "36 items are new" in said
    recommender, _ = add(made(kind).bundle, tmp_path / "bundle", mind / "news.tsv")
    firsts = []
    for line in (mind / "behaviors.tsv").read_text().splitlines():
        impression, _, _, history, shown = line.split("\t")
        candidates = [name[:-2] for name in shown.split()]
        order = [item.item for item in recommender.rank(candidates, history=history.split())]
        assert found[impression] == [order.index(item) + 1 for item in candidates]
        firsts.append(f"{order[0]}-1" in shown.split())
    assert np.mean(firsts) > 0.8


@pytest.mark.parametrize("kind", ["default", "hierec"])
def test_a_test_set_with_no_history_and_unknown_items_is_still_ranked(made, kind, tmp_path):
    (tmp_path / "b.tsv").write_text(
        "07\tU\t1\t\tjazz-2 polka baking-3\n8\tU\t1\tpolka jazz-9\tbanking-7 jazz-4 jazz-4\n"
    )
    found, said = ranks(made(kind).bundle, tmp_path / "b.tsv", tmp_path / "prediction.txt")
    assert (sorted(found["07"]), found["07"][1], found["8"]) == ([1, 2, 3], 3, [3, 1, 2])
    assert "1 candidates are unknown" in said


def test_rank_in_python_agrees_with_recommend(recommender):
    best = [item.item for item in recommender.recommend(7, k=1000, order="score").items[::40]]
    ranked = recommender.rank(["polka", *best[::-1]], user=7)
    assert [(item.item, item.rank) for item in ranked] == list(zip([*best, "polka"], range(1, 100), strict=False))
    assert (ranked[-1].score, ranked[-1].title) == (-math.inf, None)
    assert recommender.rank([], user=7) == []


def test_adding_items_needs_no_torch(made, tmp_path):
    script = "import sys; sys.modules['torch'] = None; from client.cli import main; main()"
    flags = [planted.write_items(tmp_path / "new.csv", NEW), "--bundle", made("hierec").bundle, "--out", tmp_path / "b"]
    subprocess.run([sys.executable, "-c", script, "add-items", *flags], check=True)
    assert len(load_bundle(tmp_path / "b").catalogue) == 396
