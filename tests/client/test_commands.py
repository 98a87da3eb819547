import csv
import subprocess
import sys

import pytest

from retrieval.model.networks import gpu_present
from tests import planted
from tests.commands import attempt, refusal, run


def test_query_as_json(bundle, recommender):
    flags = ["--history", "jazz-1@2024-03-01,jazz-2@1709287200", "--exclude", "jazz-3,jazz-4", "-k", 7]
    answer = run("retrieval-client", "query", "--bundle", bundle, *flags, "--json").json
    expected = recommender.recommend(
        history=[("jazz-1", "2024-03-01"), ("jazz-2", 1709287200)], exclude=["jazz-3", "jazz-4"], k=7
    )
    assert [(i["item"], i["rank"], i["score"], i["interest"]) for i in answer["items"]] == [
        (i.item, i.rank, i.score, i.interest) for i in expected.items
    ]
    assert {"weight", "budget", "history"} <= set(answer["interests"][0])


def test_query_in_a_terminal_shows_interests_by_title(bundle, recommender):
    out = run("retrieval-client", "query", "--bundle", bundle, "--user", 7, "-k", 5, "--device=cpu").out
    answer = recommender.recommend(user=7, k=5)
    first = answer.interests[0]
    assert "on cpu" in out
    assert f"weight {first.weight:.2f}, budget {first.budget}" in out
    assert first.history_titles[0] in out
    assert all(item.title in out for item in answer.items)


def test_hierec_is_shown_as_a_tree(made):
    flags = ["--bundle", made("hierec").bundle, "--history", "jazz-1", "-k", 20, "--interests", 3]
    lines = run("retrieval-client", "query", *flags).out.splitlines()
    assert "no effect" in lines[1]
    assert [line for line in lines if "weight" in line] == [
        "jazz: weight 0.85, budget 17",
        f"  {planted.title_of('jazz-1').split()[0]}: weight 0.40, budget 8",
        "  Other subtopics: weight 0.45, budget 9",
        "Other topics: weight 0.15, budget 3",
    ]


def test_users_text_is_not_markup_or_terminal_codes(bundle):
    out = run("retrieval-client", "query", "--bundle", bundle, "--user", "[/bold]\x1b[2J:smile:").out
    assert "[/bold] [2J:smile:" in out


def test_batch_is_query_for_everyone(bundle, recommender, tmp_path):
    run("retrieval-client", "batch", "--bundle", bundle, "-k", 4, "--out", tmp_path / "recs.csv")
    header, *rows = csv.reader((tmp_path / "recs.csv").read_text().splitlines())
    assert header == ["user", "item", "rank", "score", "interest"]
    assert [(user, item) for user, item, *_ in rows] == [
        (user, item.item) for user in sorted(map(str, range(300))) for item in recommender.recommend(user, k=4).items
    ]


def test_batch_for_some_users(bundle, tmp_path):
    (tmp_path / "users.csv").write_bytes(b"\xef\xbb\xbfuser_id\r\n7\r\n\r\n007\r\n")
    flags = ["--users", tmp_path / "users.csv", "--out", tmp_path / "recs.csv"]
    assert "2 users, 1 of them without" in run("retrieval-client", "batch", "--bundle", bundle, *flags).out


def test_a_title_above_the_users_header_is_not_taken_for_a_user(bundle, tmp_path):
    (tmp_path / "users.csv").write_text("Weekly report\nuser_id\n7\n")
    flags = ["--users", tmp_path / "users.csv", "--out", tmp_path / "recs.csv"]
    assert "lines above its header" in refusal("retrieval-client", "batch", "--bundle", bundle, *flags)


def test_similar_items_share_a_genre(bundle):
    items = run("retrieval-client", "similar", "jazz-1", "--bundle", bundle, "--json").json["items"]
    assert [planted.genre_of(item["item"]) for item in items] == ["jazz"] * 10
    assert "jazz-1" not in [item["item"] for item in items]
    assert "not in the catalogue" in refusal("retrieval-client", "similar", "polka-1", "--bundle", bundle)


def test_bench_times_each_step_and_the_whole(bundle):
    result = run("retrieval-client", "bench", "--bundle", bundle, "--queries", 20, "--json").json
    path = result["paths"]["in process"]
    assert list(path["steps"]) == ["lookup", "encoder", "clustering", "weights", "retrieve"]
    assert list(path["whole"]) == ["p50", "p95", "p99", "mean", "std"]
    for times in (path["whole"], *path["steps"].values()):
        assert 0 < times["p50"] <= times["p95"] <= times["p99"]
    assert [load["concurrency"] for load in path["load"]] == [1, 4, 16]


def test_doctor(bundle, tmp_path):
    assert "360 items" in run("retrieval-client", "doctor", "--bundle", bundle).out
    result = attempt("retrieval-client", "doctor", "--bundle", tmp_path)
    assert result.status == 1
    assert "There is no bundle" in result.out


def test_limits_are_refused_before_a_bundle_is_opened():
    assert "<= 10000" in refusal("retrieval-client", "query", "--user", 1, "-k", 10_001, "--bundle", "nowhere")


@pytest.mark.skipif(gpu_present(), reason="there is a GPU")
def test_an_absent_gpu_is_named(bundle):
    assert "CUDA" in refusal("retrieval-client", "query", "--bundle", bundle, "--user", 1, "--device=cuda")


def test_a_query_loads_nothing_that_it_does_not_need(bundle):
    script = (
        "import sys; from retrieval import Recommender; Recommender.load(sys.argv[1]).recommend(user='1');"
        "print(*{'torch', 'sklearn', 'duckdb', 'grpc'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, bundle], text=True).strip() == ""
