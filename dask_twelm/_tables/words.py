"""Free text as a feature: the score of a ridge regression on its words and pairs of words.

A table holds each text as the hashes of its words, packed into further columns of floats. So words
go wherever rows go, and stay with their labels.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from unicodedata import normalize

import numpy as np
from scipy import sparse

from .._core.block import Block
from .._core.codec import require, require_array, require_indices, stored
from .._core.sample import N_FOLDS
from .._jit import compiled
from .._passes.rows import Rows

MOST_WORDS = 512
"""Of a longer text, only this many are read."""

# A word's hash has this many bits, so that a float64 holds two exactly. That of a term, which is a
# word or a pair of words, has fewer.
_BITS, _TERM_BITS = 26, 20


def pack_words(texts: Sequence[str], width: int) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of each text's first 2·`width` words, two to a float; and how many words it has.

    Saved models depend on these hashes.
    """
    encoded = [_plain(text[: 40 * MOST_WORDS]).encode(errors="replace") for text in texts]
    ends = np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    packed, counts = np.zeros((len(texts), width)), np.zeros(len(texts), np.int64)
    _pack(np.frombuffer(b"".join(encoded), np.uint8), ends, packed, counts)
    return packed, counts


def _plain(text: str) -> str:
    if text.isascii():
        return text.lower()
    punctuation = r"[\u0080-\u00bf\u2000-\u206f\u3000-\u303f]"
    # Scripts without spaces, and emoji: each character is a word, and so two in a row are a pair.
    characters = r"[\u0e00-\u0eff\u2600-\u27bf\u3040-\u30ff\u3400-\u9fff\U0001f300-\U0001faff]"
    text = re.sub(punctuation, " ", normalize("NFKC", text).casefold())
    return re.sub(characters, r" \g<0> ", text)


@compiled(inline="always")
def _top_bits(value: int, bits: int) -> int:
    mixed = np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mixed >> np.uint64(64 - bits))  # type: ignore[return-value]


