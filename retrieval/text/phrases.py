"""Which texts read as a heading: the phrases of a title, and the values of an attribute.

Words are compared *folded*, which is in lower case and with each letter in its usual form. Three lists of words say
little of an item: `FILLERS` such as `the`, `AMOUNTS` such as `pack`, and `WEAK` ones such as `green`.
"""

import re
import unicodedata
from functools import cache, lru_cache
from typing import NamedTuple

from retrieval.text.fillers import AMOUNTS, FILLERS, WEAK
from retrieval.text.words import folded, has_digit, spaced_word

_MOST_WORDS = 4  # In one phrase.
_WORDS_READ = 30  # Of one title.
_TITLES_KEPT = 20_000  # In the cache of `phrases_of`.

# A Chinese character.
_HAN = re.compile("[\u3100-\u9fff]")
# The fillers of Japanese and Chinese: one or two hiragana, or a Chinese particle.
_PARTICLE = re.compile("[\u3040-\u309f]{1,2}|[的和与及了]")
_DECADE = re.compile(r"\d{3}0s")
# Four or more letters that stand between blanks.
_PLAIN_WORD = re.compile(r"(?<!\S)[^\W\d_]{4,}(?!\S)")


class Phrases(NamedTuple):
    """The phrases of one title, with its first and last words."""

    spellings: dict[str, str]
    """By its folded text, each phrase as the title spells it."""
    first_word: str
    last_word: str


@lru_cache(_TITLES_KEPT)
def phrases_of(title: str) -> Phrases:
    """The words and the runs of up to four words in a `title` that could head a row.

    A run has no number and no punctuation between its words, and neither end of it is a filler.
    """
    title = unicodedata.normalize("NFKC", title)
    matches = [match for match in _phrase_word().finditer(title) if not has_digit(match[0])][:_WORDS_READ]
    words = [folded(match[0]) for match in matches]
    spellings: dict[str, str] = {}
    for first in range(len(words)):
        for last in range(first, min(first + _MOST_WORDS, len(words))):
            if last > first:
                between = title[matches[last - 1].end() : matches[last].start()]
                if between.strip() not in ("", "&"):
                    break
            if _could_head(words[first : last + 1]):
                spelling = " ".join(title[matches[first].start() : matches[last].end()].split())
                spellings.setdefault(folded(spelling), spelling.lower() if title.isupper() else spelling)
    if not words:
        return Phrases(spellings, "", "")
    return Phrases(spellings, words[0], words[-1])


def is_telling(word: str) -> bool:
    """Whether a folded `word` says what kind of thing an item is."""
    return not (_is_filler(word) or word in AMOUNTS or word in WEAK or has_digit(word))


def is_decade(value: str) -> bool:
    """Whether a `value` is such as `1990s`."""
    return _DECADE.fullmatch(value) is not None


def is_readable(value: str) -> bool:
    """Whether an attribute's `value` means something to a customer, as `Other`, `12 oz` and `B07` do not."""
    value = folded(value)
    if has_digit(value):
        return is_decade(value) or any(map(is_telling, _PLAIN_WORD.findall(value)))
    return any(map(str.isalpha, value)) and not _is_filler(value) and value not in AMOUNTS


@cache
def _phrase_word() -> re.Pattern[str]:
    """A pattern for one word of a phrase.

    That is a word with its hyphens and apostrophes, a run of either Japanese syllabary, or one Chinese character.
    """
    word = spaced_word()
    return re.compile(f"{word}(?:['\u2019&-]{word})*|[\u3040-\u309f]+|[\u30a1-\u30fa\u30fc]+|{_HAN.pattern}")


def _could_head(words: list[str]) -> bool:
    """Whether a run of folded `words` could be a row's heading."""
    if _is_filler(words[0]) or _is_filler(words[-1]):
        return False
    if any(word in AMOUNTS for word in words[:-1]) or (words[-1] in AMOUNTS and words[-1] != "set"):
        return False
    return any(map(is_telling, words))


def _is_filler(word: str) -> bool:
    is_letter = len(word) == 1 and word.islower()
    return is_letter or word in FILLERS or _PARTICLE.fullmatch(word) is not None
