"""Filling the page's template. Its charts are drawn in the browser, by the scripts in `page/`."""

import inspect
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from plotly.offline import get_plotlyjs

from retrieval.signals import SIGNALS
from retrieval.signals.protocol import Signal
from retrieval.support.docstrings import field_docs
from retrieval.support.files import writing
from training.data.source import Advice, in_words
from training.data.warnings import CROWDS
from training.evaluation.figures import Quality
from training.fitting.progress import Outcome, kept_and_dropped
from training.report.course import Course, course_of
from training.report.people import Sample, sample_people
from training.report.verdict import headline, losses
from training.run import Run

_MODEL_NAMES = {"mip": "MIP", "hierec": "HieRec"}
_PAGE = files(__package__) / "page"
# The service's page draws interests with the same script and styles.
_SHARED = files("retrieval.support") / "page"
_STYLES = [_SHARED / "interests.css", _PAGE / "report.css"]
_SCRIPTS = [_SHARED / "interests.js", _PAGE / "charts.js", _PAGE / "person.js", _PAGE / "search.js"]


def write_report(run: Run, out: Path, *, with_users: bool = True, users: Sequence[str] = ()) -> None:
    """Write one HTML page on a run, which needs no other file and no network.

    Args:
        run: The run to describe.
        out: The file to write.
        with_users: Whether the page may show users' ids and histories.
        users: The ids of users to show first, before a sample of others.
    """
    outcome = run.outcome
    is_refit = outcome.new_events is not None
    # The course says which model a fit kept, and why it stopped. A refit takes a fixed number of steps, and has none.
    course = None if is_refit else course_of(outcome, run.settings.schedule)
    sample = sample_people(run.engine(), users) if with_users else None
    styles = [file.read_text(encoding="utf-8") for file in _STYLES]
    scripts = [file.read_text(encoding="utf-8") for file in _SCRIPTS]
    page = _template().render(
        run=run,
        model=_MODEL_NAMES[run.model.spec.model],
        spec=run.model.spec,
        outcome=outcome,
        course=course,
        sample=sample,
        data=_data_for_scripts(outcome, course, sample),
        styles=styles,
        scripts=[get_plotlyjs(), *scripts],
        **_quality_section(outcome.quality),
        **_data_section(run, with_users),
        **_training_section(run),
    )
    with writing(out) as draft:
        draft.write_text(page, encoding="utf-8")


def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = "{:,}".format
    environment.filters["figure"] = "{:.3f}".format
    return environment.get_template("report.html")


def _data_for_scripts(outcome: Outcome, course: Course | None, sample: Sample | None) -> str:
    """Return the charts' data as JSON, with `<` escaped so that no title can end the `<script>` element."""
    by_history = None
    if outcome.quality is not None:
        # As pairs, since JavaScript would move a key such as "4" in front of "1 to 3".
        by_history = list(outcome.quality.by_history.items())
    content = msgspec.json.encode({"outcome": outcome, "course": course, "sample": sample, "by_history": by_history})
    return content.decode().replace("<", r"\u003c")


def _quality_section(quality: Quality | None) -> dict[str, object]:
    """The variables of `verdict.html` and `quality.html`."""
    if quality is None:
        return {"quality": None, "verdict": None, "losses": []}
    return {"quality": quality, "verdict": headline(quality), "losses": losses(quality)}


def _data_section(run: Run, with_users: bool) -> dict[str, object]:
    """The variables of `data.html`."""
    reading = run.data.reading
    if reading is None:
        return {"facts": [], "notes": [], "warnings": [], "suggestions": []}
    warnings = reading.warnings
    if not with_users:
        warnings = [_without_user_ids(warning) for warning in warnings]
    has_flag = {"--repeats": run.plan.repeats, "--trending": run.plan.trending}
    suggestions = [advice for advice in reading.suggestions if not has_flag.get(advice.flags)]
    return {"facts": reading.lines(), "notes": reading.notes, "warnings": warnings, "suggestions": suggestions}


def _training_section(run: Run) -> dict[str, object]:
    """The variables of `training.html`."""
    forecast = run.plan.counting.forecast
    half_life = in_words(forecast.half_life) if run.plan.trending and forecast else None
    kept_signals, dropped_signals = kept_and_dropped(run.outcome, run.plan)
    return {
        "half_life": half_life,
        "kept_signals": kept_signals,
        "dropped_signals": dropped_signals,
        "signal_meanings": {kind.name: _summary(kind) for kind in SIGNALS},
        "settings": [*_explained(run.settings.model), *_explained(run.settings.schedule)],
    }


def _summary(kind: type[Signal]) -> str:
    """The first line of a signal's module."""
    return (inspect.getdoc(inspect.getmodule(kind)) or "").partition("\n")[0]


def _explained(settings: msgspec.Struct) -> list[tuple[str, object, str]]:
    """Each setting's name, value and meaning."""
    docs = field_docs(type(settings))
    return [(name, value, docs[name]) for name, value in msgspec.structs.asdict(settings).items()]


def _without_user_ids(warning: Advice) -> Advice:
    """The `warning` in words that name no user. Only the one about very active users does."""
    if warning.about != CROWDS:
        return warning
    text = "Some users are too large to be people, and may be guests, robots or a shared id."
    return Advice(CROWDS, f"{text} The command retrieval-train inspect names them.", "")
