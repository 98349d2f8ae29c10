"""Features as every later step sees them, and a fitted model applied to their rows."""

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
from dask.task_spec import DataNode, TaskRef
from numpy.typing import DTypeLike

from .._core.block import has_data, rows_with_nan, spans
from .._core.codec import require, stored
from .._core.labels import Matcher, identity
from .._passes.parts import PART_BYTES, plain
from .._passes.runner import task_name
from .._threads import local_cores, map_threads, one_core
from .._types import Array, Column, Input, Matrix
from .lazy import FrameArray, chunks_of, from_calls
from .words import MOST_WORDS

Kind: TypeAlias = Literal["number", "category", "time", "text"]
"""What a column holds. A "category" is a number that its frame declared to be one."""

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
class PixelGrid:
    """Where the pixels of a cube lie. `tiles` are the sizes of its chunks along each dimension."""

    dims: tuple[Hashable, ...]
    tiles: tuple[tuple[int, ...], ...]
    coords: Input = field(repr=False)  # a Dataset without variables
    lazy: bool


@dataclass(frozen=True)
class Table:
    """A numeric matrix: a NumPy array, a CSR array, or a Dask array of either, cut by rows only.

    One that was read from a frame has the `kinds` of its columns. Timestamps are then seconds
    since 1970 in UTC, text is its `text_key`, and gaps are NaN. Given some keys for each of some
    columns, `find_text` finds the text behind those that occur. After the columns of `kinds`,
    `array` has those that hold the words of any free text. It may be replaced by a copy that is
    quicker to read, and the result passed as X.

    `encode` is set where a fitted model must encode the rows before it uses them. That is left to
    whoever walks over the rows, since all of them at once can be many times as large as `array`.

    Rows that are the pixels of a cube have its `grid`. Those that are all NaN never count.
    """

    array: Array
    names: np.ndarray | None = None
    kinds: tuple[Kind, ...] | None = None
    find_text: Callable[[Mapping[int, np.ndarray]], dict] | None = field(default=None, repr=False)
    encode: Callable[[Matrix], Matrix] | None = field(default=None, repr=False)
    seen: Mapping[int, Seen] = field(default_factory=dict)
    grid: PixelGrid | None = None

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


def match_columns(wanted: Sequence[object], labels: Sequence[object]) -> list[int | None]:
    """The position of each wanted column among `labels`, or None if it is absent.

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


def find_columns(wanted: Sequence[object], labels: Sequence[object]) -> list[int]:
    """`match_columns`, where each column must be there, and only once."""
    wanted, labels = list(wanted), list(labels)
    if wanted == labels:
        return list(range(len(labels)))
    positions = match_columns(wanted, labels)
    if absent := sorted(str(it) for it, at in zip(wanted, positions, strict=True) if at is None):
        raise ValueError(  # In the words that scikit-learn's users know.
            "The feature names should match those that were passed during fit.\n"
            "Feature names seen at fit time, yet now missing:\n"
            + "".join(f"- {name}\n" for name in absent[:5])
            + (f"- and {len(absent) - 5} more\n" if len(absent) > 5 else "")
        )
    if len(set(labels)) < len(labels) or len(set(wanted)) < len(wanted):
        for label in wanted:
            if max(labels.count(label), wanted.count(label)) > 1:
                raise ValueError(f"Several columns are named {label!r}. Give each its own name.")
    return [at for at in positions if at is not None]


def named_columns(setting: str, given: Iterable[object], features: Sequence[object]) -> list[int]:
    """The columns that a setting lists by name or position, or marks in a mask; none for "auto"."""
    given, count = [] if isinstance(given, str) else list(given), len(features)
    if len(given) == count and all(isinstance(it, bool | np.bool_) for it in given):
        return [column for column, chosen in enumerate(given) if chosen]
    names = features if given and string_names(features) is not None else []
    columns = []
    for it in given:
        if isinstance(it, Integral) and not isinstance(it, bool) and -count <= int(it) < count:
            columns.append(int(it) % count)
        elif isinstance(it, str) and (found := match_columns([it], names)[0]) is not None:
            columns.append(found)
        else:
            raise ValueError(
                f"{setting} has {it!r}, which is no column of X. Give "
                f"{'names or ' if len(names) else ''}positions from 0 to {count - 1}."
            )
    return columns


def refuse_kind(label: object, name: str, found: str, expected: Kind) -> NoReturn:
    raise ValueError(
        f"Column {label!r} of {name} holds {found}, where {HOLDS[expected]} must be. "
        "Give a column one type in all of its rows, at fit and at prediction."
    )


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

    The result is lazy if the table is. `function` takes about `carries` bytes with it to a worker.
    """
    X, meta = table.array, np.empty((0,) if width is None else (0, width), dtype)
    steps = (table.encode, function) if table.encode else (function,)
    apply = _RowFunction(steps, table.rule_for(missing), table.names, bool(table.grid), meta, fill)
    if not isinstance(X, da.Array):
        return apply.on_threads(X)

    # A large model goes to each worker once, and not with every task.
    key, is_large = task_name("model"), carries > 2**20 and X.numblocks[0] > 16
    model, shared = (TaskRef(key), {key: DataNode(key, apply)}) if is_large else (apply, {})
    # A wide result, such as H, gets more chunks than X, so that none outgrows a worker.
    most_rows = PART_BYTES // (2 * meta.itemsize * width) + 1 if width else np.inf
    calls, sizes = [], []
    starts = accumulate(X.chunks[0], initial=0)
    for chunk, size, start in zip(chunks_of(X), X.chunks[0], starts, strict=False):
        for span in spans(int(size), int(most_rows)) if size > most_rows else [None]:
            calls.append((_of_chunk, model, chunk, span, None if np.isnan(start) else start))
            sizes.append(span.stop - span.start if span else size)
    mapped = from_calls(name, calls, (tuple(sizes), *zip(meta.shape[1:])), meta, X, tasks=shared)
    return X.then(mapped, partial(_of_chunk, apply)) if isinstance(X, FrameArray) else mapped


