"""Where `refresh` keeps the last few bundles, each with its run.

artifacts/run, artifacts/bundle           what is live
artifacts/generations/7/run, …/7/bundle   a copy of that, and of the few before it
"""

from pathlib import Path

from retrieval.model.bundle import Bundle
from retrieval.model.formats.bundles import load_bundle

GENERATIONS = "generations"


def generations_in(home: Path) -> list[Path]:
    """The generations' folders, oldest first. `home` is the folder that holds the live `run` and `bundle`."""
    folders = [folder for folder in (home / GENERATIONS).glob("*") if folder.name.isdecimal()]
    return sorted(folders, key=lambda folder: int(folder.name))


def kept_bundles(home: Path) -> list[Bundle]:
    """The bundles of the generations in `home`, oldest first, verified and without their graphs."""
    return [load_bundle(folder / "bundle", searchable=False) for folder in generations_in(home)]
