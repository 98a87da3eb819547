"""The words of a title, in any script."""

import re
import unicodedata
from functools import cache

from retrieval.text.fillers import COMMONEST

UNSPACED = "\u3040-\u9fff"
"""Chinese and Japanese put no spaces between words, so each of their characters counts as one."""

# Persian and the scripts of India put these inside words, to shape their letters.
_JOINERS = "\u200c\u200d"
# Combining marks are looked for up to this code point. Variation selectors, which follow emoji, do not count as any.
_LAST_MARK = 0x1EFFF
_SELECTORS = range(0xFE00, 0xFE10)


def folded(text: str) -> str:
    """The one spelling in which titles are compared: in lower case, and with each letter in its usual form."""
    return unicodedata.normalize("NFKC", text).lower()


def words_of(text: str) -> list[str]:
    """The distinct words of `text`, folded, in their order.

    It leaves out the commonest words of English, single letters of an alphabet, and anything that has a digit.
    """
    words = dict.fromkeys(_word().findall(folded(text)))
    return [word for word in words if _is_telling(word)]


def has_digit(text: str) -> bool:
    """Whether `text` has a digit of any script."""
    return any(map(str.isdigit, text))


@cache
def spaced_word() -> str:
    """A pattern for one word of a script that puts spaces between its words.

    Python's `\\w` does not match combining marks, such as the vowels of Hindi, so these are listed.
    """
    characters = (chr(code) for code in range(_LAST_MARK + 1) if code not in _SELECTORS)
    marks = "".join(character for character in characters if unicodedata.category(character).startswith("M"))
    letter = rf"[^\W_{UNSPACED}]"
    return rf"{letter}+(?:(?=[^\x00-\x7f])[{marks}{_JOINERS}]+{letter}*)*"


@cache
def _word() -> re.Pattern[str]:
    return re.compile(f"{spaced_word()}|[{UNSPACED}]")


def _is_telling(word: str) -> bool:
    if len(word) == 1 and word.islower():
        return False
    return word not in COMMONEST and (word.isalpha() or not has_digit(word))
