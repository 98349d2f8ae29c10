"""Settings and fitted state as JSON and plain arrays, without pickle."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from .._layers.hidden import HiddenLayer
from .._layers.scaling import Scaling

Arrays = dict[str, np.ndarray]

_RECORDS: dict[str, Any] = {"hidden_layer": HiddenLayer, "scaling": Scaling}


def encode(value: Any, name: str, arrays: Arrays) -> Any:
    """JSON for `value`. Its arrays go into `arrays`, under dotted names that start with `name`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is np.float32 or value is np.float64:
        value = np.dtype(value).name
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays[name] = np.asarray(value)
        return {"array": name}
    if isinstance(value, np.ndarray):
        return {"objects": encode(value.tolist(), name, arrays)}
    if isinstance(value, list | tuple | range):
        items = [encode(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, dict):
        pairs = value.items()
        return {
            "dict": [[encode(k, name, arrays), encode(v, f"{name}.{k}", arrays)] for k, v in pairs]
        }
    if isinstance(value, np.random.RandomState):
        return {"random_state": encode(value.get_state(), name, arrays)}
    if isinstance(value, FrozenEstimator):
        return {"frozen": encode(value.estimator, name, arrays)}
    for tag, record in _RECORDS.items():
        if isinstance(value, record):
            names = [field.name for field in fields(record) if field.init]
            return {tag: {n: encode(getattr(value, n), f"{name}.{n}", arrays) for n in names}}
    raise ValueError(
        f"{name} is a {type(value).__name__}, which cannot be stored without pickle. "
        "Use a built-in choice, or save the model with pickle or joblib."
    )


def decode(value: Any, arrays: Arrays) -> Any:
    """The inverse of `encode`."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in _RECORDS:
        return _RECORDS[tag](**{name: decode(item, arrays) for name, item in content.items()})
    makers: dict[str, Any] = {
        "float": float,
        "array": arrays.__getitem__,
        "objects": lambda items: np.array(items, dtype=object),
        "tuple": tuple,
        "dict": dict,
        "random_state": _random_state,
        "frozen": FrozenEstimator,
    }
    return makers[tag](decode(content, arrays))


def _random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator
