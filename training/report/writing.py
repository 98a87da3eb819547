"""Filling the page's template. Its charts are drawn in the browser, by the scripts in `page/`."""

import inspect
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from retrieval.signals import SIGNALS
from retrieval.signals.protocol import Signal
from retrieval.support.docstrings import field_docs
from retrieval.support.files import writing
from training.data.source import Advice, in_words
from training.data.warnings import CROWDS
from training.fitting.progress import kept_and_dropped
from training.report.course import course_of
from training.report.people import sample_people
from training.report.verdict import headline, losses, margin_of
from training.run import Run

_MODELS = {"mip": "MIP", "hierec": "HieRec"}
_PAGE, _SHARED = files(__package__) / "page", files("retrieval.support") / "page"
_STYLES = _SHARED / "interests.css", _PAGE / "report.css"
_SCRIPTS = _SHARED / "interests.js", _PAGE / "charts.js", _PAGE / "person.js", _PAGE / "search.js"


def write_report(run: Run, out: Path, *, with_users: bool = True, users: Sequence[str] = ()) -> None:
    """Write the page on a `run` to `out`. It has these `users` and a sample of others, unless `with_users` is false."""
    reading = run.data.reading
    outcome = run.outcome
    spec = run.model.spec
    quality = outcome.quality
    warnings = reading.warnings if reading else []
    course = course_of(outcome, run.settings.schedule) if outcome.new_events is None else None
    sample = sample_people(run.engine(), users) if with_users else None
    forecast = run.plan.counting.forecast
    half_life = forecast.half_life if run.plan.trending and forecast else None
    kept_signals, dropped_signals = kept_and_dropped(outcome, run.plan)
    # As pairs, since JavaScript would move a key such as "4" in front of "1 to 3".
    by_history = quality and list(quality.by_history.items())
    content = msgspec.json.encode({"outcome": outcome, "course": course, "sample": sample, "by_history": by_history})
    templates = Environment(
        loader=PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": "{:,}".format, "figure": "{:.3f}".format, "margin": margin_of}
    text = templates.get_template("report.html").render(
        run=run,
        model=_MODELS[spec.model],
        spec=spec,
        outcome=outcome,
        kept_signals=kept_signals,
        dropped_signals=dropped_signals,
        quality=quality,
        verdict=quality and headline(quality),
        losses=quality and losses(quality),
        course=course,
        sample=sample,
        facts=reading.lines() if reading else [],
        notes=reading.notes if reading else [],
        warnings=warnings if with_users else list(map(_nameless, warnings)),
        suggestions=_suggestions(run),
        signal_meanings={kind.name: _summary(kind) for kind in SIGNALS},
        half_life=half_life and in_words(half_life),
        settings=[*_explained(run.settings.model), *_explained(run.settings.schedule)],
        data=content.decode().replace("<", r"\u003c"),
        styles=[file.read_text(encoding="utf-8") for file in _STYLES],
        scripts=[get_plotlyjs(), *(file.read_text(encoding="utf-8") for file in _SCRIPTS)],
    )
    with writing(out) as draft:
        draft.write_text(text, encoding="utf-8")


def _suggestions(run: Run) -> list[Advice]:
    """What reading the log suggested, but for the flags that the run has."""
    has_flag = {"--repeats": run.plan.repeats, "--trending": run.plan.trending}
    suggestions = run.data.reading.suggestions if run.data.reading else []
    return [advice for advice in suggestions if not has_flag.get(advice.flags)]


def _summary(kind: type[Signal]) -> str:
    """The first line of a signal's module."""
    return (inspect.getdoc(inspect.getmodule(kind)) or "").partition("\n")[0]


def _explained(settings: msgspec.Struct) -> list[tuple[str, object, str]]:
    """Each setting's name, value and meaning."""
    docs = field_docs(type(settings))
    return [(name, value, docs[name]) for name, value in msgspec.structs.asdict(settings).items()]


def _nameless(advice: Advice) -> Advice:
    text = advice.text.partition(":")[0] + ". The command retrieval-train inspect names them."
    return Advice(CROWDS, text, "") if advice.about == CROWDS else advice
