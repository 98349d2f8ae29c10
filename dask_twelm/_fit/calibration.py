"""Weigh a model's parts on held-out rows, so that scores give probabilities, and errors intervals.

A global model has one part, its planes, whose weight is the inverse temperature of a softmax.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from .._core.block import Block, dense, spans
from .._core.hashing import value_hashes
from .._core.sample import classes_of, held_out_share, standing_for, thin
from .._solvers import newton
from .._solvers.losses import SingleHinge
from .._solvers.objective import Monitor
from .._solvers.refits import held_out_margins
from .._solvers.solve import Labeled, Problem, Solution, solve, solve_classes
from .intervals import fit_intervals
from .model import Part, Scorer, class_scores, mean_planes, plane_scales
from .novelty import LATER, N_SITUATIONS, Blend, Novelty, Situation
from .plan import Solved
from .rehearsal import Rehearsal, planes_stand_in, rehearse, space_of
from .targets import NumberTargets, Surveyed, Targets, unread
from .trials import inverse_temperature, is_better, plain_losses

HELD_OUT_ROWS = 2_500
_MOST_WORK = 8e10  # planes × rows × n_hidden²
_MOST_MARGINS = 2**22
# With this many rows for each unit, a row of a common class has next to no pull on its own score.
_ROWS_PER_UNIT = 20
# As a share of the mean weight of a class.
_RARE = 0.03
# The errors of rows that were held out together are alike, so all of them count as only so many.
_REHEARSED_WORTH = 200
_FEWEST_TO_SHRINK = 500
_PROBED_ROWS, _VALUES_AT_ONCE = 128, 2**19


@dataclass(frozen=True)
class HeldOut:
    """Some `rows`, weighted to stand for all, and each part's `scores` of them, made without them.

    `far` holds each part's scores of a rehearsal's rows, if there was one. `heir` is the position
    of a part that can take over from the others on new rows.
    """

    rows: Block
    scores: Sequence[np.ndarray]
    far: Sequence[np.ndarray] = ()
    heir: int | None = None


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
    others: tuple[Part, ...] = (),
) -> dict[str, object]:
    """The fitted attributes of a model of the planes and some `others`, in the order of `held`."""
    weights, offsets = near_weights(held.scores, held.rows, _may_adjust(targets, solved))
    blend = Blend(
        np.tile(weights, (N_SITUATIONS, 1)), np.zeros((N_SITUATIONS, targets.count)), 0 * offsets
    )
    novelty, near = None, np.tensordot(weights, held.scores, 1) + offsets
    if rehearsal:
        blend, novelty = _by_situation(blend, held, offsets, rehearsal), rehearsal.novelty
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
        center = (_prior_scores(held.rows, targets.count) - offsets) / factor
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


def near_weights(
    scores: Sequence[np.ndarray], rows: Block, may_adjust: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Each part's weight for rows like the training rows, and each class's offset.

    Offsets are kept only where they are clearly better, as for a rare class, whose plane ranks
    rows well but seldom comes out on top. On few rows they would be mostly noise.
    """
    parts, by_class = np.array(scores, float), rows.y.ndim == 1
    # A row that recurs counts each time.
    worth, count = float((1 / held_out_share(rows)).sum()), parts.shape[2]
    weights, zeros, precisions = np.ones(1), np.zeros(count), np.full(len(parts), 0.1)
    if by_class:
        # The weak prior keeps the weights finite where the classes are separable.
        sizes = parts.std(axis=2).mean(axis=1)
        precisions *= np.where(sizes > 0, sizes, 1)
    if len(parts) > 1:
        weights = fit_weights(0 * parts[0], parts, rows, worth, precisions)[0]
    elif by_class:
        weights = np.array([inverse_temperature(parts[0], rows)[0]])
    elif may_adjust and worth >= _FEWEST_TO_SHRINK:
        weights = np.array([_shrinkage(parts[0], rows)])
    if not (by_class and may_adjust):
        return weights, zeros
    plain = np.tensordot(weights, parts, 1)
    changes, offsets = fit_weights(plain, parts, rows, worth, precisions, (-weights, np.inf), 10.0)
    moved = plain + np.tensordot(changes, parts, 1) + offsets
    # As in Akaike's criterion, each offset costs one nat over all the rows.
    losses = plain_losses(moved, rows) + (count - 1) / worth
    if is_better(losses, plain_losses(plain, rows), rows, count):
        return weights + changes, offsets
    return weights, zeros


def _shrinkage(outputs: np.ndarray, rows: Block) -> float:
    """The factor, in tenths, on outputs that follow noise: James and Stein's, about one."""
    moments = rows.weight[:, None] * outputs
    if not (size := (moments * outputs).sum()):
        return 1.0
    excess = (moments * (outputs - rows.y)).sum(axis=1) / size
    doubt = np.square(excess) @ held_out_share(rows)
    if excess.sum() <= np.sqrt(doubt):
        return 1.0
    return round(max(1 - excess.sum() + doubt / excess.sum(), 0.1), 1)


