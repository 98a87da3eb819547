"""Taking in new items, from their text or given vectors, without retraining."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from retrieval.building.indexing import indexed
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
    added: int
    known: int
    """How many of the file's items the bundle had already."""
    notes: list[str]


def add_items(
    folder: Path, file: Rows, vectors: Rows | None, out: Path, encoding: str = "utf-8", advance: Advance = unwatched
) -> Addition:
    """Write the bundle in `folder` to `out`, with the file's new items after its own."""
    bundle = formats.load_bundle(folder, searchable=False)
    intake = _intake(bundle, folder)
    formats.BUNDLE.check_target(out)
    if vectors is not None and intake.features != "given":
        raise DataError(f"{folder} knows items by their text, so --item-vectors has no use. Leave it out.")
    items, features = _read(bundle, file, vectors, encoding)
    fresh = bundle.catalogue.unknown_in(items.catalogue)
    new = items.catalogue.subset(fresh)
    if features is None and intake.features != "traits":
        _check_titles(new, file)
    elif features is not None and features.shape[1] != intake.width:
        source = name_of(file if vectors is None else vectors)
        raise DataError(
            f"{source} has {features.shape[1]} numbers for each item, and the model was fitted on "
            f"{intake.width}. Give vectors of the same kind."
        )
    grown = extended(bundle, folder, new, None if features is None else features[fresh], advance)
    _write(grown, folder, out, advance)
    return Addition(len(new), len(items.catalogue) - len(new), items.notes)


def fold_in(folder: Path, store: str, advance: Advance = unwatched) -> int:
    """Write a bundle anew with the store's items, as queries see them now. Returns how many it has gained."""
    bundle = formats.load_bundle(folder, searchable=False)
    if (live := open_live(bundle, store)) is None:
        return 0
    if fault := Engine(bundle, formats.load_networks(folder, "cpu"), live).snapshot().fault:
        raise StoreError(f"{fault} {folder} is whole, and lacks the store's items.")
    if (grown := live.folded()) is not bundle:
        _write(grown, folder, folder, advance)
    return len(grown.catalogue) - len(bundle.catalogue)


def _write(grown: Bundle, folder: Path, out: Path, advance: Advance) -> None:
    graph = formats.load_graph(folder, "l2", grown.index.vectors.shape[1], len(grown.catalogue))
    exact = Engine(grown, formats.load_networks(folder, "cpu"))
    unit = (breadth := formats.load_breadth(folder)) and breadth.bias_unit
    grown, checks = indexed(exact, "exact" if graph is None else "hnsw", advance, graph, unit or None)
    with formats.BUNDLE.writing(out) as target:
        formats.copy_networks(folder, target)
        if grown.intake is not None:
            formats.save_text_encoder(target, formats.load_text_encoder(folder, grown.intake.features))
        formats.save_bundle(target, grown, checks)


def extended(
    bundle: Bundle, folder: Path, new: Catalogue, features: np.ndarray | None = None, advance: Advance = unwatched
) -> Bundle:
    """The bundle with more items, in memory and without a graph. `features` default to their text's."""
    intake = _intake(bundle, folder)
    if not len(new):
        return replace(bundle, index=ExactIndex(bundle.index.vectors))
    items, fields = Items.of(bundle).with_room(len(new)).with_fields(_fields_of(new))
    described = items.edits.naming.described(fields)
    items = items.described(fields, None if bundle.traits is None else bundle.traits.encoder.encode(described))
    describer = Describer(folder, intake.features, threads=0)
    if intake.features != "given":
        features = describer.features(described, advance)
    assert features is not None
    ids = list(fields)
    vectors = describer.placed(items.bundle, items.rows_of(ids), features)
    return items.with_vectors(ids, vectors, listed=np.ones(len(ids), bool)).settled(ids)


def _fields_of(items: Catalogue) -> dict[str, Row]:
    """Each item as the store would hold it."""
    columns = {name: texts.take() for name, texts in items.attributes.items()}
    fields = {}
    for row, (item, title) in enumerate(zip(items.ids.take(), items.titles.take(), strict=True)):
        attributes = {name: text for name, texts in columns.items() if (text := texts[row])}
        fields[item] = Row(title, attributes, vector=None)
    return fields


def _intake(bundle: Bundle, folder: Path) -> Intake:
    if bundle.intake is None:
        raise DataError(
            f"{folder} knows items only by their learned ids, so it has no way to place a new one. "
            "Fit with --items, --text-model or --item-vectors."
        )
    return bundle.intake


def _read(bundle: Bundle, file: Rows, vectors: Rows | None, encoding: str) -> tuple[ItemsFile, np.ndarray | None]:
    """The file's items, with features for at least the new ones if the bundle takes given vectors."""
    known, topics = bundle.catalogue, bundle.spec.hierarchical
    given = bundle.intake is not None and bundle.intake.features == "given"
    if given and vectors is None:
        if topics:
            raise DataError("HieRec needs each item's topic and its vector. Add --item-vectors FILE.")
        try:
            ids, features = read_vectors(file, encoding, known.columns.item)
        except DataError as error:
            raise DataError(f"{error} If the vectors are in another file, add --item-vectors.") from None
        return ItemsFile(Catalogue(ids, Texts.of([None] * len(ids))), []), features
    items = read_items(file, encoding, known.columns, topics=topics, insist=False)
    naming = Naming(known)
    attributes = {naming.attribute(name) or name: texts for name, texts in items.catalogue.attributes.items()}
    items = replace(items, catalogue=replace(items.catalogue, attributes=attributes))
    if vectors is None:
        return items, None
    fresh = known.unknown_in(items.catalogue)
    ids, table = read_vectors(vectors, encoding, known.columns.item)
    features = np.zeros((len(items.catalogue), table.shape[1]), np.float32)
    features[fresh] = vectors_for(items.catalogue.subset(fresh).ids, ids, table, vectors)
    return items, features


def _check_titles(new: Catalogue, file: Rows) -> None:
    if len(new) and not len(new.titles.data):
        raise DataError(f"The new items in {name_of(file)} have no titles to be known by. Name their column title.")
