"""Tables for a notebook. Users' text stays text in them."""

from collections.abc import Iterable, Sequence
from html import escape


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "") -> str:
    """Return the HTML of `rows` under a `header`, with a `caption` above them."""
    head = _html_row("th", header)
    body = "".join(_html_row("td", row) for row in rows)
    table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    # Jupyter would take what stands between two dollar signs for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(caption)}</p>{table}</div>'


def _html_row(tag: str, values: Sequence[object]) -> str:
    cells = "".join(f'<{tag} style="text-align: left">{escape(str(value))}</{tag}>' for value in values)
    return f"<tr>{cells}</tr>"
