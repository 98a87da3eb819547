import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from retrieval import PolyrecError, Store
from retrieval.kernels import NO_TIME
from retrieval.pipeline.explain import explain
from retrieval.query import make_query
from retrieval.recommender import open_engine
from tests.planted import ITEMS, START


@pytest.mark.parametrize("kind", ["default", "paper-vectors", "hierec", "shop"])
def test_a_query_is_answered_in_a_batch_as_it_is_alone(made, kind):
    engine = open_engine(made(kind).bundle)
    options = [
        {"user": "7"},
        {"user": "nobody", "k": 3},
        {"user": "8", "filter": {"category": "jazz"}, "order": "score"},
        {"history": ["jazz-1"], "allow": []},
        {"user": "9", "k": 120, "interests": 11, "weights": "decay", "exclude": ITEMS[::2]},
        {"user": "7", "allow": ITEMS[::40], "max_age": "900d"},
        {},
    ]
    queries = [make_query(**own) for own in options]
    for together, query in zip(explain(engine.run(queries)), queries, strict=True):
        lists = [[(own.item, own.interest, own.reason) for own in a.items] for a in (together, engine.answer(query))]
        assert lists[0] == lists[1], query


def test_a_model_that_was_fitted_without_times_is_told_of_none(bundle):
    engine = open_engine(bundle)
    histories = replace(engine.bundle.histories, times=np.full_like(engine.bundle.histories.times, NO_TIME))
    untimed = replace(engine, bundle=replace(engine.bundle, histories=histories))
    plain = make_query(history=ITEMS[::50])
    dated = make_query(history=[(item, START + 86_400 * day) for day, item in enumerate(ITEMS[::50])])
    assert untimed.answer(dated) == untimed.answer(plain)
    assert engine.answer(dated) != engine.answer(plain)


def test_no_query_waits_for_anothers_reading_of_the_store(bundle, tmp_path):
    Store(tmp_path / "store").withdraw(["jazz-1"])
    engine, began, go_on = open_engine(bundle, store=str(tmp_path / "store")), threading.Event(), threading.Event()
    read = engine.live.backend.changes

    def read_slowly_once(*arguments):
        if not began.is_set():
            began.set()
            assert go_on.wait(60)
        return read(*arguments)

    engine.live.backend.changes = read_slowly_once
    with ThreadPoolExecutor(2) as pool:
        held = pool.submit(engine.answer, make_query(allow=["jazz-1", "jazz-2"]))
        assert began.wait(60)
        try:
            passing = pool.submit(engine.answer, make_query(allow=["jazz-1", "jazz-2"])).result(30)
        finally:
            go_on.set()
    assert [own.item for own in passing.items] == [own.item for own in held.result().items] == ["jazz-2"]


@pytest.mark.parametrize("users", [[], np.array([7, 8])])
def test_a_table_has_the_same_columns_in_every_library(recommender, users):
    table = recommender.recommend_many(users, k=2)
    expected = table.to_pandas().to_dict("list")
    assert list(expected) == ["user", "item", "rank", "score", "interest"]
    assert (expected["user"], expected["rank"]) == (["7", "7", "8", "8"][: len(table)], [1, 2] * len(users))
    assert table.to_polars().to_dict(as_series=False) == table.to_arrow().to_pydict() == expected
    with pytest.raises(PolyrecError, match="`users`"):
        recommender.recommend_many("78")
