"""Printing tables as the manual shows them."""

from collections.abc import Iterable, Sequence


def print_markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table, with an empty line after it."""
    print(_line(header))
    print("|" + "---|" * len(header))
    for row in rows:
        print(_line(row))
    print()


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
