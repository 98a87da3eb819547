"""`retrieval-export`, or `python export/to_onnx.py`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from retrieval.support.console import advancing, counted, make_app, run_app, say

app = make_app()


@app.command()
def export(
    run: Annotated[Path, Option(help="The folder of the run to export, which `retrieval-train fit` wrote.")] = Path(
        "artifacts/run"
    ),
    out: Annotated[Path, Option(help="The folder to write the bundle to. An earlier bundle there is replaced.")] = Path(
        "artifacts/bundle"
    ),
    triton_out: Annotated[
        Path | None,
        Option(help="The folder to write Triton's model repository to.", show_default="`triton`, beside --out"),
    ] = None,
    search: Annotated[
        Literal["auto", "hnsw", "exact"],
        Option(
            help="How the bundle searches for items: `hnsw` builds an approximate graph, `exact` scans every item, "
            "and `auto` takes whichever is quicker for this catalogue."
        ),
    ] = "auto",
    store: Annotated[
        str | None,
        Option(
            "--store",
            metavar="STORE",
            help="A store, as a SQLite file or a Redis URL, whose new and changed items are written into the bundle.",
        ),
    ] = None,
) -> None:
    """Turn a run into a bundle (ONNX networks, item index, histories) and a Triton model repository."""
    from export.bundling import export_bundle
    from retrieval.building.new_items import fold_in
    from retrieval.support.files import check_apart
    from training.run import Run
    from triton_repo.repository import REPOSITORY, write_repository

    triton_out = triton_out or out.parent / "triton"
    check_apart({"--run": run, "--out": out, "--triton-out": triton_out})
    REPOSITORY.check_target(triton_out)
    with advancing("Indexing items") as advance:
        contents = export_bundle(Run.load(run), out, search, advance)
        added = None if store is None else fold_in(out, store, advance)
    _report("Networks", f"ONNX is within {contents.checks['onnx_difference']:.1g} of PyTorch on real histories")
    if contents.breadth is not None:
        recall = contents.checks["index_recall"]
        _report("Index", f"finds {recall:.1%} of the exact answers, at ef {contents.breadth.ef}")
    elif search == "auto":
        _report("Index", "none, as exact search is quicker for this catalogue")
    if added is not None:
        _report("Store", f"its changes to items, and {counted(added, 'new item')}")
    write_repository(out, triton_out)
    _report("Wrote", f"{out} and {triton_out}")


def _report(label: str, text: str) -> None:
    say(f"{label:<11}{text}")


def main() -> None:
    """Run `retrieval-export`."""
    run_app(app)


if __name__ == "__main__":
    main()
