"""Choosing the attributes that a model learns from.

A *field* is one way to read an attribute or the title, and a *trait* is one of a field's values. Each field gets a
verdict. The user's flags come first, then a check for values that may leak the future, and then the evidence of the
validation events, which `trait_evidence.py` weighs.
"""

import re
from collections.abc import Sequence

import numpy as np
from msgspec import structs
from scipy import stats

from retrieval.errors import DataError
from retrieval.model.catalogue import Catalogue
from retrieval.model.traits import Traits
from retrieval.tables.names import listed, plain
from retrieval.text import Field, TraitEncoder, find_fields, number_in
from training.data.splits import Split
from training.fitting.trait_evidence import helpful_fields
from training.settings import Features

# The verdicts, in the words that a fit prints.
USED = "used"
IGNORED = "as asked"
UNHELPFUL = "no gain on validation events"
CHANGING = "may change, or leak the future"
UNSHARED = "too few items share a value"

# The names of attributes whose values change over time, so that today's may tell of the held-out events.
_CHANGING_NAMES = re.compile(
    r"\b(stock|instock|inventory|availab\w+|sales ?rank|rank(ing)?|popular\w*|trending|bestseller|updated|modified)\b"
)
# In a column of text, these are as likely to be a film's certificate or a kind of product.
_CHANGING_NUMBER_NAMES = re.compile(
    r"\b(sales|sold|views|clicks|likes|plays|orders|downloads|votes?|ratings?|reviews?|stars|score|quantity|qty)\b"
)
# A number that follows the items' popularity this closely was probably counted from the events.
_LEAKING_CORRELATION = 0.5


def choose_traits(catalogue: Catalogue, split: Split, wishes: Features) -> tuple[Traits | None, dict[str, str]]:
    """Decide which fields the model learns from, and encode the items by them.

    Args:
        catalogue: The items, with their titles and attributes.
        split: The validation events, on which a field has to help.
        wishes: The attributes that the user has asked for, or asked to ignore.

    Returns:
        The items' traits, or None if no field is kept, and the verdict on each attribute and field by its name.
        A field of words is kept even if the model does not learn from it, to name interests.
    """
    fields = find_fields(catalogue)
    popularity = split.past.popularity(len(catalogue))
    # An attribute that makes no field keeps this first verdict.
    verdicts = dict.fromkeys(catalogue.attributes, UNSHARED)
    verdicts |= _verdicts_before_validation(fields, catalogue, popularity, wishes)

    unproven_codes = {field.name: field.encode(catalogue) for field in fields if verdicts[field.name] == UNHELPFUL}
    for name in helpful_fields(unproven_codes, split):
        verdicts[name] = USED

    kept_fields = []
    for field in fields:
        is_used = verdicts[field.name] == USED
        if is_used or field.form == "words":
            kept_fields.append(structs.replace(field, learned=is_used))
    if not kept_fields:
        return None, verdicts
    encoder = TraitEncoder(kept_fields)
    return Traits.of(encoder, encoder.encode(catalogue), popularity), verdicts


def _verdicts_before_validation(
    fields: Sequence[Field], catalogue: Catalogue, popularity: np.ndarray, wishes: Features
) -> dict[str, str]:
    """A verdict for each field. One that is left to validation is `UNHELPFUL` until it is shown to help."""
    asked_for = _attributes_named(catalogue, wishes.only or ())
    ignored = _attributes_named(catalogue, wishes.ignore)
    verdicts = dict.fromkeys((field.name for field in fields), UNHELPFUL)
    for field in fields:
        if field.attribute in ignored:
            verdicts[field.name] = IGNORED
        elif wishes.only is not None:
            verdicts[field.name] = USED if field.attribute in asked_for else IGNORED
        elif _may_change(field, catalogue, popularity):
            verdicts[field.name] = CHANGING
    return verdicts


def _attributes_named(catalogue: Catalogue, names: Sequence[str]) -> set[str | None]:
    """The attributes that the user means by `names`, as the catalogue spells them. None stands for the title."""
    title_column = plain(catalogue.columns.title or "title")
    attribute_by_name: dict[str, str | None] = {"title": None, title_column: None}
    attribute_by_name |= {plain(attribute): attribute for attribute in catalogue.attributes}
    for name in names:
        if plain(name) not in attribute_by_name:
            choices = listed([*catalogue.attributes, "title"])
            raise DataError(f"{name!r:.40} is no feature. Choose among: {choices}.")
    return {attribute_by_name[plain(name)] for name in names}


def _may_change(field: Field, catalogue: Catalogue, popularity: np.ndarray) -> bool:
    """Whether the field looks like stock, a rank or a count of events, by its name or by its numbers."""
    if field.attribute is None:
        return False
    # `salesRank` and `sales_rank` both become `sales rank`.
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", field.attribute).lower()
    if _CHANGING_NAMES.search(name):
        return True
    numbers = np.array([number_in(text) for text in field.texts(catalogue)], float)
    has_number = ~np.isnan(numbers)
    if not has_number.any() or field.form == "decades":
        return False
    if _CHANGING_NUMBER_NAMES.search(name):
        return True
    return field.form == "ranges" and _follows_popularity(numbers[has_number], popularity[has_number])


def _follows_popularity(numbers: np.ndarray, popularity: np.ndarray) -> bool:
    if np.ptp(popularity) == 0:
        return False
    correlation = stats.spearmanr(numbers, popularity).statistic
    return bool(abs(correlation) > _LEAKING_CORRELATION)
