"""Hashes of rows that do not depend on container, dtype or chunking.

Saved graphs and checkpoints hold fingerprints, so these functions are a part of their formats.
Neither is true of `checksum`, which only compares the passes of one fit.
"""

from __future__ import annotations

import hashlib

import google_crc32c
import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from .._jit import compiled
from .._types import Matrix, Seed
from .block import Block, dense_tiles
from .labels import factorize

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@compiled(no_cpython_wrapper=True)
def _scramble(value: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64: every input bit reaches every output bit."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@compiled(no_cpython_wrapper=True)
def _entry_hash(value: float, bits: np.uint64, column: int) -> np.uint64:
    # Zeros add nothing, so that sparse rows hash like dense ones; all NaNs are one value.
    salt = np.uint64(column + 1) * GOLDEN
    hashed = _scramble((bits if value == value else np.uint64(1)) + salt)
    return hashed if value != 0 else np.uint64(0)


@compiled()
def _hash_dense(tile: np.ndarray, bits: np.ndarray, out: np.ndarray) -> None:
    for i in range(tile.shape[0]):
        total = np.uint64(0)
        for j in range(tile.shape[1]):
            total += _entry_hash(tile[i, j], bits[i, j], j)
        out[i] = total


@compiled()
def _hash_sparse(
    data: np.ndarray, columns: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    bits = data.view(np.uint64)
    for i in range(len(out)):
        for at in range(starts[i], starts[i + 1]):
            out[i] += _entry_hash(data[at], bits[at], columns[at])


@compiled()
def _mix(values: np.ndarray, salt: np.uint64) -> None:
    for i in range(len(values)):
        values[i] = _scramble(_scramble(values[i] + GOLDEN) + salt)


def seed_from(random_state: Seed) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def mix(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """Scramble integers into uint64 values that look independent from seed to seed."""
    mixed = values.astype(np.uint64, order="C")
    _mix(mixed.reshape(-1), np.uint64((seed + 1) * int(GOLDEN) % 2**64))
    return mixed


def draw(values: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each integer, such as a row's index or hash."""
    return (mix(values, seed) >> np.uint64(11)) / 2.0**53


def row_hashes(X: Matrix) -> np.ndarray:
    """A uint64 for each row; rows with equal values have equal hashes."""
    hashes = np.zeros(X.shape[0], np.uint64)
    if sparse.issparse(X):
        X = sparse.csr_array(X, dtype=float, copy=True)
        X.sum_duplicates()
        _hash_sparse(X.data, X.indices.astype(np.int64), X.indptr.astype(np.int64), hashes)
    else:
        for span, tile in dense_tiles(X):
            _hash_dense(tile, tile.view(np.uint64), hashes[span])
    return hashes


def value_hashes(values: np.ndarray) -> np.ndarray:
    """A uint64 for each label, weight or group, of any type, or for each row of targets."""
    if values.ndim == 2:
        return row_hashes(values)
    if values.dtype.kind in "biu":
        return mix(values)
    if values.dtype.kind == "f":
        return row_hashes(values[:, None])
    distinct, positions = factorize(values)
    digests = [hashlib.blake2b(repr(v).encode(), digest_size=8).digest() for v in distinct]
    return np.frombuffer(b"".join(digests), "<u8")[positions]


def fingerprint(block: Block) -> int:
    """A hash of the rows and their places. Those of blocks add up, modulo 2⁶⁴, to the whole's."""
    hashes = mix(block.index) + row_hashes(block.X)
    for column in (block.y, block.weight, block.groups):
        if column is not None:
            hashes = mix(hashes) + value_hashes(column)
    return int(mix(hashes).sum())


def checksum(block: Block) -> int:
    """Ten times as fast as `fingerprint`, but equal only for equal dtypes and equal blocks."""
    total = google_crc32c.value(block.index[:1].tobytes())
    for column in (block.X, block.y, block.weight, block.groups):
        if column is None:
            continue
        if sparse.issparse(column) or column.dtype.kind not in "biuf" or column.itemsize > 8:
            # Their bytes are addresses, or hold padding.
            column = value_hashes(column)
        total = google_crc32c.extend(total, np.ascontiguousarray(column).reshape(-1).view(np.uint8))
    return int(total)
