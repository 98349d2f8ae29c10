"""Features and labels from pandas and Dask frames, neither of which is imported here."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from .._compat import has_shuffle_step, has_shuffle_task, meta_of
from .plain import check_real, object_numbers, refuse_text, with_gaps


@dataclass(frozen=True)
class _Column:
    label: Any
    dtype: np.dtype
    width: int | None = None  # The length of each list in a column of embeddings.

    @property
    def names(self) -> list:
        if self.width is None:
            return [self.label]
        return [f"{self.label}[{index}]" for index in range(self.width)]


def is_frame(data: Any) -> bool:
    """Whether `data` is a DataFrame or a Series, of pandas or of Dask."""
    return _is_from("pandas", data) or _is_from("dask.dataframe", data)


def _is_from(library: str, data: Any) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(data, (module.DataFrame, module.Series))


def string_names(labels: Any) -> np.ndarray | None:
    """Feature names by scikit-learn's rule: they count only if all of them are strings."""
    if len(labels) and all(isinstance(label, str) for label in labels):
        return np.array(list(labels), dtype=object)
    return None


def frame_matrix(frame: Any, name: str) -> tuple[Any, np.ndarray | None]:
    """The values of a frame as an array, lazy for a Dask frame, and the names of its features."""
    lazy = _is_from("dask.dataframe", frame)
    if frame.ndim == 1:
        if _describe(frame.to_frame(), 0, frame.dtype, name).width is None:
            return frame.values if lazy else frame.to_numpy(), None
        frame = frame.to_frame()
    dtypes = list(frame.dtypes)
    if not lazy:
        if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
            return frame.to_numpy(), string_names(frame.columns)
        if all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
            return frame.sparse.to_coo(), string_names(frame.columns)

    columns = [_describe(frame, index, dtype, name) for index, dtype in enumerate(dtypes)]
    features = [feature for column in columns for feature in column.names]
    names = None if string_names(frame.columns) is None else string_names(features)
    dtype = np.result_type(np.float32, *{column.dtype for column in columns})
    convert = _ToMatrix(columns, len(features), dtype, name)
    if lazy:
        meta = np.empty((0, len(features)), dtype)
        return frame.map_partitions(convert, meta=meta, enforce_metadata=False), names
    return convert(frame), names


def _describe(frame: Any, index: int, dtype: Any, name: str) -> _Column:
    label = frame.columns[index]
    values = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    if isinstance(values, np.dtype) and values.kind not in "OUS":
        check_real(values, f"Column {label!r} of {name}")
        return _Column(label, values)

    # Objects, categories and Arrow lists: only a value can tell what the column holds.
    value = _first_value(frame.iloc[:, index])
    if isinstance(value, str | bytes):
        refuse_text(label, name, value)
    if not isinstance(value, list | tuple | np.ndarray):
        return _Column(label, np.dtype(np.float64))
    is_single = getattr(value, "dtype", None) == np.float32
    return _Column(label, np.dtype(np.float32 if is_single else np.float64), len(value))


def _first_value(series: Any) -> Any:
    if _is_from("dask.dataframe", series):
        # One partition nearly always settles it; the others are read only if it does not.
        for part in (series.partitions[0], series):
            head = part.map_partitions(_first_present, meta=meta_of(series)).compute()
            if len(head):
                break
    else:
        head = _first_present(series)
    return head.iloc[0] if len(head) else None


def _first_present(series: Any) -> Any:
    return series.dropna().iloc[:1]


@dataclass(frozen=True)
class _ToMatrix:
    columns: list[_Column]
    n_features: int
    dtype: np.dtype
    name: str

    def __call__(self, frame: Any) -> np.ndarray:
        matrix = np.empty((len(frame), self.n_features), self.dtype)
        start = 0
        for column, (_, series) in zip(self.columns, frame.items(), strict=True):
            if column.width is None:
                matrix[:, start] = self._numbers(series, column)
            else:
                self._fill_embeddings(matrix[:, start : start + column.width], series, column)
            start += 1 if column.width is None else column.width
        return matrix

    def _numbers(self, series: Any, column: _Column) -> np.ndarray:
        if series.dtype.kind in "biuf":
            return series.to_numpy(dtype=self.dtype, na_value=np.nan)
        return object_numbers(series.to_numpy(dtype=object), column.label, self.name)

    def _fill_embeddings(self, out: np.ndarray, series: Any, column: _Column) -> None:
        present = series.notna().to_numpy()
        out[~present] = np.nan
        lists = series[present].tolist()
        if any(not hasattr(row, "__len__") or len(row) != column.width for row in lists):
            raise ValueError(
                f"Column {column.label!r} of {self.name} must hold lists of one length, "
                f"but only some have {column.width} values."
            )
        try:
            out[present] = np.array(lists, self.dtype).reshape(len(lists), out.shape[1])
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {column.label!r} of {self.name} holds lists that are not numeric: {error}"
            ) from error


def check_fixed_order(column: Any, name: str) -> None:
    """Refuse a lazy column whose rows may come in another order than those of X.

    Dask computes X and y apart, each with a shuffle of its own, even if they are columns of one
    frame. The order of rows then depends on when they arrive, or on how partitions were merged.
    """
    if _is_shuffled(column):
        raise ValueError(
            f"{name} comes from a shuffled, sorted or merged Dask frame, whose row order changes "
            "between passes, so it would not match X. Call persist() on the frame, or write it "
            "to Parquet, before you take its columns."
        )


def _is_shuffled(column: Any) -> bool:
    if _is_from("dask.dataframe", column):
        return has_shuffle_step(column)
    return isinstance(column, da.Array) and has_shuffle_task(column)


def series_labels(series: Any) -> Any:
    """The values of a Series in a NumPy type. For Dask, each block takes the type it needs."""
    if _is_from("dask.dataframe", series):
        return series.map_partitions(
            series_labels, meta=np.empty(0, object), enforce_metadata=False
        )
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return series.to_numpy()
    missing = series.isna().to_numpy()
    present = np.asarray(series[~missing].infer_objects())
    values = np.zeros(len(series), present.dtype)
    values[~missing] = present
    return with_gaps(values, missing)


def sequence_labels(values: Any) -> np.ndarray:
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
