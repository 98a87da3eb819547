"""The score, against numpy and scipy."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from retrieval import PolyrecError, Recommender
from retrieval.kernels import distinct
from retrieval.model.catalogue import Lists
from retrieval.model.plan import NETWORK, POPULARITY, Gains
from retrieval.query import Query, make_query
from retrieval.recommender import open_engine
from retrieval.signals import SIGNALS
from retrieval.signals.network import opinions_of
from retrieval.signals.protocol import Signal
from tests import planted
from tests.commands import run


def with_gains(engine, usual, **more):
    gains = Gains(usual=usual, no_history={POPULARITY: 1}, **more)
    return replace(engine, bundle=engine.bundle.with_gains(gains, calibration=0))


def by_interest(engine, query):
    """`[interests, items]` of log-probabilities, and the interests' weights."""
    interests = engine.weigh(*engine.look_up([query])).interests
    return interests.vectors @ engine.bundle.index.vectors.T + interests.shifts[:, None], interests.weights


@given(st.lists(st.integers(0, 40).map(lambda row: row * 256)))
def test_distinct_keeps_first_appearances(rows):
    assert distinct(np.array(rows, np.int64)).tolist() == list(dict.fromkeys(rows))


def test_the_compiled_mixture_agrees_with_scipy(bundle):
    engine, query = open_engine(bundle), Query("7", interests=3)
    each, weights = by_interest(engine, query)
    rows = np.arange(each.shape[1])
    opinions = opinions_of(engine.weigh(*engine.look_up([query])), Lists.of([rows]), engine.bundle.plain_vectors(rows))
    mixed = special.logsumexp(each, axis=0, b=weights[:, None])
    np.testing.assert_allclose(opinions.log_probabilities, mixed, atol=1e-3)
    assert opinions.owners.tolist() == (each + np.log(weights)[:, None]).argmax(axis=0).tolist()
    np.testing.assert_allclose(opinions.leanings.T, np.minimum(each - mixed, 0.2 * (each - mixed)), atol=1e-3)


def test_an_items_score_is_the_sum_of_its_signals_and_its_leaning(bundle):
    engine = with_gains(open_engine(bundle), {NETWORK: 0.7, POPULARITY: 0.3})
    query = make_query("7", boost=[{"filter": {"category": "jazz"}, "by": 3}])
    each, weights = by_interest(engine, query)
    mixed = special.logsumexp(each, axis=0, b=weights[:, None])
    sums = 0.7 * mixed + 0.3 * np.log1p(engine.bundle.popularity)
    for item in engine.answer(query).items:
        row = engine.bundle.catalogue.ids.row(item.item)
        leaning = each[item.interest, row] - mixed[row]
        boost = np.log(3) if planted.genre_of(item.item) == "jazz" else 0
        assert item.score == pytest.approx(sums[row] + boost + 0.7 * min(leaning, 0.2 * leaning), abs=1e-3)


def test_own_items_and_strangers_have_gains_of_their_own(bundle):
    engine = with_gains(open_engine(bundle), {POPULARITY: 2}, own={POPULARITY: 3})
    log_users = dict(zip(engine.bundle.catalogue.ids.take(), np.log1p(engine.bundle.popularity), strict=True))
    known = engine.answer(Query(history=["jazz-1"], include_seen=True, allow=["jazz-1", "jazz-2"])).items
    assert {item.item: item.score / log_users[item.item] for item in known} == pytest.approx({"jazz-1": 5, "jazz-2": 2})
    stranger = engine.answer(Query(k=5)).items
    assert [item.score for item in stranger] == pytest.approx(sorted(log_users.values(), reverse=True)[:5])


def test_affinity_by_hand(bundle):
    engine = with_gains(open_engine(bundle), {"affinity.category.lasting": 1})
    counts = dict(zip(engine.bundle.catalogue.ids.take(), engine.bundle.popularity + 1, strict=True))
    jazz = sum(count for item, count in counts.items() if item.startswith("jazz")) / sum(counts.values())
    answer = engine.answer(Query(history=["jazz-1", "jazz-2", "baking-1"], allow=["jazz-3", "banking-3"], signals=True))
    terms = {item.item: item.signals for item in answer.items}
    # The events count 1/3, 1/2 and 1 in the recent memory. Two more events have the log's mix, as it was
    # before the validation events.
    assert terms["jazz-3"]["affinity.category.lasting"].term == pytest.approx(np.log((2 / jazz + 2) / 5), abs=0.01)
    recent = np.log((5 / 6 / jazz + 2) / (11 / 6 + 2))
    assert terms["jazz-3"]["affinity.category.recent"].value == pytest.approx(recent, abs=0.01)
    assert terms["banking-3"]["affinity.category.lasting"].value == pytest.approx(np.log(2 / 5), abs=1e-4)


