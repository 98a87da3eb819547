"""Taking in new items, from their text or given vectors, without retraining.

A bundle's `Intake` says how it takes them in, and its `features` what the model reads of an item: its `traits`, its
title as `words` or through a model of `sentences`, or a vector that the user has `given`. The bundle's *item network*
turns those features into the item's vector.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from retrieval.building.indexing import Method, with_index
from retrieval.engine import Engine
from retrieval.errors import DataError, StoreError
from retrieval.index import ExactIndex
from retrieval.live import Naming, open_live
from retrieval.live.items import Items
from retrieval.live.naming import Row
from retrieval.model import formats
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Catalogue, Texts
from retrieval.model.item_network import Describer
from retrieval.model.spec import Intake
from retrieval.support.progress import Advance, unwatched
from retrieval.tables import Rows, name_of
from retrieval.tables.items import ItemsFile, read_items
from retrieval.tables.vectors import read_vectors, vectors_for


@dataclass(frozen=True)
class Addition:
    """What `add_items` has done."""

    added: int
    """How many of the file's items were new."""
    known: int
    """How many of the file's items the bundle had already."""
    notes: list[str]
    """What the user should know of how the file was read."""


def add_items(
    folder: Path, file: Rows, vectors: Rows | None, out: Path, encoding: str = "utf-8", advance: Advance = unwatched
) -> Addition:
    """Write a bundle again, with the new items of a table after those that it has.

    Args:
        folder: The bundle's folder.
        file: The table of items.
        vectors: A table of their vectors, for a model that was fitted on such vectors. They may be in `file` instead.
        out: Where to write the new bundle, which may be `folder`.
        encoding: The encoding of text files.
        advance: It is called as the items are encoded and indexed.
    """
    bundle = formats.load_bundle(folder, searchable=False)
    intake = _intake(bundle, folder)
    formats.BUNDLE.check_target(out)
    if vectors is not None and intake.features != "given":
        raise DataError(f"{folder} knows items by their text, so --item-vectors has no use. Leave it out.")
    items, features = _read(bundle, file, vectors, encoding)
    new_rows = bundle.catalogue.unknown_in(items.catalogue)
    new_items = items.catalogue.subset(new_rows)
    new_features = None
    if features is not None:
        _check_width(features, intake, source=file if vectors is None else vectors)
        new_features = features[new_rows]
    elif intake.features != "traits":
        _check_titles(new_items, file)
    grown = extended(bundle, folder, new_items, new_features, advance)
    _write(grown, folder, out, advance)
    return Addition(added=len(new_items), known=len(items.catalogue) - len(new_items), notes=items.notes)


def fold_in(folder: Path, store: str, advance: Advance = unwatched) -> int:
    """Write the bundle in `folder` again with a `store`'s items, as queries see them now. Returns how many are new."""
    bundle = formats.load_bundle(folder, searchable=False)
    live = open_live(bundle, store)
    if live is None:
        return 0
    engine = Engine(bundle, formats.load_networks(folder, "cpu"), live)
    fault = engine.snapshot().fault  # Taking a snapshot reads the store.
    if fault:
        raise StoreError(f"{fault} {folder} is whole, and lacks the store's items.")
    grown = live.folded()  # The bundle with the store's items in it, or the same object if there are none.
    if grown is not bundle:
        _write(grown, folder, folder, advance)
    return len(grown.catalogue) - len(bundle.catalogue)


def _write(grown: Bundle, folder: Path, out: Path, advance: Advance) -> None:
    """Write the `grown` bundle to `out`, with the networks of the bundle in `folder`.

    If that bundle has a graph, the new items are added to the graph.
    """
    # A graph is extended by distance (`l2`), though it is searched by inner product.
    graph = formats.load_graph(folder, "l2", dim=grown.index.vectors.shape[1], room=len(grown.catalogue))
    method: Method = "exact" if graph is None else "hnsw"
    exact = Engine(grown, formats.load_networks(folder, "cpu"))
    breadth = formats.load_breadth(folder)
    bias_unit = None if breadth is None else breadth.bias_unit
    grown, checks = with_index(exact, method, advance, graph, bias_unit)
    with formats.BUNDLE.writing(out) as target:
        formats.copy_networks(folder, target)
        if grown.intake is not None:
            formats.save_text_encoder(target, formats.load_text_encoder(folder, grown.intake.features))
        formats.save_bundle(target, grown, checks)


