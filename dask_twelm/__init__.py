"""Twin extreme learning machines, supervised and semi-supervised, out of core on Dask.

Names are imported when first used, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._estimators.elm import ELMClassifier as ELMClassifier
    from ._estimators.graph_family import LapLELMClassifier as LapLELMClassifier
    from ._estimators.graph_family import LapTELMClassifier as LapTELMClassifier
    from ._estimators.graph_family import SSELMClassifier as SSELMClassifier
    from ._estimators.lelm import LELMClassifier as LELMClassifier
    from ._estimators.lrtelm import LRTELMClassifier as LRTELMClassifier
    from ._estimators.lrtelm_cv import LRTELMClassifierCV as LRTELMClassifierCV
    from ._estimators.manifold import LapLRTELMClassifier as LapLRTELMClassifier
    from ._estimators.manifold_cv import LapLRTELMClassifierCV as LapLRTELMClassifierCV
    from ._estimators.regressor import ELMRegressor as ELMRegressor
    from ._estimators.saving import load as load
    from ._estimators.telm import TELMClassifier as TELMClassifier
    from ._graph.neighbors import NeighborGraph as NeighborGraph
    from ._graph.neighbors import nearest_neighbors as nearest_neighbors
    from ._graph.term import graph_term as graph_term
    from ._io.store import read_zarr as read_zarr
    from ._io.store import write_zarr as write_zarr

__version__ = "0.1.0"

_HOMES = {
    "ELMClassifier": "_estimators.elm",
    "ELMRegressor": "_estimators.regressor",
    "LELMClassifier": "_estimators.lelm",
    "LRTELMClassifier": "_estimators.lrtelm",
    "LRTELMClassifierCV": "_estimators.lrtelm_cv",
    "LapLELMClassifier": "_estimators.graph_family",
    "LapLRTELMClassifier": "_estimators.manifold",
    "LapLRTELMClassifierCV": "_estimators.manifold_cv",
    "LapTELMClassifier": "_estimators.graph_family",
    "NeighborGraph": "_graph.neighbors",
    "SSELMClassifier": "_estimators.graph_family",
    "TELMClassifier": "_estimators.telm",
    "graph_term": "_graph.term",
    "load": "_estimators.saving",
    "nearest_neighbors": "_graph.neighbors",
    "read_zarr": "_io.store",
    "write_zarr": "_io.store",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
