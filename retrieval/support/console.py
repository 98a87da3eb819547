"""What the commands share: how they print, and how they fail."""

import csv
import inspect
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from retrieval.errors import DataError, PolyrecError
from retrieval.support.progress import Advance

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]

_EXTRAS = dict.fromkeys(["torch", "onnx", "onnxscript", "safetensors", "jinja2", "plotly"], "train") | {"ray": "ray"}
_QUIET_SECONDS = 30
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


def make_app(summary: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=summary, add_completion=False, no_args_is_help=summary is not None, pretty_exceptions_enable=False
    )


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of flags as one argument, so that commands can share them."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    flags = [
        flag.replace(kind=flag.KEYWORD_ONLY)
        for name, parameter in own.items()
        for flag in (inspect.signature(groups[name]).parameters.values() if name in groups else [parameter])
    ]

    @wraps(command)
    def call(**values: Any) -> None:
        made = {name: group(**{f.name: values.pop(f.name) for f in fields(group)}) for name, group in groups.items()}
        command(**made, **values)

    call.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    call.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return call


def run_app(app: typer.Typer) -> None:
    """Run a command. What a user can cause ends in one line and status 1, never in a traceback."""
    try:
        app()
    except PolyrecError as error:
        sys.exit(f"Error: {printable(str(error))}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        sys.exit(f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get(error.name or "")) is None:
            raise
        sys.exit(f"Error: This needs {error.name}. Install Polyrec with its `{extra}` extra: pip install '.[{extra}]'")


def split_list(texts: list[str] | None) -> list[str]:
    """Values between commas, as in a CSV file, so that quotes protect an id with a comma in it."""
    lines = [line for text in texts or [] for line in text.splitlines()]
    try:
        return [cell.strip() for row in csv.reader(lines, skipinitialspace=True) for cell in row if cell.strip()]
    except csv.Error as error:
        raise DataError(f"A list cannot be read: {error}.") from None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """Users' text on one line, with nothing that a terminal would act on."""
    return _CONTROL.sub(" ", text)


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(line: str = "", *, style: str | None = None, stderr: bool = False) -> None:
    console(stderr=stderr).print(printable(line), style=style, soft_wrap=True)


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> None:
    """The first `text_columns` align left, and the figures after them right."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, name in enumerate(header):
        table.add_column(name, justify="left" if place < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)


def progress_bar() -> "Progress":
    """A bar on stderr that shows only in a terminal."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    output = console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=output, transient=True, disable=not output.is_terminal)


@contextmanager
def advancing(description: str) -> Iterator[Advance]:
    """A bar in a terminal. In a log file, a line every half minute."""
    with progress_bar() as bar:
        task, last = bar.add_task(description, total=None), time.monotonic()

        def advance(done: int, total: int) -> None:
            nonlocal last
            bar.update(task, completed=done, total=total)
            if bar.disable and time.monotonic() > last + _QUIET_SECONDS:
                last = time.monotonic()
                say(f"{description}: {done:,} of {total:,}", stderr=True)

        yield advance
