"""`retrieval-train`. Heavy imports wait inside the commands, so that `--help` is quick."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from retrieval.errors import DataError
from retrieval.support.console import Json, grouped, make_app, print_json, run_app, say, split_list
from training.candidates.flags import Sampling
from training.data.source import Source
from training.display import Printer, show_evaluation, silenced
from training.evaluation.figures import Evaluation
from training.nightly import commands as nightly
from training.recipe import Recipe
from training.trial import Trial

app = make_app("Learn each user's interests from an interaction log.")
_RUN = Path("artifacts/run")
# The exit status of `evaluate --fail-if`. Status 1 is for an error, and 2 for a mistyped flag.
_FAILED = 3
# For each value of --fail-if, the verdicts that fail. `level` means neither clearly better nor clearly worse.
_FAILING_VERDICTS = {"worse": ("worse",), "not-better": ("worse", "level")}


@app.command()
@grouped
def inspect(source: Source, as_json: Json = False) -> None:
    """Show what a log holds and how it is read, without training."""
    from training.library import load

    if as_json:
        with silenced():
            reading = load(source, listener=Printer()).reading
        print_json(reading)
    else:
        load(source, listener=Printer())


@app.command()
@grouped
def fit(
    source: Source,
    recipe: Recipe,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write the run to.")] = _RUN,
    earlier: Annotated[
        Path | None,
        Option(
            "--from",
            metavar="DIR",
            help="Start from the weights of this earlier run, and train briefly on the new events.",
        ),
    ] = None,
) -> None:
    """Train a model on a log. If it is interrupted, the same command resumes it."""
    from training.fitting.distributed import joined
    from training.library import fit

    with joined() as team:
        # Where several workers share the fit, only the leader prints.
        output = nullcontext() if team.leads else silenced()
        with output:
            fit(source, recipe, out=out, earlier=earlier, listener=Printer(), team=team)
            say(f"{'Wrote':<11}{out}")


@app.command()
@grouped
def evaluate(
    source: Source,
    recipe: Recipe,
    trial: Trial,
    fail_if: Annotated[
        Literal["worse", "not-better"] | None,
        Option(
            help=f"Exit with status {_FAILED} if the model is clearly `worse` than a rival, "
            "or with `not-better`, unless it is clearly better than all of them."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Fit on the past and score the future, or score existing bundles on a later log, beside simple baselines."""
    from training.library import evaluate

    result = evaluate(source, recipe, trial, Printer(aside=True))
    if as_json:
        print_json(result)
    else:
        show_evaluation(result)
    if fail_if is not None:
        _check_verdict(result, fail_if)


def _check_verdict(result: Evaluation, fail_if: str) -> None:
    if result.verdict is None:
        raise DataError("--fail-if needs lists to compare, and this evaluation has none. Give another --bundle.")
    if result.verdict in _FAILING_VERDICTS[fail_if]:
        raise Exit(_FAILED)


@app.command()
@grouped
def candidates(
    source: Source,
    recipe: Recipe,
    sampling: Sampling,
    out: Annotated[
        str, Option(metavar="FILE", help="The Parquet file to write, as a path or an s3:// URL.")
    ] = "candidates.parquet",
) -> None:
    """Write a table for training a ranker: users' candidates at past moments, every signal's value, and a label."""
    from training.candidates.replay import candidate_parts
    from training.candidates.writing import write_candidates

    written = write_candidates(candidate_parts(source, recipe, sampling, Printer()), out)
    say(f"{'Wrote':<11}{out}, with {written.rows:,} candidates, of which {written.chosen:,} were chosen")


@app.command()
def report(
    run: Annotated[Path, Option(metavar="DIR", help="The folder of the run to report on.")] = _RUN,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The HTML file to write.", show_default="report.html, beside --run")
    ] = None,
    users: Annotated[
        list[str] | None,
        Option("--user", metavar="ID,…", help="Show these users in the report, ahead of its sample of users."),
    ] = None,
    no_users: Annotated[
        bool, Option("--no-users", help="Leave out the sample of users, which is personal data.")
    ] = False,
) -> None:
    """Write one HTML page on a run: its data, its quality, and what it has learned of some users."""
    from retrieval.support.files import check_apart
    from training.report.writing import write_report
    from training.run import Run

    out = out or Path(os.path.normpath(run / os.pardir / "report.html"))
    check_apart({"--run": run, "--out": out})
    if users and no_users:
        raise DataError("--user shows a user, and --no-users shows none. Give one of the two.")
    write_report(Run.load(run), out, with_users=not no_users, users=split_list(users))
    if no_users:
        say(f"Wrote {out}")
    else:
        say(f"Wrote {out}. It shows some users' histories; --no-users leaves them out.")


app.command()(nightly.refresh)
app.command()(nightly.rollback)


def main() -> None:
    """Run `retrieval-train`."""
    run_app(app)


if __name__ == "__main__":
    main()
