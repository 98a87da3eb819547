"""Running a command in this process, as its console script would."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def attempt(command, *arguments):
    out, err, status = io.StringIO(), io.StringIO(), 0
    main = entry_points(group="console_scripts")[command].load()
    with patch.object(sys, "argv", [command, *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    if isinstance(status, str):
        return Result(1, out.getvalue(), err.getvalue() + status)
    return Result(status, out.getvalue(), err.getvalue())


def run(command, *arguments):
    result = attempt(command, *arguments)
    assert result.status == 0, result.err
    return result


def refusal(command, *arguments):
    """The one line that a failing command ends with."""
    result = attempt(command, *arguments)
    assert result.status == 1, result
    line = result.err.splitlines()[-1]
    assert line.startswith("Error: "), result.err
    return line


def program(name):
    return Path(sys.executable).with_name(name)
