"""Features as every later step sees them: a matrix, and what is known of its columns."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Literal, NoReturn, TypeAlias

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from numpy.typing import DTypeLike

from .._core.block import has_data, rows_with_nan, spans
from .._core.codec import require, stored
from .._core.labels import Matcher, identity
from .._passes.parts import plain
from .._passes.runner import Graph, task_name
from .._threads import local_cores, map_threads, one_core
from .._types import Array, Column, Input, Matrix
from .lazy import FrameArray
from .words import MOST_WORDS

Kind: TypeAlias = Literal["number", "category", "time", "text"]
"""What a column holds. A "category" is a number that its frame declared to be one."""

TextFinder: TypeAlias = Callable[[Mapping[int, np.ndarray]], dict[int, dict[float, str]]]
"""Given some keys for each of some text columns, finds the text behind those that occur."""

HOLDS = {"number": "numbers", "category": "numbers", "time": "timestamps", "text": "text"}
FEW_LEVELS = 16
"""Up to this many values, each has an indicator, which says all that a column can say."""


@stored("seen")
@dataclass(frozen=True)
class Seen:
    """What a fit saw of a column besides its kind, and later rows are read by.

    The `form` of timestamps is "local" if they had no zone, and "zoned" if theirs was not UTC. That
    of numbers is "digits" if they came as text, and so may be codes, and "blank" if there were
    none. Text is "tidy" if spellings that look the same were one level.
    Free text has further `word_columns`. `levels` is not stored here: the encoding has them.
    """

    form: str = ""
    word_columns: int = 0
    levels: Matcher | None = None

    def check(self) -> None:
        require(self.word_columns in range(MOST_WORDS // 2 + 1), self.levels is None)


@dataclass(frozen=True)
class Grid:
    """Where the pixels of a cube lie. `tiles` are the sizes of its chunks along each dimension."""

    dims: tuple[Hashable, ...]
    tiles: tuple[tuple[int, ...], ...]
    coords: Input = field(repr=False)  # a Dataset without variables
    lazy: bool


@dataclass(frozen=True)
class Table:
    """A numeric matrix: a NumPy array, a CSR array, or a Dask array of either, cut by rows only.

    One that was read from a frame has the `kinds` of its columns. Timestamps are then seconds
    since 1970 in UTC, text is its `text_key`, and gaps are NaN. `array` may be replaced by a copy
    that is quicker to read, and the result passed as X.

    After the columns of `kinds`, `array` has those that hold the words of any free text.

    `encode` is set where a fitted model must encode the rows before it uses them. That is left to
    whoever walks over the rows, since all of them at once can be many times as large as `array`.

    Rows that are the pixels of a cube have its `grid`. Those that are all NaN never count.
    """

    array: Array
    names: np.ndarray | None = None
    kinds: tuple[Kind, ...] | None = None
    find_text: TextFinder | None = field(default=None, repr=False)
    encode: Callable[[Matrix], Matrix] | None = field(default=None, repr=False)
    seen: Mapping[int, Seen] = field(default_factory=dict)
    grid: Grid | None = None

    @property
    def lazy(self) -> bool:
        return isinstance(self.array, da.Array)

    @property
    def column_kinds(self) -> tuple[Kind, ...]:
        """`kinds`, also for an array."""
        return self.kinds or all_numbers(self.array.shape[1])

    @property
    def features(self) -> Sequence[str | int]:
        """What a setting may call each column."""
        return range(len(self.column_kinds)) if self.names is None else self.names.tolist()

    @property
    def word_spans(self) -> dict[int, tuple[int, int]]:
        """For each column of free text, where its words start and stop in `array`."""
        widths = {c: s.word_columns for c, s in sorted(self.seen.items()) if s.word_columns}
        ends = accumulate(widths.values(), initial=len(self.kinds or ()))
        return dict(zip(widths, pairwise(ends), strict=True))

    @property
    def owners(self) -> np.ndarray:
        """For each column of `array`, the input column that it belongs to."""
        words = [column for column, span in self.word_spans.items() for _ in range(*span)]
        return np.array([*range(len(self.column_kinds)), *words], np.intp)

    def rule_for(self, missing: str) -> str:
        """What the setting `missing` means here: in an array, NaN is more often damage."""
        if missing != "auto":
            return missing
        return "indicate" if self.kinds is not None else "skip" if self.grid else "error"

    def label(self, column: int) -> str | int:
        """What a message calls a column."""
        return int(column) if self.names is None else self.names[column]


def all_numbers(n_columns: int) -> tuple[Kind, ...]:
    number: Kind = "number"
    return (number,) * n_columns


def text_key(text: str) -> float:
    """A hash of 52 bits, which a float64 holds exactly, and which is the same in every process."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=7).digest()
    return float(int.from_bytes(digest, "little") >> 4)


