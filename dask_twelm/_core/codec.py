"""Settings and fitted state as JSON and plain arrays, without pickle.

Only values of a known type can be stored. Each type of our own has a `Codec`, which names its
fields and the first format version that knows it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias, TypeVar

import numpy as np
from sklearn.frozen import FrozenEstimator

Arrays: TypeAlias = dict[str, np.ndarray]
Json: TypeAlias = Any
Record = TypeVar("Record", bound=type)

NEWEST_FORMAT = 2


class NeedsNewerFormat(Exception):
    """The format that is being written cannot hold a value."""


@dataclass(frozen=True)
class Codec:
    """`restore(**describe(value))` gives the value back."""

    tag: str
    kind: type
    describe: Callable[..., Mapping[str, object]]
    restore: Callable[..., object]
    version: int = NEWEST_FORMAT


_CODECS: dict[str, Codec] = {}


def register(codec: Codec) -> None:
    _CODECS[codec.tag] = codec


def stored(tag: str, version: int = NEWEST_FORMAT) -> Callable[[Record], Record]:
    """Let a dataclass be saved as its fields, whose names thereby become a part of the format."""

    def decorate(kind: Record) -> Record:
        names = [field.name for field in fields(kind) if field.init]
        register(Codec(tag, kind, lambda v: {n: getattr(v, n) for n in names}, kind, version))
        return kind

    return decorate


def encode(values: Mapping[str, object], oldest: int = 1) -> tuple[int, dict[str, Json], Arrays]:
    """The oldest format that holds the values, JSON for each, and the arrays that it refers to."""
    for version in range(oldest, NEWEST_FORMAT + 1):
        encoder = _Encoder(version)
        with suppress(NeedsNewerFormat):
            return version, {name: encoder(v, name) for name, v in values.items()}, encoder.arrays
    raise AssertionError("The newest format holds every type that has a codec.")


@dataclass(frozen=True)
class _Encoder:
    version: int
    arrays: Arrays = field(default_factory=dict)

    def __call__(self, value: object, name: str) -> Json:
        """JSON for `value`. Its arrays go into `arrays`, under dotted names that extend `name`."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is np.float32 or value is np.float64 or isinstance(value, np.dtype):
            value = np.dtype(value).name
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, str | bool | int | float):
            return value
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.arrays[name] = np.asarray(value)
            return {"array": name}
        if isinstance(value, np.ndarray):
            return {"objects": self(value.tolist(), name)}
        if isinstance(value, list | tuple | range):
            items = [self(item, f"{name}.{i}") for i, item in enumerate(value)]
            return {"tuple": items} if isinstance(value, tuple) else items
        if isinstance(value, dict):
            return {"dict": [[self(k, name), self(v, f"{name}.{k}")] for k, v in value.items()]}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self(value.get_state(), name)}
        if isinstance(value, FrozenEstimator):
            return {"frozen": self(value.estimator, name)}
        codec = self._codec(type(value), name)
        return {codec.tag: {k: self(v, f"{name}.{k}") for k, v in codec.describe(value).items()}}

    def _codec(self, kind: type, name: str) -> Codec:
        codecs = [codec for codec in _CODECS.values() if codec.kind is kind]
        if not codecs:
            raise ValueError(
                f"{name} is a {kind.__name__}, which cannot be stored without pickle. "
                "Use a built-in choice, or save the model with pickle or joblib."
            )
        if not (known := [codec for codec in codecs if codec.version <= self.version]):
            raise NeedsNewerFormat
        return max(known, key=lambda codec: codec.version)


def decode(value: Json, arrays: Arrays) -> Any:
    """The inverse of `encode`, for one of its values."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in _CODECS:
        return _CODECS[tag].restore(**{k: decode(item, arrays) for k, item in content.items()})
    makers: dict[str, Callable[..., object]] = {
        "float": float,
        "array": arrays.__getitem__,
        "objects": lambda items: np.array(items, dtype=object),
        "tuple": tuple,
        "dict": dict,
        "random_state": _random_state,
        "frozen": FrozenEstimator,
    }
    return makers[tag](decode(content, arrays))


def _random_state(state: tuple) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator
