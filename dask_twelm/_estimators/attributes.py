"""A `FitResult` as the attributes that scikit-learn's users expect."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._fit.result import FitResult, SearchResult

SOMETIMES_ABSENT = (
    *("feature_names_in_", "feature_importances_", "class_offsets_"),
    *("intercept_", "huber_threshold_"),
)
"""Attributes that one fit of an estimator may give and the next may not."""

_OF_A_WHOLE_MODEL = (
    *("epsilon_", "huber_threshold_", "intervals_"),
    *("classes_", "n_features_in_", "n_iter_", "n_passes_", "calibration_", *SOMETIMES_ABSENT),
)

OF_A_SEARCH = ("cv_results_", "best_index_", "best_params_", "best_score_", "n_splits_")


def fitted_attributes(result: FitResult) -> dict[str, object]:
    layer, by_class = result.layer, result.classes is not None
    optional = {
        "feature_names_in_": layer.feature_names,
        "feature_importances_": layer.feature_importances,
        "classes_": result.classes,
        "history_": result.history,
        "n_iter_": None if result.history is None else len(result.history),
        "intercept_": result.intercept,
        "epsilon_": getattr(result.loss, "epsilon", None),
        "huber_threshold_": getattr(result.loss, "threshold", None),
        "calibration_": getattr(result.calibration, "factors", None) if by_class else None,
        "class_offsets_": getattr(result.calibration, "offsets", None),
        "intervals_": None if by_class else result.calibration,
    }
    found: dict[str, object] = {
        "hidden_layer_": layer,
        "hidden_": layer.kind,
        "scaling_": layer.scaling.method,
        "n_features_in_": layer.n_features_in_,
        "coef_": result.coef,
        "C1_": result.C1,
        "n_passes_": result.n_passes,
        **{name: value for name, value in optional.items() if value is not None},
    }
    if equations := result.equations:
        found |= {"gram_": equations.gram, "cross_": equations.cross}
    if graph := result.graph:
        found |= {"C3_": graph.C3, "graph_recall_": graph.recall}
        found |= {"n_unlabeled_": graph.n_unlabeled}
        found |= {"unlabeled_": graph.markers, "spread_labels_": graph.spread} if by_class else {}
    return found | (_of_a_search(result.search) if result.search else {})


def local_attributes(result: FitResult) -> dict[str, object]:
    """Those of a model with cells, which leaves the layer and the planes to its global model."""
    local = result.local
    assert local is not None
    whole = fitted_attributes(replace(result, calibration=local.calibration or result.calibration))
    return {name: whole[name] for name in _OF_A_WHOLE_MODEL if name in whole} | {
        "cell_rows_": local.cell_rows,
        "n_partitions_": local.n_partitions,
        "corrector_": local.corrector,
        "shrinkage_": local.corrector.shrinkage if local.corrector else 0.0,
        "n_cells_": local.corrector.cells.count if local.corrector else 0,
    }


def _of_a_search(search: SearchResult) -> dict[str, object]:
    """As in scikit-learn's `GridSearchCV`."""
    params, scores, best = search.params, search.scores, int(search.ranks.argmin())
    results = {
        "params": params,
        **{f"param_{name}": np.array([p[name] for p in params]) for name in params[0]},
        **{f"split{fold}_test_score": split for fold, split in enumerate(scores.T)},
        "mean_test_score": scores.mean(axis=1),
        "std_test_score": scores.std(axis=1),
        "rank_test_score": search.ranks,
    }
    values = results, best, params[best], float(scores.mean(axis=1)[best]), scores.shape[1]
    return dict(zip(OF_A_SEARCH, values, strict=True))
