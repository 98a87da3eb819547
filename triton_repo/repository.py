"""From a bundle to a model repository."""

import shutil
from pathlib import Path
from typing import Any

import msgspec

import retrieval
from retrieval.engine import Engine
from retrieval.model.formats import FolderFormat, load_bundle, load_networks, network_file
from retrieval.model.formats.folders import LITTER
from retrieval.model.networks import OUTPUTS, Tensors
from retrieval.query import Query
from retrieval.support.wire import ANSWER, QUERY, STEP_NAMES, SUBJECT, step_model, text_column
from triton_repo.configs import ensemble_config, ports, step_config, write_model
from triton_repo.models.served import Served

REPOSITORY = FolderFormat("model repository", version=1, made_by="retrieval-export")
MODELS = Path(__file__).parent / "models"
CONTAINER = Path(__file__).parent / "container"
EXPORTED_WORKERS = 2
"""For a repository that is written out. The machine that will serve it is unknown, and each process loads the index."""


class Layout(msgspec.Struct, frozen=True):
    """The ensemble's steps: five, of which two are the networks, or else one that runs a whole query."""

    fused: bool = False
    workers: int = 1
    """How many processes run each Python step."""

    @property
    def steps(self) -> tuple[str, ...]:
        return ("engine",) if self.fused else STEP_NAMES

    @property
    def models(self) -> list[str]:
        """The networks are always there, for clients that cluster between them."""
        return list(dict.fromkeys([*self.steps, *OUTPUTS]))

    def home(self, repository: Path, identity: str) -> Path:
        """Where the Python steps expect the bundle and the code."""
        return repository / step_model(self.steps[0], identity) / "1"


def write_repository(bundle: Path, target: Path, layout: Layout = Layout(workers=EXPORTED_WORKERS)) -> None:
    """Write to `target` a repository that serves `bundle` in this `layout`, and needs nothing outside itself.

    The container's files lie beside its models.
    """
    with REPOSITORY.writing(target) as folder:
        identity = _write_models(bundle, folder, layout)
        _copy_installed(_core(), layout.home(folder, identity) / "retrieval")
        _copy_installed(CONTAINER, folder)
        REPOSITORY.seal(folder, None)


def link_repository(bundle: Path, folder: Path, layout: Layout) -> str:
    """A repository for this machine alone, which links to the installed code. Returns the bundle's id."""
    identity = _write_models(bundle, folder, layout)
    (layout.home(folder, identity) / "retrieval").symlink_to(_core())
    return identity


def _write_models(folder: Path, repository: Path, layout: Layout) -> str:
    """Write the steps and their ensemble, with a copy of the bundle that nothing else will touch."""
    bundle = load_bundle(folder, searchable=False)
    engine = Engine(bundle, load_networks(folder, "cpu"))
    warm_ups = {name: _tensors(engine, query) for name, query in engine.warm_ups().items()}
    example, home = warm_ups["usual"], layout.home(Path(".."), bundle.id)
    inputs: dict[str, tuple[str, ...]] = {"engine": (QUERY,), "lookup": (QUERY,)}
    inputs.update((step, bundle.spec.inputs(step)) for step in STEP_NAMES[1:])
    for step in ("clustering", "retrieve"):
        inputs[step] = (SUBJECT, *inputs[step])
    clusters = ["membership", "levels"] if bundle.spec.hierarchical else ["membership"]
    outputs: dict[str, list[str]] = {"clustering": clusters, "retrieve": [ANSWER], "engine": [ANSWER]}
    outputs.update(OUTPUTS.items())
    made_later = {QUERY}.union(*outputs.values())
    outputs["lookup"] = sorted(set().union(*inputs.values()) - made_later)

    configs: dict[str, Any] = {}
    for step in layout.models:
        name, ends = step_model(step, bundle.id), (ports(example, inputs[step]), ports(example, outputs[step]))
        if step in OUTPUTS:
            configs[step] = step_config(name, "onnxruntime", *ends, 1, intra_op_thread_count="1")
            source, file = network_file(folder, step), "model.onnx"
        else:
            configs[step] = step_config(name, "python", *ends, layout.workers, step=step, home=home.as_posix())
            source, file = MODELS / "step.py", "model.py"
        shutil.copyfile(source, write_model(repository, configs[step], warm_ups) / file)
    ensemble = ensemble_config([configs[step] for step in layout.steps], bundle)
    # Triton needs the ensemble's version folder, and git and some archivers drop an empty one.
    (write_model(repository, ensemble, {}) / ".keep").touch()
    shutil.copyfile(MODELS / "served.py", layout.home(repository, bundle.id) / "served.py")
    shutil.copytree(folder, layout.home(repository, bundle.id) / "bundle", ignore=shutil.ignore_patterns(*LITTER))
    return bundle.id


def _tensors(engine: Engine, query: Query) -> Tensors:
    """The inputs of every step."""
    tensors = {QUERY: text_column([msgspec.json.encode(query)]), ANSWER: text_column([b""])}
    tensors |= Served(engine).lookup(tensors)
    tensors |= engine.networks.run("encoder", tensors)
    tensors |= Served(engine).clustering(tensors)
    return tensors | engine.networks.run("weights", tensors)


def _copy_installed(source: Path, target: Path) -> None:
    """Copy a folder of the installed package without its permissions, since an installation may be read-only."""
    for file in source.rglob("*"):
        name = file.relative_to(source)
        if file.is_file() and "__pycache__" not in name.parts:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / name)


def _core() -> Path:
    return Path(retrieval.__file__).resolve().parent