@compiled()
def _pack(letters: np.ndarray, ends: np.ndarray, packed: np.ndarray, counts: np.ndarray) -> None:
    """A word is a run of letters and digits, and any byte beyond ASCII is a letter."""
    start = 0
    for row in range(len(ends)):
        word, n = 0, 0
        for at in range(start, ends[row] + 1):
            letter = int(letters[at]) if at < ends[row] else 0
            if letter >= 128 or 97 <= letter <= 122 or 48 <= letter <= 57:
                word = (word * 257 + letter) % (2**53 - 111) or 1
            elif word:
                if n < 2 * packed.shape[1]:
                    packed[row, n // 2] += max(_top_bits(word, _BITS), 1) << (_BITS * (n % 2))
                word, n = 0, n + 1
        start, counts[row] = ends[row], n


@compiled()
def _find_terms(
    packed: np.ndarray,
    places: np.ndarray,
    last_row: np.ndarray,
    found: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Write the place of each row's words and pairs into `found`, once each, as in a CSR array."""
    n = 0
    for row in range(len(packed)):
        before = 0
        for at in range(2 * packed.shape[1]):
            word = (np.int64(packed[row, at // 2]) >> (_BITS * (at % 2))) & (2**_BITS - 1)
            if not word:
                break
            for pair in range(2 if before else 1):
                place = places[_top_bits(word + pair * (before << _BITS), _TERM_BITS)]
                if place >= 0 and last_row[place] != row + 1:
                    last_row[place], found[n], n = row + 1, place, n + 1
            before = word
        starts[row + 1] = n


def _terms(packed: np.ndarray, places: np.ndarray, n_terms: int) -> tuple[np.ndarray, np.ndarray]:
    packed = np.ascontiguousarray(packed, float)
    found = np.empty(4 * np.count_nonzero(packed), np.int32)
    starts = np.zeros(len(packed) + 1, np.int32)
    _find_terms(packed, places, np.zeros(n_terms, np.int32), found, starts)
    return found[: starts[-1]], starts


@stored("words")
@dataclass(frozen=True, eq=False)
class Words:
    """A score for each target, from the words of `column` that the columns in `span` hold.

    `terms` are the hashes of the words and pairs that count. A text is the `rarity` of those that
    it has, scaled to length one, and its scores are that times `coef`. `cross_fitted`, of shape
    (terms, folds, targets), holds `coef` as learnt without each fold, while the fit lasts.
    """

    column: int
    span: tuple[int, int]
    terms: np.ndarray
    rarity: np.ndarray
    coef: np.ndarray
    cross_fitted: np.ndarray | None = None

    @property
    def suffixes(self) -> list[str]:
        return [f":words{i + 1}" for i in range(self.width)]

    @property
    def width(self) -> int:
        return self.coef.shape[1]

    def write(self, packed: np.ndarray, folds: np.ndarray | None, out: np.ndarray) -> None:
        vectors = self.vectors(packed)
        if folds is None or self.cross_fitted is None:
            out[:] = vectors @ self.coef
        else:
            scores = vectors @ self.cross_fitted.reshape(len(self.terms), -1)
            out[:] = scores.reshape(len(out), N_FOLDS, self.width)[np.arange(len(out)), folds]

    def vectors(self, packed: np.ndarray) -> sparse.csr_array:
        """TF-IDF, in rows of length one, on a grid: see `_summed`."""
        found, starts = _terms(packed, self._places, len(self.terms))
        values, rows = (
            self.rarity[found].astype(float),
            np.arange(len(packed)).repeat(np.diff(starts)),
        )
        values *= 2**10 / np.sqrt(np.bincount(rows, values**2))[rows]
        shape = len(packed), len(self.terms)
        return sparse.csr_array((np.rint(values) / 2**10, found, starts), shape)

    def check(self) -> None:
        require_indices(self.terms, 2**_TERM_BITS)
        require_array(self.rarity, "f", len(self.terms))
        require_array(self.coef, "f", len(self.terms), None)
        require((self.rarity >= 1).all())
        if self.cross_fitted is not None:
            require_array(self.cross_fitted, "f", len(self.terms), N_FOLDS, self.width)

    @cached_property
    def _places(self) -> np.ndarray:
        places = np.full(2**_TERM_BITS, -1, np.int32)
        places[self.terms] = np.arange(len(self.terms))
        return places

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def count_terms(
    rows: Rows, spans: dict[int, tuple[int, int]], n_rows: int, n_targets: int, min_support: int
) -> list[Words]:
    """For each column, a part with the terms that enough rows have, and no coefficients yet."""
    parts, most_coefficients = [], 2**18
    for column, counts in rows.reduce("words", _count_terms, spans).items():
        (terms,) = np.nonzero(counts >= max(min_support, 2))
        commonest = np.argsort(-counts[terms], kind="stable")[: most_coefficients // n_targets]
        terms = np.sort(terms[commonest]).astype(np.int32)
        rarity = (1 + np.log(n_rows / counts[terms])).astype(np.float32)
        coef = np.zeros((len(terms), n_targets), np.float32)
        parts += [Words(column, spans[column], terms, rarity, coef)] if len(terms) else []
    return parts


def _count_terms(block: Block, spans: dict[int, tuple[int, int]]) -> dict[int, np.ndarray]:
    every = np.arange(2**_TERM_BITS, dtype=np.int32)
    found = {c: _terms(block.X[:, slice(*span)], every, len(every))[0] for c, span in spans.items()}
    return {column: np.bincount(terms, minlength=len(every)) for column, terms in found.items()}


def regress(part: Words, examples: Rows, ridge: float = 2.0, n_steps: int = 10) -> Words:
    """The part with coefficients, from rows that are `levels.LevelRows`.

    Conjugate gradients solve for all folds at once, and take a pass a step.
    """
    rows = examples.map(partial(_as_terms, part))
    if rows.runner.has_room_for(48 * rows.n_rows * (part.span[1] - part.span[0])):
        rows = rows.hold("words")
    residual, diagonal = rows.reduce("words", _start)
    # The root evens out common and rare terms only in part: rare ones must still be fitted last,
    # so that stopping early shrinks them.
    scale = np.sqrt(diagonal + ridge)[..., None]
    coef, direction = np.zeros_like(residual), residual / scale
    size = (residual * direction).sum(axis=0)
    for _ in range(n_steps):
        largest = abs(direction).max(axis=0) + 1e-300
        product = rows.reduce("words", _cross_products, direction / largest) * largest
        product += ridge * direction
        step = size / ((direction * product).sum(axis=0) + 1e-300)
        coef += step * direction
        residual = residual - step * product
        size, before = (residual**2 / scale).sum(axis=0), size
        direction = residual / scale + size / (before + 1e-300) * direction
    coef = coef.astype(np.float32)
    return replace(part, coef=coef.mean(axis=1), cross_fitted=coef)


def _as_terms(part: Words, block: Block) -> Block:
    """Rows of terms, with a weight for each fold, which is zero for the row's own."""
    weight = block.weight[:, None] * (block.folds[:, None] != np.arange(N_FOLDS))
    return Block(part.vectors(block.X[:, slice(*part.span)]), block.index, block.y, weight)


def _start(block: Block) -> tuple[np.ndarray, np.ndarray]:
    right = _summed(block.X, block.weight[..., None] * block.y[:, None])
    return right, _summed(block.X.power(2), block.weight)


def _cross_products(block: Block, direction: np.ndarray) -> np.ndarray:
    scores = block.X @ direction.reshape(len(direction), -1)
    return _summed(block.X, scores.reshape(-1, *direction.shape[1:]) * block.weight[..., None])


def _summed(X: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Xᵀ·values. With both on a grid the sums are exact, and so the same for any chunking."""
    on_grid = np.rint(values.reshape(len(values), np.prod(values.shape[1:])) * 2**16) / 2**16
    return (X.T @ on_grid).reshape(-1, *values.shape[1:])