def extended(
    bundle: Bundle, folder: Path, new: Catalogue, features: np.ndarray | None = None, advance: Advance = unwatched
) -> Bundle:
    """Return a bundle with more items, in memory and without a graph.

    Args:
        bundle: The bundle to add to, which is not changed.
        folder: Its folder, which holds its item network.
        new: The items to add.
        features: Their vectors `[items, width]`, for a model that was fitted on such vectors. Otherwise their text and
            attributes are encoded.
        advance: It is called as the items are encoded.
    """
    intake = _intake(bundle, folder)
    if not len(new):
        return replace(bundle, index=ExactIndex(bundle.index.vectors))
    # The items are added as the store's would be: first their rows and texts, then their topics and traits, and last
    # their vectors.
    items, fields = Items.of(bundle).with_room(len(new)).with_fields(_fields_of(new))
    described = items.edits.naming.described(fields)  # A catalogue of the new items alone.
    trait_codes = None if bundle.traits is None else bundle.traits.encoder.encode(described)
    items = items.described(fields, trait_codes)
    describer = Describer(folder, intake.features, threads=0)
    if intake.features != "given":
        features = describer.features(described, advance)
    assert features is not None
    ids = list(fields)
    # These are the vectors to index, with the lift of new items in their bias.
    vectors = describer.placed(items.bundle, items.rows_of(ids), features)
    items = items.with_vectors(ids, vectors, listed=np.ones(len(ids), bool))
    return items.settled(ids)  # As a bundle with arrays of its own.


def _fields_of(items: Catalogue) -> dict[str, Row]:
    """By id, each item's title and attributes as the store would hold them."""
    columns = {name: texts.take() for name, texts in items.attributes.items()}
    fields = {}
    for row, (item, title) in enumerate(zip(items.ids.take(), items.titles.take(), strict=True)):
        attributes = {}
        for name, texts in columns.items():
            text = texts[row]
            if text:
                attributes[name] = text
        fields[item] = Row(title, attributes, vector=None)
    return fields


def _intake(bundle: Bundle, folder: Path) -> Intake:
    """Return how the `bundle` takes in new items, or raise an error that names its `folder` if it cannot."""
    if bundle.intake is None:
        raise DataError(
            f"{folder} knows items only by their learned ids, so it has no way to place a new one. "
            "Fit with --items, --text-model or --item-vectors."
        )
    return bundle.intake


def _read(bundle: Bundle, file: Rows, vectors: Rows | None, encoding: str) -> tuple[ItemsFile, np.ndarray | None]:
    """Read the file's items. If the bundle takes vectors, also return those, for at least the new items."""
    known = bundle.catalogue
    takes_vectors = bundle.intake is not None and bundle.intake.features == "given"
    if takes_vectors and vectors is None:
        return _read_vectors_as_items(bundle, file, encoding)
    # The columns are looked for under the names that the fit's file had, and may be missing.
    items = read_items(file, encoding, known.columns, topics=bundle.spec.hierarchical, insist=False)
    # A column whose name differs only in its spelling from an attribute of the bundle becomes that attribute.
    naming = Naming(known)
    attributes = {naming.attribute(name) or name: texts for name, texts in items.catalogue.attributes.items()}
    items = replace(items, catalogue=replace(items.catalogue, attributes=attributes))
    if vectors is None:
        return items, None
    new_rows = known.unknown_in(items.catalogue)
    new_ids = items.catalogue.subset(new_rows).ids
    ids, table = read_vectors(vectors, encoding, known.columns.item)
    features = np.zeros((len(items.catalogue), table.shape[1]), np.float32)
    features[new_rows] = vectors_for(new_ids, ids, table, source=vectors)
    return items, features


def _read_vectors_as_items(bundle: Bundle, file: Rows, encoding: str) -> tuple[ItemsFile, np.ndarray]:
    """Read a `file` that holds only ids and vectors, as items without titles or attributes."""
    if bundle.spec.hierarchical:
        raise DataError("HieRec needs each item's topic and its vector. Add --item-vectors FILE.")
    try:
        ids, features = read_vectors(file, encoding, bundle.catalogue.columns.item)
    except DataError as error:
        raise DataError(f"{error} If the vectors are in another file, add --item-vectors.") from None
    no_titles = Texts.of([None] * len(ids))
    return ItemsFile(Catalogue(ids, no_titles), notes=[]), features


def _check_width(features: np.ndarray, intake: Intake, source: Rows) -> None:
    if features.shape[1] != intake.width:
        raise DataError(
            f"{name_of(source)} has {features.shape[1]} numbers for each item, and the model was fitted on "
            f"{intake.width}. Give vectors of the same kind."
        )


def _check_titles(new: Catalogue, file: Rows) -> None:
    has_titles = len(new.titles.data) > 0
    if len(new) and not has_titles:
        raise DataError(f"The new items in {name_of(file)} have no titles to be known by. Name their column title.")
