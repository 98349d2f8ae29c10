# The public names. `__init__.py` reads this list, and imports each name when it is first used.

from ._estimators.baselines import ELMClassifier as ELMClassifier
from ._estimators.baselines import LapLELMClassifier as LapLELMClassifier
from ._estimators.baselines import LapTELMClassifier as LapTELMClassifier
from ._estimators.baselines import LELMClassifier as LELMClassifier
from ._estimators.baselines import SSELMClassifier as SSELMClassifier
from ._estimators.baselines import TELMClassifier as TELMClassifier
from ._estimators.local import LocalLRTELMClassifier as LocalLRTELMClassifier
from ._estimators.local import LocalLRTELMRegressor as LocalLRTELMRegressor
from ._estimators.lrtelm import LRTELMClassifier as LRTELMClassifier
from ._estimators.lrtelm import LRTELMRegressor as LRTELMRegressor
from ._estimators.manifold import LapLRTELMClassifier as LapLRTELMClassifier
from ._estimators.manifold import LapLRTELMRegressor as LapLRTELMRegressor
from ._estimators.regressor import ELMRegressor as ELMRegressor
from ._estimators.saving import load as load
from ._estimators.search import LapLRTELMClassifierCV as LapLRTELMClassifierCV
from ._estimators.search import LRTELMClassifierCV as LRTELMClassifierCV
from ._evaluation.evaluation import choose_threshold as choose_threshold
from ._evaluation.evaluation import evaluate as evaluate
from ._evaluation.evaluation import labeled_scorer as labeled_scorer
from ._evaluation.explanation import explain as explain
from ._evaluation.labelling import rows_to_label as rows_to_label
from ._evaluation.labelling import suspect_labels as suspect_labels
from ._graph.neighbors import NeighborGraph as NeighborGraph
from ._graph.neighbors import nearest_neighbors as nearest_neighbors
from ._graph.term import graph_term as graph_term
from ._onnx.export import to_onnx as to_onnx
from ._storage.store import read_zarr as read_zarr
from ._tables.containers import write_zarr as write_zarr

__version__: str
