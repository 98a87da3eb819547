"""From a run to a bundle that has been checked against it."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from export.checks import check_networks, real_subjects
from export.graphs import write_networks
from export.indexing import Advance, build_graph, calibrate
from retrieval.networks import OnnxNetworks
from retrieval.pipeline import Pipeline
from retrieval.storage.bundle import BUNDLE, Contents
from training.run import Run


def export_bundle(
    run: Run, out: Path, search: Literal["hnsw", "exact"] = "hnsw", advance: Advance = lambda done, total: None
) -> Contents:
    reference, subjects = run.pipeline(), real_subjects(run.data.histories)
    bundle = reference.bundle
    with BUNDLE.writing(out) as folder:
        write_networks(run.model, reference.interests(subjects[:3]), folder)
        networks = OnnxNetworks(folder, "cpu")
        checks = {"onnx_difference": check_networks(reference, networks, subjects)}
        if search == "hnsw":
            graph = build_graph(bundle.index.vectors, advance)
            index, checks["index_recall"] = calibrate(Pipeline(bundle, networks), graph, subjects)
            bundle = replace(bundle, index=index)
        bundle.save(folder, checks)
    return Contents(bundle.spec, bundle.index.ef, checks)
