"""Numbers as people write them: with a currency, with their thousands parted, or with a decimal comma."""

import re
from collections.abc import Collection
from typing import NamedTuple

from retrieval.errors import DataError

# A leading zero makes a code, such as 007.
PLAIN_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")

# Currencies: their codes, and then the words for them.
_CODES = (
    "AED ARS AUD BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY KRW MXN MYR NGN NOK NZD "
    "PEN PHP PKR PLN RMB RON RUB SAR SEK SGD THB TL TRY TWD UAH USD VND ZAR"
)
_WORDS = "kr Kr zł Kč Ft lei Lei Rs Rp RM Fr руб грн лв Euro euros? 円 元 원"  # noqa: RUF001
# What may stand beside a number: a currency's sign after up to three capitals, as in `US$`, or `%`, a code or a word.
_UNIT = rf"(?:[A-Z]{{0,3}} ?[$¢£¥\u0e3f\u20a0-\u20c0\uffe5]|%|(?:{'|'.join(f'{_CODES} {_WORDS}'.split())})\.?)"
_SAME_UNITS = {"$": "USD", "US$": "USD", "€": "EUR", "Euro": "EUR", "£": "GBP", "₹": "INR", "Rs": "INR"}
_MINUS = r"[-\u2212\u2013]"
_WRITTEN = re.compile(
    rf"(?:(?P<minus>{_MINUS})|\+)?\s*(?P<before>{_UNIT})?\s*(?P<inner_minus>{_MINUS})?"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,'\u2019\s]*[0-9])?)(?:[.,]{_MINUS}+)?"  # `12,-` is a whole price.
    rf"\s*(?P<after>{_UNIT})?(?P<last_minus>-)?"
)
# The two decimal marks. Whichever is not the decimal mark of a number may part its thousands.
_MARKS = (".", ",")
# Japanese and Chinese keyboards type a wide form of each ASCII character.
_FROM_FULL_WIDTH = {0xFEE0 + code: code for code in range(0x21, 0x7F)}


class WrittenNumber(NamedTuple):
    """What a cell such as `1.299,00 €` can mean."""

    unit: str
    """A currency, `%` or nothing."""
    readings: dict[str, str]
    """The plain number, for each decimal mark that the text can have been written with."""

    @property
    def plain(self) -> str | None:
        """The number, unless that depends on the decimal mark, as it does for `1,299`."""
        numbers = set(self.readings.values())
        return numbers.pop() if len(numbers) == 1 else None


class AmbiguousNumbers(DataError):
    """A column does not show what a cell such as `example` means."""

    def __init__(self, example: str) -> None:
        mark = "point" if re.search(r"\d\.\d", example) else "comma"
        super().__init__(
            f"{example!r:.40}, whose {mark} may be decimal or part the thousands. "
            "Write plain numbers, such as 1234 or 1.5."
        )
        self.example = example


def parse_number(text: str) -> WrittenNumber | None:
    """The ways to read a `text` such as `$1,299.00`, `12,50 €` or `(5.00)`. None if it is no number."""
    text = text.strip().translate(_FROM_FULL_WIDTH)
    is_bracketed = text.startswith("(") and text.endswith(")")  # This is how accounts show a minus.
    parts = _WRITTEN.fullmatch(text[1:-1] if is_bracketed else text)
    if parts is None:
        return WrittenNumber("", dict.fromkeys(_MARKS, text)) if PLAIN_NUMBER.fullmatch(text) else None
    unit = (parts["before"] or parts["after"] or "").replace(" ", "").rstrip(".")
    if (is_bracketed or parts["last_minus"]) and not unit and re.fullmatch(r"\d{4}", parts["digits"]):
        return None  # `(1995)` and `1995-` are years.
    is_negative = is_bracketed or parts["minus"] or parts["inner_minus"] or parts["last_minus"]
    readings = {}
    for mark in _MARKS:
        number = _read_digits(parts["digits"], mark)
        if number is not None:
            readings[mark] = f"-{number}" if is_negative else number
    return WrittenNumber(_SAME_UNITS.get(unit, unit), readings) if readings else None


def plain_numbers(numbers: dict[str, WrittenNumber], *, points_may_group: bool) -> dict[str, str]:
    """The plain form of each of a column's `numbers`, by its text. Raises `AmbiguousNumbers` rather than guess.

    `points_may_group` says that the table comes from where a point may part the thousands. Spreadsheets there save
    with semicolons.
    """
    doubtful = [text for text, number in numbers.items() if number.plain is None]
    mark = "."
    if doubtful:
        mark = _decimal_mark(numbers.values(), example=min(doubtful), points_may_group=points_may_group)
    return {text: number.plain or number.readings[mark] for text, number in numbers.items()}


def _read_digits(digits: str, mark: str) -> str | None:
    """The plain number, if the digits are well formed with this decimal mark."""
    whole, has_mark, fraction = digits.partition(mark)
    if has_mark and not fraction.isdecimal():
        return None
    # The whole part is bare digits, or digits in threes with one separator throughout. India parts all but the last
    # three digits in twos.
    if not re.fullmatch(r"0?|[1-9]\d*|[1-9]\d{0,2}(\D)(\d{3}\1)*\d{3}|[1-9]\d?(,\d\d)+,\d{3}", whole):
        return None
    whole = re.sub(r"\D", "", whole) or "0"
    return f"{whole}.{fraction}" if has_mark else whole


def _decimal_mark(numbers: Collection[WrittenNumber], example: str, points_may_group: bool) -> str:
    """Choose the decimal mark of a column of `numbers`, or raise `AmbiguousNumbers`.

    Some of them, such as the `example`, have one separator before their last three digits, which may be either a
    decimal mark or a mark of thousands.
    """
    # A number that can be read in only one way, such as 1.5, proves its mark.
    proven = {mark for number in numbers if len(number.readings) == 1 for mark in number.readings}
    if len(proven) == 1:
        return proven.pop()
    doubtful = [number for number in numbers if number.plain is None]
    # A doubtful number has a fraction only when it is read with its own separator as the decimal mark.
    separators = {mark for number in doubtful for mark in _MARKS if "." in number.readings[mark]}
    if proven or len(separators) > 1:
        raise AmbiguousNumbers(example)

    separator = separators.pop()
    other_mark = "," if separator == "." else "."
    unit = doubtful[0].unit
    if separator == "." and unit in ("", "%") and not points_may_group:
        return "."
    # Money has two decimals. Only fuel has three, after the mark that is usual with its currency.
    usual_mark = "," if unit in ("EUR", "BRL", "R$") else "."
    if unit not in ("", "%") and separator != usual_mark:
        return other_mark

    # Otherwise the sizes of the numbers that are not in doubt may decide it.
    plain_sizes = [abs(float(number.plain)) for number in numbers if number.plain is not None]
    if plain_sizes and max(plain_sizes) < 1000:
        # A format with three decimals would have written 999 as 999,000, and one without would drop a last zero.
        has_last_zero = any(number.readings[separator].endswith("0") for number in doubtful)
        if max(plain_sizes) >= 100 or (separator == "," and has_last_zero and len(plain_sizes) > 1):
            return other_mark
    elif plain_sizes and separator == ".":
        return "."
    raise AmbiguousNumbers(example)