def string_names(labels: Sequence[object]) -> np.ndarray | None:
    """Feature names by scikit-learn's rule: they count only if all of them are strings."""
    if len(labels) and all(isinstance(label, str) for label in labels):
        return np.array(list(labels), dtype=object)
    return None


def find_columns(wanted: Sequence[object], labels: Sequence[object]) -> list[int]:
    """The position of each wanted column among `labels`."""
    if list(wanted) == list(labels):
        return list(range(len(labels)))
    positions = match_columns(wanted, labels)
    if None in positions:
        _refuse_absent(label for label, at in zip(wanted, positions, strict=True) if at is None)
    if len(set(labels)) < len(labels) or len(set(wanted)) < len(wanted):
        for label in wanted:
            if max(list(labels).count(label), list(wanted).count(label)) > 1:
                raise ValueError(f"Several columns are named {label!r}. Give each its own name.")
    return [at for at in positions if at is not None]


def match_columns(wanted: Sequence[object], labels: Sequence[object]) -> list[int | None]:
    """`find_columns`, with None for a column that is absent.

    A name may be spelt otherwise, if it then fits one column alone, and that column no other name.
    """
    exact = {label: position for position, label in enumerate(labels)}
    positions = [exact.get(label) for label in wanted]
    if None not in positions:
        return positions
    in_labels, in_wanted = Matcher(labels).identities, Matcher(wanted).identities
    return [
        in_labels.get(same) if at is None and in_wanted[same] is not None else at
        for at, same in zip(positions, map(identity, wanted), strict=True)
    ]


def named_columns(setting: str, given: Iterable[object], features: Sequence[object]) -> list[int]:
    """The columns that a setting lists by name or position, or marks in a mask; none for "auto"."""
    given, n_columns = [] if isinstance(given, str) else list(given), len(features)
    names = features if given and string_names(features) is not None else []
    if len(given) == n_columns and all(isinstance(f, bool | np.bool_) for f in given):
        return [column for column, chosen in enumerate(given) if chosen]
    columns = []
    for feature in given:
        if (
            isinstance(feature, Integral)
            and not isinstance(feature, bool)
            and -n_columns <= int(feature) < n_columns
        ):
            columns.append(int(feature) % n_columns)
        elif isinstance(feature, str) and (found := match_columns([feature], names)[0]) is not None:
            columns.append(found)
        else:
            raise ValueError(
                f"{setting} has {feature!r}, which is no column of X. Give "
                f"{'names or ' if len(names) else ''}positions from 0 to {n_columns - 1}."
            )
    return columns


def refuse_kind(label: object, name: str, found: str, expected: Kind) -> NoReturn:
    raise ValueError(
        f"Column {label!r} of {name} holds {found}, where {HOLDS[expected]} must be. "
        "Give a column one type in all of its rows, at fit and at prediction."
    )


def _refuse_absent(labels: Iterable[object]) -> NoReturn:
    # In the words that scikit-learn's users know.
    names = sorted(map(str, labels))
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        "Feature names seen at fit time, yet now missing:\n"
        + "".join(f"- {name}\n" for name in names[:5])
        + (f"- and {len(names) - 5} more\n" if len(names) > 5 else "")
    )


_THREAD_ROWS = (2_000, 50_000)
_ENCODED_ROWS = 16_384
_CHUNK_BYTES = 32 * 2**20
_LARGE_BYTES = 2**20

_Apply = Callable[[Matrix, int | None], np.ndarray]


