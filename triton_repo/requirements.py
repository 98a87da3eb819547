"""Writes the image's `requirements.txt` from `pyproject.toml`, which is the one source of version floors.

In a checkout, `make requirements` runs it.
"""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

# All that a step can import, including what only a Redis store, a new item or another kind of clustering asks for.
_IMPORTED = (
    "cachetools",
    "filelock",
    "hnswlib",
    "msgspec",
    "numba",
    "numpy",
    "onnxruntime",
    "redis",
    "rpds-py",
    "scikit-learn",
    "tokenizers",
)
_HEADER = "# What Triton's Python steps import. Do not edit: `make requirements` writes it from pyproject.toml."
# Under numpy 2, Triton's Python backend returns wrong tensors without an error.
_NUMPY_CEILING = "<2"


def image_requirements(pyproject: Path) -> str:
    """The text of `requirements.txt`, with the versions that the file `pyproject` asks for."""
    dependencies = tomllib.loads(pyproject.read_text(encoding="utf-8"))["project"]["dependencies"]
    versions = {requirement.name: requirement.specifier for requirement in map(Requirement, dependencies)}
    versions["numpy"] &= _NUMPY_CEILING
    lines = [f"{name}{versions[name]}" for name in _IMPORTED]
    return "\n".join([_HEADER, *lines, ""])


if __name__ == "__main__":
    package = Path(__file__).parent
    text = image_requirements(package.parent / "pyproject.toml")
    (package / "container/requirements.txt").write_text(text, encoding="utf-8")
