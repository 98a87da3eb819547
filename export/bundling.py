"""From a run to a bundle that has been checked against it."""

from dataclasses import replace
from pathlib import Path

from export.checks import all_tensors, check_networks
from export.graphs import write_networks
from export.new_items import write_intake
from retrieval.building.indexing import Method, indexed, real_histories
from retrieval.engine import Engine
from retrieval.model.formats import BUNDLE, Contents, load_networks, save_bundle
from retrieval.support.progress import Advance, unwatched
from training.run import Run


def export_bundle(run: Run, out: Path, search: Method = "auto", advance: Advance = unwatched) -> Contents:
    reference, histories = run.engine(), real_histories(run.data.histories)
    with BUNDLE.writing(out) as folder:
        write_networks(run.model, all_tensors(reference, histories[:3]), folder)
        exact = Engine(reference.bundle, load_networks(folder, "cpu"))
        difference = check_networks(reference, exact.networks, histories)
        bundle, checks = indexed(exact, search, advance)
        bundle = replace(bundle, intake=write_intake(run, exact, histories, folder))
        return save_bundle(folder, bundle, {"onnx_difference": difference, **checks})
