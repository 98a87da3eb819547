"""Giving a model an earlier model's weights, where the catalogue may have changed in between."""

from collections.abc import Hashable, Mapping

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from torch import Tensor

from retrieval.model.catalogue import Histories
from retrieval.text import Vocabulary
from training.data.dataset import Dataset
from training.models.mip import ItemTower

RowsByName = Mapping[Hashable, int]

_ITEMS_AT_ONCE = 4096


def named_rows(data: Dataset) -> dict[str, RowsByName]:
    """The tables whose rows depend on `data`, by their keys in a state dict.

    Returns:
        For each table, the row of each item, subtopic, topic, word or entity.
    """
    tables = {"items.ids.weight": _rows_by_name(data.catalogue.ids.take())}
    taxonomy = data.catalogue.taxonomy
    if taxonomy is not None:
        # A subtopic is named by the pair of its topic's name and its own.
        subtopics = zip(taxonomy.take(), taxonomy.subtopics.tolist(), strict=True)
        tables["encoder.level.nodes.weight"] = dict(subtopics) if taxonomy.has_subtopics else {}
        tables["weigher.topic.nodes.weight"] = _rows_by_name(taxonomy.topic_names.take())
    if isinstance(data.text, Vocabulary):
        tables["items.words.table.weight"] = dict(data.text.words.items())
        tables["items.entities.table.weight"] = dict(data.text.entities.items())
    return tables


def copy_shared_rows(source: Tensor, source_rows: RowsByName, target: Tensor, target_rows: RowsByName) -> None:
    """Copy from the table `source` into the table `target` each row whose name both have."""
    shared_names = target_rows.keys() & source_rows.keys()
    from_rows = [source_rows[name] for name in shared_names]
    to_rows = [target_rows[name] for name in shared_names]
    target[to_rows] = source[from_rows]


@torch.no_grad()
def start_near_old_items(tower: ItemTower, is_new: np.ndarray, events: Histories) -> None:
    """Set each new item's id vector to the mean, over its users, of the mean vector of their old items.

    Args:
        tower: The item tower, in evaluation mode and with a table of ids, which is changed in place.
        is_new: `[items]`, whether the earlier model lacked the item. Some must be new, and some old.
        events: The events that tie new items to old ones.
    """
    assert tower.ids is not None
    old_items = np.flatnonzero(~is_new)
    new_items = np.flatnonzero(is_new)
    ones = np.ones(len(events.items))
    event_counts = sparse.csr_array((ones, (events.owners(), events.items)), shape=(len(events), len(is_new)))
    # A vector's last column is the item's bias, which is left alone.
    parts = [tower(rows)[:, :-1] for rows in torch.tensor(old_items).split(_ITEMS_AT_ONCE)]
    old_vectors = torch.cat(parts).numpy()  # [old items, dim]
    user_vectors = normalize(event_counts[:, old_items], "l1") @ old_vectors  # [users, dim]
    new_vectors = normalize(event_counts[:, new_items].T, "l1") @ user_vectors  # [new items, dim]
    tower.ids.weight[new_items, :-1] = torch.as_tensor(new_vectors, dtype=torch.float32)


def _rows_by_name(names: list) -> RowsByName:
    return {name: row for row, name in enumerate(names)}
