"""Recommenders and stores that are pickled, copied or handed to another process."""

import copy
import gc
import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller

import pytest

from retrieval import Recommender, Store
from retrieval.errors import ArtifactError, DataError
from retrieval.recommender import tie_to

ASK = methodcaller("recommend", "newcomer", k=5)


@pytest.fixture
def home(bundle, tmp_path):
    shutil.copytree(bundle, tmp_path / "home/bundle")
    return tmp_path / "home"


def test_a_copy_answers_alike_and_shares_the_store(home, monkeypatch):
    monkeypatch.chdir(home)
    original = Recommender.load("bundle", store="events.sqlite")
    monkeypatch.chdir(home.parent)
    copies = [pickle.loads(pickle.dumps(original)), copy.deepcopy(original), copy.copy(original)]
    pickle.loads(pickle.dumps(original.store)).record("newcomer", "jazz-1")
    expected = ASK(Recommender.load(home / "bundle", store=home / "events.sqlite"))
    assert not expected.fallback
    assert [ASK(recommender).items for recommender in copies] == [expected.items] * 3
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(ASK, original).result().items == expected.items


def test_a_copy_of_a_store_writes_to_the_same_one_with_the_same_checks(home, made):
    store = Store(home / "store.sqlite")
    assert copy.deepcopy(store).withdraw(["jazz-1"]) == store.restore(["jazz-1"]) == 1
    checking = Recommender.load(made("shop").bundle, store=home / "store.sqlite").store
    with pytest.raises(DataError, match="`price` of item"):
        copy.deepcopy(checking).update_items([{"item": "jazz-1", "price": "cheap"}])


@pytest.mark.parametrize("events", [[], [("newcomer", "jazz-1")]])
def test_a_pickle_outlives_a_temporary_folder(home, events):
    original = Recommender.load(home / "bundle")
    tie_to(original, home)
    original.store.record_many(events)
    expected = ASK(original)
    pickled = pickle.dumps(original)
    del original
    gc.collect()
    assert not home.exists()
    answer = ASK(pickle.loads(pickled))
    assert (answer.items, answer.fallback, answer.degraded) == (expected.items, not events, False)


def test_a_pickle_does_not_answer_from_another_bundle(home, made):
    pickled = pickle.dumps(Recommender.load(home / "bundle", store="none"))
    shutil.rmtree(home / "bundle")
    shutil.copytree(made("paper").bundle, home / "bundle")
    with pytest.raises(ArtifactError, match="has been replaced"):
        pickle.loads(pickled)
