"""Items as numbered traits: an attribute's value, a range of a number, a decade, or a word of the title.

A *cell* is one item's text for an attribute, and a *label* is a trait's text. A `Field` turns the cells of one
attribute, or the titles, into traits.
"""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar, Literal

import numpy as np
from msgspec import Struct

from retrieval.model.catalogue import Catalogue, Texts, is_missing
from retrieval.model.catalogue.written_numbers import parse_number
from retrieval.support.progress import Advance, unwatched
from retrieval.text.words import words_of

Form = Literal["values", "flag", "ranges", "decades", "words"]
"""How a field reads a cell: as a value or a list of them, a yes or no, a number, a year, or a title's words."""

_MOST_TRAITS = 20_000  # Of one field.
_RANGES = 8  # The most that an attribute's numbers are split into.
# By form, the most traits that an item has from one field. For the other forms it is one.
_MOST_SLOTS = {"values": 8, "words": 12}
# A trait that fewer items have is an id by another name, and one that more of them have sets nothing apart.
_FEWEST_ITEMS = 2
_FEWEST_ITEMS_FOR_A_WORD = 5
_LARGEST_SHARE = 0.9
# A year that ends a title, as in `Heat (1995)`, and a cell such as `1995`, `1990s`, `1995.0` or `1995-12-15`.
_TITLE_YEAR = re.compile(r"\((1[89]\d\d|20\d\d)\)\s*$")
_YEAR = re.compile(r"(1[89]\d\d|20\d\d)(s|\.0+|-\d\d-\d\d.*)?")
# In a column of such a name, a number is a label and no amount.
_CODE = re.compile(
    r"(^|[\W_])(ids?|code|key)$|[a-z](Id|ID)$|categor|brand|genre|tag(s|$)|type$|department|aisle|group$"
)
_TRUE = {"true", "yes", "y", "t", "1", "1.0"}
_FALSE = {"false", "no", "n", "f", "0", "0.0"}
_NO_TAGS = "(no genres listed)"  # MovieLens's mark of a missing value.


class Field(Struct, frozen=True):
    """How one attribute, or the title, becomes traits. An item has at most `slots` of them."""

    attribute: str | None
    """The attribute's name, or None for the title."""
    form: Form
    labels: list[str] = []
    """Each trait as people read it."""
    slots: int = 1
    separator: str = ""
    """The mark that parts a list of values in a cell. It is empty if the cells hold no lists."""
    edges: list[float] = []
    """Where each range but the first begins."""
    learned: bool = True
    """Whether the model learns from the field's traits. It does not from words that only name interests."""

    @property
    def name(self) -> str:
        """What people call the field: its attribute, `title words` or `title year`."""
        return self.attribute or ("title words" if self.form == "words" else "title year")

    def texts(self, catalogue: Catalogue) -> list[str | None]:
        """Return the text that this field reads for each of the `catalogue`'s items."""
        return catalogue.titles.take() if self.attribute is None else catalogue.attribute(self.attribute)

    def column(self, catalogue: Catalogue) -> Texts | None:
        """Return the `catalogue`'s column for this field, or None after a refit without the items file."""
        return catalogue.titles if self.attribute is None else catalogue.attributes.get(self.attribute)

    def value_in(self, label: str) -> str:
        """What one of its labels says of the attribute: `under 5` for `price under 5`, and `true` for a flag."""
        if self.form == "flag":
            return "true"
        value = label.removeprefix(f"{self.name} ")
        return value if self.form == "ranges" or number_in(value) is not None else label

    def read(self, text: str | None) -> list[str]:
        """Return the labels of the traits in one cell's `text`, whether or not they are known."""
        text = _present(text)
        if not text:
            return []
        if self.form == "words":
            return words_of(text)
        if self.form == "decades":
            year = _TITLE_YEAR.search(text) if self.attribute is None else _YEAR.fullmatch(text)
            return [f"{year[1][:3]}0s"] if year else []
        if self.form == "flag":
            return [self.name] if text.lower() in _TRUE else []
        if self.form == "ranges":
            number = number_in(text)
            return [] if number is None else [self.labels[bisect_right(self.edges, number)]]
        return self._read_values(text)

    def _read_values(self, text: str) -> list[str]:
        """Return a label for each value of a list. A bare number says little, so it follows the attribute's name."""
        labels = []
        # A catalogue parts lists by bars, though an earlier run may have learned its traits from another separator.
        for piece in text.replace(self.separator or "|", "|").split("|"):
            value = _present(piece.strip("[] \"'"))
            if not value:
                continue
            if value[0].isdigit() and number_in(value) is not None:
                value = f"{self.name} {value.removesuffix('.0')}"
            labels.append(value)
        return labels

    def encode(self, catalogue: Catalogue) -> np.ndarray:
        """Return `[items, slots]`: the places in `labels` of each item's traits, counted from 1. Padding is 0."""
        numbers = {label.casefold(): number for number, label in enumerate(self.labels, 1)}
        texts = self.texts(catalogue)
        distinct = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        places = [distinct[text] for text in texts]
        table = np.zeros((len(distinct), self.slots), np.int32)
        for row, text in enumerate(distinct):
            labels = dict.fromkeys(label.casefold() for label in self.read(text))
            known = [numbers[label] for label in labels if label in numbers]
            table[row, : len(known)] = known[: self.slots]
        return table[places]