@pytest.mark.parametrize("kind", ["default", "shop", "hierec", "paper"])
@pytest.mark.parametrize(
    "options",
    [{}, {"order": "score", "k": 70}, {"about": ["jazz-1"], "pin": {"baking-2": 2}}, {"calibration": 2}],
)
@pytest.mark.parametrize("user", ["7", "stranger"])
def test_the_terms_sum_to_the_score_and_change_nothing(made, kind, options, user):
    recommender = Recommender.load(made(kind).bundle, store="none")
    plain = recommender.recommend(user, **options).items
    items = recommender.recommend(user, signals=True, **options).items
    assert [(item.item, item.score) for item in items] == [(item.item, item.score) for item in plain]
    for item in items:
        assert sum(part.term for part in item.signals.values()) == pytest.approx(item.score, abs=1e-3)


def test_a_table_and_the_command_have_the_terms(recommender, bundle):
    answer = recommender.recommend(8, k=3, signals=True)
    table = recommender.recommend_many([7, 8, "stranger"], k=3, signals=True).to_pandas()
    assert table.filter(like="term:").sum(axis=1).tolist() == pytest.approx(table["score"].tolist(), abs=1e-3)
    values = [item.signals[NETWORK].value for item in answer.items]
    assert table[f"value:{NETWORK}"][3:6].tolist() == pytest.approx(values, abs=1e-3)
    command = "retrieval-client", "query", "--bundle", bundle, "--user", 8, "-k", 3, "--signals"
    assert [item["signals"][NETWORK]["value"] for item in run(*command, "--json").json["items"]] == pytest.approx(
        values
    )
    assert f"{answer.items[0].signals['leaning'].term:+.2f}" in run(*command).out


def test_calibration_works_beside_repeats_and_trends(made):
    recommender = Recommender.load(made("shop").bundle, store="none")
    favours = []
    for calibration in (0, 5):
        answer = recommender.recommend(7, k=100, calibration=calibration, signals=True)
        assert {"repeat", "trending", "interest"} == {interest.kind for interest in answer.interests}
        favours.append(max(item.signals["calibration"].term for item in answer.items))
    assert favours[0] == 0 < favours[1]


@dataclass(frozen=True)
class Odd(Signal):
    name = "odd"

    @classmethod
    def count(cls, bundle):
        return cls()

    def values(self, batch, candidates):
        ids = batch.snapshot.bundle.catalogue.ids.take(candidates.rows.values)
        return np.array([[int(item[-1]) % 2] for item in ids], np.float32)


def test_a_new_signal_needs_only_its_class_and_its_line(bundle, monkeypatch):
    monkeypatch.setattr("retrieval.model.bundle.SIGNALS", [*SIGNALS, Odd])
    engine = with_gains(open_engine(bundle), {NETWORK: 1, "odd.value": 50})
    assert {int(item.item[-1]) % 2 for item in engine.answer(Query("7", k=20)).items} == {1}


def test_a_bundle_whose_signal_is_missing_is_refused(bundle, monkeypatch):
    monkeypatch.setattr(
        "retrieval.model.formats.parts.SIGNALS", [kind for kind in SIGNALS if kind.name != "popularity"]
    )
    with pytest.raises(PolyrecError, match="uses the signal popularity"):
        Recommender.load(bundle)


def test_values_of_the_wrong_shape_are_named(bundle, monkeypatch):
    monkeypatch.setattr("retrieval.model.bundle.SIGNALS", [*SIGNALS, Odd])
    monkeypatch.setattr(Odd, "columns", ("one", "two"))
    with pytest.raises(ValueError, match="The signal odd gave"):
        with_gains(open_engine(bundle), {NETWORK: 1, "odd.one": 1}).answer(Query("7"))


def test_no_two_signals_share_a_name_or_a_file():
    files = [kind.stored_as for kind in SIGNALS if kind.stored_as] + ["items", "users", "events", "traits", "titles"]
    assert (len({kind.name for kind in SIGNALS}), len(set(files))) == (len(SIGNALS), len(files))
