"""The fits that are pinned. `generate` runs them on a release, and the tests on today's code.

So this module may use only what the release made public. Add cases, but never change one.
"""

from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import RBFSampler
from sklearn.model_selection import KFold

import dask_twelm
from tests.release.case import Case
from tests.release.inputs import (
    UNSEEN,
    adjacency,
    by_group,
    clusters,
    extra_rows,
    few,
    few_targets,
    in_time,
    lazy,
    long_table,
    messy,
    mixed,
    mixed_with_gaps,
    named,
    neighbors,
    nine,
    one_rare_class,
    one_target,
    rare_weights,
    raw,
    reviews,
    table,
    text,
    thin,
    two_classes,
    two_targets,
    weights,
    wide,
    with_gaps,
)


def other_layer():
    return explicit("ELMClassifier", hidden="rbf", n_hidden=7).upgraded().fit().hidden_layer_


def frozen_layer():
    return FrozenEstimator(other_layer())


def frozen_transformer():
    return FrozenEstimator(PCA(3, svd_solver="full").fit(table(UNSEEN)[0]))


GRAPH, TIGHT, HINGE = {"C3": 0.05}, {"tol": 1e-10}, {"tol": 1e-8}
# The ridges are so far apart that any fair folds choose the same one.
SEARCH = TIGHT | {"C1": [0.5, 1e4], "cv": 3}
ESTIMATORS = {
    "ELMClassifier": {},
    "ELMRegressor": {},
    "LELMClassifier": TIGHT,
    "LRTELMClassifier": TIGHT,
    "LRTELMClassifierCV": SEARCH,
    "TELMClassifier": HINGE,
    "SSELMClassifier": GRAPH,
    "LapLELMClassifier": GRAPH | TIGHT,
    "LapLRTELMClassifier": GRAPH | TIGHT,
    "LapLRTELMClassifierCV": GRAPH | SEARCH,
    "LapTELMClassifier": GRAPH | HINGE,
}


def automatic(estimator, **settings):
    labels = few if "C3" in ESTIMATORS[estimator] else np.asarray
    labels = one_target if estimator == "ELMRegressor" else labels
    return Case(estimator, {"n_hidden": 10, "random_state": 0} | settings, labels=labels)


def explicit(estimator, **settings):
    common = {"hidden": "gaussian", "scaling": "standard", "C1": 0.5}
    return automatic(estimator, **common | ESTIMATORS[estimator] | settings)


def twin(**settings):
    return explicit("LRTELMClassifier", **settings)


def lap(**settings):
    return explicit("LapLRTELMClassifier", **settings)


KINDS = ("uniform", "rbf", "anchor", "soft-anchor", "identity")

_EXPLICIT_SAVED = {
    **{estimator: explicit(estimator) for estimator in ESTIMATORS},
    **{kind: twin(hidden=kind, scaling="minmax") for kind in KINDS},
    "cosine": lap(metric="cosine", hidden="anchor", scaling=None),
    "spread-labels": lap(spread_labels=True),
    "other-layer": twin().on(make_hidden=other_layer),
    "frozen-layer": twin().on(make_hidden=frozen_layer),
    "frame": twin(decision="normalized").on(features=named, labels=text),
    "mixed-frame": twin().on(features=mixed),
    "missing-mean": twin(missing="mean").on(features=with_gaps),
    "missing-skip": twin(missing="skip", missing_label=9).on(features=with_gaps),
    "single-plane": explicit("LELMClassifier").on(labels=two_classes),
    "two-targets": explicit("ELMRegressor").on(labels=two_targets),
    "class-weights": twin(class_weight={0: 3.0}, activation="tanh"),
    "nearest-plane": explicit("TELMClassifier", decision="nearest"),
}

# `save` refuses these, since they hold code.
_ONLY_PICKLED = {
    "callable": twin(activation=np.arctan),
    "transformer": twin(hidden=RBFSampler(gamma=0.2, n_components=8)),
    "frozen-transformer": twin(scaling=None).on(make_hidden=frozen_transformer),
}

SAVED = _EXPLICIT_SAVED | {
    "float32": twin(dtype="float32", tol=1e-4),
    "automatic-twin": automatic("LRTELMClassifier").on(features=named),
    "automatic-lap": automatic("LapLRTELMClassifier"),
    "automatic-regressor": automatic("ELMRegressor"),
}
PICKLED = SAVED | _ONLY_PICKLED

