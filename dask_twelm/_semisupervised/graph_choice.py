"""Choose the layer and the weight of the graph term, by leave-one-out on the labelled rows.

On much tabular data the graph does harm, and a few labels are a noisy judge. So there is always an
incumbent, the cautious choice, and a challenger has to beat it by a margin that noise is unlikely
to give. As in `choice`, the planes are stood in for by ridge regressions.

The graph's weight is tried as a relative *strength*: C3 times the mean eigenvalue of M, over C1.
M grows with the number of rows and edges, and the strength that suits a data set does not.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
from scipy.special import softmax

from .._core.block import Block
from .._fit.trials import SEARCHED_RIDGES, held_out_ridge, inverse_temperature, ridge_unit
from .._graph.edges import Edges, add_edge_products, listed_edges, normalized_cut, symmetric
from .._graph.points import Space
from .._graph.search import search_cell
from .._layers.anchors import ANCHOR_KINDS, compact_matrix, softened
from .._layers.hidden import HiddenLayer
from .._threads import map_threads
from .._types import Matrix

LABELED_ROWS = 1_500

_GRAPH_ROWS, _GRAPH_VALUES = 8_000, 2**23
# Labels reach about √strength anchors far. Thin, long classes need the second.
_ANCHOR_STRENGTHS = (30.0, 3_000.0)
_SMOOTH_STRENGTHS = (1.0, 30.0)
# Classes are well apart if the graph lets the border cut this share of the edges it cut before.
_CLEAN_CUT, _CLEANER_CUT = 0.5, 0.7


@dataclass(frozen=True)
class _Candidate:
    """Settings, and how they did on held-out rows.

    Comparisons use each row's Brier score. Under the log loss, one odd label would decide them.
    """

    layer: HiddenLayer
    C1: float
    C3: float
    scores: np.ndarray
    score: float
    log_loss: float
    errors: int

    def beats(self, other: _Candidate, rows: Block, standard_errors: float = 1.0) -> bool:
        share, gain = rows.weight / rows.weight.sum(), other.score - self.score
        error = np.linalg.norm(share * (other.scores - self.scores - gain))
        return bool(gain > 1e-6 + standard_errors * error)


@dataclass(frozen=True)
class _Challenger:
    candidate: _Candidate
    edges: Edges
    cut: float


def anchors_beat(
    incumbent: tuple[HiddenLayer, float] | None,
    anchors: Sequence[tuple[HiddenLayer, Space]],
    sample: Matrix,
    n_rows: int,
    rows: Block,
    n_neighbors: int,
    edge_weights: str,
) -> HiddenLayer | None:
    """The best of the `anchors`, which are also tried soft if there is an incumbent; None keeps it.

    The incumbent is a layer with its C1. Challengers get the graph of a `sample` of the `n_rows`.
    """
    size = min(_GRAPH_ROWS, max(2_000, _GRAPH_VALUES // sample.shape[1]))
    sample = sample[:size]

    def challengers(entry: tuple[HiddenLayer, Space]) -> list[_Challenger]:
        sharp, space = entry
        distances, found = search_cell(space.points(sample), n_neighbors, max_rows=size, seed=0)
        squared = distances.astype(float) ** 2
        edges = listed_edges(np.arange(len(found)), found, squared, edge_weights)
        sharp = replace(sharp, dtype="float32" if len(found) > 2_000 else "float64")
        tried = []
        for layer in [sharp] if incumbent is None else [sharp, softened(sharp)]:
            H, upper = compact_matrix(layer, sample), np.zeros((sharp.n_hidden,) * 2)
            add_edge_products(upper, lambda rows: rows, H, None, edges)
            M = symmetric(upper)
            for candidate in _at_strengths(layer, M, rows, _ANCHOR_STRENGTHS, None):
                classes = (H @ _planes(candidate, M, rows).T).argmax(axis=1)
                tried.append(_Challenger(candidate, edges, normalized_cut(classes, edges)))
        return tried

    tried = [entry for entries in map_threads(challengers, anchors) for entry in entries]
    best = min(tried, key=lambda entry: _score(entry.candidate))
    if rows.y.ndim == 2:
        # Numbers have no border for the unlabelled rows to speak for, so the labels alone decide.
        layer, C1 = incumbent or (None, 0.0)
        if layer and not best.candidate.beats(
            _best_ridge(layer, _hidden(layer, rows), rows, 0.0, C1), rows
        ):
            return None
    elif len(rows) < 2 * len(np.unique(rows.y)):
        # With one label a class there is nothing to hold out.
        best = tried[0]
    elif incumbent is not None:
        layer, C1 = incumbent
        leader = _best_ridge(layer, _hidden(layer, rows), rows, 0.0, C1)
        kept = not best.candidate.beats(leader, rows)
        if kept:
            classes = layer.product(sample, _planes(leader, 0.0, rows)).argmax(axis=1)
        cuts = [normalized_cut(classes, entry.edges) if kept else best.cut for entry in tried]
        understated = sample.shape[0] == size and n_rows > 2 * size
        cleaner = _cleaner(tried, cuts, leader if kept else best.candidate, rows, understated)
        if kept and not cleaner:
            return None
        best = min(cleaner, key=lambda entry: round(entry.cut, 6), default=best)
    return best.candidate.layer


def _cleaner(
    tried: Sequence[_Challenger],
    cuts: list[float],
    leader: _Candidate,
    rows: Block,
    understated: bool,
) -> list[_Challenger]:
    """Those that the unlabelled rows speak for, where the labels have no objection.

    A border that cuts far fewer edges is evidence that four labels cannot give. Less is asked when
    the trial's graph is `understated`: a graph of all rows will help more than that of a sample.
    """

    def convinces(entry: _Challenger, cut: float) -> bool:
        if entry.cut < _CLEAN_CUT * cut and not entry.candidate.errors:
            return True
        cleaner = understated and entry.cut < _CLEANER_CUT * cut
        return cleaner and not leader.beats(entry.candidate, rows, 1.5)

    return [entry for entry, cut in zip(tried, cuts, strict=True) if convinces(entry, cut)]


def choose_penalty(
    layer: HiddenLayer, M: np.ndarray, rows: Block, C1: float | None, C3: float | None
) -> tuple[float, float]:
    """C1 and C3 for the graph term M of all rows; each is chosen where it is None."""
    if C1 is not None and C3 is not None:
        return C1, C3
    if C3 is not None:
        H = _hidden(layer, rows)
        ridges = SEARCHED_RIDGES[::2] * ridge_unit(H, rows)
        tried = _feasible(
            lambda C1: _best_ridge(layer, _whitened(H, M, C3 / C1), rows, C3 / C1, C1), ridges
        )
        return _rounded(min(tried, key=_score).C1), C3
    # A smooth layer starts from a strength at which no eigenvalue of C3·M exceeds C1.
    strengths = (
        _ANCHOR_STRENGTHS if layer.kind in ANCHOR_KINDS else (1 / len(M), *_SMOOTH_STRENGTHS)
    )
    chosen, *others = _at_strengths(layer, M, rows, strengths, C1)
    best = min(others, key=_score, default=chosen)
    chosen = best if best.beats(chosen, rows) else chosen
    return C1 or _rounded(chosen.C1), _rounded(chosen.C3)


def _at_strengths(
    layer: HiddenLayer, M: np.ndarray, rows: Block, strengths: Sequence[float], C1: float | None
) -> list[_Candidate]:
    H, mean_eigenvalue = _hidden(layer, rows), np.trace(M) / len(M) or 1.0
    ratios = np.array(strengths) / mean_eigenvalue
    return _feasible(lambda r: _best_ridge(layer, _whitened(H, M, r), rows, r, C1), ratios)


def _feasible(attempt: Callable[[float], _Candidate], values: np.ndarray) -> list[_Candidate]:
    """The candidates for `values`, less those whose ridge is lost in the rounding of C3·M."""

    def guarded(value: float) -> _Candidate | None:
        try:
            return attempt(value)
        except np.linalg.LinAlgError:
            return None

    found = [candidate for candidate in map_threads(guarded, list(values)) if candidate]
    if not found:
        raise ValueError(
            'C3 is too large for any ridge to count beside it. Lower it, or use "auto".'
        )
    return found


def _hidden(layer: HiddenLayer, rows: Block) -> np.ndarray:
    return replace(layer, dtype="float64").matrix(rows.X)


def _whitened(H: np.ndarray, M: np.ndarray, ratio: float) -> np.ndarray:
    """H in coordinates where the penalty C1·(I + ratio·M) is a plain ridge C1."""
    penalty = ratio * M
    penalty[np.diag_indices_from(penalty)] += 1
    factor = np.linalg.cholesky(penalty)
    return scipy.linalg.solve_triangular(factor, H.T, lower=True, check_finite=False).T


def _targets(rows: Block) -> np.ndarray:
    if rows.y.ndim == 2:
        return rows.y
    return (rows.y[:, None] == np.arange(rows.y.max() + 1)) - 1.0


def _planes(candidate: _Candidate, M: np.ndarray | float, rows: Block) -> np.ndarray:
    H = _hidden(candidate.layer, rows)
    weighted = H.T * rows.weight
    system = weighted @ H + candidate.C3 * M + candidate.C1 * np.eye(H.shape[1])
    return np.linalg.solve(system, weighted @ _targets(rows)).T


def _best_ridge(
    layer: HiddenLayer, H: np.ndarray, rows: Block, ratio: float, C1: float | None
) -> _Candidate:
    """The best C1, or the given one, with C3 = ratio·C1; H is whitened for that ratio."""
    ridges = SEARCHED_RIDGES * ridge_unit(H, rows) if C1 is None else np.array([C1])
    targets, tried = _targets(rows), []
    for ridge, held_out in zip(ridges, held_out_ridge(H, rows, targets, ridges), strict=True):
        scores, loss, errors = _judged(held_out, rows, targets)
        score = float(np.average(scores, weights=rows.weight))
        tried.append(_Candidate(layer, ridge, ridge * ratio, scores, score, loss, errors))
    best = min(tried, key=lambda candidate: round(candidate.log_loss, 6))
    if layer.kind not in ANCHOR_KINDS:
        return best
    # Anchors hardly overlap, so their loss is flat in the ridge, and its minimum is noise.
    return next(candidate for candidate in tried if not best.beats(candidate, rows, 0.5))


def _judged(
    held_out: np.ndarray, rows: Block, targets: np.ndarray
) -> tuple[np.ndarray, float, int]:
    """Each row's score, the loss that picks the ridge, and the number of rows that are wrong."""
    if rows.y.ndim == 2:
        scores = np.square(held_out - targets).sum(axis=1)
        return scores, float(np.log(np.average(scores, weights=rows.weight) + 1e-12)), len(rows)
    factor, loss = inverse_temperature(held_out, rows)
    scores = np.square(softmax(factor * held_out, axis=1) - targets - 1).sum(axis=1)
    return scores, loss, int((held_out.argmax(axis=1) != rows.y).sum())


def _score(candidate: _Candidate) -> float:
    return round(candidate.score, 6)


def _rounded(value: float) -> float:
    """Three digits, so that rounding in M does not reach the model."""
    return float(f"{value:.3g}")
