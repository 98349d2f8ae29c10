"""From held-out rows to the attributes that give probabilities, intervals and importances."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from .._core.block import Block, dense, spans
from .._core.hashing import value_hashes
from .._core.sample import classes_of, held_out_share, standing_for, thin
from .._solvers import newton
from .._solvers.losses import SingleHinge
from .._solvers.objective import Monitor
from .._solvers.refits import held_out_margins
from .._solvers.solve import Labeled, Problem, Solution, solve, solve_classes
from .blending import HeldOut, by_situation, near_weights, prior_scores
from .intervals import fit_intervals
from .model import PartScorer, Scorer, class_scores, mean_planes, plane_scales
from .novelty import N_SITUATIONS, Blend, Novelty, Situation
from .plan import Solved
from .rehearsal import Rehearsal, planes_stand_in, rehearse, space_of
from .targets import NumberTargets, Surveyed, Targets, unread
from .trials import inverse_temperature

HELD_OUT_ROWS = 2_500
_MOST_WORK = 8e10  # planes × rows × n_hidden²
_MOST_MARGINS = 2**22
# With this many rows for each unit, a row of a common class has next to no pull on its own score.
_ROWS_PER_UNIT = 20
# As a share of the mean weight of a class.
_RARE = 0.03
_PROBED_ROWS, _VALUES_AT_ONCE = 128, 2**19


def calibrate(data: Surveyed, targets: Targets, solved: Solved) -> dict[str, object]:
    """The fitted attributes that held-out rows give a global model."""
    if solved.to_calibrate is None:
        return {"feature_importances_": importances(data, planes_scorer(targets, solved))}
    with data.progress.phase("calibration"):
        held, rehearsal = held_out_planes(targets, solved, solved.layer.units.reads_labels), None
        if _may_adjust(targets, solved):
            rehearsal = rehearse(data, targets, solved, space_of(data, solved.layer))
        if rehearsal:
            held = replace(held, far=[rehearsal.run(partial(planes_stand_in, solved))])
        return calibrated(data, targets, solved, held, rehearsal)


def _may_adjust(targets: Targets, solved: Solved) -> bool:
    """Whether scores may get offsets and caution, which change decisions.

    Not on the evidence of pseudo-labels, and not for LELM, which is here only as published.
    """
    assert solved.to_calibrate is not None
    return targets.reference is None and not isinstance(solved.to_calibrate[0].loss, SingleHinge)


def calibrated(
    data: Surveyed,
    targets: Targets,
    solved: Solved,
    held: HeldOut,
    rehearsal: Rehearsal | None,
    others: tuple[PartScorer, ...] = (),
) -> dict[str, object]:
    """The fitted attributes of a model of the planes and some `others`, in the order of `held`."""
    weights, offsets = near_weights(held.scores, held.rows, _may_adjust(targets, solved))
    blend = Blend(
        np.tile(weights, (N_SITUATIONS, 1)), np.zeros((N_SITUATIONS, targets.count)), 0 * offsets
    )
    novelty, near = None, np.tensordot(weights, held.scores, 1) + offsets
    if rehearsal:
        blend, novelty = by_situation(blend, held, offsets, rehearsal), rehearsal.novelty
    found: dict[str, object] = {}
    if isinstance(targets, NumberTargets):
        bias = weights[0] * _bias(targets, solved, held.rows)
        far = None
        if rehearsal:
            situation = Situation(rehearsal.shares, *np.ones((2, len(rehearsal.rows))))
            outputs = replace(blend, slope=0 * offsets)(list(held.far), situation) + bias
            share = np.divide(blend.slope, rehearsal.slope, 0 * offsets, where=blend.slope != 0)
            far = rehearsal.rows, outputs + share * rehearsal.trend, rehearsal.shares
        near += bias
        found["intervals_"] = fit_intervals(
            solved.layer, held.rows, near, targets.center, data.min_support, far
        )
        found["floor_"] = _floor(targets, held.rows, near)
        # The planes' scores include the targets' centre, which the blend must not scale.
        moved = (1 - blend.weights[:, :1]) * targets.center + bias
        blend, factor = replace(blend, offsets=blend.offsets + moved), 1.0
        noise = np.average(np.square(near - held.rows.y).sum(axis=1), weights=held.rows.weight)
    else:
        factor, noise = float(weights.sum()) or 1.0, 8 / np.pi
        center = (prior_scores(held.rows, targets.count) - offsets) / factor
        blend = Blend(
            blend.weights / factor, blend.offsets / factor, 0 * offsets, center if novelty else None
        )
        found["calibration_"] = {"raw": factor}
        if not others:
            normalized = held.scores[0] * plane_scales(solved.coef, "normalized")
            found["calibration_"] = {
                "raw": factor,
                "normalized": inverse_temperature(normalized, held.rows)[0],
            }
        if offsets.any():
            found["class_offsets_"] = {"raw": offsets / factor}
    scorer = replace(planes_scorer(targets, solved), others=others, blend=blend)
    if novelty:
        novelty = _with_unknown_levels(novelty, data, scorer, noise / factor**2)
    found["feature_importances_"] = importances(data, scorer)
    return found | {"blending_": blend, "novelty_": novelty}


def planes_scorer(targets: Targets, solved: Solved) -> Scorer:
    coef, intercept = targets.coefficients(solved.coef, solved.layer.n_hidden)
    if targets.classes is not None:
        return Scorer.of(solved.layer, coef, "raw")
    return Scorer(solved.layer, np.atleast_2d(coef), 0.0 if intercept is None else intercept)


def held_out_planes(
    targets: Targets, solved: Solved, only_unread: bool, size: int = HELD_OUT_ROWS
) -> HeldOut:
    """The planes' scores of rows that they were not fitted to, and that no layer has read."""
    assert solved.to_calibrate is not None
    if targets.reference is not None:
        return HeldOut(targets.reference, [_scores(solved.margins(targets.reference.X), targets)])
    problem, solution = solved.to_calibrate
    data, read = problem.data, None
    if only_unread:
        data = unread(problem.data)
        read = problem.data.sample.take(~np.isin(problem.data.sample.index, data.sample.index))
    problem = replace(problem, data=data, layer=solved.layer)
    rows, margins = cross_fitted_margins(problem, solution, read, size)
    totals, common = data.class_totals, data.class_totals >= _RARE * data.class_totals.mean()
    if not common.all() and data.n_rows >= _ROWS_PER_UNIT * solved.layer.n_hidden:
        # A rare class competes with the tails of the common ones, which only many rows can show.
        is_held = np.isin(data.sample.index, rows.index)
        more = data.sample.take(common[data.sample.y] & ~is_held)
        more = more.take(slice(_MOST_MARGINS // (8 * len(totals))))
        rows = standing_for(Block.join([data.sample.take(is_held), more]), totals)
        margins = np.vstack([margins, solved.margins(more.X)])
    if only_unread:
        rows = _in_proportion(rows, data.sample, targets.labeled)
    return HeldOut(rows, [_scores(margins, targets)])


def _in_proportion(rows: Block, unread: Block, labeled: Labeled) -> Block:
    """All rows that recur are among the `unread`, and only a part of the others: even that out."""
    kept, whole = (
        np.bincount(classes_of(b), b.weight * (held_out_share(b) == 1), labeled.class_totals.size)
        for b in (unread, labeled.sample)
    )
    share = np.divide(kept, whole, np.ones(len(kept)), where=kept > 0)[classes_of(rows)]
    weight = rows.weight * np.where(held_out_share(rows) < 1, share, 1)
    return standing_for(replace(rows, weight=weight), labeled.class_totals)


def cross_fitted_margins(
    problem: Problem, solution: Solution, read: Block | None = None, size: int = HELD_OUT_ROWS
) -> tuple[Block, np.ndarray]:
    """Sample rows, weighted to stand for all, and their margins under planes fitted without.

    Rows that the layer has `read` join any refit, which is otherwise unlike the real planes.
    """
    data = problem.data
    affordable = _MOST_WORK / (len(solution.planes) * problem.layer.n_hidden**2)
    rows = thin(data.sample, int(np.clip(affordable, HELD_OUT_ROWS / 2, size)))
    rows = rows.take(slice(max(_MOST_MARGINS // len(solution.planes), HELD_OUT_ROWS // 2)))
    groups_are_whole = rows.groups is None or (data.complete and len(rows) == len(data.sample))
    if not groups_are_whole or solution.planes[0].active_gram is None:
        # The planes' Hessians are missing, or hold rows that would have to be left out too.
        fitted = rows
        if read is not None:
            if rows.groups is not None:
                read = read.take(~np.isin(value_hashes(read.groups), value_hashes(rows.groups)))
            fitted = Block.join([rows, thin(read, 3 * len(rows))])
        smaller = replace(problem, data=Labeled.of(fitted, len(data.class_totals)))
        solution = solve(smaller, solve_classes, Monitor(1e-4, newton.MAX_ITER))
    return standing_for(rows, data.class_totals), held_out_margins(solution, rows)


def _scores(margins: np.ndarray, targets: Targets) -> np.ndarray:
    return mean_planes(margins) if targets.classes is None else class_scores(margins)


def _bias(targets: NumberTargets, solved: Solved, rows: Block) -> np.ndarray:
    """What takes the twin planes' total to that of targets that are never negative.

    Their tube pulls them towards the longer tail. At the optimum the errors sum to minus that pull,
    which is far less noisy than the errors themselves.
    """
    assert solved.to_calibrate is not None
    loss = solved.to_calibrate[0].loss

    def pull(some: Block) -> np.ndarray:
        terms = loss.terms(some.y, np.arange(2 * targets.count))
        forces = terms.sign * terms.cost * terms.clip(terms.slack(solved.margins(some.X).T))
        return mean_planes(np.average(forces[1], axis=1, weights=some.weight)[None])[0]

    matters = targets.never_negative & (abs(pull(rows)) > 0.01 * targets.center)
    if loss.is_robust or not matters.any():
        return np.zeros(targets.count)
    return matters * pull(targets.labeled.sample)


def _floor(targets: NumberTargets, rows: Block, outputs: np.ndarray) -> np.ndarray:
    """The least prediction. No amount is surely zero, so it is the mean of the lowest rows."""
    lowest = np.argsort(outputs, axis=0)[: max(len(rows) // 50, 10)]
    amounts = np.take_along_axis(rows.y, lowest, axis=0) + targets.center
    mean = (amounts.sum(axis=0) + targets.center) / (len(lowest) + 1)
    return np.where(targets.never_negative, np.minimum(mean, targets.center / 10), -np.inf)


def _with_unknown_levels(novelty: Novelty, data: Surveyed, scorer: Scorer, noise: float) -> Novelty:
    """Add what an unknown level costs, for the categories in which no held-out row had one.

    That is how far the scores move when the level is taken away, beside the `noise`.
    """
    levels, X = data.known_levels(), data.label_free_sample().X[:_PROBED_ROWS]
    if not len(levels) or sparse.issparse(X):
        return novelty
    blanked = np.tile(X, (len(levels) + 1, 1, 1))
    for rows, (start, stop) in zip(blanked, levels, strict=False):
        rows[:, start:stop] = 0
    *moved, scores = scorer.scores(blanked.reshape(-1, X.shape[1])).reshape(
        len(blanked), len(X), -1
    )
    changes = np.square(np.array(moved) - scores).sum(axis=2).mean(axis=1)
    return replace(novelty, levels=levels, unknown=(changes / (noise or 1)).round(3))


def importances(data: Surveyed, scorer: Scorer) -> np.ndarray:
    """Each input column's share in how far the scores move when it is taken from another row."""
    X = data.label_free_sample().X[: 8 * _PROBED_ROWS]
    sources = data.encoding.sources if data.encoding else np.arange(X.shape[1])
    # Of very many columns, only those that vary most often are tried, each on fewer rows.
    varies = np.bincount(sources, np.asarray((X[1:] != X[:-1]).sum(axis=0)).ravel())
    tried = np.argsort(-varies, kind="stable")[: min(np.count_nonzero(varies), 1_024)]
    each = int(np.clip(16 * _PROBED_ROWS // max(len(tried), 1), 4, _PROBED_ROWS // 2))
    width = max(X.shape[1], len(scorer.planes))
    each = min(each, max(_VALUES_AT_ONCE // width, 1), X.shape[0])
    found = np.zeros(scorer.layer.n_features_in_)
    own, donors = (dense(rows).astype(float) for rows in (X[:each], X[-1 - np.arange(each)]))
    like_X = sparse.csr_array if sparse.issparse(X) else np.asarray
    scores = scorer.scores(like_X(own))
    for some in spans(len(tried), max(_VALUES_AT_ONCE // (each * width), 1)):
        swapped = np.vstack([np.where(sources == column, donors, own) for column in tried[some]])
        moved = scorer.scores(like_X(swapped)).reshape(-1, *scores.shape)
        found[tried[some]] = np.square(moved - scores).sum(axis=(1, 2))
    return found / (found.sum() or 1.0)
