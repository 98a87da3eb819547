"""The items, and the users' events on them, as flat arrays. An item's row is its number everywhere else."""

from retrieval.catalogue.attributes import Attributes
from retrieval.catalogue.columns import MISSING_WORDS, NEVER_A_VALUE, Ids, ItemSet, Lists, Texts, is_missing
from retrieval.catalogue.edits import EditedTexts, GrownIds
from retrieval.catalogue.events import (
    MAX_EVENT_TYPES,
    REJECTIONS,
    UNTYPED,
    EventTypes,
    Histories,
    type_code,
    type_codes,
)
from retrieval.catalogue.items import ENTITY_ATTRIBUTE, Branch, Catalogue, ItemColumns, Taxonomy

__all__ = [
    "ENTITY_ATTRIBUTE", "MAX_EVENT_TYPES", "MISSING_WORDS", "NEVER_A_VALUE", "REJECTIONS", "UNTYPED", "Attributes",
    "Branch", "Catalogue", "EditedTexts", "EventTypes", "GrownIds", "Histories", "Ids", "ItemColumns", "ItemSet",
    "Lists", "Taxonomy", "Texts", "is_missing", "type_code", "type_codes",
]  # fmt: skip
