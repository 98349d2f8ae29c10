"""What each parameter may be. Every estimator is checked against this one table."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._layers.activations import USER_ACTIVATIONS
from .._layers.learning import KINDS

Rule = tuple[str, Callable[[Any], bool]]


def one_of(*options: Any) -> Rule:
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


POSITIVE: Rule = "a positive number", lambda v: _is_number(v) and v > 0
NOT_NEGATIVE: Rule = "a number of at least 0", lambda v: _is_number(v) and v >= 0
COUNT: Rule = "a positive integer", lambda v: _is_number(v, Integral) and v > 0
FLAG: Rule = "True or False", lambda v: isinstance(v, bool | np.bool_)
LABEL: Rule = "a label or None", lambda v: v is None or np.isscalar(v)
AUTO, NONE = one_of("auto"), one_of(None)

RULES: dict[str, Rule] = {
    "n_hidden": COUNT,
    "hidden": either(one_of("auto", *KINDS), ("a transformer", lambda v: hasattr(v, "transform"))),
    "activation": either(one_of(*USER_ACTIVATIONS), ("a callable", callable)),
    "scaling": one_of("auto", "minmax", "standard", None),
    "C1": either(AUTO, POSITIVE),
    "C2": POSITIVE,
    "solver": one_of("auto", "newton", "fixed-point"),
    "accelerate": FLAG,
    "decision": one_of("raw", "normalized"),
    "tol": NOT_NEGATIVE,
    "max_iter": either(COUNT, NONE),
    "dtype": either(
        one_of("auto", "float32", "float64"),
        ("those NumPy types", lambda v: any(v is t for t in (np.float32, np.float64))),
    ),
    "class_weight": either(one_of("balanced", None), ("a dict", lambda v: isinstance(v, dict))),
    "random_state": either(
        ("an integer from 0 to 2**32 - 1", lambda v: _is_number(v, Integral) and 0 <= v < 2**32),
        ("a RandomState", lambda v: isinstance(v, np.random.RandomState)),
        NONE,
    ),
    "missing": one_of("error", "mean", "skip"),
    "missing_label": LABEL,
    "warm_start": FLAG,
    "checkpoint": either(("a path", lambda v: isinstance(v, str | os.PathLike)), NONE),
    "verbose": ("a flag", lambda v: isinstance(v, Integral | np.bool_)),
}


class InvalidSetting(ValueError, TypeError):
    """A parameter has the wrong value or type; like scikit-learn's error, it is of both kinds."""


def check_settings(model: Any, rules: dict[str, Rule], names: Iterable[str] | None = None) -> None:
    """Check every parameter, or those of `names` that the model has."""
    for name in model.get_params(deep=False) if names is None else vars(model).keys() & names:
        value = getattr(model, name)
        expected, accepts = rules[name]
        if not accepts(value):
            raise InvalidSetting(
                f"The {name!r} parameter of {type(model).__name__} must be {expected}. "
                f"Got {value!r} instead."
            )
