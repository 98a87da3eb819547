"""The tutorial and the sample requests run on the real films, and print what the pages say that they print."""

import json
import re
from pathlib import Path

import pytest

from client.service.routes import ROUTES
from tests.transcripts import PAGES, Shell, steps_in

SHOWN = [step for page in PAGES for step in steps_in(page.read_text())]
# What these print depends on the trained weights, which differ between kinds of processors.
LEARNED = re.compile(r"retrieval-(train fit|export|client)|/v1/(recommend|rows|similar|rank|audience)|/readyz|/metrics")


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    with Shell(Path(tmp_path_factory.mktemp("tutorial"))) as shell:
        return [shell.run(step.command) for step in SHOWN]


def fields_of(value, path=""):
    if isinstance(value, dict):
        return {field for name, part in value.items() for field in fields_of(part, f"{path}.{name}")}
    if isinstance(value, list):
        return {path}.union(*(fields_of(part, path) for part in value))
    return {path}


def outline(output):
    """Of JSON its fields, and of text its first and last words."""
    if output.startswith("{"):
        return fields_of(json.loads(output))
    words = re.findall(r"[A-Za-z_]{2,}", output)
    return words[:1] + re.findall(r"^Wrote.*", output, re.MULTILINE)


def test_each_command_prints_what_its_page_shows(printed):
    for step, output in zip(SHOWN, printed, strict=True):
        if LEARNED.search(step.command):
            assert outline(output) == outline(step.output), step.command
        else:
            assert output == step.output, step.command


def test_what_the_tutorial_says_of_its_output_is_true(printed):
    def output_of(part):
        return next(output for step, output in zip(SHOWN, printed, strict=True) if part in step.command)

    model, popularity = re.search(
        r"recall@50 ([\d.]+) on test events \(popularity: ([\d.]+)", output_of("fit")
    ).groups()
    assert float(model) > 1.5 * float(popularity)
    assert json.loads(output_of('"user": "ada", "rows"'))["fallback"]
    assert re.search(r"(like|goes with) (Toy Story|Aladdin)", output_of("rows --user ada"))


def test_every_route_has_a_sample():
    assert set(re.findall(r"localhost:8080(/v1/\w+)", PAGES[1].read_text())) == set(ROUTES)
