"""Rehearse new rows: hold out whole regions of the sample, and its last stretches of time.

No closed form takes so many rows out of a fit, so small stand-ins for the model's parts are fitted
without them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge

from .._core.block import Block
from .._core.sample import classes_of, learning_share, thin
from .._core.spatial import Tree, near_groups
from .._layers.hidden import HiddenLayer
from .._layers.laplace import typical_distance
from .._layers.learned import LearnedLayer
from .._layers.metric import Metric, Space
from .._layers.scaling import RobustScaling, Scaling
from .._threads import map_threads
from .._types import Matrix
from .intervals import FEWEST_JUDGES
from .model import class_scores
from .novelty import LATER, MOST_CENTERS, N_SITUATIONS, Novelty, centers_of, end_of_time, rounded_up
from .plan import Solved
from .targets import Surveyed, Targets
from .trials import TRIAL_WIDTH

StandIn: TypeAlias = Callable[[Block, Block], np.ndarray]
"""Fits a small version of a part to some rows, and gives its scores for others.

The first rows have the real planes' margins as their `offset`."""

REHEARSED_ROWS = 4_000
_DIRECTIONS, _REGIONS = 16, 24


@dataclass(frozen=True)
class Rehearsal:
    """Some `splits` into kept and asked rows, and what is known of all the asked `rows` in turn.

    Their `groups` say which were held out together. `trend` is what the trend of the kept rows
    adds to each, and `slope` is that of all rows.
    """

    novelty: Novelty
    splits: list[tuple[Block, Block]]
    rows: Block
    shares: np.ndarray
    trend: np.ndarray
    slope: np.ndarray

    def run(self, stand_in: StandIn) -> np.ndarray:
        return np.vstack(map_threads(lambda split: stand_in(*split), self.splits))


