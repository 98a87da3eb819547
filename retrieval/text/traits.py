"""Items as numbered traits: an attribute's value, a range of a number, a decade, or a word of the title."""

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

_MOST_TRAITS, _RANGES = 20_000, 8
_MOST_SLOTS = {"values": 8, "words": 12}
# A trait that fewer items have is an id by another name, and one that more of them have sets nothing apart.
_FEWEST_ITEMS, _LARGEST_SHARE = {"words": 5}, 0.9
_TITLE_YEAR = re.compile(r"\((1[89]\d\d|20\d\d)\)\s*$")
_YEAR = re.compile(r"(1[89]\d\d|20\d\d)(s|\.0+|-\d\d-\d\d.*)?")
# In a column of such a name, a number is a label and no amount.
_CODE = re.compile(
    r"(^|[\W_])(ids?|code|key)$|[a-z](Id|ID)$|categor|brand|genre|tag(s|$)|type$|department|aisle|group$"
)
_TRUE, _FALSE = {"true", "yes", "y", "t", "1", "1.0"}, {"false", "no", "n", "f", "0", "0.0"}
_NO_TAGS = "(no genres listed)"


class Field(Struct, frozen=True):
    """How one attribute, or the title, becomes traits. An item has at most `slots` of them."""

    attribute: str | None
    """None for the title."""
    form: Form
    labels: list[str] = []
    """Each trait as people read it."""
    slots: int = 1
    separator: str = ""
    edges: list[float] = []
    """Where each range but the first begins."""
    learned: bool = True
    """False for words that only name interests."""

    @property
    def name(self) -> str:
        return self.attribute or ("title words" if self.form == "words" else "title year")

    def texts(self, catalogue: Catalogue) -> list[str | None]:
        return catalogue.titles.take() if self.attribute is None else catalogue.attribute(self.attribute)

    def column(self, catalogue: Catalogue) -> Texts | None:
        """Its cells. A refit without the items file keeps the traits, and its `catalogue` has no such column."""
        return catalogue.titles if self.attribute is None else catalogue.attributes.get(self.attribute)

    def value_in(self, label: str) -> str:
        """What one of its labels says of the attribute: `under 5` for `price under 5`, and `true` for a flag."""
        if self.form == "flag":
            return "true"
        value = label.removeprefix(f"{self.name} ")
        return value if self.form == "ranges" or number_in(value) is not None else label

    def read(self, text: str | None) -> list[str]:
        """The labels of a cell's traits, whether or not they are known."""
        if not (text := _present(text)):
            return []
        if self.form == "words":
            return words_of(text)
        if self.form == "decades":
            year = _TITLE_YEAR.search(text) if self.attribute is None else _YEAR.fullmatch(text)
            return [f"{year[1][:3]}0s"] if year else []
        if self.form == "flag":
            return [self.name] if text.lower() in _TRUE else []
        if self.form == "ranges":
            return [] if (number := number_in(text)) is None else [self.labels[bisect_right(self.edges, number)]]
        # A catalogue parts lists by bars, though an earlier run may have learned its traits from another separator.
        pieces = text.replace(self.separator or "|", "|").split("|")
        parts = (_present(piece.strip("[] \"'")) for piece in pieces)
        return [
            f"{self.name} {part.removesuffix('.0')}" if part[0].isdigit() and number_in(part) is not None else part
            for part in parts
            if part
        ]

    def encode(self, catalogue: Catalogue) -> np.ndarray:
        """`[items, slots]`: places in `labels`, counted from 1. Padding is 0."""
        numbers = {label.casefold(): number for number, label in enumerate(self.labels, 1)}
        distinct: dict[str | None, int] = {}
        places = [distinct.setdefault(text, len(distinct)) for text in self.texts(catalogue)]
        table = np.zeros((len(distinct), self.slots), np.int32)
        for row, text in enumerate(distinct):
            known = list(filter(None, dict.fromkeys(numbers.get(label.casefold()) for label in self.read(text))))
            table[row, : len(known)] = known[: self.slots]
        return table[places]


