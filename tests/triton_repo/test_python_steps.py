import json

from retrieval import Store
from retrieval.recommender import open_engine
from retrieval.support.wire import ANSWER, QUERY, text_column
from triton_repo.models.python_steps import PythonSteps


def test_a_new_item_that_only_lookup_has_taken_in_degrades_the_answer(bundle, tmp_path):
    Store(tmp_path / "store").update_items([{"item": "jazz-new", "title": "Bebop piano", "category": "jazz"}])
    (tmp_path / "damaged").write_text("damaged " * 1000)
    following = PythonSteps(open_engine(bundle, "cpu", str(tmp_path / "store")))
    cut_off = PythonSteps(open_engine(bundle, "cpu", str(tmp_path / "damaged")))

    tensors = following.lookup({QUERY: text_column([b'{"history": ["jazz-2", "jazz-new"], "k": 5}'])})
    tensors |= following.core.networks.run("encoder", tensors)
    tensors |= following.clustering(tensors)
    tensors |= following.core.networks.run("weights", tensors)
    answer = json.loads(cut_off.retrieve(tensors)[ANSWER][0, 0])
    assert answer["degraded"]
    assert [item["item"].partition("-")[0] for item in answer["items"]] == ["jazz"] * 5
