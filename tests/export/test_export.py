import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from export import bundling
from export.checks import all_tensors
from retrieval import Recommender
from retrieval.building.indexing import real_histories
from retrieval.errors import ArtifactError
from retrieval.model.formats import load_networks
from retrieval.model.networks import OUTPUTS
from retrieval.query import Query
from training.run import Run


@pytest.mark.parametrize("kind", ["default", "paper", "paper-vectors", "hierec", "hierec-paper"])
@pytest.mark.parametrize("size", [1, 2, 77])
def test_the_graphs_agree_with_pytorch_at_any_batch_size(made, kind, size):
    fitted, networks = Run.load(made(kind).run), load_networks(made(kind).bundle)
    expected = all_tensors(fitted.engine(), real_histories(fitted.data.histories)[:size])
    for network in OUTPUTS:
        for name, actual in networks.run(network, expected).items():
            np.testing.assert_allclose(actual, expected[name], atol=1e-4)
    for name, actual in networks.run_both(expected).items():
        np.testing.assert_allclose(actual, expected[name], atol=1e-4)


def test_a_graph_that_disagrees_is_not_written(made, tmp_path, monkeypatch):
    write = bundling.write_networks

    def write_then_drift(model, *arguments):
        write(model, *arguments)
        with torch.no_grad():
            model.encoder.merge.weight += torch.eye(model.spec.dim) * 0.1

    monkeypatch.setattr(bundling, "write_networks", write_then_drift)
    with pytest.raises(ArtifactError, match=r"encoder\.onnx differs"):
        bundling.export_bundle(Run.load(made("default").run), tmp_path / "bundle")
    assert not any(tmp_path.iterdir())


def test_the_script_exports_from_any_folder_with_default_paths(made, tmp_path):
    fitted = Run.load(made("default").run)
    fitted.save(tmp_path / "artifacts/run")
    subprocess.run([sys.executable, Path(__file__).parents[2] / "export/to_onnx.py"], cwd=tmp_path, check=True)
    served = Recommender.load(tmp_path / "artifacts/bundle").recommend(user="3")
    assert [i.item for i in served.items] == [i.item for i in fitted.engine().answer(Query(user="3")).items]
