"""Compile with numba, also in a read-only install, where asking for a cache is an error.

A first fit waits for every kernel that it uses. So kernels are plain loops over arrays that their
callers allocate: `np.zeros`, or an assignment to a slice, takes longer to compile than a loop does.
"""

from __future__ import annotations

import atexit
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

import numba
from llvmlite import ir
from llvmlite.binding import add_symbol
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

Function = TypeVar("Function", bound=Callable)


def compiled(**options: object) -> Callable[[Function], Function]:
    """`numba.njit` that releases the GIL, and caches on disk if some folder can be written."""
    njit: Callable = partial(numba.njit, nogil=True, no_cfunc_wrapper=True, **options)

    def decorate(function: Function) -> Function:
        try:
            return njit(function, cache=True)
        except RuntimeError:
            return njit(function)

    return decorate


def routine(library: str, name: str) -> Any:
    """A routine of "blas" or "lapack" for kernels, which call it with a tuple of its arguments.

    It compiles in a small part of the time that numba's `np.dot` and `np.linalg` take.
    """
    # Called by name, since code that held the address could not be cached.
    symbol = f"dask_twelm_{name}"
    add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        def address(kind: Any, value: Any) -> Any:
            if isinstance(kind, numba.types.Array):
                return context.make_array(kind)(context, builder, value).data
            value = builder.trunc(value, ir.IntType(32)) if kind == numba.int64 else value
            return cgutils.alloca_once_value(builder, value)

        places = list(map(address, signature.args[0], cgutils.unpack_tuple(builder, given[0])))
        kind = ir.FunctionType(ir.VoidType(), [place.type for place in places])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), places)
        return context.get_dummy_value()

    return intrinsic(lambda _context, arguments: (numba.void(arguments), generate))


def import_compiled(name: str) -> ModuleType:
    """Import a library that insists on a cache; if need be, it gets one for this process."""
    try:
        return import_module(name)
    except RuntimeError:
        folder = vars(numba.config)["CACHE_DIR"] = tempfile.mkdtemp(prefix="dask-twelm-numba-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return import_module(name)
