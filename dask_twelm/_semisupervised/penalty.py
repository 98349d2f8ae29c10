"""Choose the layer and the weight of the graph term, by leave-one-out on the labelled rows.

On most tables the term does harm, so the labels alone are the incumbent, and the graph has to be
clearly better. As in any trial, ridge regressions stand in for the planes.

The term's weight is tried as a relative *strength*: C3 times the mean eigenvalue of M, over C1.
M grows with the number of rows and edges, and the strength that suits a data set does not.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._core.block import Block
from .._fit.choose import choose_layer, choose_ridge, learning_set, likeliest_scaling
from .._fit.spec import FitSpec
from .._fit.targets import Surveyed, Targets
from .._fit.trials import (
    SEARCHED_RIDGES,
    TRIAL_WIDTH,
    Trial,
    held_out_ridge,
    is_better,
    mean_loss,
    ridge_unit,
    row_losses,
)
from .._graph.attached import GivenGraph
from .._graph.spreading import RandomWalk
from .._layers.anchors import ANCHOR_KINDS, softened
from .._layers.hidden import HiddenLayer
from .._layers.registry import make_layer
from .._solvers.objective import Penalty
from .graph import SAMPLE_ROWS, FitGraph, GraphSpec, SampleGraph

# Labels reach about √strength anchors far. Thin, long classes need the second.
_STRENGTHS = (30.0, 3_000.0)


@dataclass(frozen=True)
class _Candidate:
    """A layer and a penalty, with the trial's held-out `scores` and their mean `loss`."""

    layer: HiddenLayer
    penalty: Penalty
    scores: np.ndarray
    loss: float


def layer_for_term(
    spec: FitSpec, settings: GraphSpec, data: Surveyed, targets: Targets, given: GivenGraph
) -> HiddenLayer:
    """The layer of the labels alone; or anchors, through which the graph does most, if that helps.

    Anchors are tried on the graph of a sample.
    """
    alone = choose_layer(spec, data, targets)
    if spec.given_layer or (spec.hidden, spec.activation) != ("auto", "sigmoid") or not settings.C3:
        return alone
    trial = targets.trial
    source = learning_set(spec, data)
    scaling = likeliest_scaling(spec, source)
    sharp = make_layer(source, "anchor", scaling, min(spec.n_hidden, 4 * TRIAL_WIDTH))
    graph = FitGraph.of(settings, data, sharp, given, denoised=True)
    sample = SampleGraph.of(graph, data, trial.rows, targets.count)
    challengers = []
    for layer in (sharp, softened(sharp)):
        M = sample.graph.term(replace(layer, dtype="float32"), settings.n_neighbors)
        challengers += _at_strengths(trial, layer, M, _STRENGTHS, None)
    incumbent = _at_strengths(trial, alone, None, (0.0,), None)[0]

    best, reason = min(challengers, key=_loss), "clearly better on held-out rows"
    if not _beats(trial, best, incumbent, len(challengers)):
        best, reason = incumbent, "anchors were not clearly better on held-out rows"
    if targets.classes is not None:
        # A border that cuts under half the edges is evidence that a few labels cannot give. It
        # counts only if they do not object.
        walk, allowed = RandomWalk(sample.adjacency), _errors(trial, best, alone)
        rivals = [best, *(each for each in challengers if _errors(trial, each, alone) <= allowed)]
        cuts = np.round([walk.cut(_scores(trial, each, sample.rows)) for each in rivals], 6)
        if 2 * cuts.min() < cuts[0]:
            best, reason = rivals[cuts.argmin()], "its borders follow the gaps in the graph"
    data.progress.say(f"hidden={best.layer.kind!r}: {reason}")
    if best is incumbent or spec.n_hidden <= 4 * TRIAL_WIDTH:
        return best.layer
    return make_layer(source, best.layer.kind, scaling, spec.n_hidden)


def may_help(
    spec: FitSpec, data: Surveyed, targets: Targets, layer: HiddenLayer, graph: FitGraph
) -> bool:
    """Whether to build the graph of all rows for C3="auto": not if that of a sample is no use."""
    is_cheap = graph.attached.given is not None or data.survey.n_rows <= SAMPLE_ROWS
    if is_cheap or layer.kind in ANCHOR_KINDS or data.checkpoint.has("graph"):
        return True
    sample = SampleGraph.of(graph, data, targets.trial.rows, targets.count)
    M = sample.graph.term(layer, graph.settings.n_neighbors)
    return choose_penalty(spec, data, targets, layer, M, None).C3 > 0


