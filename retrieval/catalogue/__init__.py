"""The items, and the users' events on them, as flat arrays. An item's row is its number everywhere else."""

from retrieval.catalogue.attributes import Attributes
from retrieval.catalogue.columns import MISSING_WORDS, NEVER_A_VALUE, Ids, Lists, Texts, is_missing
from retrieval.catalogue.edits import EditedTexts, GrownIds
from retrieval.catalogue.event_types import MAX_EVENT_TYPES, REJECTIONS, UNTYPED, EventTypes
from retrieval.catalogue.events import Histories, Purchases, StoreRead
from retrieval.catalogue.item_sets import ItemSet
from retrieval.catalogue.items import ENTITY_ATTRIBUTE, Branch, Catalogue, ItemColumns, Taxonomy

__all__ = [
    "ENTITY_ATTRIBUTE", "MAX_EVENT_TYPES", "MISSING_WORDS", "NEVER_A_VALUE", "REJECTIONS", "UNTYPED", "Attributes",
    "Branch", "Catalogue", "EditedTexts", "EventTypes", "GrownIds", "Histories", "Ids", "ItemColumns", "ItemSet",
    "Lists", "Purchases", "StoreRead", "Taxonomy", "Texts", "is_missing",
]  # fmt: skip
