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

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, for a program to read.")]

# The extra that installs each optional module.
_EXTRAS = {
    "torch": "train",
    "onnx": "train",
    "onnxscript": "train",
    "safetensors": "train",
    "jinja2": "train",
    "plotly": "train",
    "ray": "ray",
}
# Where there is no terminal, a line of progress is printed this often.
_QUIET_SECONDS = 30
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


def make_app(summary: str | None = None) -> typer.Typer:
    """Return a Typer app. One with a `summary` has subcommands, and prints its help when it is given none."""
    return typer.Typer(
        help=summary, add_completion=False, no_args_is_help=summary is not None, pretty_exceptions_enable=False
    )


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Let a `command` take a dataclass of flags as one argument, so that commands can share them.

    Typer reads a command's flags from its signature, and knows no groups. So the returned function shows it a
    parameter for each field of each dataclass, and gathers their values again before it calls the command.
    """
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)
    flags = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]

    @wraps(command)
    def call(**values: Any) -> None:
        gathered = {}
        for name, group in groups.items():
            group_values = {field.name: values.pop(field.name) for field in fields(group)}
            gathered[name] = group(**group_values)
        command(**gathered, **values)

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
        # The reader, such as `head`, has had enough. Python's last flush of stdout must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        message = f"Error: {error.strerror or error}"
        if error.filename:
            message += f": {error.filename}"
        sys.exit(message)
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(error.name or "")
        if extra is None:
            raise
        sys.exit(f"Error: This needs {error.name}. Install Polyrec with its `{extra}` extra: pip install '.[{extra}]'")


def split_list(texts: list[str] | None) -> list[str]:
    """Split a repeated flag's `texts` at commas. As in a CSV file, quotes protect an id with a comma in it."""
    values = []
    lines = [line for text in texts or [] for line in text.splitlines()]
    try:
        for row in csv.reader(lines, skipinitialspace=True):
            values += [cell.strip() for cell in row]
    except csv.Error as error:
        raise DataError(f"A list cannot be read: {error}.") from None
    return [value for value in values if value]


def counted(count: int, noun: str) -> str:
    """Return a `count` with its `noun`, as in `1 item` or `1,200 items`."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def printable(text: str) -> str:
    """Users' text on one line, with nothing that a terminal would act on."""
    return _CONTROL.sub(" ", text)


def console(*, stderr: bool = False) -> "Console":
    """Return a Rich console on stdout or `stderr`, which prints text as it is, and reads no markup in it."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(line: str = "", *, style: str | None = None, stderr: bool = False) -> None:
    """Print one `line` in a Rich `style`, to stdout or `stderr`. It is made `printable`, and is not wrapped."""
    console(stderr=stderr).print(printable(line), style=style, soft_wrap=True)


def print_json(value: object) -> None:
    """Print any `value` that msgspec can encode, as indented JSON."""
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> None:
    """Print `rows` under a `header`. The first `text_columns` align left, and the figures after them right."""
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
    """Yield a function that shows progress: as a bar in a terminal, and in a log file as a line every half minute."""
    with progress_bar() as bar:
        task = bar.add_task(description, total=None)
        last_line_time = time.monotonic()

        def advance(done: int, total: int) -> None:
            nonlocal last_line_time
            bar.update(task, completed=done, total=total)
            if bar.disable and time.monotonic() > last_line_time + _QUIET_SECONDS:
                last_line_time = time.monotonic()
                say(f"{description}: {done:,} of {total:,}", stderr=True)

        yield advance
