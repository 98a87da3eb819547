"""Answers, for a terminal."""

from collections import defaultdict
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from retrieval.answer import Answer, HomePage, Interest, Recommendation, follows_weights
from retrieval.support.console import console, counted, print_table, printable, say

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "red")
_HISTORY_SHOWN = 4
_GROUPS = ("popular", "trending", "repeat")


def show_answer(answer: Answer, where: str) -> None:
    whom = "this history" if answer.user is None else f"user {answer.user}"
    say(f"{counted(len(answer.items), 'item')} for {whom} ({where})", style="bold")
    for note in answer.notes:
        say(note, style="yellow")
    for number, interest in enumerate(answer.interests):
        if interest.budget and (interest.kind in _GROUPS or interest.kind == "interest"):
            say()
            _show_interest(answer, number, interest.name or f"Interest {number}", _colour(number))
    _show_tree(answer)
    idle = [interest.name for interest in answer.interests if interest.kind == "interest" and not interest.budget]
    if idle:
        say()
        say(f"No place in this list: {'; '.join(idle)}", style="dim")
    _show_signals(answer.items)


def show_rows(page: HomePage, where: str) -> None:
    """Each row's heading and items. `where` says where the query ran."""
    whom = f"user {page.user}" if page.user is not None else "a new visitor" if page.fallback else "this history"
    say(f"{counted(len(page.rows), 'row')} for {whom} ({where})", style="bold")
    for note in page.notes:
        say(note, style="yellow")
    for number, row in enumerate(page.rows):
        say()
        say(row.heading, style=f"bold {_colour(number)}")
        show_items(row.items, with_scores=False)
    _show_signals([item for row in page.rows for item in row.items])


def _show_signals(items: Sequence[Recommendation]) -> None:
    """What each signal adds to each item's score, if that was asked for. The JSON has every value and term."""
    if not any(item.signals for item in items):
        return
    say()
    totals = []
    for item in items:
        by_signal: dict[str, float] = defaultdict(float)
        for name, part in item.signals.items():
            by_signal[name.partition(".")[0]] += part.term
        totals.append(by_signal)
    rows = [
        [item.item, f"{item.score:.2f}", *(f"{term:+.2f}" for term in by_signal.values())]
        for item, by_signal in zip(items, totals, strict=True)
    ]
    print_table(["Item", "Score", *totals[0]], rows)


def show_items(items: Sequence[Recommendation], indent: int = 0, with_scores: bool = True) -> None:
    """A line for each item, with its reason and any attributes that were asked for."""
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", min_width=4 + indent)
    table.add_column(overflow="fold")
    table.add_column(style="dim", overflow="fold")
    if with_scores:
        table.add_column(style="dim", justify="right")
    table.add_column(style="dim", no_wrap=True, max_width=console().width * 3 // 7)
    for item in items:
        label, code = (item.title, item.item) if item.title else (item.item, "")
        shown = (printable(f"{name} {text}") if text else "" for name, text in item.attributes.items())
        score = [f"{item.score:.3f}"] if with_scores else []
        table.add_row(str(item.rank), printable(label), printable(code), *score, printable(item.reason), *shown)
    if items:
        console().print(table)


def _show_tree(answer: Answer) -> None:
    """Each topic with its subtopics, heaviest first. Branches that supplied no item are left out."""
    topics: dict[str | None, list[int]] = defaultdict(list)
    for number, interest in enumerate(answer.interests):
        if interest.kind in ("topic", "subtopic"):
            topics[interest.topic].append(number)
    weights = {topic: sum(answer.interests[n].weight for n in numbers) for topic, numbers in topics.items()}
    for place, topic in enumerate(sorted(topics, key=lambda topic: -weights[topic])):
        branches = {n: answer.interests[n] for n in topics[topic]}
        if not (budget := sum(interest.budget for interest in branches.values())):
            continue
        say()
        heading = topic or "No topic"
        if len(branches) == 1:
            _show_interest(answer, topics[topic][0], heading, _colour(place))
            continue
        say(f"{heading}: {_share(answer, weights[topic], budget)}", style=f"bold {_colour(place)}")
        for number, interest in sorted(branches.items(), key=lambda pair: pair[1].kind == "topic"):
            if interest.budget:
                name = "Other subtopics" if interest.kind == "topic" else interest.subtopic or "No subtopic"
                _show_interest(answer, number, name, _colour(place), indent=2)
    for number, interest in enumerate(answer.interests):
        if interest.kind == "user" and interest.budget:
            say()
            _show_interest(answer, number, "Other topics", "default")


def _show_interest(answer: Answer, number: int, heading: str, colour: str, indent: int = 0) -> None:
    interest, margin = answer.interests[number], " " * indent
    style = colour if indent else f"bold {colour}"
    say(f"{margin}{heading}: {_share(answer, interest.weight, interest.budget)}", style=style)
    if interest.history:
        behind = Text(printable(f"{margin}  from {_behind(interest)}"), style="dim")
        console().print(behind, no_wrap=True, overflow="ellipsis")
    show_items([item for item in answer.items if item.interest == number], indent)


def _share(answer: Answer, weight: float, budget: int) -> str:
    return f"weight {weight:.2f}, budget {budget}" if follows_weights(answer) else f"budget {budget}"


def _colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def _behind(interest: Interest) -> str:
    names = [title or item for item, title in zip(interest.history, interest.history_titles, strict=True)]
    count = f"{len(names)} items: " if len(names) > _HISTORY_SHOWN else ""
    return count + "; ".join(names[:_HISTORY_SHOWN]) + ("; …" if count else "")
