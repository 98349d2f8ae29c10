"""Compile with numba, also in a read-only install, where asking for a cache is an error."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import TypeVar

import numba

Function = TypeVar("Function", bound=Callable)


def compiled(**options: object) -> Callable[[Function], Function]:
    """`numba.njit` that releases the GIL, and caches on disk if some folder can be written."""
    njit: Callable = partial(numba.njit, nogil=True, **options)

    def decorate(function: Function) -> Function:
        try:
            return njit(function, cache=True)
        except RuntimeError:
            return njit(function)

    return decorate


def import_compiled(name: str) -> ModuleType:
    """Import a library that insists on a cache; if need be, it gets one for this process."""
    try:
        return import_module(name)
    except RuntimeError:
        folder = vars(numba.config)["CACHE_DIR"] = tempfile.mkdtemp(prefix="dask-twelm-numba-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return import_module(name)
