"""A bundle's folder.

Its *manifest* lists the files with their digests, and holds the `Contents`. The *graph* is hnswlib's approximate index
of the items, which only some bundles have.
"""

import shutil
from pathlib import Path
from typing import Any

from msgspec import Struct

from retrieval.errors import ArtifactError
from retrieval.index import Breadth, ExactIndex, GraphIndex, Index
from retrieval.model.bundle import Bundle
from retrieval.model.formats.folders import FolderFormat
from retrieval.model.formats.migrations import bundle_of_format_1, bundle_of_format_2
from retrieval.model.formats.parts import (
    load_arrays,
    load_catalogue,
    load_histories,
    load_signals,
    load_traits,
    save_arrays,
    save_parts,
)
from retrieval.model.networks import JOINED, OUTPUTS, OnnxNetworks
from retrieval.model.plan import ScoringPlan
from retrieval.model.spec import Intake, Spec
from retrieval.query import Device

BUNDLE = FolderFormat(
    "bundle", version=3, made_by="retrieval-export", migrations=(bundle_of_format_1, bundle_of_format_2)
)
_GRAPH = "items.hnsw"


class Contents(Struct, frozen=True):
    """The manifest's account of a bundle."""

    spec: Spec
    """What the networks take."""
    plan: ScoringPlan
    """The gains, and the other constants that turn interests into a list."""
    breadth: Breadth | None
    """How widely the graph is searched. None when every search is exact."""
    checks: dict[str, float]
    """What export has measured: `onnx_difference`, and for a graph `index_recall`."""
    intake: Intake | None = None
    """How the bundle takes in new items. None if it cannot."""


def save_bundle(folder: Path, bundle: Bundle, checks: dict[str, float]) -> Contents:
    """Write a `bundle` into a `folder` that already holds its networks, and then the manifest with these `checks`."""
    save_parts(folder, bundle.catalogue, bundle.histories, bundle.traits, bundle.stored)
    save_arrays(folder, "items", vectors=bundle.index.vectors, popularity=bundle.popularity)
    breadth = None
    if isinstance(bundle.index, GraphIndex):
        breadth = bundle.index.breadth
        save_graph(folder, bundle.index.graph)
    contents = Contents(bundle.spec, bundle.plan, breadth, checks, bundle.intake)
    BUNDLE.seal(folder, contents)
    return contents


def load_bundle(folder: Path, *, searchable: bool = True) -> Bundle:
    """Verify and open a bundle. A process that never searches can leave the graph on disk."""
    with BUNDLE.reading(folder, Contents) as (identity, contents):
        vectors, popularity = load_arrays(folder, "items", "vectors", "popularity")
        index: Index = ExactIndex(vectors)
        if searchable and contents.breadth is not None:
            # The graph is searched by inner product, `ip`.
            index = GraphIndex(vectors, load_graph(folder, "ip", vectors.shape[1]), contents.breadth)
        return Bundle(
            spec=contents.spec,
            plan=contents.plan,
            catalogue=load_catalogue(folder),
            histories=load_histories(folder),
            popularity=popularity,
            index=index,
            traits=load_traits(folder),
            stored=load_signals(folder, contents.plan),
            intake=contents.intake,
            id=identity,
            folder=folder.absolute(),
        )


def load_breadth(folder: Path) -> Breadth | None:
    """Return how widely the graph of the bundle in `folder` is searched, or None if it has no graph."""
    with BUNDLE.reading(folder, Contents) as (_, contents):
        return contents.breadth


def network_file(folder: Path, name: str) -> Path:
    """Return the path of a network's ONNX file in a bundle's `folder`.

    Its `name` is `encoder`, `weights`, `networks`, which is those two in one, or `items`, which turns features into
    vectors.
    """
    return folder / f"{name}.onnx"


def load_networks(folder: Path, device: Device = "auto") -> OnnxNetworks:
    """Open the networks of the bundle in `folder`, on a `device`.

    The graphs are read at once, so that they are all of one bundle even if the folder is replaced later.
    """
    names = [*OUTPUTS, JOINED] if network_file(folder, JOINED).exists() else OUTPUTS
    return OnnxNetworks({name: network_file(folder, name).read_bytes() for name in names}, device)


def copy_networks(folder: Path, target: Path) -> None:
    """Copy every ONNX file of the bundle in `folder` into the folder `target`."""
    for name in (*OUTPUTS, JOINED, "items"):
        if network_file(folder, name).exists():
            shutil.copyfile(network_file(folder, name), network_file(target, name))


def save_graph(folder: Path, graph: Any) -> None:
    """Write hnswlib's `graph` of the items into a bundle's `folder`."""
    graph.save_index(str(folder / _GRAPH))
    if (folder / _GRAPH).stat().st_size != graph.index_file_size():  # hnswlib ignores failed writes.
        raise ArtifactError(f"Cannot write the whole index to {folder}. Free some space and run again.")


def load_graph(folder: Path, metric: str, dim: int, room: int = 0) -> Any:
    """Open hnswlib's graph of the items, or return None if the bundle has none.

    Args:
        folder: The bundle's folder.
        metric: `ip` to search the graph, or `l2` to add items to it.
        dim: The width of the items' vectors.
        room: How many items it must be able to hold in all. At 0, it holds those that it has.
    """
    import hnswlib

    if not (folder / _GRAPH).exists():
        return None
    graph = hnswlib.Index(metric, dim)
    graph.load_index(str(folder / _GRAPH), max_elements=room)
    return graph
