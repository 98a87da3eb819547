"""The `console` blocks of the tutorial and of the page on HTTP: running their commands, and writing in their output.

After a change to what a command prints, bring both pages up to date with: python -m tests.transcripts
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tests.servers import free_ports

DOCS = Path(__file__).parent.parent / "docs"
# The second goes on with the service that the first has started.
PAGES = [DOCS / "tutorial.md", DOCS / "http.md"]
WIDTH = 100
_BLOCK = re.compile(r"^```console\n(.*?)^```", re.DOTALL | re.MULTILINE)
_STEP = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_SCRIPT = re.compile(r'^```py title="(.*?)"\n(.*?)^```', re.DOTALL | re.MULTILINE)


class Step(NamedTuple):
    command: str
    output: str


def steps_in(text):
    return [Step(*step) for block in _BLOCK.findall(text) for step in _STEP.findall(block)]


class Shell(ExitStack):
    """Runs commands in a folder as a reader would, but that the service gets a free port in place of 8080."""

    def __init__(self, folder, programs=Path(sys.executable).parent):
        super().__init__()
        self.folder = folder
        self.port = str(free_ports(1)[0])
        self.variables = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "COLUMNS": str(WIDTH)}
        for name, script in _SCRIPT.findall(PAGES[0].read_text()):
            (folder / name).write_text(script)

    def run(self, command):
        """What the command prints, with JSON wrapped as the pages show it."""
        if command.startswith("export "):
            name, _, value = command.removeprefix("export ").partition("=")
            self.variables[name] = self._output(f"printf %s {value}")
            return ""
        if command.endswith("serve &"):
            self._serve(command.removesuffix("&"))
            return ""
        output = self._output(command.replace("8080", self.port))
        if output.startswith("{"):
            return wrapped(json.loads(output)) + "\n"
        return "".join(line.rstrip() + "\n" for line in output.splitlines())

    def _output(self, command):
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=self.folder,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, (command, done.stdout)
        return done.stdout

    def _serve(self, command):
        arguments = ["bash", "-c", f"exec {command} --port {self.port}"]
        service = self.enter_context(subprocess.Popen(arguments, cwd=self.folder, env=self.variables))
        self.callback(service.terminate)
        deadline = time.monotonic() + 300
        while subprocess.run(["curl", "-sf", f"localhost:{self.port}/readyz"], capture_output=True).returncode:
            assert service.poll() is None and time.monotonic() < deadline
            time.sleep(0.2)


def wrapped(value, start="", indent=""):
    """JSON after the text `start`, on one line if it fits, and otherwise with a line for each of its parts."""
    line = indent + start + json.dumps(value, ensure_ascii=False)
    if len(line) < WIDTH or not isinstance(value, dict | list):
        return line
    if isinstance(value, dict):
        parts = [wrapped(part, f'"{name}": ', indent + "  ") for name, part in value.items()]
        return indent + start + "{\n" + ",\n".join(parts) + "\n" + indent + "}"
    parts = [wrapped(part, "", indent + "  ") for part in value]
    return indent + start + "[\n" + ",\n".join(parts) + "\n" + indent + "]"


def write_in_outputs():
    with tempfile.TemporaryDirectory() as folder, Shell(Path(folder)) as shell:

        def with_outputs(block):
            steps = [f"$ {step.command}\n{shell.run(step.command)}" for step in steps_in(block[0])]
            return "```console\n" + "".join(steps) + "```"

        for page in PAGES:
            page.write_text(_BLOCK.sub(with_outputs, page.read_text()))


if __name__ == "__main__":
    write_in_outputs()