def choose_penalty(
    spec: FitSpec,
    data: Surveyed,
    targets: Targets,
    layer: HiddenLayer,
    M: np.ndarray,
    C3: float | None,
) -> Penalty:
    """C1 and C3 for the graph term M of all rows, where they are not given."""
    C1, trial = spec.given_C1, targets.trial
    if C3 is not None:
        return Penalty(C1 or _ridge_beside(_Ridges(trial, layer, M), C3), C3, M)
    # Anchors are of no use without the term, so they start from a strength that counts.
    strengths = _STRENGTHS if layer.kind in ANCHOR_KINDS else (0.0, 1.0, _STRENGTHS[0])
    with data.progress.phase("choice"):
        weakest, *others = _at_strengths(trial, layer, M, strengths, C1)
    best = min(others, key=_loss)
    chosen = (best if _beats(trial, best, weakest, len(others)) else weakest).penalty
    data.progress.say(f"C3={chosen.C3:.3g}: no stronger term was clearly better on held-out rows")
    if chosen.C3 == 0:
        return Penalty(C1 or choose_ridge(layer, targets))
    return Penalty(C1 or _rounded(chosen.C1), _rounded(chosen.C3), M)


def _at_strengths(
    trial: Trial,
    layer: HiddenLayer,
    M: np.ndarray | None,
    strengths: tuple[float, ...],
    C1: float | None,
) -> list[_Candidate]:
    """For each strength, the candidate with the given C1, or else with the best."""
    ridges = _Ridges(trial, layer, M)
    ratios = np.array(strengths) / (ridges.roughness.mean() or 1.0)
    return [min(ridges.tried(ratio, C1), key=_loss) for ratio in ratios]


def _ridge_beside(ridges: _Ridges, C3: float) -> float:
    # A weaker ridge would be lost in the rounding of C3·M.
    least = 1e-6 * C3 * ridges.roughness.max()
    options = (SEARCHED_RIDGES[::2] * ridge_unit(ridges.H, ridges.trial.rows)).clip(least)
    return _rounded(min((ridges.tried(C3 / C1, C1)[0] for C1 in options), key=_loss).penalty.C1)


class _Ridges:
    """The trial's `H` along the eigenvectors of M, whose eigenvalues are the `roughness`."""

    def __init__(self, trial: Trial, layer: HiddenLayer, M: np.ndarray | None) -> None:
        self.trial, self._layer, self._M = trial, layer, M
        self.H = replace(layer, dtype="float64").matrix(trial.rows.X)
        self.roughness = np.zeros(self.H.shape[1])
        if M is not None:
            values, vectors = np.linalg.eigh(M)
            self.H, self.roughness = self.H @ vectors, values.clip(0)

    def tried(self, ratio: float, C1: float | None) -> list[_Candidate]:
        """The candidates with C3 = `ratio`·C1, for the given C1 or else for several."""
        rows, fair = self.trial.rows, _fair(self.trial, self._layer)
        # In these coordinates the penalty C1·(I + ratio·M) is a plain ridge.
        whitened = self.H / np.sqrt(1 + ratio * self.roughness)
        ridges = np.array([C1]) if C1 else SEARCHED_RIDGES * ridge_unit(whitened, rows)
        held_out = held_out_ridge(whitened, rows, self.trial.targets, ridges)
        penalties = (Penalty(ridge, ratio * ridge, self._M) for ridge in ridges)
        return [
            _Candidate(self._layer, penalty, scores, mean_loss(scores[fair], rows.take(fair)))
            for penalty, scores in zip(penalties, held_out, strict=True)
        ]


def _beats(trial: Trial, one: _Candidate, other: _Candidate, comparisons: int = 1) -> bool:
    fair = _fair(trial, one.layer) & _fair(trial, other.layer)
    rows = trial.rows.take(fair)
    losses = [row_losses(each.scores[fair], rows) for each in (one, other)]
    return is_better(losses[0], losses[1], rows, comparisons)


def _errors(trial: Trial, candidate: _Candidate, rival: HiddenLayer) -> float:
    is_wrong = candidate.scores.argmax(axis=1) != trial.rows.y
    return trial.rows.weight @ (is_wrong & _fair(trial, rival))


def _fair(trial: Trial, layer: HiddenLayer) -> np.ndarray:
    """The rows that may judge the layer."""
    return trial.unread | (not layer.units.reads_labels)


def _scores(trial: Trial, candidate: _Candidate, rows: Block) -> np.ndarray:
    """What the candidate's ridge regression, fitted to all the labels, says of some rows."""
    H = replace(candidate.layer, dtype="float64").matrix(trial.rows.X)
    weighted = H.T * trial.rows.weight
    system = weighted @ H + candidate.penalty.times(np.eye(H.shape[1]))
    return candidate.layer.product(rows.X, np.linalg.solve(system, weighted @ trial.targets).T)


def _loss(candidate: _Candidate) -> float:
    """Rounded, so that rounding does not decide a tie."""
    return float(f"{candidate.loss:.6g}")


def _rounded(value: float) -> float:
    """Three digits, so that rounding in M does not reach the model."""
    return float(f"{value:.3g}")