def _by_situation(blend: Blend, held: HeldOut, offsets: np.ndarray, rehearsal: Rehearsal) -> Blend:
    """The blend with lower weights for far and for later rows, and a trend, where those are better.

    Stand-ins are too weak to say that a part deserves more weight. They can show that what it knows
    does not carry.
    """
    weights, moves, slope = blend.weights.copy(), blend.offsets.copy(), blend.slope
    # A part whose weight falls is drawn to its mean. With no weight left, the prior must remain.
    means = np.average(held.scores, axis=1, weights=held.rows.weight)
    sizes, losses = np.std(held.scores, axis=1).mean(axis=1), _weights_to_lose(held, weights[0])
    excess = weights[0] @ means + offsets - _prior_scores(held.rows, len(offsets))
    means -= np.outer(sizes / (weights[0] @ sizes or 1), excess)
    base = np.tensordot(weights[0], held.far, 1) + offsets
    if slope_share := _shares_that_help(base, [rehearsal.trend], rehearsal, [LATER]).item():
        base, slope = base + slope_share * rehearsal.trend, slope_share * rehearsal.slope
    falls = np.tensordot(losses, means[:, None] - held.far, 1)
    for situations in ([1, 2], [LATER]):
        features = [rehearsal.shares[:, [s]] * fall for s in situations for fall in falls]
        lost = _shares_that_help(base, features, rehearsal, situations)
        lost = np.minimum(lost.reshape(len(situations), -1) @ losses, weights[0])
        weights[situations] -= lost
        moves[situations] += lost @ means
    return Blend(weights, moves, slope)


def _weights_to_lose(held: HeldOut, weights: np.ndarray) -> np.ndarray:
    """Row k is the weight that each part loses when part k is given up.

    The parts mostly agree, so what they share would be lost too, unless the heir takes it over.
    """
    losses = np.diag(weights)
    if held.heir is not None:
        scores = np.array(held.scores) - np.mean(held.scores, axis=1, keepdims=True)
        products = np.tensordot(scores, scores[held.heir], 2)
        shared = (products / (products[held.heir] or 1)).clip(0).round(2)
        losses[:, held.heir] = -weights * shared
        losses[held.heir, held.heir] = weights @ shared
    return losses


def _shares_that_help(
    base: np.ndarray, features: list[np.ndarray], rehearsal: Rehearsal, situations: list[int]
) -> np.ndarray:
    """How much of each feature, from none to all, the scores of these situations' rows want."""
    at = rehearsal.shares[:, situations].sum(axis=1) > 0
    rows, base, some = rehearsal.rows.take(at), base[at], np.array(features)[:, at]
    if not some.any():
        return np.zeros(len(some))
    worth = min(len(rows), _REHEARSED_WORTH)
    shares = fit_weights(base, some, rows, worth, np.full(len(some), 2.0), (0, 1))[0]
    before, after = (plain_losses(s, rows) for s in (base, base + np.tensordot(shares, some, 1)))
    # A stand-in has fewer rows than the model, so a little caution always seems to pay for it.
    gain = np.average(before - after, weights=rows.weight)
    nats = worth * gain / (2 * np.average(after, weights=rows.weight) if rows.y.ndim == 2 else 1)
    # Three years or fewer cannot show how years differ, so their rows have to do.
    judges = rows if len(np.unique(rows.groups)) > 3 else replace(rows, groups=None)
    return shares * (nats > 2 and is_better(after, before, judges))


def fit_weights(
    base: np.ndarray,
    features: np.ndarray,
    rows: Block,
    worth: float,
    precisions: np.ndarray,
    bounds: tuple[np.ndarray | float, float] = (0, np.inf),
    offset_spreads: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the offsets that give base + weights·features + offsets the least loss.

    The rows count as `worth` in all. Each weight has a normal prior about zero, with a standard
    deviation of one over its entry in `precisions`; the offsets have `offset_spreads`.
    """
    by_class, count = rows.y.ndim == 1, base.shape[1]
    weight = (rows.weight * worth / rows.weight.sum())[:, None]
    truth = (rows.y[:, None] == np.arange(count)) if by_class else rows.y
    if not by_class:
        # Each output counts in units of its noise, which the best single feature shows.
        tried = [base, *(base + features)]
        noise = np.min([(weight * np.square(truth - t)).sum(axis=0) for t in tried], axis=0)
        weight = weight * worth / np.maximum(noise, 1e-12 * noise.max() or 1)
    F, free = features / precisions[:, None, None], offset_spreads * truth.any(axis=0)

    def loss(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        scores = base + np.tensordot(unknowns[: len(F)], F, 1) + free * unknowns[len(F) :]
        if by_class:
            logs = log_softmax(scores, axis=1)
            value, excess = -(weight * truth * logs).sum(), weight * (np.exp(logs) - truth)
        else:
            excess = weight * (scores - truth)
            value = (excess * (scores - truth)).sum() / 2
        slopes = np.r_[np.tensordot(F, excess, 2), free * excess.sum(axis=0)]
        return value + unknowns @ unknowns / 2, slopes + unknowns

    limits = [
        *zip(bounds[0] * precisions, bounds[1] * precisions, strict=True),
        *[(None, None)] * count,
    ]
    best = minimize(loss, np.zeros(len(limits)), jac=True, bounds=limits, options={"ftol": 1e-12}).x
    # Rounded, so that rounding elsewhere does not reach the scores.
    weights = np.array([float(f"{w:.3g}") for w in best[: len(F)] / precisions])
    return weights.clip(*bounds), (free * best[len(F) :]).round(2)


def _prior_scores(rows: Block, count: int) -> np.ndarray:
    """The scores of a row that nothing is known of: the classes' log shares, or the mean target."""
    if rows.y.ndim == 2:
        return np.zeros(count)
    totals = np.bincount(rows.y, rows.weight, count)
    return np.log(np.maximum(totals, totals[totals > 0].min()) / totals.sum())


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
