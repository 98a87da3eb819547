"""Keeping PyTorch from importing a model repository.

PyTorch tries `import triton` to find its GPU compiler, which has nothing to do with NVIDIA's server. Where the compiler
is not installed, Python would give it any folder named `triton` in the working directory, such as the one from export.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec

from retrieval.errors import DataError


def hide_triton_folders() -> None:
    """Make `import triton` fail unless it is a real module, even if a folder of that name appears later."""
    spec = find_spec("triton")
    if spec is None or spec.origin is None:
        sys.modules["triton"] = None  # type: ignore[assignment]


def check_triton_name() -> None:
    """Refuse a module of the user's own that PyTorch would take for its compiler."""
    spec = find_spec("triton")
    if spec is not None and not _is_compiler(spec):
        raise DataError(f"{spec.origin} is in the way: PyTorch imports it in place of its compiler. Rename it.")


def _is_compiler(spec: ModuleSpec) -> bool:
    folders = spec.submodule_search_locations
    return folders is not None and PathFinder.find_spec("language", folders) is not None
