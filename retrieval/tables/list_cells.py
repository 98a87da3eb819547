"""Lists within a cell, however they are written. A catalogue keeps them all as `a|b`.

A list in brackets shows what it is. For a bare one, such as `Action, Drama`, the column must show that its commas join
values, since `Smith, John` is one name. It does so when the same values turn up alone, first and after others.

Such values are called *free*. A column's *style* is `BRACKETS`, or the name of its separator in `_SEPARATORS`. A
column's *plain* name has no case, spaces or punctuation. In the functions below, `lists` has the values of each cell,
and `joined` comes from the cells that have several. The shares that they are compared with are rules of thumb.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from retrieval.tables.names import plain

BRACKETS = "brackets"
# Each way to part a list's values, by the name that a catalogue remembers it by, in the order in which they are tried.
_SEPARATORS = {
    "bars": r"\|",
    "lines": r"\n",
    # Not the semicolon that ends an HTML entity. The escapes here and below are Chinese and Japanese punctuation.
    "semicolons": r"(?<!&amp)(?<!&quot)(?<!&#\d\d)[;\uff1b]",
    # Not the comma before an ending such as `Jr.` or `Inc.`
    "commas": r"[,\u3001\uff0c](?! ?(?:Jr|Sr|I{2,3}|Inc|Ltd|LLC|Co|Ph\.?D|The)\.?\s*(?:,|$))",
    "tight commas": r",(?! )",
    # A middle dot or a bullet.
    "dots": r"[\u00b7\u2022]",
    "slashes": r"/",
    "signs": r" [-+&] ",
    "spaces": r"\s+",
}
# These separators are often part of one value, such as `AC/DC` or `Home & Garden`.
_COMMON_IN_NAMES = ("slashes", "signs")

# A list as JSON, Python, NumPy, PostgreSQL or R writes it.
_BRACKETED = re.compile(r"""(?:array\()?\[.*\](?:, dtype=.*\))?|\{.*\}|c?\(\s*(?:["']|\d+,(?!\d{3})).*\)""", re.DOTALL)
# Text in double or single quotes. An apostrophe before a letter does not end it.
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.|'(?=\w))*'"""
# One value of a list in brackets, the start of an object, and the field that names an object.
_ELEMENT = re.compile(rf"""{_QUOTED}|[^,\[\]{{}}\s][^,\[\]{{}}]*""")
_OBJECT = re.compile(rf"\{{\s*(?:{_QUOTED})\s*:")
_NAME_FIELD = re.compile(rf"""["'](?:name|label|title)["']:\s*({_QUOTED}|[^,}}]+)""")
# How Python prints one of NumPy's or pandas' values within a list: `np.int64(5)` or `Timestamp('…', tz='UTC')`.
_WRAPPED = re.compile(r"\b(?:np\.\w+|numpy\.\w+|Timestamp)\(('[^']*'|[^,)]*)[^)]*\)")

# The next four are patterns for the plain name of a column. They match one that holds lists by its nature, a plural
# other than `notes` and its like, a column of people, and one in which digits between commas are a list.
_ALWAYS_LISTS = re.compile(r".*(genres?|tags|keywords|labels|list)|tag")
_PLURAL = re.compile(r"(?!.*(note|comment|detail|remark|instruction|serie|dimension)s$).*[^sui]s|cast|crew|starring")
_PEOPLE = re.compile(r"author|artist|actor|cast$|crew|star(s|ring)|director|writer|creator|editor|narrator|composer")
_NUMBERED = re.compile(r".*(ids|codes|sizes|skus|tags|genres|categories|list)")
# A person's name with the surname first, such as `Smith, John`.
_INVERTED_NAME = re.compile(r"(?:(?:[a-z]+ )*[^\s,]+, [^,]+|[^,]+, [^\s,]+(?: ?\w\.)*)")
_SAMPLED_CELLS = 5000
# Parts with more words than this, on average, are prose.
_MOST_WORDS = 4


def is_bracketed(cell: str) -> bool:
    """Whether a `cell` is a list in brackets. An object, such as `{"a": 1}`, is not."""
    return bool(_BRACKETED.fullmatch(cell)) and not _OBJECT.match(cell)


def holds_objects(cell: str) -> bool:
    """Whether a `cell` is a list of objects."""
    return is_bracketed(cell) and bool(_OBJECT.match(cell.lstrip("[ \n")))


def names_a_list(column: str) -> bool:
    """Whether the name of a `column` says that digits between commas are a list, and no number."""
    return bool(_NUMBERED.fullmatch(plain(column))) or column.endswith("_seq")


def values_in(cell: str, style: str) -> list[str]:
    """The values of a `cell`, in a column whose lists have this `style`. An empty one keeps its place."""
    if style == BRACKETS:
        return _bracketed_values(cell) if is_bracketed(cell) else [cell]
    if style == "commas" and re.match(rf"(?:.*,\s*)?(?:{_QUOTED})\s*(?:,|$)", cell):
        return _bracketed_values(f"[{cell}]")
    return [value.strip() for value in re.split(_SEPARATORS[style], cell)]


def with_bars(cell: str, column: str, style: str, known_values: Collection[str] = ()) -> str:
    """A `cell` of a `column` whose lists have this `style`, as `a|b`.

    `known_values` are those that the column shows to be values of their own, and so no halves of a name.
    """
    if "|" in cell and style != BRACKETS:
        return cell
    values = values_in(cell, style)
    if style == "commas":
        is_phrase = any(value.startswith("& ") for value in values)  # As in `Folk, World, & Country`.
        is_name = _PEOPLE.search(plain(column)) and _INVERTED_NAME.fullmatch(cell)
        if is_phrase or (is_name and not any(value in known_values for value in values)):
            return cell
    return "|".join(filter(None, values))


def find_style(column: str, cells: Sequence[str]) -> str | None:
    """How a `column` with these distinct `cells` writes its lists, if it has any: `BRACKETS` or a separator's name."""
    cells = cells[:_SAMPLED_CELLS]
    bracketed = [cell for cell in cells if is_bracketed(cell)]
    are_most_bracketed = 2 * len(bracketed) > len(cells)
    has_quoted_list = any(re.match(r"""\w*[\[{(]["'].*["'],""", cell) for cell in bracketed)
    if are_most_bracketed or has_quoted_list:
        return BRACKETS
    for style, separator in _SEPARATORS.items():
        # Tight commas, those without a space after them, are tried only as a case of commas.
        if style == "tight commas" or not any(re.search(separator, cell) for cell in cells):
            continue
        if style == "bars" or _joins_values(column, cells, style):
            return "tight commas" if style == "commas" and _spaced_commas_are_text(cells) else style
    return None


def free_values(lists: Iterable[Sequence[str]]) -> set[str]:
    """The values that turn up in more than one kind of place among these `lists`: alone, first, or after another."""
    places: dict[str, Counter[str]] = defaultdict(Counter)
    for values in lists:
        first_place = "first" if len(values) > 1 else "alone"
        for number, value in enumerate(values):
            place = "later" if number else first_place
            places[value][place] += 1
    free = set()
    for value, counts in places.items():
        # Among many people, even John is someone's surname, so a rare place does not count.
        # A value is spread if over a tenth of its occurrences are outside its commonest place.
        is_spread = max(counts.values()) < 0.9 * counts.total()
        if is_spread or ("alone" in counts and len(counts) > 1):
            free.add(value)
    return free


def free_share(lists: Sequence[Sequence[str]]) -> float:
    """Of the values in those `lists` that have several, the share that are `free_values`."""
    free = free_values(lists)
    joined = [value for values in lists if len(values) > 1 for value in values]
    return sum(value in free for value in joined) / max(len(joined), 1)


def share_alone(lists: Sequence[Sequence[str]]) -> float:
    """Of the values in those `lists` that have several, the share that are also a list by themselves."""
    alone = {values[0] for values in lists if len(values) == 1}
    joined = [value for values in lists if len(values) > 1 for value in values]
    return sum(value in alone for value in joined) / max(len(joined), 1)


def _bracketed_values(cell: str) -> list[str]:
    """The values of a list in brackets. Lists within it are flattened, and objects stand for their names."""
    if holds_objects(cell):
        return [_unquoted(name) for name in _NAME_FIELD.findall(cell)] or [cell]
    text = _WRAPPED.sub(r"\1", cell)
    text = re.sub(r"^array\(|, dtype=.*\)$", "", text)
    text = re.sub(r"^c?\((.*)\)$", r"[\1]", text, flags=re.DOTALL)
    if re.fullmatch(r"\[[-+\d.e\s]*\]", text):  # NumPy writes no commas.
        return text[1:-1].split()
    return [_unquoted(element) for element in _ELEMENT.findall(text)]


def _unquoted(element: str) -> str:
    element = element.strip()
    if element in ("NULL", "null", "None", "nan", "NaT"):
        return ""
    if not re.fullmatch(_QUOTED, element):
        return element
    with suppress(ValueError):
        return json.loads(element).strip()
    return re.sub(r"\\(.)", r"\1", element[1:-1]).strip()


def _joins_values(column: str, cells: Sequence[str], style: str) -> bool:
    """Whether the separator of this style parts values in these cells, and is no part of them."""
    lists = [list(filter(None, values_in(cell, style))) for cell in cells]
    joined = [values for values in lists if len(values) > 1]
    values = [value for values in joined for value in values]
    if not joined or sum(len(value.split()) for value in values) > _MOST_WORDS * len(values):
        return False
    if column.endswith(":token_seq") and style in ("commas", "spaces"):  # RecBole's mark of a list.
        return style == "spaces" or 2 * len(joined) > len(lists)
    has_words = 2 * sum(bool(re.search(r"[^\W\d]", value)) for value in values) > len(values)
    if not has_words:  # They may be dates, fractions or coordinates.
        return names_a_list(column) and style not in _COMMON_IN_NAMES
    if style == "spaces":
        return _words_are_values(plain(column), lists)
    # `Paris, France` is no list, yet beside `France` half of its parts are `free_values`. Such cells all have the same
    # number of parts, so a higher share is asked of a column in which that number never varies.
    lengths_vary = len(set(map(len, joined))) > 1
    if free_share(lists) > (0.5 if lengths_vary else 0.6):
        return True
    return _name_shows_lists(plain(column), lists, style)


def _words_are_values(name: str, lists: Sequence[Sequence[str]]) -> bool:
    """Whether spaces part the values of lists in the column `name`. `lists` has the words of each cell.

    Spaces are in most names, such as `Science Fiction`, so this takes strong evidence.
    """
    joined = [values for values in lists if len(values) > 1]
    if all(value.startswith("#") for values in joined for value in values):
        return True
    lengths = set(map(len, joined))
    if _is_plural(name):
        return len(joined) >= 3 and free_share(lists) > (0.6 if len(lengths) > 2 else 0.8)
    return len(lengths) > 1 and len(joined) >= 3 and share_alone(lists) > 0.8


def _name_shows_lists(name: str, lists: Sequence[Sequence[str]], style: str) -> bool:
    """Whether a column's `name`, with the shape of its cells, suggests that they are lists in this `style`.

    It decides for a column whose values hardly recur, and so show little.
    """
    joined = [values for values in lists if len(values) > 1]
    if _PEOPLE.search(name):
        # The lists in which every value has several words, like `John Smith` and unlike a half of `Smith, John`.
        whole_names = [values for values in joined if all(re.search(r"\S \S*\w\w", value) for value in values)]
        return style == "semicolons" or 2 * len(whole_names) > len(joined)
    if style in _COMMON_IN_NAMES:
        return False
    if style == "commas":
        lengths_vary = len(set(map(len, joined))) > 1
        return bool(_ALWAYS_LISTS.fullmatch(name)) or (_is_plural(name) and (lengths_vary or free_share(lists) > 0.3))
    # Under any other name, over a fifth of the cells must have several values, and line ends never count.
    return _is_plural(name) or (style != "lines" and 5 * len(joined) > len(lists))


def _is_plural(name: str) -> bool:
    return bool(_PLURAL.fullmatch(name) or _ALWAYS_LISTS.fullmatch(name))


def _spaced_commas_are_text(cells: Sequence[str]) -> bool:
    """Whether only the commas without a space part values, as in `Clothing, Shoes & Jewelry,Women,Tops`."""
    tight = [cell for cell in cells if re.search(r",\S", cell)]
    after_spaces = [value.strip() for cell in cells for value in re.findall(r", ([^,]+)", cell)]
    # Most of the cells that have a comma must have a tight one.
    if not after_spaces or 2 * len(tight) <= sum("," in cell for cell in cells):
        return False
    # And most of what follows a comma and a space must never be a value by itself.
    elsewhere = {value for cell in cells for value in values_in(cell, "tight commas")}
    return 2 * sum(value in elsewhere for value in after_spaces) < len(after_spaces)