class TraitEncoder(Struct, frozen=True):
    """Turns items into the numbers of their traits, which count from 1, field after field. Padding is 0."""

    kind: ClassVar[Literal["traits"]] = "traits"
    fields: list[Field]

    @property
    def sizes(self) -> list[int]:
        """How many traits each field has."""
        return [len(field.labels) for field in self.fields]

    def encode(self, catalogue: Catalogue, advance: Advance = unwatched) -> np.ndarray:
        """Return each item's traits, `[items, slots]` as int32. Traits that training never met are left out."""
        parts = [field.encode(catalogue) for field in self.fields]
        advance(len(catalogue), len(catalogue))
        starts = np.cumsum([0, *self.sizes[:-1]]).tolist()
        return np.hstack([np.where(part > 0, part + start, part) for part, start in zip(parts, starts, strict=True)])


def find_fields(catalogue: Catalogue) -> list[Field]:
    """Choose the `catalogue`'s fields: its attributes, the year that ends a title, and the title's words.

    One is left out unless some of the items, and not nearly all, share a trait of it.
    """
    titles = catalogue.titles.take()
    fields = [_attribute_field(name, texts.take()) for name, texts in catalogue.attributes.items()]
    has_decades = any(field is not None and field.form == "decades" for field in fields)
    if not has_decades:
        fields.append(_counted(Field(None, "decades"), titles))
    fields.append(_counted(Field(None, "words"), titles))
    return [field for field in fields if field is not None]


def number_in(text: str | None) -> float | None:
    """The number in a `text` such as `1,299.00`, `12,50 €` or `007`. In doubt, its point is the decimal mark."""
    text = (text or "").strip()
    written = parse_number(re.sub(r"^0+(?=[0-9])", "", text))
    if written is None:
        return None
    number = float(written.plain or written.readings["."])
    return number if math.isfinite(number) else None


def _present(text: str | None) -> str:
    """A cell's `text` without its outer blanks. It is empty if the cell only marks a missing value."""
    text = (text or "").strip()
    return "" if is_missing(text) or text == _NO_TAGS else text


def _attribute_field(name: str, texts: Sequence[str | None]) -> Field | None:
    """Return the field for an attribute with these `texts`, in the form that suits them. None if it has no traits."""
    cells = list(filter(None, map(_present, texts)))
    values = set(cells)
    if {value.lower() for value in values} <= _TRUE | _FALSE:
        return _counted(Field(name, "flag"), texts)
    if not _CODE.search(name.lower()) and not _CODE.search(name):
        if _mostly([_YEAR.fullmatch(value) is not None for value in values]):
            return _counted(Field(name, "decades"), texts)
        if len(values) > _RANGES and _mostly([number_in(value) is not None for value in values]):
            return _ranges(name, [number for number in map(number_in, cells) if number is not None])
    return _counted(Field(name, "values", separator=_separator(cells)), texts)


def _separator(cells: Sequence[str]) -> str:
    """The mark that parts the lists in these `cells`, or an empty text if they hold no lists.

    A bar always parts a list. The other marks may be part of a name, unless many of the cells have them.
    """
    if any("|" in cell for cell in cells):
        return "|"
    # Many is more than a fifth of the cells.
    common = [mark for mark in ";>," if sum(mark in cell for cell in cells) > len(cells) / 5]
    if common == [","]:  # `Smith, John` is one name, since neither half stands alone in another cell.
        distinct = set(cells)
        parts = [part.strip("[] \"'") for cell in distinct if "," in cell for part in cell.split(",")]
        # The comma parts lists only if more than half of the parts are also whole cells.
        if 2 * sum(part in distinct for part in parts) <= len(parts):
            return ""
    return common[0] if common else ""


def _mostly(truths: list[bool]) -> bool:
    """Whether nearly all the `truths` hold, so that a few cells such as `on request` do not make numbers text."""
    return sum(truths) >= 0.9 * len(truths)


def _ranges(name: str, numbers: list[float]) -> Field | None:
    """A field that splits an attribute's `numbers` into ranges at their quantiles. None if there would be only one."""
    edges = np.unique(np.quantile(numbers, np.arange(1, _RANGES) / _RANGES, method="lower"))
    edges = edges[edges > min(numbers)]
    if not len(edges):
        return None
    marks = [f"{edge:,.12g}" for edge in edges]
    spans = [f"under {marks[0]}", *(f"{low} to {high}" for low, high in pairwise(marks)), f"from {marks[-1]}"]
    return Field(name, "ranges", [f"{name} {span}" for span in spans], edges=edges.tolist())


def _counted(field: Field, texts: Sequence[str | None]) -> Field | None:
    """Return the `field` with the traits that enough of the `texts` have, and not nearly all. None if there are none.

    Each trait has the spelling that came first.
    """
    item_counts = Counter[str]()
    spellings: dict[str, str] = {}
    most_in_a_cell = 1
    for text, count in Counter(texts).items():
        cell_labels = {label.casefold(): label for label in field.read(text)}
        for key, label in cell_labels.items():
            item_counts[key] += count
            spellings.setdefault(key, label)
        most_in_a_cell = max(most_in_a_cell, len(cell_labels))

    fewest = _FEWEST_ITEMS_FOR_A_WORD if field.form == "words" else _FEWEST_ITEMS
    most = _LARGEST_SHARE * len(texts)
    labels = [spellings[key] for key, count in item_counts.most_common(_MOST_TRAITS) if fewest <= count <= most]
    if not labels:
        return None
    slots = min(most_in_a_cell, _MOST_SLOTS.get(field.form, 1), len(labels))
    return Field(field.attribute, field.form, labels, slots=slots, separator=field.separator)
