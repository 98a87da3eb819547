"""Is tonight's model better?"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import polyrec
from tests import planted
from tests.commands import attempt, refusal

USERS = range(40)


@pytest.fixture(scope="module")
def later():
    """Each user's next two items: unseen ones of their first taste."""
    had = {(int(user), item) for user, item, _ in planted.events()}
    rows = []
    for user in USERS:
        own = [i for i in planted.ITEMS if planted.genre_of(i) == planted.tastes_of(user)[0] and (user, i) not in had]
        rows += [(user, item, planted.START + 100 * 86_400 + day * 86_400) for day, item in enumerate(own[:2])]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def recalls(lists, wanted):
    return np.array(
        [np.isin(own.item, lists[lists.user == str(user)].item).mean() for user, own in wanted.groupby("user")]
    )


def test_the_figures_are_those_of_the_served_lists_and_the_interval_is_paired(recommender, later):
    served = recommender.recommend_many(USERS, k=20).to_pandas()
    theirs = recommender.recommend_many(USERS[:30], k=40, weights="equal").to_pandas().query("rank > 10")
    scores = [f"{50 - rank / 8:.4f}".replace(".", ",") for rank in theirs["rank"]]
    shuffled = theirs[["user", "item"]].assign(score=scores).sample(frac=1, random_state=0)
    with pytest.warns(polyrec.PolyrecWarning, match="10 of the 40 users have no list"):
        result = polyrec.evaluate(later, bundle=recommender, recommendations=shuffled, k=20)
    own, other = recalls(served, later), recalls(theirs.query("rank <= 30"), later)
    figures = [metrics["recall@20"].value for metrics in result.figures.values()]
    assert figures[:2] == pytest.approx([own.mean(), other.mean()])
    had, overlaps = pd.DataFrame(planted.events(), columns=["user", "item", "time"]).astype({"user": str}), []
    for user in map(str, later.user.unique()):
        mixes = [own[own.user == user].item.map(planted.genre_of).value_counts(normalize=True) for own in (had, served)]
        overlaps.append(pd.concat(mixes, axis=1).fillna(0).min(axis=1).sum())
    assert next(iter(result.figures.values()))["calibration"].value == pytest.approx(np.mean(overlaps))
    gap = result.differences["recommendations"]["recall@20"]
    assert (gap.low, gap.high) == pytest.approx(tuple(stats.ttest_rel(own, other).confidence_interval()))


def test_a_bundle_is_shown_beside_the_rules_that_apply(recommender, later):
    rules = [
        list(polyrec.evaluate(later, bundle=recommender, repeats=repeats).figures)[3:] for repeats in (False, True)
    ]
    assert rules == [["trending"], ["trending", "buy again, then trending"]]


def test_what_a_bundle_has_learned_from_is_not_scored_and_what_it_lacks_is_history(recommender, later):
    whole = pd.concat([pd.DataFrame(planted.events(), columns=later.columns).astype({"user": int}), later])
    assert polyrec.evaluate(whole, bundle=recommender).events == len(later)
    first, second = (later[later.time == time] for time in later.time.unique())
    result = polyrec.evaluate(whole, bundle=recommender, cut=str(second.time.min()), k=20)
    hits = [
        wanted in [own.item for own in recommender.recommend(user, [(item, time)], k=20).items]
        for (user, item, time), wanted in zip(first.itertuples(index=False), second.item, strict=True)
    ]
    assert next(iter(result.figures.values()))["recall@20"].value == pytest.approx(np.mean(hits))


def test_a_rank_that_could_be_two_numbers_is_refused(recommender, later):
    theirs = pd.DataFrame({"user": [1, 1], "item": planted.ITEMS[:2], "rank": ["2", "1,000"]})
    with pytest.raises(polyrec.PolyrecError, match=r"Column rank .* holds '1,000'"):
        polyrec.evaluate(later, bundle=recommender, recommendations=theirs)


def test_a_list_that_names_its_user_only_once_is_refused(recommender, later):
    theirs = pd.DataFrame({"user": [1, None], "item": planted.ITEMS[:2]})
    with pytest.raises(polyrec.PolyrecError, match="and no user"):
        polyrec.evaluate(later, bundle=recommender, recommendations=theirs)


def test_recommendations_are_read_in_the_logs_encoding(recommender, later, tmp_path):
    later.assign(note="café").to_csv(file := tmp_path / "theirs.csv", index=False, encoding="latin-1")
    result = polyrec.evaluate(later, bundle=recommender, recommendations=file, encoding="latin-1", k=5)
    assert result.figures[str(file)]["recall@5"].value == 1


def test_the_exit_status_follows_the_verdict(bundle, files, later, tmp_path):
    later.to_csv(log := tmp_path / "later.csv", index=False)
    (tmp_path / "same").symlink_to(bundle)

    def status(gate, *rival):
        return attempt(
            "retrieval-train", "evaluate", log, "-k", 10, "--bundle", bundle, *rival, "--fail-if", gate
        ).status

    assert status("worse", "--recommendations", log) == 3
    assert [status(gate, "--bundle", tmp_path / "same") for gate in ("worse", "not-better")] == [0, 3]
    assert "later log" in refusal("retrieval-train", "evaluate", files / "log.csv", "--bundle", bundle)
    assert "no fit" in refusal("retrieval-train", "evaluate", log, "--bundle", bundle, "--set=steps=1")


def test_a_dislike_before_the_cut_is_no_liking_to_a_bundle_without_types(recommender, later):
    """Each user dislikes every item of a genre that is not theirs. Their lists are then as if they had not."""
    between = planted.START + 90 * 86_400
    dislikes = []
    for user in USERS:
        genre = next(genre for genre in planted.GENRES if genre not in planted.tastes_of(user))
        dislikes += [(user, f"{genre}-{number}", between, "dislike") for number in range(planted.PER_GENRE)]
    liked = later.assign(action="like")
    log = pd.concat([pd.DataFrame(dislikes, columns=liked.columns), liked])
    with_dislikes = polyrec.evaluate(log, event="action", bundle=recommender, cut=between + 1, k=20)
    without = polyrec.evaluate(later, bundle=recommender, k=20)
    recall = [next(iter(result.figures.values()))["recall@20"].value for result in (with_dislikes, without)]
    assert recall[0] == pytest.approx(recall[1], abs=0.03)
    assert recall[1] > 0.2
