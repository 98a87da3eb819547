"""From a bundle to a model repository."""

import shutil
from dataclasses import replace
from pathlib import Path

import msgspec

import retrieval
from retrieval.networks import OUTPUTS, OnnxNetworks, Tensors
from retrieval.query import Query
from retrieval.steps.served import Served, pack_subjects, unpack_subjects
from retrieval.storage.bundle import Bundle
from retrieval.storage.folders import FolderFormat
from retrieval.wire import ANSWER, QUERY, STEP_NAMES, SUBJECT, step_model, text_column
from triton_repo.configs import ensemble_config, ports, step_config, write_model

REPOSITORY = FolderFormat("model repository", version=1, made_by="retrieval-export")
MODELS = Path(__file__).parent / "models"
CONTAINER = Path(__file__).parent / "container"


def write_repository(bundle: Path, target: Path) -> None:
    """A repository that needs nothing outside itself, with the container's files beside its models."""
    with REPOSITORY.writing(target) as folder:
        home = _home(folder, _write_models(bundle, folder))
        shutil.copytree(_core(), home / "retrieval", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(CONTAINER, folder, dirs_exist_ok=True)
        REPOSITORY.seal(folder, None)


def link_repository(bundle: Path, folder: Path) -> str:
    """A repository for this machine alone, which shares the code and numba's cache. Returns the bundle's id."""
    identity = _write_models(bundle, folder)
    (_home(folder, identity) / "retrieval").symlink_to(_core())
    return identity


def _home(repository: Path, identity: str) -> Path:
    """Where the Python steps expect the bundle and the code."""
    return repository / step_model("lookup", identity) / "1"


def _write_models(folder: Path, repository: Path) -> str:
    """Write the five steps and their ensemble, with a copy of the bundle that nothing else will touch."""
    bundle = Bundle.load(folder, searchable=False)
    warm_ups = _warm_ups(bundle, OnnxNetworks(folder, "cpu"))
    example, home = warm_ups["usual"], _home(Path(".."), bundle.id)
    inputs = {"lookup": (QUERY,), **{step: bundle.spec.inputs(step) for step in STEP_NAMES[1:]}}
    for step in ("clustering", "retrieve"):
        inputs[step] = (SUBJECT, *inputs[step])
    clusters = ["membership", "levels"] if bundle.spec.hierarchical else ["membership"]
    outputs: dict[str, list[str]] = {"clustering": clusters, "retrieve": [ANSWER]}
    outputs.update(OUTPUTS.items())
    made_later = {QUERY}.union(*outputs.values())
    outputs["lookup"] = sorted(set().union(*inputs.values()) - made_later)

    configs = []
    for step in STEP_NAMES:
        name, ends = step_model(step, bundle.id), (ports(example, inputs[step]), ports(example, outputs[step]))
        if step in OUTPUTS:
            configs.append(step_config(name, "onnxruntime", *ends, intra_op_thread_count="1"))
            source, file = folder / f"{step}.onnx", "model.onnx"
        else:
            configs.append(step_config(name, "python", *ends, step=step, home=home.as_posix()))
            source, file = MODELS / "step.py", "model.py"
        shutil.copyfile(source, write_model(repository, configs[-1], warm_ups) / file)
    # Triton needs the ensemble's version folder, and git and some archivers drop an empty one.
    (write_model(repository, ensemble_config(configs, bundle.id), {}) / ".keep").touch()
    shutil.copytree(folder, _home(repository, bundle.id) / "bundle")
    return bundle.id


def _warm_ups(bundle: Bundle, networks: OnnxNetworks) -> dict[str, Tensors]:
    """Every tensor of two queries, which between them load each kernel and library that a step can need."""
    usual = Query(history=list(bundle.catalogue.ids.take(slice(8))), include_seen=True)
    tensors = {QUERY: text_column([msgspec.json.encode(usual)]), ANSWER: text_column([b""])}
    tensors |= Served(bundle).lookup(tensors)
    tensors |= networks.run("encoder", tensors)
    tensors |= Served(bundle).clustering(tensors)
    tensors |= networks.run("weights", tensors)
    rare = msgspec.structs.replace(usual, clustering="kmeans", interests=2, allow=bundle.catalogue.ids.take(slice(8)))
    subject = replace(unpack_subjects(tensors)[0], query=rare)
    changes = {QUERY: text_column([msgspec.json.encode(rare)]), SUBJECT: pack_subjects([subject])}
    return {"usual": tensors, "rare": tensors | changes}


def _core() -> Path:
    return Path(retrieval.__file__).resolve().parent
