"""From a bundle to a model repository.

That is the folder that Triton serves. It has a model for each *step* of a query, and the *ensemble*, which is the model
that clients call and which passes a query through the steps. The steps are `lookup`, `encoder`, `clustering`, `weights`
and `retrieve`, or in the *fused* layout only `engine`. `encoder` and `weights` are the two ONNX networks, which are the
keys of `OUTPUTS`, and the others run in Python.
"""

import shutil
from pathlib import Path

import msgspec
from tritonclient.grpc.model_config_pb2 import ModelConfig

import retrieval
from retrieval.engine import Engine
from retrieval.model.formats import FolderFormat, load_bundle, load_networks, network_file
from retrieval.model.formats.folders import LITTER
from retrieval.model.networks import OUTPUTS, Tensors
from retrieval.model.spec import Spec
from retrieval.query import Query
from retrieval.support.wire import ANSWER, QUERY, STEP_NAMES, SUBJECT, step_model, text_column
from triton_repo.configs import ensemble_config, ports, step_config, write_model
from triton_repo.models.python_steps import PythonSteps

REPOSITORY = FolderFormat("model repository", version=1, made_by="retrieval-export")
MODELS = Path(__file__).parent / "models"
CONTAINER = Path(__file__).parent / "container"
EXPORTED_WORKERS = 2
"""How many processes run each Python step of a repository that is written out.

They are few, since the machine that will serve it is unknown, and each process loads the index.
"""


class Layout(msgspec.Struct, frozen=True):
    """The ensemble's steps: five, of which two are the networks, or else one that runs a whole query."""

    fused: bool = False
    workers: int = 1
    """How many processes run each Python step."""

    @property
    def steps(self) -> tuple[str, ...]:
        """The steps that the ensemble passes a query through, in order."""
        return ("engine",) if self.fused else STEP_NAMES

    @property
    def models(self) -> list[str]:
        """The steps that have a model. The networks always do, for clients that cluster between them."""
        return list(dict.fromkeys([*self.steps, *OUTPUTS]))

    def home(self, repository: Path, identity: str) -> Path:
        """Return the folder of a `repository` in which the Python steps find the code, and the bundle with this id."""
        # It is the folder of the first step's only version.
        return repository / step_model(self.steps[0], identity) / "1"


def write_repository(bundle: Path, target: Path, layout: Layout = Layout(workers=EXPORTED_WORKERS)) -> None:
    """Write to `target` a repository that serves `bundle` in this `layout`, and needs nothing outside itself.

    The container's files lie beside its models.
    """
    with REPOSITORY.writing(target) as folder:
        identity = _write_models(bundle, folder, layout)
        _copy_installed(_retrieval_package(), layout.home(folder, identity) / "retrieval")
        _copy_installed(CONTAINER, folder)
        REPOSITORY.seal(folder, None)


def link_repository(bundle: Path, folder: Path, layout: Layout) -> str:
    """Write into `folder` a repository that serves `bundle` in this `layout`, and return the bundle's id.

    It links to the installed code, and so works on this machine alone.
    """
    identity = _write_models(bundle, folder, layout)
    (layout.home(folder, identity) / "retrieval").symlink_to(_retrieval_package())
    return identity


def _write_models(folder: Path, repository: Path, layout: Layout) -> str:
    """Write the steps and the ensemble of the bundle in `folder`, and return its id.

    The steps get a copy of the bundle, which nothing else will touch.
    """
    bundle = load_bundle(folder, searchable=False)
    engine = Engine(bundle, load_networks(folder, "cpu"))
    # Triton runs these requests as it loads each model. The one named `usual` is a plain query with a history.
    warm_ups = {name: _tensors(engine, query) for name, query in engine.warm_ups().items()}
    configs = _step_configs(bundle.spec, bundle.id, layout, example=warm_ups["usual"])
    for step, config in configs.items():
        version_folder = write_model(repository, config, warm_ups)
        if step in OUTPUTS:
            shutil.copyfile(network_file(folder, step), version_folder / "model.onnx")
        else:
            shutil.copyfile(MODELS / "python_model.py", version_folder / "model.py")

    ensemble = ensemble_config([configs[step] for step in layout.steps], bundle)
    version_folder = write_model(repository, ensemble, warm_ups={})
    # Triton needs the ensemble's version folder, and git and some archivers drop an empty one.
    (version_folder / ".keep").touch()

    home = layout.home(repository, bundle.id)
    shutil.copyfile(MODELS / "python_steps.py", home / "python_steps.py")
    shutil.copytree(folder, home / "bundle", ignore=shutil.ignore_patterns(*LITTER))
    return bundle.id


def _step_configs(spec: Spec, bundle_id: str, layout: Layout, example: Tensors) -> dict[str, ModelConfig]:
    """Return the config of each of the `layout`'s models, by step. `example` has a value for every tensor."""
    input_names, output_names = _tensor_names(spec)
    home = layout.home(Path(".."), bundle_id).as_posix()  # As seen from any step's folder.
    configs: dict[str, ModelConfig] = {}
    for step in layout.models:
        name = step_model(step, bundle_id)
        inputs = ports(example, input_names[step])
        outputs = ports(example, output_names[step])
        if step in OUTPUTS:
            configs[step] = step_config(name, "onnxruntime", inputs, outputs, intra_op_thread_count="1")
        else:
            configs[step] = step_config(name, "python", inputs, outputs, layout.workers, step=step, home=home)
    return configs


def _tensor_names(spec: Spec) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return the names of each step's inputs, and those of its outputs."""
    inputs = {
        "engine": [QUERY],
        "lookup": [QUERY],
        "encoder": list(spec.inputs("encoder")),
        # The subject is the query with its history, as lookup has packed them.
        "clustering": [SUBJECT, *spec.inputs("clustering")],
        "weights": list(spec.inputs("weights")),
        "retrieve": [SUBJECT, *spec.inputs("retrieve")],
    }
    outputs = {
        "engine": [ANSWER],
        "encoder": OUTPUTS["encoder"],
        "clustering": ["membership", "levels"] if spec.hierarchical else ["membership"],
        "weights": OUTPUTS["weights"],
        "retrieve": [ANSWER],
    }
    # Lookup gives whatever the steps need that neither the request nor another step does.
    needed = {name for names in inputs.values() for name in names}
    made_later = {name for names in outputs.values() for name in names}
    outputs["lookup"] = sorted(needed - made_later - {QUERY})
    return inputs, outputs


def _tensors(engine: Engine, query: Query) -> Tensors:
    """Pass a `query` through the steps, and return the inputs of them all."""
    tensors = {QUERY: text_column([msgspec.json.encode(query)]), ANSWER: text_column([b""])}
    steps = PythonSteps(engine)
    tensors |= steps.lookup(tensors)
    tensors |= engine.networks.run("encoder", tensors)
    tensors |= steps.clustering(tensors)
    return tensors | engine.networks.run("weights", tensors)


def _copy_installed(source: Path, target: Path) -> None:
    """Copy a folder of the installed package without its permissions, since an installation may be read-only."""
    for file in source.rglob("*"):
        name = file.relative_to(source)
        if file.is_file() and "__pycache__" not in name.parts:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / name)


def _retrieval_package() -> Path:
    return Path(retrieval.__file__).resolve().parent
