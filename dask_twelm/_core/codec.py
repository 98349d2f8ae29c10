"""Settings and fitted state as JSON and plain arrays, without pickle.

Only values of a known type can be stored. Each type of our own is a record: a tag, and its fields.

A file may be damaged, or forged. So a record whose arrays compiled code indexes has a method
`check`, which is called when it is read, and which `require`s all that this code takes on trust.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, TypeAlias, TypeVar

import numpy as np
from sklearn.frozen import FrozenEstimator

Arrays: TypeAlias = dict[str, np.ndarray]
Json: TypeAlias = Any
Record = TypeVar("Record", bound=type)

NEWEST_FORMAT = 3

_WRITERS: dict[type, tuple[str, Callable[..., Mapping[str, object]]]] = {}
_READERS: dict[str, Callable[..., Any]] = {}


def register(
    tag: str, kind: type, describe: Callable[..., Mapping[str, object]], make: Callable[..., Any]
) -> None:
    """Let values of this kind be stored. `make(**describe(value))` gives the value back."""
    _WRITERS[kind], _READERS[tag] = (tag, describe), make


def read_old(tag: str, make: Callable[..., Any]) -> None:
    """Let a record that is no longer written be read, as whatever `make` makes of its fields."""
    _READERS[tag] = make


def stored(tag: str) -> Callable[[Record], Record]:
    """Let a dataclass be saved as its fields, whose names thereby become a part of the format."""

    def decorate(kind: Record) -> Record:
        names = [field.name for field in fields(kind) if field.init]
        register(tag, kind, lambda value: {name: getattr(value, name) for name in names}, kind)
        return kind

    return decorate


def restore(tag: str, content: Mapping[str, object]) -> Any:
    """The record of this tag, from its fields."""
    record = _READERS[tag](**content)
    if hasattr(record, "check"):
        record.check()
    return record


def require(*conditions: object) -> None:
    if not all(conditions):
        raise ValueError("The model is damaged: its parts do not fit together.")


def require_array(array: np.ndarray, kind: str, *shape: int | None) -> None:
    """An array of this shape, where None is any size. Its `kind` is "f", "i" or "b"."""
    require(isinstance(array, np.ndarray) and array.dtype.kind == kind and array.ndim == len(shape))
    require(*(size in (None, found) for size, found in zip(shape, array.shape, strict=True)))


def require_indices(array: np.ndarray, stop: int | np.ndarray) -> None:
    """A vector of integers from zero to just below `stop`."""
    require_array(array, "i", None)
    require((array >= 0).all(), (array < stop).all())


@contextmanager
def reading(place: object) -> Iterator[None]:
    """Whatever goes wrong as a file's values are decoded and checked, the file is to blame."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(
            f"{place} is damaged, or needs a newer dask-twelm. Restore it from a copy, or upgrade."
        ) from error


def encode(value: object, name: str, arrays: Arrays) -> Json:
    """JSON for `value`. Its arrays go into `arrays`, under dotted names that extend `name`."""

    def part(item: object, key: object = None) -> Json:
        return encode(item, name if key is None else f"{name}.{key}", arrays)

    if isinstance(value, np.generic):
        value = value.item()
    if value is np.float32 or value is np.float64 or isinstance(value, np.dtype):
        value = np.dtype(value).name
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays[name] = np.asarray(value)
        return {"array": name}
    if isinstance(value, np.ndarray):
        return {"objects": part(value.tolist())}
    if isinstance(value, list | tuple | range):
        items = [part(item, i) for i, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, dict):
        return {"dict": [[part(key), part(item, str(key))] for key, item in value.items()]}
    if isinstance(value, np.random.RandomState):
        return {"random_state": part(value.get_state())}
    if isinstance(value, FrozenEstimator):
        return {"frozen": part(value.estimator)}
    if type(value) not in _WRITERS:
        raise ValueError(
            f"{name} is a {type(value).__name__}, which cannot be stored without pickle. "
            "Use a built-in choice, or save the model with pickle or joblib."
        )
    tag, describe = _WRITERS[type(value)]
    return {tag: {key: part(item, key) for key, item in describe(value).items()}}


def decode(value: Json, arrays: Arrays) -> Any:
    """The inverse of `encode`."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in _READERS:
        return restore(tag, {key: decode(item, arrays) for key, item in content.items()})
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
    require(0 <= state[2] <= len(state[1]))  # NumPy reads at this position unchecked.
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator
