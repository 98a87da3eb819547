"""Answers, for a terminal."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from retrieval.answer import Answer, Interest, Recommendation
from retrieval.console import console, printable, say

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "red")
_HISTORY_SHOWN = 4


def show_answer(answer: Answer, where: str) -> None:
    whom = "this history" if answer.user is None else f"user {answer.user}"
    say(f"{len(answer.items)} items for {whom} ({where})", style="bold")
    for note in answer.notes:
        say(note, style="yellow")
    for number, interest in enumerate(answer.interests):
        say()
        heading = "Popular items" if interest.kind == "popular" else f"Interest {number}"
        say(f"{heading}: weight {interest.weight:.2f}, budget {interest.budget}", style=f"bold {_colour(number)}")
        if interest.history:
            console().print(
                Text(printable(f"  from {_behind(interest)}"), style="dim"), no_wrap=True, overflow="ellipsis"
            )
        show_items([item for item in answer.items if item.interest == number])


def show_items(items: Sequence[Recommendation]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", min_width=4)
    table.add_column(overflow="fold")
    table.add_column(style="dim", overflow="fold")
    table.add_column(style="dim", justify="right")
    for item in items:
        label, code = (item.title, item.item) if item.title else (item.item, "")
        table.add_row(str(item.rank), printable(label), printable(code), f"{item.score:.3f}")
    if items:
        console().print(table)


def _colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def _behind(interest: Interest) -> str:
    names = [title or item for item, title in zip(interest.history, interest.history_titles, strict=True)]
    count = f"{len(names)} items: " if len(names) > _HISTORY_SHOWN else ""
    return count + "; ".join(names[:_HISTORY_SHOWN]) + ("; …" if count else "")
