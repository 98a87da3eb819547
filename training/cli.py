"""`retrieval-train`. Heavy imports wait inside the commands, so that `--help` is quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from retrieval.console import Json, grouped, make_app, print_json, run_app, say
from retrieval.errors import DataError
from retrieval.query import MAX_K, Device
from training.data.source import Source
from training.display import show_evaluation, show_outcome, show_reading, watching
from training.settings import ModelName, Preset, Protocol, choose_settings, override

if TYPE_CHECKING:
    from training.data.dataset import Dataset
    from training.run import Run

app = make_app("Learn each user's interests from an interaction log.")


@dataclass(frozen=True)
class Training:
    """The flags that `fit` and `evaluate` share."""

    model: Annotated[ModelName, Option(help="The model to fit.")] = "mip"
    preset: Annotated[Preset, Option(help="`paper` is the model as published.")] = "default"
    with_ids: Annotated[bool, Option("--with-ids", help="Learn a vector for each id, beside the item features.")] = (
        False
    )
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting. May be repeated.")
    ] = None
    seed: Annotated[int, Option(min=0, max=2**32, help="The same seed gives the same model.")] = 0
    device: Annotated[Device, Option(help="`auto` takes a GPU when there is one.")] = "auto"

    def fit(self, data: "Dataset", out: Path | None = None) -> "Run":
        from training.fitting.fit import fit

        if self.with_ids and data.features is None:
            raise DataError("--with-ids adds to item features, and there are none. Leave it out.")
        settings = choose_settings(self.model, self.preset, data.profile(), self.seed)
        settings = override(settings, [*(["with_ids=true"] * self.with_ids), *(self.assignments or [])])
        with watching() as watcher:
            run = fit(data, settings, out, self.device, watcher)
        show_outcome(run.outcome, stderr=out is None)
        return run


@app.command()
@grouped
def inspect(source: Source, as_json: Json = False) -> None:
    """Show what a log holds and how it is read, without training."""
    from training.data.loading import load_dataset

    _, reading = load_dataset(source)
    print_json(reading) if as_json else show_reading(reading)


@app.command()
@grouped
def fit(
    source: Source,
    training: Training,
    out: Annotated[Path, Option(help="Where to write the run.")] = Path("artifacts/run"),
) -> None:
    """Train a model on a log. If it is interrupted, the same command resumes it."""
    from training.data.loading import load_dataset
    from training.run import RUN

    RUN.check_target(out)
    data, reading = load_dataset(source)
    show_reading(reading)
    training.fit(data, out)
    say(f"{'Wrote':<11}{out}")


@app.command()
@grouped
def evaluate(
    source: Source,
    training: Training,
    protocol: Annotated[
        Protocol, Option(help="Cut the log at one `time`, hold out each `user`'s last events, or follow the `paper`.")
    ] = "time",
    cut: Annotated[
        str | None, Option(metavar="TIME", help="Where to cut.", show_default="before the last tenth of the events")
    ] = None,
    k: Annotated[int, Option("-k", min=1, max=MAX_K, help="The length of each list.")] = 50,
    as_json: Json = False,
) -> None:
    """Fit on the past and score the future, beside popularity and item-kNN."""
    from training.data.loading import load_dataset
    from training.evaluation import protocols

    data, reading = load_dataset(source)
    show_reading(reading, stderr=True)
    plan = protocols.Plan(protocol, cut, k, training.seed)
    result = protocols.evaluate(data, plan, lambda past: training.fit(past).pipeline())
    print_json(result) if as_json else show_evaluation(result)


def main() -> None:
    run_app(app)


if __name__ == "__main__":
    main()
