"""`retrieval-export`, or `python export/to_onnx.py`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from retrieval.support.console import advancing, counted, make_app, run_app, say

app = make_app()


@app.command()
def export(
    run: Annotated[Path, Option(help="The run to export.")] = Path("artifacts/run"),
    out: Annotated[Path, Option(help="Where to write the bundle.")] = Path("artifacts/bundle"),
    triton_out: Annotated[
        Path | None, Option(help="Where to write Triton's model repository.", show_default="`triton`, beside --out")
    ] = None,
    search: Annotated[Literal["auto", "hnsw", "exact"], Option(help="`auto` measures which is quicker.")] = "auto",
    store: Annotated[
        str | None, Option("--store", metavar="STORE", help="Fold in this store's new and changed items.")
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
    say(f"{'Networks':<11}ONNX is within {contents.checks['onnx_difference']:.1g} of PyTorch on real histories")
    if contents.breadth is not None:
        found, ef = contents.checks["index_recall"], contents.breadth.ef
        say(f"{'Index':<11}finds {found:.1%} of the exact answers, at ef {ef}")
    elif search == "auto":
        say(f"{'Index':<11}none, as exact search is quicker for this catalogue")
    if added is not None:
        say(f"{'Store':<11}its changes to items, and {counted(added, 'new item')}")
    write_repository(out, triton_out)
    say(f"{'Wrote':<11}{out} and {triton_out}")


def main() -> None:
    run_app(app)


if __name__ == "__main__":
    main()
