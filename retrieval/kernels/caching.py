"""Keeping compiled kernels between processes.

Compiled code has its helpers and constants built in, but numba checks only the file in which the kernel itself is
written. So here the name of each cached file holds a fingerprint of everything that went into the code.
"""

import hashlib
import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from llvmlite import binding
from numba.core import caching
from numba.core.runtime import rtsys

_Function = TypeVar("_Function", bound=Callable[..., Any])

# A full disk, a folder that has turned read-only, or a file that was copied in part.
_CACHE_FAULTS = (OSError, EOFError, pickle.UnpicklingError)


def compiled(function: _Function, **options: Any) -> _Function:
    """`function` under numba's `njit` with these `options`, compiled on first use and kept for later processes.

    It may use the helpers and constants of its own file and of `retrieval.kernels`.
    """
    dispatcher = numba.njit(**options)(function)
    with suppress(RuntimeError):  # There is no folder to keep compiled code in, so each process compiles its own.
        dispatcher._cache = _KernelCache(function)  # Where `cache=True` would put numba's own.
    return cast(_Function, dispatcher)


@cache
def _fingerprint(file: Path) -> str:
    """A digest of all that decides the compiled code of a kernel in this `file`."""
    return hashlib.sha256(_shared_fingerprint() + file.read_bytes()).hexdigest()[:16]


@cache
def _shared_fingerprint() -> bytes:
    """A digest of the helpers that any kernel may use, the libraries' versions and the CPU."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    libraries = [numba.__version__, llvmlite.__version__, np.__version__]
    # numba tells apart the CPUs that it compiles for, but under NUMBA_CPU_NAME that is one CPU on every machine.
    # The width of the scan's blocks is built into its code, and follows the real one.
    cpu = [binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()]
    digest.update(str([libraries, cpu]).encode())
    return digest.digest()


class _SharedFolder(caching.UserProvidedCacheLocator):
    """One folder under NUMBA_CACHE_DIR for all copies of the code, so that a new model repository compiles nothing."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return "polyrec"

    def get_source_stamp(self) -> str:
        """Stamp a file by its fingerprint. Some releases of numba use its time, which differs between copies."""
        return _fingerprint(Path(self._py_file))


class _FingerprintedFiles(caching.CompileResultCacheImpl):
    """How a kernel is stored: in files whose names end with its fingerprint."""

    _locator_classes = [_SharedFolder, caching.InTreeCacheLocator, caching.UserWideCacheLocator]  # noqa: RUF012

    def __init__(self, function: Callable[..., Any]) -> None:
        self._file = Path(inspect.getfile(function))
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}-{_fingerprint(self._file)}"

    def reduce(self, cres: Any) -> tuple[Any, ...]:
        """What is kept of a kernel. It leaves out the last part, the Python environments of all that the kernel calls.

        Those serve only to make Python objects, and loading them would import most of numba, and scipy.
        """
        *parts, _ = super().reduce(cres)
        return *parts, ()


class _KernelCache(caching.FunctionCache):
    """A kernel's cache on disk. If it cannot be read or written, that costs a compilation, and fails no query."""

    _impl_class = _FingerprintedFiles

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load a compiled kernel, or return None if the cache cannot give it.

        It starts only numba's memory manager, which is all that compiled code needs. numba's own method would first
        load its whole compiler, which takes longer than loading all the kernels.
        """
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except _CACHE_FAULTS:
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(*_CACHE_FAULTS):
            super().save_overload(sig, data)
