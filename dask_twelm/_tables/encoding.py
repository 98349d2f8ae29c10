"""The fitted map from the columns of a raw table to plain numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from .._core.block import Block, dense, spans
from .._core.codec import stored
from .._core.folds import Folds
from .._core.identity import Matcher
from .._passes.rows import Rows
from .._types import Matrix
from .parts import Categories, Timestamp
from .table import Kind, Seen

# The parts write a few columns each, which is fast only while the rows stay in cache.
_TILE_ROWS = 4_096


@stored("encoding")
@dataclass(frozen=True, eq=False)
class Encoding:
    """Encodes rows whose columns are of these `kinds`, as `read_table` gives them.

    The result has the columns `numbers` as they are, then those of each of the `parts`, then an
    indicator of a gap for each column in `gaps`. Gaps in numbers and timestamps stay NaN, for the
    scaling to fill. `folds` is set if a part has read labels.
    """

    kinds: tuple[Kind, ...]
    numbers: np.ndarray
    parts: tuple[Timestamp | Categories, ...]
    gaps: np.ndarray
    folds: Folds | None = None
    seen: dict[int, Seen] | None = None  # None if the model matches only exact spellings

    @cached_property
    def known(self) -> dict[int, Seen]:
        """`seen`, with the levels that could arrive in another spelling."""
        known = dict(self.seen or {})
        for part in self.parts:
            if isinstance(part, Categories) and (
                self.kinds[part.column] == "text"
                or any(isinstance(level, float) and level % 1 for level in part.levels)
            ):
                seen = known.get(part.column, Seen())
                known[part.column] = replace(seen, levels=Matcher(part.levels))
        return known

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "known"}

    @property
    def width(self) -> int:
        return len(self.numbers) + sum(part.width for part in self.parts) + len(self.gaps)

    @property
    def sources(self) -> np.ndarray:
        """For each encoded column, the input column that it came from."""
        made = [part.column for part in self.parts for _ in range(part.width)]
        return np.array([*self.numbers, *made, *self.gaps], np.intp)

    def names(self, input_names: np.ndarray) -> np.ndarray:
        """A name for each encoded column, such as "age", "city=Oslo" or "age:missing"."""
        made = [suffix for part in self.parts for suffix in part.suffixes]
        suffixes = [""] * len(self.numbers) + made + [":missing"] * len(self.gaps)
        return input_names[self.sources] + np.array(suffixes, object)

    def __call__(self, X: Matrix, folds: np.ndarray | None = None) -> Matrix:
        """New rows, encoded; or, given their `folds`, training rows. Sparse rows stay sparse."""
        n_numbers = len(self.numbers)
        if sparse.issparse(X):
            made = np.zeros((X.shape[0], self.width - n_numbers))
            read = np.unique(self.sources[n_numbers:])
            self._write(dict(zip(read, dense(X[:, read]).T, strict=True)), folds, made)
            return sparse.hstack([X[:, self.numbers], sparse.csr_array(made)], format="csr")
        out = np.zeros((len(X), self.width), np.result_type(X.dtype, np.float32))
        for span in spans(len(X), _TILE_ROWS):
            out[span, :n_numbers] = X[span, self.numbers]
            self._write(X[span].T, None if folds is None else folds[span], out[span, n_numbers:])
        return out

    def new_block(self, block: Block) -> Block:
        return replace(block, X=self(block.X))

    def training_block(self, block: Block) -> Block:
        """Rows that the encoding may have learnt from, encoded without their own fold's labels."""
        return replace(block, X=self(block.X, self.folds(block) if self.folds else None))

    def _write(
        self, columns: np.ndarray | dict[int, np.ndarray], folds: np.ndarray | None, out: np.ndarray
    ) -> None:
        start = 0
        for part in self.parts:
            values = columns[part.column].astype(float, copy=False)
            part.write(values, folds, out[:, start : start + part.width])
            start += part.width
        for position, column in enumerate(self.gaps, start):
            out[:, position] = np.isnan(columns[column])

    def __sizeof__(self) -> int:
        levels = sum(len(part.levels) for part in self.parts if isinstance(part, Categories))
        return 100 * levels


def encoded_rows(rows: Rows, encoding: Encoding | None, *, training: bool = True) -> Rows:
    """Rows that are encoded in every pass. For `training`, none reads its own fold's labels."""
    if encoding is None:
        return rows
    step = encoding.training_block if training else encoding.new_block
    return replace(rows.map(step), n_features=encoding.width)
