"""What each parameter may be. Every estimator is checked against this one table."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from dask.utils import parse_bytes
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer_names

from .._graph.neighbors import METRICS
from .._graph.term import EDGE_WEIGHTS, LAPLACIANS
from .._layers.activations import USER_ACTIVATIONS
from .._layers.registry import LEARNERS

Rule = tuple[str, Callable[[Any], bool]]


def one_of(*options: str | None) -> Rule:
    text = ", ".join(map(repr, options))
    return text, lambda v: (v is None or isinstance(v, str)) and v in options


def either(*rules: Rule) -> Rule:
    return " or ".join(text for text, _ in rules), lambda v: any(test(v) for _, test in rules)


def several(rule: Rule) -> Rule:
    """A value, or a list of candidates for it."""
    text, accepts = rule

    def accepts_all(value: Any) -> bool:
        listed = isinstance(value, list | tuple | range) or np.ndim(value) == 1
        return len(value) > 0 and all(map(accepts, value)) if listed else accepts(value)

    return f"{text}, or a list of such", accepts_all


def _is_number(value: Any, kind: Any = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and math.isfinite(value)


def _within(low: int, high: int) -> Rule:
    return (
        f"an integer from {low} to {high}",
        lambda v: _is_number(v, Integral) and low <= v <= high,
    )


def _is_size(value: object) -> bool:
    try:
        return (isinstance(value, str) or _is_number(value)) and parse_bytes(str(value)) > 0
    except (ValueError, OverflowError):
        return False


POSITIVE: Rule = "a positive number", lambda v: _is_number(v) and v > 0
NOT_NEGATIVE: Rule = "a number of at least 0", lambda v: _is_number(v) and v >= 0
COUNT: Rule = "a positive integer", lambda v: _is_number(v, Integral) and v > 0
FLAG: Rule = "True or False", lambda v: isinstance(v, bool | np.bool_)
LABEL: Rule = "a label or None", lambda v: v is None or np.isscalar(v)
_FLOATS = np.float32, np.float64
AUTO, NONE = one_of("auto"), one_of(None)

RULES: dict[str, Rule] = {
    "n_hidden": either(COUNT, AUTO),
    "hidden": either(
        (one_of("auto", *LEARNERS)[0], lambda v: isinstance(v, str) and v in ("auto", *LEARNERS)),
        ("a transformer", lambda v: hasattr(v, "transform")),
    ),
    "activation": either(one_of(*USER_ACTIVATIONS), ("a callable", callable)),
    "scaling": one_of("auto", "minmax", "standard", "robust", None),
    "C1": either(AUTO, POSITIVE),
    "C2": POSITIVE,
    "epsilon": either(AUTO, NOT_NEGATIVE),
    "loss": one_of("squared", "huber"),
    "fit_intercept": either(AUTO, FLAG),
    "solver": one_of("auto", "newton", "fixed-point"),
    "accelerate": FLAG,
    "decision": one_of("raw", "normalized"),
    "tol": NOT_NEGATIVE,
    "max_iter": either(COUNT, NONE),
    "dtype": either(
        one_of("auto", "float32", "float64"),
        ("those NumPy types", lambda v: isinstance(v, type | np.dtype) and v in _FLOATS),
    ),
    "class_weight": either(one_of("balanced", None), ("a dict", lambda v: isinstance(v, dict))),
    "random_state": either(
        ("an integer from 0 to 2**32 - 1", lambda v: _is_number(v, Integral) and 0 <= v < 2**32),
        ("a RandomState", lambda v: isinstance(v, np.random.RandomState)),
        NONE,
    ),
    "categorical_features": either(
        one_of("from_dtype"), ("a list of names or positions", lambda v: np.ndim(v) == 1)
    ),
    "text_features": either(AUTO, ("a list of names or positions", lambda v: np.ndim(v) == 1)),
    "min_support": COUNT,
    "missing": one_of("auto", "indicate", "mean", "skip", "error"),
    "missing_label": LABEL,
    "threshold": either(("a number from 0 to 1", lambda v: _is_number(v) and 0 <= v <= 1), NONE),
    "time_column": (
        "a column's name or position, or None",
        lambda v: v is None or isinstance(v, str) or _is_number(v, Integral),
    ),
    "warm_start": FLAG,
    "decay": ("a number above 0 and at most 1", lambda v: _is_number(v) and 0 < v <= 1),
    "checkpoint": either(("a path", lambda v: isinstance(v, str | os.PathLike)), NONE),
    "verbose": ("a flag", lambda v: isinstance(v, Integral | np.bool_)),
    "trees": either(AUTO, FLAG),
    "cell_rows": either(AUTO, _within(2, 4_096)),
    "n_partitions": either(AUTO, _within(1, 64)),
    "max_model_size": ('a positive number of bytes, or a size such as "256MB"', _is_size),
    "C3": either(AUTO, NOT_NEGATIVE),
    "n_neighbors": COUNT,
    "metric": one_of(*METRICS),
    "edge_weights": one_of(*EDGE_WEIGHTS),
    "laplacian": one_of(*LAPLACIANS),
    "unlabeled": LABEL,
    "max_unlabeled": either(
        ("an integer of at least 0", lambda v: _is_number(v, Integral) and v >= 0), NONE
    ),
    "max_cell_rows": either(COUNT, NONE),
    "spread_labels": either(FLAG, AUTO),
}

REGRESSION_RULES = RULES | {"C2": NOT_NEGATIVE}

HINGE_RULES = RULES | {
    "solver": one_of("auto", "sor", "interior-point"),
    "decision": one_of("raw", "normalized", "nearest"),
}

SEARCH_RULES = RULES | {
    "n_hidden": several(COUNT),
    "C1": either(AUTO, several(POSITIVE)),
    "C2": several(POSITIVE),
    "C3": either(AUTO, several(NOT_NEGATIVE)),
    "n_neighbors": several(COUNT),
    "cv": (
        "a number of folds above 1, a splitter, or a list of (train, test) indices",
        lambda v: (
            int(v) > 1
            if isinstance(v, Integral)
            else hasattr(v, "get_n_splits") or (np.iterable(v) and not isinstance(v, str))
        ),
    ),
    "scoring": (
        "None, the name of a scikit-learn scorer, or a callable",
        lambda v: v is None or callable(v) or (isinstance(v, str) and v in get_scorer_names()),
    ),
    "max_memory": either(POSITIVE, NONE),
}


class InvalidSetting(ValueError, TypeError):
    """A parameter has the wrong value or type; like scikit-learn's error, it is of both kinds."""


def check_settings(
    model: BaseEstimator, rules: dict[str, Rule], names: Iterable[str] | None = None
) -> None:
    """Check the model's parameters that have a rule, or those among `names`."""
    for name in sorted(vars(model).keys() & (rules if names is None else names)):
        value, (expected, accepts) = getattr(model, name), rules[name]
        if not accepts(value):
            raise InvalidSetting(
                f"The {name!r} parameter of {type(model).__name__} must be {expected}. "
                f"Got {value!r} instead."
            )