class TraitEncoder(Struct, frozen=True):
    """Traits are numbered from 1, field after field. Padding is 0."""

    kind: ClassVar[Literal["traits"]] = "traits"
    fields: list[Field]

    @property
    def sizes(self) -> list[int]:
        return [len(field.labels) for field in self.fields]

    def encode(self, catalogue: Catalogue, advance: Advance = unwatched) -> np.ndarray:
        """`[items, slots]`, as int32. Traits that training never met are left out."""
        parts = [field.encode(catalogue) for field in self.fields]
        advance(len(catalogue), len(catalogue))
        starts = np.cumsum([0, *self.sizes[:-1]]).tolist()
        return np.hstack([np.where(part > 0, part + start, part) for part, start in zip(parts, starts, strict=True)])


def find_fields(catalogue: Catalogue) -> list[Field]:
    """Of the attributes, the year that ends a title and the title's words, those that some items share."""
    titles = catalogue.titles.take()
    found = [_attribute_field(name, texts.take()) for name, texts in catalogue.attributes.items()]
    if not any(field and field.form == "decades" for field in found):
        found.append(_counted(Field(None, "decades"), titles))
    return list(filter(None, [*found, _counted(Field(None, "words"), titles)]))


def number_in(text: str | None) -> float | None:
    """The number in a `text` such as `1,299.00`, `12,50 €` or `007`. In doubt, its point is the decimal mark."""
    text = (text or "").strip()
    written = parse_number(re.sub(r"^0+(?=[0-9])", "", text))
    if written is None:
        return None
    number = float(written.plain or written.readings["."])
    return number if math.isfinite(number) else None


def _present(text: str | None) -> str:
    text = (text or "").strip()
    return "" if is_missing(text) or text == _NO_TAGS else text


def _attribute_field(name: str, texts: Sequence[str | None]) -> Field | None:
    given = list(filter(None, map(_present, texts)))
    values = set(given)
    if {value.lower() for value in values} <= _TRUE | _FALSE:
        return _counted(Field(name, "flag"), texts)
    if not _CODE.search(name.lower()) and not _CODE.search(name):
        if _mostly([_YEAR.fullmatch(value) is not None for value in values]):
            return _counted(Field(name, "decades"), texts)
        if len(values) > _RANGES and _mostly([number_in(value) is not None for value in values]):
            return _ranges(name, [number for number in map(number_in, given) if number is not None])
    return _counted(Field(name, "values", separator=_separator(given)), texts)


def _separator(cells: Sequence[str]) -> str:
    """A bar always parts a list. The other marks may be part of a name, unless many of the cells have them."""
    if any("|" in cell for cell in cells):
        return "|"
    common = [mark for mark in ";>," if sum(mark in cell for cell in cells) > len(cells) / 5]
    if common == [","]:  # `Smith, John` is one name, since neither half stands alone in another cell.
        distinct = set(cells)
        parts = [part.strip("[] \"'") for cell in distinct if "," in cell for part in cell.split(",")]
        if 2 * sum(part in distinct for part in parts) <= len(parts):
            return ""
    return common[0] if common else ""


def _mostly(truths: list[bool]) -> bool:
    """A few cells such as `on request` do not make a column of numbers one of text."""
    return sum(truths) >= 0.9 * len(truths)


def _ranges(name: str, numbers: list[float]) -> Field | None:
    edges = np.unique(np.quantile(numbers, np.arange(1, _RANGES) / _RANGES, method="lower"))
    if not len(edges := edges[edges > min(numbers)]):
        return None
    marks = [f"{edge:,.12g}" for edge in edges]
    spans = [f"under {marks[0]}", *(f"{low} to {high}" for low, high in pairwise(marks)), f"from {marks[-1]}"]
    return Field(name, "ranges", [f"{name} {span}" for span in spans], edges=edges.tolist())


def _counted(field: Field, texts: Sequence[str | None]) -> Field | None:
    """The field with the traits that are worth a number, each in the spelling that came first."""
    counts, spellings, longest = Counter[str](), dict[str, str](), 1
    for text, count in Counter(texts).items():
        own = {label.casefold(): label for label in field.read(text)}
        for key, label in own.items():
            counts[key] += count
            spellings.setdefault(key, label)
        longest = max(longest, len(own))
    fewest, most = _FEWEST_ITEMS.get(field.form, 2), _LARGEST_SHARE * len(texts)
    labels = [spellings[key] for key, count in counts.most_common(_MOST_TRAITS) if fewest <= count <= most]
    slots = min(longest, _MOST_SLOTS.get(field.form, 1), len(labels))
    return Field(field.attribute, field.form, labels, slots, field.separator) if labels else None
