"""Which rows are unlabelled, and a sample of them if there are too many."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from .._core.block import Block
from .._core.hashing import draw
from .._core.labels import encode, strata
from .._fit.targets import Absent, Surveyed, can_hold
from .._passes.rows import Rows
from .._types import Label
from .._warnings import warn


def mark_unlabeled(
    data: Surveyed, unlabeled: Label, cap: int | None, unit_length: bool
) -> Surveyed:
    """The data with its markers of unlabelled rows, and with at most `cap` such rows."""
    markers = unlabeled_markers(unlabeled, data.survey.labels)
    absent = [*markers, Absent.LABEL]
    count = sum(n for label, (n, _) in data.survey.labels.items() if label in absent)
    if cap is not None and count > cap:
        rows = _thinned(data.rows, absent, data.survey.n_rows - count, count, cap, data.seed)
        data, count = data.with_rows(rows, unit_length), cap
    return replace(data, markers=markers, n_unlabeled=count)


def unlabeled_markers(setting: Label, labels: Collection[Label]) -> list[Label]:
    """The labels that mean "unlabelled", given those that occur. None stands for NaN too."""
    if not (isinstance(setting, str) and setting == "auto"):
        markers = [] if setting is None else [None if setting != setting else setting]
        if None in labels and None not in markers:
            raise ValueError(
                f"y contains NaN or None, but unlabeled={setting!r}. "
                'Pass unlabeled="auto" to learn from those rows, or drop them.'
            )
        markers = [m.item() if isinstance(m, np.generic) else m for m in markers]
        for marker in set(markers) - set(labels) - {None}:
            if twins := [label for label in labels if _spelling(label) == _spelling(marker)]:
                raise ValueError(
                    f"y holds {twins[0]!r} but not unlabeled={marker!r}, which is of another "
                    f"type. Pass unlabeled={twins[0]!r}."
                )
            if Absent.LABEL not in labels:
                warn(
                    f"No row of y is marked with unlabeled={marker!r}, so every label is a class. "
                    "Correct the marker, or pass unlabeled=None."
                )
        return markers
    found = set(labels) - {None, Absent.LABEL}
    if found in ({-1, 1}, {"-1", "1"}):
        warn(
            "y holds just -1 and +1, so both are read as classes. Pass unlabeled=None to confirm "
            "that, or name the marker of unlabelled rows, such as unlabeled=0."
        )
        return [None]
    return [None, -1, "-1"]


def _spelling(label: Label) -> str:
    return str(label).removesuffix(".0")


def _thinned(
    rows: Rows, markers: Collection[Label], n_labeled: int, n_unlabeled: int, cap: int, seed: int
) -> Rows:
    """The labelled rows, and the `cap` unlabelled ones with the lowest seeded draws."""
    codes, seed = dict.fromkeys(markers, 1), seed + 1
    # The cut is within a few standard deviations of its expectation, so only those draws return.
    margin = 10 * np.sqrt(cap) + 20
    low, high = (cap - margin) / n_unlabeled, (cap + margin) / n_unlabeled
    below, near = rows.reduce("thinning", _draws_near, codes, seed, low, high, combine=_join_draws)
    cut = np.sort(np.append(near, high))[cap - below]
    kept = replace(rows.map(partial(_under, codes, seed, cut)), n_rows=n_labeled + cap)
    return kept.hold("thinning") if can_hold(rows, kept.n_rows) else kept


def _draws_near(block: Block, codes: dict, seed: int, low: float, high: float) -> tuple:
    draws = draw(block.index[encode(strata(block.y), codes, 0) == 1], seed)
    return int((draws < low).sum()), draws[(low <= draws) & (draws < high)]


def _join_draws(a: tuple, b: tuple) -> tuple:
    return a[0] + b[0], np.concatenate([a[1], b[1]])


def _under(codes: dict, seed: int, cut: float, block: Block) -> Block:
    return block.take((encode(strata(block.y), codes, 0) == 0) | (draw(block.index, seed) < cut))
