"""Bytes on disk: the names of files, the versions of formats, and the migrations between them."""

from retrieval.model.formats.bundles import (
    BUNDLE,
    Contents,
    copy_networks,
    load_breadth,
    load_bundle,
    load_graph,
    load_networks,
    network_file,
    save_bundle,
    save_graph,
)
from retrieval.model.formats.folders import MANIFEST, FolderFormat
from retrieval.model.formats.migrations import plan_of_format_1, run_of_format_2
from retrieval.model.formats.parts import (
    load_arrays,
    load_catalogue,
    load_event_types,
    load_histories,
    load_ids,
    load_signals,
    load_text_encoder,
    load_traits,
    save_arrays,
    save_parts,
    save_text_encoder,
)

__all__ = [
    "BUNDLE", "MANIFEST", "Contents", "FolderFormat", "copy_networks", "load_arrays", "load_breadth", "load_bundle",
    "load_catalogue", "load_event_types", "load_graph", "load_histories", "load_ids", "load_networks", "load_signals",
    "load_text_encoder", "load_traits", "network_file", "plan_of_format_1", "run_of_format_2", "save_arrays",
    "save_bundle", "save_graph", "save_parts", "save_text_encoder",
]  # fmt: skip
