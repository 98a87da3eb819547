"""Printing answers in a terminal."""

from collections import defaultdict
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from retrieval.answer import Answer, Audience, HomePage, Interest, Recommendation, follows_weights
from retrieval.support.console import console, counted, print_table, printable, say

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "red")
# How many items of the history are named under an interest.
_HISTORY_SHOWN = 4
# Interests of these kinds stand side by side. HieRec's other kinds make a tree.
_FLAT_KINDS = ("interest", "popular", "trending", "repeat")


def show_answer(answer: Answer, where: str) -> None:
    """Print each interest of an `answer` with its items. `where` says where the query ran."""
    whom = "this history" if answer.user is None else f"user {answer.user}"
    say(f"{counted(len(answer.items), 'item')} for {whom} ({where})", style="bold")
    for note in answer.notes:
        say(note, style="yellow")
    for number, interest in enumerate(answer.interests):
        if interest.kind in _FLAT_KINDS and interest.budget:
            say()
            _show_interest(answer, number, interest.name or f"Interest {number}", _colour(number))
    _show_tree(answer)
    without_items = [
        interest.name for interest in answer.interests if interest.kind == "interest" and not interest.budget
    ]
    if without_items:
        say()
        say(f"No place in this list: {'; '.join(without_items)}", style="dim")
    _show_signals(answer.items)


def show_rows(page: HomePage, where: str) -> None:
    """Print each row of a `page` under its heading. `where` says where the query ran."""
    if page.user is not None:
        whom = f"user {page.user}"
    elif page.fallback:
        whom = "a new visitor"
    else:
        whom = "this history"
    say(f"{counted(len(page.rows), 'row')} for {whom} ({where})", style="bold")
    for note in page.notes:
        say(note, style="yellow")
    for number, row in enumerate(page.rows):
        say()
        say(row.heading, style=f"bold {_colour(number)}")
        show_items(row.items, with_scores=False)
    _show_signals([item for row in page.rows for item in row.items])


def show_audience(audience: Audience, k: int) -> None:
    """Print the users of an `audience`, and a note if they are fewer than the `k` that were asked for."""
    rows = [[member.user, f"{member.score:.3f}"] for member in audience.users]
    print_table(["User", "Score"], rows)
    if len(rows) < k:
        say(f"Only {len(rows):,} users are eligible.", style="dim")


def show_items(items: Sequence[Recommendation], indent: int = 0, with_scores: bool = True) -> None:
    """Print a line for each item, with its reason and any attributes that were asked for.

    Args:
        items: The items, in the order to print them.
        indent: How many blanks stand before each line.
        with_scores: Whether there is a column of scores.
    """
    if not items:
        return
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", min_width=4 + indent)  # The rank.
    table.add_column(overflow="fold")  # The title, or else the id.
    table.add_column(style="dim", overflow="fold")  # The id of an item that has a title.
    if with_scores:
        table.add_column(style="dim", justify="right")
    table.add_column(style="dim", no_wrap=True, max_width=console().width * 3 // 7)  # The reason.
    for item in items:
        cells = _cells(item, with_scores)
        table.add_row(*map(printable, cells))
    console().print(table)


def _cells(item: Recommendation, with_score: bool) -> list[str]:
    cells = [str(item.rank)]
    if item.title:
        cells += [item.title, item.item]
    else:
        cells += [item.item, ""]
    if with_score:
        cells.append(f"{item.score:.3f}")
    cells.append(item.reason)
    for name, value in item.attributes.items():
        cells.append(f"{name} {value}" if value else "")
    return cells


def _show_signals(items: Sequence[Recommendation]) -> None:
    """Print what each signal adds to each item's score, if that was asked for."""
    if not any(item.signals for item in items):
        return
    signal_names = list(_terms_by_signal(items[0]))
    rows = []
    for item in items:
        terms = [f"{term:+.2f}" for term in _terms_by_signal(item).values()]
        rows.append([item.item, f"{item.score:.2f}", *terms])
    say()
    print_table(["Item", "Score", *signal_names], rows)


def _terms_by_signal(item: Recommendation) -> dict[str, float]:
    """Add up the parts of each signal, such as `followers.recent`. The JSON has them one by one."""
    terms: dict[str, float] = defaultdict(float)
    for part_name, part in item.signals.items():
        signal, _, _ = part_name.partition(".")
        terms[signal] += part.term
    return terms


def _show_tree(answer: Answer) -> None:
    """Print HieRec's topics, heaviest first, and then the items from outside them.

    A topic's *branches* are its interests: one for each of its subtopics in the history, and one for the rest of it.
    """
    branches_by_topic: dict[str | None, dict[int, Interest]] = defaultdict(dict)
    for number, interest in enumerate(answer.interests):
        if interest.kind in ("topic", "subtopic"):
            branches_by_topic[interest.topic][number] = interest
    topics = sorted(branches_by_topic, key=lambda topic: -_total_weight(branches_by_topic[topic]))
    for position, topic in enumerate(topics):
        _show_topic(answer, topic or "No topic", branches_by_topic[topic], _colour(position))
    for number, interest in enumerate(answer.interests):
        # The root of the tree supplies the items of topics that the history lacks.
        if interest.kind == "user" and interest.budget:
            say()
            _show_interest(answer, number, "Other topics", "default")


def _show_topic(answer: Answer, heading: str, branches: dict[int, Interest], colour: str) -> None:
    """Print a topic with those of its `branches` that supplied items. They are keyed by their numbers in `answer`."""
    budget = sum(branch.budget for branch in branches.values())
    if not budget:
        return
    say()
    if len(branches) == 1:
        (number,) = branches
        _show_interest(answer, number, heading, colour)
        return
    say(f"{heading}: {_share(answer, _total_weight(branches), budget)}", style=f"bold {colour}")
    for number, branch in branches.items():
        if branch.kind == "subtopic" and branch.budget:
            _show_interest(answer, number, branch.subtopic or "No subtopic", colour, indent=2)
    for number, branch in branches.items():
        if branch.kind == "topic" and branch.budget:
            _show_interest(answer, number, "Other subtopics", colour, indent=2)


def _total_weight(branches: dict[int, Interest]) -> float:
    return sum(branch.weight for branch in branches.values())


def _show_interest(answer: Answer, number: int, heading: str, colour: str, indent: int = 0) -> None:
    """Print the interest that has this `number` in `answer`: its heading, the history behind it, and its items."""
    interest = answer.interests[number]
    margin = " " * indent
    style = colour if indent else f"bold {colour}"
    say(f"{margin}{heading}: {_share(answer, interest.weight, interest.budget)}", style=style)
    if interest.history:
        line = printable(f"{margin}  from {_history_summary(interest)}")
        console().print(Text(line, style="dim"), no_wrap=True, overflow="ellipsis")
    show_items([item for item in answer.items if item.interest == number], indent)


def _share(answer: Answer, weight: float, budget: int) -> str:
    """Return the `budget` in words, and the `weight` too if the list was split by the weights."""
    if follows_weights(answer):
        return f"weight {weight:.2f}, budget {budget}"
    return f"budget {budget}"


def _colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def _history_summary(interest: Interest) -> str:
    names = [title or item for item, title in zip(interest.history, interest.history_titles, strict=True)]
    first_names = "; ".join(names[:_HISTORY_SHOWN])
    if len(names) <= _HISTORY_SHOWN:
        return first_names
    return f"{len(names)} items: {first_names}; …"
