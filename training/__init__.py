"""Training: `fit(Source("events.csv"), Recipe(repeats=True))` gives a `Run`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from polyrec_launch.shadowing import raise_if_shadowed

raise_if_shadowed("retrieval")

from training.data.source import Source
from training.recipe import Recipe
from training.trial import Trial
from training.triton_name import check_triton_name, hide_triton_folders

if TYPE_CHECKING:
    from training.library import evaluate, fit, load
    from training.run import Run

# Threads that spin while they wait take the cores from one another on a busy machine. PyTorch reads this as it loads.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
hide_triton_folders()

__all__ = ["Recipe", "Run", "Source", "Trial", "evaluate", "fit", "load"]


def __getattr__(name: str) -> object:
    # These take seconds to import, which `--help` should not wait for.
    if name in __all__:
        check_triton_name()
        return getattr(import_module("training.run" if name == "Run" else "training.library"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
