"""Warnings that point at the caller's line, however deep in the library they arise."""

from __future__ import annotations

import inspect
import warnings

# scikit-learn and contextlib wrap some of our methods, so their frames are not the caller's either.
_NOT_THE_CALLER = ("dask_twelm", "sklearn", "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_CALLER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
