"""From a run to a bundle that has been checked against it."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from export.checks import check_networks
from export.graphs import write_networks
from export.new_items import write_intake
from retrieval.console import Advance, unwatched
from retrieval.networks import OnnxNetworks
from retrieval.pipeline import Pipeline
from retrieval.search.indexing import indexed, real_subjects
from retrieval.storage.bundle import BUNDLE, Contents
from training.run import Run


def export_bundle(
    run: Run, out: Path, search: Literal["hnsw", "exact"] = "hnsw", advance: Advance = unwatched
) -> Contents:
    reference, subjects = run.pipeline(), real_subjects(run.data.histories)
    with BUNDLE.writing(out) as folder:
        write_networks(run.model, reference.interests(subjects[:3]), folder)
        exact = Pipeline(reference.bundle, OnnxNetworks(folder, "cpu"))
        checks = {"onnx_difference": check_networks(reference, exact.networks, subjects)}
        bundle = exact.bundle
        if search == "hnsw":
            bundle, checks["index_recall"] = indexed(exact, advance)
        bundle = replace(bundle, intake=write_intake(run, exact, subjects, folder))
        return bundle.save(folder, checks)
