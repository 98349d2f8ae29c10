"""Let pickles of earlier releases open: they name each class by the module that then held it.

A module that such a pickle names must either keep its classes, or be gone and be listed here.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "_cells.corrector": "dask_twelm._local.cells",
    "_cells.model": "dask_twelm._local.cells",
    "_encoding.encoding": "dask_twelm._tables.encoding",
    "_encoding.folds": "dask_twelm._core.sample",
    "_encoding.parts": "dask_twelm._tables.encoding",
    "_estimators.elm": "dask_twelm._estimators.baselines",
    "_estimators.graph_family": "dask_twelm._estimators.baselines",
    "_estimators.lelm": "dask_twelm._estimators.baselines",
    "_estimators.local_regressor": "dask_twelm._estimators.local",
    "_estimators.lrtelm_cv": "dask_twelm._estimators.search",
    "_estimators.manifold_cv": "dask_twelm._estimators.search",
    "_estimators.telm": "dask_twelm._estimators.baselines",
    "_estimators.twin_regressors": "dask_twelm",
    "_judging.scoring": "dask_twelm._evaluation.evaluation",
    "_layers.identity": "dask_twelm._layers.random_units",
    "_layers.laplace_layer": "dask_twelm._layers.laplace",
    "_layers.robust": "dask_twelm._layers.scaling",
    "_spatial.tree": "dask_twelm._core.spatial",
    "_tuning.intervals": "dask_twelm._fit.intervals",
}
"""For each module that is gone, the one that has its classes today."""

_GONE = {*MOVED, *(name.partition(".")[0] for name in MOVED)}


class _Finder(MetaPathFinder, Loader):
    """Comes last, so it is asked only for modules that do not exist."""

    def find_spec(self, fullname: str, *_: object) -> ModuleSpec | None:
        package, _dot, name = fullname.partition(".")
        is_ours = package == "dask_twelm" and name in _GONE
        return ModuleSpec(fullname, self, is_package=name not in MOVED) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        if today := MOVED.get(module.__name__.partition(".")[2]):
            vars(module)["__getattr__"] = import_module(today).__getattribute__


sys.meta_path.append(_Finder())