@dataclass(frozen=True)
class _RowFunction:
    """Applies some `steps` in turn, a few rows at a time, so that what they make stays small."""

    steps: tuple[Callable, ...]
    missing: str
    names: np.ndarray | None
    of_pixels: bool
    meta: np.ndarray
    fill: object

    def __call__(self, X: Matrix, first: int | None, size: int = 16_384) -> np.ndarray:
        """`first` is the place of X among all rows, for messages."""
        if X.shape[0] <= size or not (self.of_pixels or len(self.steps) > 1):
            return self._piece(X, first)
        pieces = ((X[span], _after(first, span)) for span in spans(X.shape[0], size))
        return np.concatenate([self._piece(*piece) for piece in pieces])

    def on_threads(self, X: Matrix, fewest: int = 2_000, most: int = 50_000) -> np.ndarray:
        if X.shape[0] <= fewest:
            return self(X, 0)
        result = np.empty((X.shape[0], *self.meta.shape[1:]), self.meta.dtype)

        def fill_in(span: slice) -> None:
            result[span] = self(X[span], span.start)

        size = int(np.clip(-(-X.shape[0] // (4 * local_cores())), fewest, most))
        map_threads(fill_in, list(spans(X.shape[0], size)))
        return result

    def _piece(self, X: Matrix, first: int | None) -> np.ndarray:
        if not self.of_pixels:
            return self._rows(X, first)
        values = np.full((len(X), *self.meta.shape[1:]), self.fill, self.meta.dtype)
        if (pixels := has_data(X)).any():
            values[pixels] = self._rows(X[pixels], None)
        return values

    def _rows(self, X: Matrix, first: int | None) -> np.ndarray:
        gaps = rows_with_nan(X, self.missing, first, self.names)
        for step in self.steps:
            X = step(X)
        values = np.asarray(X, self.meta.dtype)
        if gaps is not None and self.missing == "skip":
            values[gaps] = self.fill
        return values


def _of_chunk(
    apply: _RowFunction, chunk: Input, span: slice | None = None, first: int | None = None
) -> np.ndarray:
    X = plain(chunk)
    with one_core():
        return apply(X[span], _after(first, span)) if span else apply(X, first)


def _after(first: int | None, span: slice) -> int | None:
    return None if first is None else first + span.start
