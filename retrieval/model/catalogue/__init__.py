"""The items, and the users' events on them, as flat arrays. An item's row is its number everywhere else."""

from retrieval.model.catalogue.attributes import Attributes
from retrieval.model.catalogue.columns import MISSING_WORDS, NEVER_A_VALUE, Ids, Lists, Texts, is_missing
from retrieval.model.catalogue.edits import EditedTexts, GrownIds
from retrieval.model.catalogue.event_types import MAX_EVENT_TYPES, REJECTIONS, UNTYPED, EventTypes
from retrieval.model.catalogue.events import Guests, Histories, Purchases, StoreRead
from retrieval.model.catalogue.item_sets import ItemSet
from retrieval.model.catalogue.items import ENTITY_ATTRIBUTE, Branch, Catalogue, ItemColumns, Taxonomy

__all__ = [
    "ENTITY_ATTRIBUTE", "MAX_EVENT_TYPES", "MISSING_WORDS", "NEVER_A_VALUE", "REJECTIONS", "UNTYPED", "Attributes",
    "Branch", "Catalogue", "EditedTexts", "EventTypes", "GrownIds", "Guests", "Histories", "Ids", "ItemColumns",
    "ItemSet", "Lists", "Purchases", "StoreRead", "Taxonomy", "Texts", "is_missing",
]  # fmt: skip