def map_rows(
    name: str,
    table: Table,
    function: Callable[[Matrix], np.ndarray],
    missing: str,
    dtype: DTypeLike,
    width: int | None = None,
    *,
    fill: object = np.nan,
    carries: int = 0,
) -> Column:
    """`function` of the encoded rows, with `width` values a row or one; skipped rows get `fill`.

    `carries` is about how many bytes `function` takes with it to a worker.
    """
    if table.encode:
        function = partial(_of_encoded, function, table.encode)
    apply = partial(_apply, function, table.rule_for(missing), table.names, np.dtype(dtype), fill)
    if table.grid:
        apply = partial(_where_data, apply, np.full(width or (), fill, dtype))
    X = table.array
    if isinstance(X, da.Array):
        mapped = _map_lazily(name, X, apply, np.dtype(dtype), width, carries)
        if isinstance(X, FrameArray):
            return X.then(mapped, partial(_apply_to_chunk, apply, span=None, first=None))
        return mapped
    if X.shape[0] <= _THREAD_ROWS[0]:
        return apply(X, 0)
    result = np.empty((X.shape[0],) if width is None else (X.shape[0], width), dtype)

    def fill_in(span: slice) -> None:
        result[span] = apply(X[span], span.start)

    size = int(np.clip(-(-X.shape[0] // (4 * local_cores())), *_THREAD_ROWS))
    map_threads(fill_in, list(spans(X.shape[0], size)))
    return result


def _of_encoded(
    function: Callable[[Matrix], np.ndarray], encode: Callable[[Matrix], Matrix], X: Matrix
) -> np.ndarray:
    pieces = list(spans(X.shape[0], _ENCODED_ROWS)) or [slice(0)]
    return np.concatenate([function(encode(X[piece])) for piece in pieces])


def _apply(
    function: Callable[[Matrix], np.ndarray],
    missing: str,
    names: np.ndarray | None,
    dtype: np.dtype,
    fill: object,
    X: Matrix,
    first_row: int | None,
) -> np.ndarray:
    gaps = rows_with_nan(X, missing, first_row, names)
    values = function(X).astype(dtype, copy=False)
    if gaps is not None and missing == "skip":
        values[gaps] = fill
    return values


def _where_data(apply: _Apply, blank: np.ndarray, X: Matrix, _: int | None) -> np.ndarray:
    values = np.repeat(blank[None], len(X), axis=0)
    if (pixels := has_data(X)).any():
        values[pixels] = apply(X if pixels.all() else X[pixels], None)
    return values


def _map_lazily(
    name: str, X: da.Array, apply: _Apply, dtype: np.dtype, width: int | None, carries: int
) -> da.Array:
    name, tail = task_name(name), () if width is None else (width,)
    graph: Graph = {}
    model: _Apply | TaskRef = apply
    if carries > _LARGE_BYTES and X.numblocks[0] > 16:
        graph[f"model-{name}"] = DataNode(f"model-{name}", apply)
        model = TaskRef(f"model-{name}")
    # A wide result, such as H, gets more chunks than X, so that none outgrows a worker.
    most_rows = _CHUNK_BYTES // (dtype.itemsize * width) + 1 if width else np.inf
    sizes: list[float] = []
    for i, (start, stop) in enumerate(pairwise(np.cumsum((0, *X.chunks[0])).tolist())):
        size, first = X.chunks[0][i], None if np.isnan(start) else int(start)
        for span in spans(int(size), int(most_rows)) if stop - start > most_rows else [None]:
            key = (name, len(sizes), *(0 for _ in tail))
            graph[key] = Task(key, _apply_to_chunk, model, TaskRef((X.name, i, 0)), span, first)
            sizes.append(span.stop - span.start if span else size)
    layers = HighLevelGraph.from_collections(name, graph, dependencies=[X])  # type: ignore[list-item]
    meta = np.empty((0, *tail), dtype)
    return da.Array(layers, name, (tuple(sizes), *((w,) for w in tail)), meta=meta)


def _apply_to_chunk(
    apply: _Apply, chunk: Input, span: slice | None, first: int | None
) -> np.ndarray:
    X = plain(chunk)
    if span is not None and first is not None:
        X, first = X[span], first + span.start
    with one_core():
        return apply(X, first)
