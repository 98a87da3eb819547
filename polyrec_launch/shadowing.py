"""Finding a user's file or folder that Python would import in place of one of Polyrec's packages."""

import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

# Each package is known by a module that it holds, together with its `py.typed`.
_MARKER_MODULES = {
    "client": "remote.py",
    "export": "to_onnx.py",
    "retrieval": "recommender.py",
    "training": "recipe.py",
    "triton_repo": "repository.py",
}


def raise_if_shadowed(*packages: str) -> None:
    """Raise an `ImportError` that names what stands in the way of any of these `packages`."""
    problem = _problem(packages)
    if problem is not None:
        raise ImportError(problem)


def exit_if_shadowed(*packages: str, searched_first: Path | None = None) -> None:
    """End a command with one line that names what stands in the way of any of these `packages`.

    `searched_first` is a folder that the command's workers will have at the start of their path.
    """
    problem = _problem(packages, searched_first)
    if problem is not None:
        sys.exit(f"Error: {problem}")


def warn_if_shadowed(*packages: str) -> None:
    """Warn of what stands in the way of any of these `packages`, which the program may never use."""
    problem = _problem(packages)
    if problem is not None:
        warnings.warn(problem, stacklevel=3)


def _problem(packages: tuple[str, ...], searched_first: Path | None = None) -> str | None:
    """The message about the first of these `packages` that is shadowed, if any is."""
    for package in packages:
        obstacle = _obstacle(package, _find(package, searched_first))
        if obstacle is not None:
            return (
                f"{obstacle} is in the way: Python imports it in place of Polyrec's package `{package}`. "
                "Rename it, or work in another folder."
            )
    return None


def _find(package: str, searched_first: Path | None) -> ModuleSpec | None:
    """What `import package` would find. Nothing is imported."""
    if searched_first is None:
        return find_spec(package)
    return PathFinder.find_spec(package, [str(searched_first), *sys.path])


def _obstacle(package: str, spec: ModuleSpec | None) -> Path | None:
    """The file or folder of this `spec`, unless it is Polyrec's own `package`."""
    if spec is None:
        return None
    if spec.submodule_search_locations is None:
        return Path(spec.origin or package)
    folder = Path(next(iter(spec.submodule_search_locations)))
    is_polyrecs = (folder / "py.typed").is_file() and (folder / _MARKER_MODULES[package]).is_file()
    return None if is_polyrecs else folder
