"""Reduce an in-memory block to plain numbers or plain labels."""

from __future__ import annotations

import sys

import narwhals as nw
import numpy as np
from scipy import sparse

from .._types import Input, Matrix

_USE_A_FRAME = "Estimators encode text and timestamps if you pass them in a DataFrame."


def check_real(dtype: np.dtype, name: str) -> None:
    """Refuse a type that cannot hold features. Objects may, and are judged by their values."""
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} is {dtype}.")
    if dtype.kind not in "biufO":
        holds = "text" if dtype.kind in "UST" else f"values of type {dtype}"
        raise ValueError(f"{name} holds {holds}, but an array must be numeric. {_USE_A_FRAME}")


def plain_matrix(block: Input, name: str, first_column: int = 0) -> Matrix:
    """A 2-D block as a CSR array, or as a real NumPy array with NaN for what is missing."""
    if hasattr(block, "to_scipy_sparse"):  # An array of the `sparse` package.
        block = block.to_scipy_sparse()
    if sparse.issparse(block):
        check_real(block.dtype, name)
        return sparse.csr_array(block)
    if np.ma.isMaskedArray(block):
        check_real(block.dtype, name)
        block = np.ma.filled(block.astype(np.result_type(block.dtype, np.float32)), np.nan)
    if not isinstance(block, np.memmap):
        block = np.asarray(block)
    check_real(block.dtype, name)
    if block.dtype.kind != "O":
        return block
    numbers = np.empty(block.shape)
    for index in range(block.shape[1]):
        numbers[:, index] = _object_numbers(block[:, index], int(first_column + index), name)
    return numbers


def _object_numbers(values: np.ndarray, column: int, name: str) -> np.ndarray:
    """A column of Python objects as float64. Text is refused even if it looks like a number."""
    if any(issubclass(kind, str | bytes) for kind in set(map(type, values))):
        example = next(v for v in values if isinstance(v, str | bytes))[:30]
        raise ValueError(
            f"Column {column} of {name} holds text, such as {example!r}, but an array must be "
            f"numeric. {_USE_A_FRAME}"
        )
    try:
        return none_for_gaps(values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"Column {column!r} of {name} is not numeric: {error}") from error


def series_labels(series: Input) -> np.ndarray:
    """The values of a column in a NumPy type."""
    if not nw.dependencies.is_pandas_series(series):
        column = nw.from_native(series, series_only=True)
        missing, present = column.is_null().to_numpy(), column.drop_nulls().to_numpy()
    elif isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return series.to_numpy()
    else:
        missing = series.isna().to_numpy()
        present = np.asarray(series[~missing].infer_objects())
    values = np.zeros(len(missing), present.dtype)
    values[~missing] = present
    return with_gaps(values, missing)


def sequence_labels(values: Input) -> np.ndarray:
    """A list, or any other array-like, as an array in which markers keep their type."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(values, (pandas.api.extensions.ExtensionArray, pandas.Index)):
        return series_labels(pandas.Series(values))
    array = np.asarray(values)
    if array.dtype.kind in "US":
        objects = np.asarray(values, dtype=object)
        if not all(isinstance(value, str | bytes) for value in objects.flat):
            return objects
    return array


def plain_labels(values: np.ndarray) -> np.ndarray:
    """A 1-D block in a type that `np.unique` and scikit-learn understand."""
    if np.ma.isMaskedArray(values):
        return with_gaps(np.ma.getdata(values), np.ma.getmaskarray(values))
    if values.dtype.kind in "OT":
        return none_for_gaps(values.astype(object, copy=False))
    return values


def with_gaps(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Put NaN or NaT in the `missing` places, or None where floats would change the others."""
    if not missing.any():
        return plain_labels(values)
    if values.dtype.kind in "mM":
        return np.where(missing, np.array("NaT", values.dtype), values)
    if fits_floats(values[~missing]):
        return np.where(missing, np.nan, values)
    labels = values.astype(object)
    labels[missing] = None
    return labels


def fits_floats(values: np.ndarray) -> bool:
    """Whether `values` are numbers that float64 holds exactly."""
    kind = values.dtype.kind
    return kind == "f" or (kind in "iu" and bool((np.abs(values) < 2**53).all()))


def none_for_gaps(values: np.ndarray) -> np.ndarray:
    """Objects with None for NaN, NaT and pandas.NA, which cannot be compared or converted."""
    if pandas := sys.modules.get("pandas"):
        missing = pandas.isna(values)
    else:
        missing = np.array([isinstance(v, float) and v != v for v in values.flat], bool)
    if not missing.any():
        return values
    return np.where(missing.reshape(values.shape), np.array(None), values)
