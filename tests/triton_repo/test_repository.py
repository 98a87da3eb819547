import os
import shutil

import onnx
import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import DataType, ModelConfig

from tests.commands import refusal, run
from tests.test_contract import KINDS
from triton_repo.repository import REPOSITORY, write_repository

TYPES = {"TYPE_FP32": "FLOAT", "TYPE_BOOL": "BOOL", "TYPE_INT32": "INT32", "TYPE_INT64": "INT64"}


def read_config(folder):
    return text_format.Parse((folder / "config.pbtxt").read_text(), ModelConfig())


@pytest.mark.parametrize("kind", [*KINDS, "shop"])
@pytest.mark.parametrize("network", ["encoder", "weights"])
def test_a_config_has_its_graphs_names_types_and_shapes(made, kind, network):
    (folder,) = made(kind).triton.glob(f"{network}_*")
    config, model = read_config(folder), onnx.load(folder / "1/model.onnx")
    for ports, values in ((config.input, model.graph.input), (config.output, model.graph.output)):
        assert [(port.name, TYPES[DataType.Name(port.data_type)], [-1, *port.dims]) for port in ports] == [
            (
                value.name,
                onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type),
                [axis.dim_value or -1 for axis in value.type.tensor_type.shape.dim],
            )
            for value in values
        ]
    assert (config.backend, list(config.instance_group)) == ("onnxruntime", [])
    assert config.HasField("dynamic_batching")
    assert config.model_warmup
    # The most that the container's ONNX Runtime accepts.
    assert model.ir_version <= 13
    assert all(opset.version <= 26 for opset in model.opset_import)


def test_a_repository_refers_to_nothing_outside_itself(made):
    repository = made("default").triton
    paths = list(repository.rglob("*"))
    assert not any(path.is_symlink() or (path.is_dir() and not any(path.iterdir())) for path in paths)
    assert not any(str(repository.parent).encode() in path.read_bytes() for path in paths if path.is_file())
    assert [path.name for path in paths].count("items.vectors.npy") == 1
    assert {"Dockerfile", "compose.yaml", "requirements.txt"} <= {path.name for path in repository.iterdir()}


def test_a_repository_is_the_same_whatever_the_exporting_machines_cores(made, tmp_path, monkeypatch):
    exported = made("default")
    for cores in (1, 64):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cores=cores: set(range(cores)))
        run("retrieval-server", "--bundle", exported.bundle, "--triton-out", tmp_path / "flagged")
        write_repository(exported.bundle, tmp_path / "exported")
        for name in ("flagged", "exported"):
            assert REPOSITORY.identity(tmp_path / name) == REPOSITORY.identity(exported.triton)


def test_a_bundles_note_of_its_store_stays_out_of_a_repository_and_of_its_way(bundle, tmp_path):
    used = shutil.copytree(bundle, tmp_path / "bundle", ignore=shutil.ignore_patterns(".store"))
    (used / ".store").write_text("a path of this machine")
    write_repository(used, tmp_path / "triton")
    assert not list((tmp_path / "triton").rglob(".store"))
    (home,) = (tmp_path / "triton").glob("lookup_*/1")
    for note in (home / "bundle/.store", home / ".bundle.store"):  # As a server on this very folder leaves them.
        note.touch()
    write_repository(used, tmp_path / "triton")
    assert not list((tmp_path / "triton").rglob("*.store"))


def test_someone_elses_repository_is_refused_before_anything_is_written(made, tmp_path):
    shutil.copytree(made("default").triton / "polyrec", tmp_path / "models/theirs")
    flags = ["--run", made("default").run, "--out", tmp_path / "bundle", "--triton-out"]
    assert "not a Polyrec model repository" in refusal("retrieval-export", *flags, tmp_path / "models")
    assert "is within" in refusal("retrieval-export", *flags, tmp_path / "bundle/triton")
    assert [path.name for path in tmp_path.iterdir()] == ["models"]