GOLDEN = {
    **_EXPLICIT_SAVED,
    **_ONLY_PICKLED,
    **{f"{kind}-standard": twin(hidden=kind) for kind in KINDS},
    **{f"{kind}-unscaled": twin(hidden=kind, scaling=None) for kind in ("gaussian", *KINDS)},
    "gaussian-minmax": twin(scaling="minmax"),
    "relu": twin(activation="relu"),
    "sine": twin(activation="sine", hidden="uniform"),
    "fixed-point": twin(solver="fixed-point", C2=2.0),
    "plain-fixed-point": twin(solver="fixed-point", accelerate=False),
    "sor": explicit("TELMClassifier", solver="sor", C1=5.0, C2=0.1),
    "interior-point": explicit("TELMClassifier", solver="interior-point"),
    "more-units-than-rows": twin(n_hidden=130),
    "two-classes": twin().on(labels=two_classes),
    "balanced": twin(class_weight="balanced").on(labels=two_classes),
    "weights": twin().on(arguments=weights),
    "weights-rbf": twin(hidden="rbf").on(arguments=weights),
    "weights-regressor": explicit("ELMRegressor").on(arguments=weights),
    "weights-hinge": explicit("TELMClassifier").on(arguments=weights),
    "weights-lap": lap().on(arguments=weights),
    "sparse": twin().on(features=thin),
    "sparse-wide": twin(hidden="rbf").on(features=wide),
    "sparse-wide-anchor": twin(hidden="anchor", scaling=None).on(features=wide),
    "lazy": twin(hidden="rbf").on(features=lazy),
    "mixed-frame-with-gaps": twin(missing="mean", scaling="minmax").on(features=mixed_with_gaps),
    "splitter": explicit("LRTELMClassifierCV", cv=KFold(3)),
    "lap-anchor": lap(hidden="anchor"),
    "lap-binary-normalized": lap(edge_weights="binary", laplacian="normalized", n_neighbors=4),
    "lap-fixed-point": lap(solver="fixed-point"),
    "lap-no-graph": lap(C3=0),
    "lap-max-unlabeled": lap(max_unlabeled=20),
    "lap-extra-rows": lap().on(arguments=extra_rows),
    "lap-given-neighbors": lap().on(arguments=neighbors),
    "lap-given-adjacency": lap().on(arguments=adjacency),
}

# Without a seed, only the checkpoint can bring the same layer back.
CHECKPOINTED = {
    name: case.on(settings=case.settings | {"random_state": None})
    for name, case in {
        "newton": twin(solver="newton", hidden="rbf"),
        "fixed-point": twin(solver="fixed-point"),
        "plain-fixed-point": twin(solver="fixed-point", accelerate=False),
        "single-plane": explicit("LELMClassifier").on(labels=two_classes),
        "lazy-weighted": twin().on(features=lazy, labels=text, arguments=weights),
        "lap": lap(),
        "lap-given-neighbors": explicit("LapLELMClassifier").on(arguments=neighbors),
        "automatic-twin": automatic("LRTELMClassifier", **TIGHT).on(features=named),
        "automatic-lap": automatic("LapLRTELMClassifier", **TIGHT),
    }.items()
} | {"seeded": twin(class_weight={0: 3.0}, missing="mean").on(features=with_gaps)}


def small(estimator, hidden, scaling, n_hidden=6, **settings):
    layer = {"n_hidden": n_hidden, "hidden": hidden, "scaling": scaling, "random_state": 0}
    return Case(estimator, layer | settings)


# The global models are weak, so that the cells help and are kept.
_CELLS = {"cell_rows": 32, "n_partitions": 2, "C1": 300.0}

# What each later release added to what can be stored. These are only loaded, never fitted again.
ADDED = {
    "0.2.0": {
        "learned-raw-table": small("LRTELMClassifier", "learned", "robust", 16).on(
            features=raw, labels=text
        ),
        "rare-class": small("LRTELMClassifier", "laplace", "robust").on(arguments=rare_weights),
        "local": small("LocalLRTELMClassifier", "gaussian", "standard", 2, **_CELLS),
        "local-regressor": small("LocalLRTELMRegressor", "gaussian", "minmax", 2, **_CELLS).on(
            labels=one_target
        ),
        "huber-regressor": small("LRTELMRegressor", "identity", "standard", loss="huber").on(
            labels=two_targets
        ),
        "lap-regressor": small("LapLRTELMRegressor", "rbf", "standard").on(labels=few_targets),
    }
}


def released_layer():
    """Equal to the last bit everywhere, as the digest of a checkpoint's settings requires."""
    return dask_twelm.load(Path(__file__).parent / "0.1.0/models/rbf.twelm").hidden_layer_


def default(estimator, n_hidden=12, **settings):
    settings = {"n_hidden": n_hidden, "random_state": 0} | settings
    labels = one_target if "Regressor" in estimator else np.asarray
    if estimator.startswith(("Lap", "SS")):
        labels = few_targets if "Regressor" in estimator else few
    return Case(estimator, settings, labels=labels, table=long_table, n_queries=12)


_FEW_CELLS = {"cell_rows": 64, "n_partitions": 2}
_CLASSES = [*ESTIMATORS, "LRTELMRegressor", "LapLRTELMRegressor"]
_SPREADING = {"table": clusters, "labels": nine}

