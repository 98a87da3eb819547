"""From a run to a bundle that has been checked against it."""

from dataclasses import replace
from pathlib import Path

from export.checks import all_tensors, check_networks
from export.graphs import write_networks
from export.new_items import write_intake
from retrieval.building.indexing import Method, real_histories, with_index
from retrieval.engine import Engine
from retrieval.model.formats import BUNDLE, Contents, load_networks, save_bundle
from retrieval.support.progress import Advance, unwatched
from training.run import Run


def export_bundle(run: Run, out: Path, search: Method = "auto", advance: Advance = unwatched) -> Contents:
    """Write a run as a bundle, once its ONNX networks and its index have been checked against PyTorch.

    Args:
        run: The fitted model, with its data.
        out: The bundle's folder. It is replaced whole, or not at all.
        search: Whether the index is a graph, an exact scan, or whichever is quicker.
        advance: It is called as the items are indexed.

    Returns:
        What the bundle's manifest says, with the results of the checks.
    """
    torch_engine = run.engine()
    histories = real_histories(run.data.histories)
    with BUNDLE.writing(out) as folder:
        # The exporter traces the networks on real tensors. It needs several queries, or it would fix the batch's size.
        example = all_tensors(torch_engine, histories[:3])
        write_networks(run.model, example, folder)
        onnx_engine = Engine(torch_engine.bundle, load_networks(folder, "cpu"))
        onnx_difference = check_networks(torch_engine, onnx_engine.networks, histories)
        bundle, index_checks = with_index(onnx_engine, search, advance)
        # The intake is how the bundle takes in items that are added after training.
        intake = write_intake(run, onnx_engine, histories, folder)
        checks = {"onnx_difference": onnx_difference, **index_checks}
        return save_bundle(folder, replace(bundle, intake=intake), checks)