def rehearse(
    data: Surveyed,
    targets: Targets,
    solved: Solved,
    space: Space,
    timed_rows: int = REHEARSED_ROWS,
    most_bytes: float = np.inf,
) -> Rehearsal | None:
    """A rehearsal on rows of the sample, unless there are too few.

    Stretches of time are cut from `timed_rows`. The centres take at most `most_bytes`.
    """
    sample = targets.tame_sample
    is_read = learning_share(sample)
    support = max(data.min_support, 3)
    most = support * int(min(MOST_CENTERS, most_bytes / (2 * _DIRECTIONS)))
    # No row of a rare class is read, but the model knows them as well as any.
    is_known = is_read | ~np.isin(classes_of(sample), classes_of(sample)[is_read])
    known, near = (
        thin(sample.take(is_known), most),
        sample.take(~is_known).take(slice(REHEARSED_ROWS // 2)),
    )
    if min(len(near), len(known) // support) < FEWEST_JUDGES / 2:
        return None
    space = _reduced(space, known.X)
    points = space.points(known.X)
    novelty = Novelty(space, centers_of(points, near_groups(points, support)), np.ones(3))

    def drawn(size: int) -> Block:
        rows = replace(targets.labeled, sample=sample).representative(size)
        return replace(rows, groups=None, offset=solved.margins(rows.X))

    novelty, found = _regions(novelty, drawn(REHEARSED_ROWS), near, data.seed)
    slope = np.zeros(targets.count)
    if data.time is not None and not sparse.issparse(sample.X):
        novelty, slope, later = _stretches(
            novelty, drawn(timed_rows), sample, data.time, solved.layer.scaling
        )
        found += later
    if not (found := [split for split in found if len(split.kept) and len(split.asked)]):
        return None
    asked = Block.join([split.asked for split in found])
    trend = [
        split.overshoot[:, None] * np.broadcast_to(split.slope, slope.shape) for split in found
    ]
    shares = np.vstack([split.shares for split in found])
    splits = [(split.kept, split.asked) for split in found]
    return Rehearsal(novelty, splits, asked, shares, np.vstack(trend), slope)


@dataclass(frozen=True)
class _Split:
    kept: Block
    asked: Block
    shares: np.ndarray
    overshoot: np.ndarray
    slope: np.ndarray | float = 0.0


def _regions(novelty: Novelty, rows: Block, near: Block, seed: int) -> tuple[Novelty, list[_Split]]:
    """The novelty with its knots, and two splits that each leave out a third of the regions."""
    centers = novelty.centers.astype(np.float32)
    tree = Tree.grow(centers, -(-len(centers) // _REGIONS), seed)
    fold = np.random.default_rng(seed).permutation(tree.n_leaves) % 3
    region, of_centers = tree.leaves(novelty.space.points(rows.X)), fold[tree.leaves(centers)]
    rows, inside = replace(rows, groups=region), [fold[region] == k for k in range(2)]
    if tree.n_leaves < 3:
        return novelty, []
    apart = [
        replace(novelty, centers=novelty.centers[of_centers != k]).distances(rows.X[out])
        for k, out in enumerate(inside)
    ]
    # As far as single held-out rows reach, they are the better guide: they had the real model.
    usual = np.quantile(novelty.distances(near.X), 0.98)
    # Nothing shows that what the model knows of its own rows carries any further.
    far, distant = max(1.5 * usual, 1e-3), np.quantile(np.concatenate(apart), 0.9)
    knots = np.array([float(f"{knot:.3g}") for knot in (usual, far, max(distant, 1.5 * far))])
    novelty, splits = replace(novelty, knots=knots), []
    for out, distances in zip(inside, apart, strict=True):
        counts = distances > usual
        shares = np.pad(novelty.shares(distances[counts]), ((0, 0), (0, 1)))
        kept = replace(rows.take(~out), groups=None)
        splits.append(_Split(kept, rows.take(out).take(counts), shares, np.zeros(len(shares))))
    return novelty, splits


def _stretches(
    novelty: Novelty, rows: Block, sample: Block, time: int, scaling: Scaling
) -> tuple[Novelty, np.ndarray, list[_Split]]:
    """The novelty with its end of time, the trend, and splits that forecast the last two fifths."""
    times = rows.X[:, time].astype(float)
    slope = np.zeros(rows.y.shape[1] if rows.y.ndim == 2 else sample.y.max() + 1)
    if np.isfinite(times).sum() < FEWEST_JUDGES:
        return novelty, slope, []
    limit = end_of_time(sample.X[:, time])
    times[times > limit] = np.nan
    edges = np.nanquantile(times, np.linspace(0.6, 1, 9), method="lower")
    if not edges[0] < edges[4] < edges[8]:
        # As with a few years: the last two are the stretches.
        if len(distinct := np.unique(times[np.isfinite(times)])) < 3:
            return novelty, slope, []
        edges = distinct[-3:].repeat([1, 4, 4])
    splits = []
    for first, last in (edges[[0, 4]], edges[[4, 8]]):
        kept, asked = rows.take(times <= first), rows.take((first < times) & (times <= last))
        asked = asked.take(slice(REHEARSED_ROWS // 3))
        X, at = asked.X.copy(), asked.X[:, time].astype(float)
        if isinstance(scaling, RobustScaling):
            # As the real scaling would, had it seen only the kept rows.
            X[:, time] = first
        asked = replace(asked, X=X, groups=_REGIONS + 1 + edges.searchsorted(at))
        shares = np.eye(N_SITUATIONS)[np.full(len(asked), LATER)]
        splits.append(_Split(kept, asked, shares, at - first, _slope(kept, time, scaling)))
    horizon = float(f"{(edges[8] - edges[0]) / 2:.2g}")
    novelty = replace(novelty, time=time, end=float(rounded_up(limit, horizon)), horizon=horizon)
    return novelty, slope + _slope(rows.take(times <= limit), time, scaling), splits


def _slope(rows: Block, time: int, scaling: Scaling) -> np.ndarray | float:
    """Each output's change in a unit of time, in a linear model. Classes have no trend."""
    if rows.y.ndim == 1:
        return 0.0
    z, times = scaling(rows.X), rows.X[:, time].astype(float)
    spread = np.nanstd(times) or 1.0
    z[:, time] = np.nan_to_num((times - np.nanmean(times)) / spread)
    coef = Ridge(1e-3 * rows.weight.sum()).fit(z, rows.y, rows.weight).coef_
    return np.atleast_2d(coef)[:, time] / spread


def space_of(data: Surveyed, layer: HiddenLayer) -> Space:
    """The layer's own metric, or else the scaled columns that vary most."""
    if isinstance(layer.units, LearnedLayer):
        return Space(layer.scaling, layer.units.columns, layer.units.metric)
    variances = (data.survey.moments.variance * layer.scaling.scale**2).clip(0, 1e30).astype("f4")
    columns = np.sort(np.argsort(-variances, kind="stable")[: 16 * _DIRECTIONS])
    no_levels = np.zeros(0, np.intp), np.zeros((2, 0), np.float32)
    matrix = np.eye(len(columns), dtype=np.float32)
    return Space(layer.scaling, columns, Metric(*no_levels, matrix, 0 * matrix[0], 1.0))


def _reduced(space: Space, X: Matrix) -> Space:
    """The leading directions of a space, about the rows' middle, with no column clipped."""
    scaling, points = space.scaling, space.points(X[:2_000]).astype(float)
    if isinstance(scaling, RobustScaling):
        scaling = replace(scaling, low=scaling.low - np.inf, high=scaling.high + np.inf)
    middle, basis = points.mean(axis=0), np.eye(space.width)
    if space.width > _DIRECTIONS:
        basis = np.linalg.eigh(np.cov(points.T))[1][:, -_DIRECTIONS:]
    basis = basis / float(f"{typical_distance(points @ basis):.2g}")
    matrix, origin = space.metric.matrix @ basis, (space.metric.origin + middle) @ basis
    metric = replace(space.metric, matrix=matrix.astype("f4"), origin=origin.astype("f4"))
    return Space(scaling, space.columns, metric)


def planes_stand_in(solved: Solved, kept: Block, asked: Block) -> np.ndarray:
    """A ridge regression in a narrower layer, on targets that the real planes' loss would give."""
    assert solved.to_calibrate is not None
    assert kept.offset is not None
    problem, layer, targets = solved.to_calibrate[0], solved.layer.narrowed(2 * TRIAL_WIDTH), kept.y
    if kept.y.ndim == 1:
        # A row that is clear of its hinge asks for the margin that it has.
        terms = problem.loss.terms(kept.y, np.array(problem.labels))
        targets = kept.offset - (terms.sign * terms.clip(terms.slack(kept.offset.T))).sum(axis=0).T
    H, roots = layer.matrix(kept.X), np.sqrt(kept.weight)[:, None]
    center, mean = H.mean(axis=0), np.average(targets, axis=0, weights=kept.weight)
    H = (H - center) * roots.astype(H.dtype)
    gram = (H.T @ H).astype(float)
    gram[np.diag_indices_from(gram)] += problem.penalty.C1 + np.finfo(H.dtype).eps * np.trace(gram)
    coef = np.linalg.solve(gram, H.T @ ((targets - mean) * roots)).T
    scores = layer.product(asked.X, coef) + mean - coef @ center
    return class_scores(scores) if kept.y.ndim == 1 else scores