# What 0.2.0 stores, as of its last commit. The cases above were recorded some commits before it.
FINAL = {
    **ADDED["0.2.0"],
    **{estimator: default(estimator) for estimator in _CLASSES},
    "messy": default("LRTELMClassifier").on(features=messy, labels=text),
    "messy-learned": default("LRTELMClassifier", 24, hidden="learned").on(features=messy),
    "messy-regressor": default("LRTELMRegressor", 24, hidden="learned").on(features=messy),
    "messy-search": default("LRTELMClassifierCV").on(features=messy, arguments=by_group),
    "time-column": default("LRTELMRegressor", time_column="time").on(features=raw),
    "named-categories": default("ELMRegressor", categorical_features=[2]).on(features=np.round),
    "indicated-gaps": default("LRTELMClassifier", missing="indicate").on(features=with_gaps),
    "sparse-laplace": default("LRTELMClassifier", hidden="laplace").on(features=thin),
    "two-classes": default("LRTELMClassifier", hidden="learned").on(labels=two_classes),
    "huber": default("LRTELMClassifier", loss="huber", decision="normalized"),
    "offsets": default("LRTELMClassifier").on(arguments=one_rare_class),
    "two-targets": default("LRTELMRegressor", loss="huber").on(labels=two_targets),
    "spread": default("LapLRTELMClassifier").on(**_SPREADING),
    "spread-regardless": default("LapLRTELMClassifier", spread_labels=True).on(**_SPREADING),
    "cells": default("LocalLRTELMClassifier", **_FEW_CELLS),
    "cells-offsets": default("LocalLRTELMClassifier", **_FEW_CELLS).on(arguments=one_rare_class),
    "cells-messy": default("LocalLRTELMClassifier", 2, C1=300.0, **_FEW_CELLS).on(
        features=messy, labels=text
    ),
    "cells-two-targets": default("LocalLRTELMRegressor", **_FEW_CELLS).on(labels=two_targets),
    "no-cells": default("LocalLRTELMClassifier", cell_rows=500).on(labels=two_classes),
    "no-cells-regressor": default("LocalLRTELMRegressor", cell_rows=500),
}

ADDED["0.2.0/61b57ba"] = FINAL

_UNSEEDED = TIGHT | {"random_state": None}
# Each folder has every phase of its fit, with planes that stopped midway unless there are cells.
FINAL_CHECKPOINTED = {
    "given-layer": twin(scaling="minmax").on(make_hidden=released_layer),
    "raw-table": default("LRTELMClassifier", **_UNSEEDED).on(features=raw, labels=text),
    "learned": default("LRTELMClassifier", hidden="learned", **_UNSEEDED),
    "regressor": default("LRTELMRegressor", **_UNSEEDED),
    "graph": CHECKPOINTED["lap"],
    "spread": default("LapLRTELMClassifier", **TIGHT).on(**_SPREADING),
    "cells": default("LocalLRTELMClassifier", **_FEW_CELLS, **_UNSEEDED),
    "cells-regressor": default("LocalLRTELMRegressor", **_FEW_CELLS, **_UNSEEDED),
}


_TREES = _FEW_CELLS | {"trees": True}
_UPDATED = TIGHT | {"hidden": "gaussian", "scaling": "standard", "C1": 0.5, "decay": 0.9}

ADDED["0.3.0"] = {
    **{estimator: default(estimator) for estimator in _CLASSES},
    "spread": FINAL["spread-regardless"],
    "messy": FINAL["messy-learned"],
    "words": default("LRTELMClassifier", text_features=["note"]).on(features=reviews, labels=text),
    "threshold": default("LRTELMClassifier", threshold=0.7).on(labels=two_classes),
    "trend": default("LRTELMRegressor", time_column=3).on(table=in_time, labels=np.asarray),
    "trees": default("LocalLRTELMClassifier", trees=True, cell_rows=500),
    "trees-messy": default("LocalLRTELMRegressor", **_TREES).on(features=messy, labels=two_targets),
    "cells": default("LocalLRTELMClassifier", trees=False, **_FEW_CELLS),
    "sums": default("LRTELMClassifier", decision="normalized", **_UPDATED).on(method="partial_fit"),
    "sums-regressor": default("LRTELMRegressor", **_UPDATED).on(method="partial_fit"),
}

CHECKPOINTED_BY = {
    "0.3.0": {
        **{name: FINAL_CHECKPOINTED[name] for name in ("given-layer", "raw-table")},
        "graph": CHECKPOINTED["lap"].upgraded(),
        "spread": default("LapLRTELMClassifier", spread_labels=True, **TIGHT).on(**_SPREADING),
        "cells": default("LocalLRTELMClassifier", trees=False, **_FEW_CELLS, **_UNSEEDED),
        "cells-and-trees": default("LocalLRTELMRegressor", **_TREES, **_UNSEEDED),
    }
}
