"""Tables for a notebook. Users' text stays text in them."""

from collections.abc import Iterable, Sequence
from html import escape


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "") -> str:
    # Jupyter would take what stands between two dollar signs for a formula.
    def cells(tag: str, row: Sequence[object]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align: left">{escape(str(own))}</{tag}>' for own in row) + "</tr>"

    body = "".join(cells("td", row) for row in rows)
    table = f"<table><thead>{cells('th', header)}</thead><tbody>{body}</tbody></table>"
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(caption)}</p>{table}</div>'
