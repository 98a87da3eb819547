"""`retrieval-export`, or `python export/to_onnx.py`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from retrieval.console import make_app, progress_bar, run_app, say

app = make_app()


@app.command()
def export(
    run: Annotated[Path, Option(help="The run to export.")] = Path("artifacts/run"),
    out: Annotated[Path, Option(help="Where to write the bundle.")] = Path("artifacts/bundle"),
    search: Annotated[Literal["hnsw", "exact"], Option(help="`exact` builds no index.")] = "hnsw",
) -> None:
    """Turn a run into a bundle: the networks as ONNX, the item index and the histories."""
    from export.bundling import export_bundle
    from training.run import Run

    with progress_bar() as bar:
        task = bar.add_task("Exporting", total=None)
        contents = export_bundle(
            Run.load(run), out, search, lambda done, total: bar.update(task, completed=done, total=total)
        )
    say(
        f"{'Networks':<11}ONNX is within {contents.checks['onnx_difference']:.1g} of PyTorch on real histories"
    )
    if contents.ef is not None:
        say(
            f"{'Index':<11}finds {contents.checks['index_recall']:.1%} of the exact answers, at ef {contents.ef}"
        )
    say(f"{'Wrote':<11}{out}")


def main() -> None:
    run_app(app)


if __name__ == "__main__":
    main()
