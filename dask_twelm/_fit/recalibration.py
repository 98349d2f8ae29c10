"""Keep probabilities, intervals and what a model takes for new in step with each batch.

A batch judges the model twice. Left out one at a time, its rows show how the updated model does
near its rows. Scored before the update, they show how it does on rows that are far or later. What
was known counts as so many rows, so a small batch moves little.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.block import Block, dense
from .._core.sample import held_out_share
from .._core.spatial import near_groups
from .._layers.scaling import weighted_quantiles
from .blending import fit_weights
from .intervals import fit_intervals
from .model import mean_planes, plane_scales
from .novelty import MOST_CENTERS, N_SITUATIONS, Blend, Novelty, Situation, centers_of, rounded_up
from .targets import NumberTargets, Targets

# The model changes, so older evidence is never worth more rows than this.
_MOST_REMEMBERED = 1_000
# In nats, against a class that has had no row.
_UNSEEN = 30.0


@dataclass(frozen=True)
class Evidence:
    """Some `rows` of a batch, their scores `before` it unless a class has joined, and their
    held-out `margins` after it.

    `totals` are the classes' weights in all rows, of which the `n_old` earlier ones have
    `old_share`. Where rows are grouped, single held-out ones would flatter the model.
    """

    rows: Block
    before: np.ndarray | None
    margins: np.ndarray
    totals: np.ndarray
    old_share: float
    n_old: int
    is_grouped: bool

    @property
    def remembered(self) -> float:
        # The model that the first of them judged had far fewer rows behind it.
        return min(self.n_old / 4, _MOST_REMEMBERED) * self.old_share

    def by_situation(
        self, after: np.ndarray, novelty: Novelty | None
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """Each situation that the rows tell of, with their scores, their worth and the caution."""
        rows, ones = self.rows, np.ones(len(self.rows))
        worth = rows.weight * (1 / held_out_share(rows)).sum() / rows.weight.sum()
        found = Situation(np.eye(1, N_SITUATIONS) * ones[:, None], ones, ones)
        found = novelty(rows.X) if novelty else found
        for k, shares in enumerate(found.shares.T):
            if k == 0 and (self.before is None or not self.is_grouped):
                yield k, after, worth, ones
            elif self.before is not None and shares.any():
                yield k, self.before, worth * shares, found.caution


def recalibrated(
    fitted: dict[str, Any], evidence: Evidence, targets: Targets, min_support: int
) -> dict[str, object]:
    """The attributes that change, of a model whose planes have just been updated."""
    if isinstance(targets, NumberTargets):
        found = _intervals(fitted, evidence, targets, min_support)
    else:
        found = _probabilities(fitted, evidence)
    novelty = fitted["novelty_"]
    return found | {"novelty_": novelty and _acquainted(novelty, evidence.rows, min_support)}


def with_classes(
    fitted: dict[str, Any], places: np.ndarray, had_rows: np.ndarray, has_rows: np.ndarray
) -> dict[str, object]:
    """The calibration with new classes before these `places`. One without rows is ruled out."""

    def longer(values: np.ndarray) -> np.ndarray:
        return np.insert(values, places, values.mean(axis=-1, keepdims=True), axis=-1)

    blend, offsets = fitted["blending_"], {}
    for rule, factor in fitted["calibration_"].items():
        old = longer(fitted.get("class_offsets_", {}).get(rule, 0 * blend.slope))
        offsets[rule] = np.where(had_rows, old, np.where(has_rows, 0, -_UNSEEN / factor))
    center = None if blend.center is None else longer(blend.center)
    blend = Blend(blend.weights, longer(blend.offsets), longer(blend.slope), center)
    return {"blending_": blend, "class_offsets_": offsets}


def _probabilities(fitted: dict[str, Any], evidence: Evidence) -> dict[str, object]:
    blend, factors = fitted["blending_"], fitted["calibration_"]
    factor, shares = factors["raw"], evidence.totals / evidence.totals.sum()
    extra = {rule: fitted.get("class_offsets_", {}).get(rule, 0 * shares) for rule in factors}
    weights, offsets, center = blend.weights.copy(), blend.offsets.copy(), 0 * shares
    if blend.center is not None:
        center = np.log(shares.clip(1e-9)) / factor - extra["raw"] * (shares > 0)
    # About what a row tells of a temperature, and of each class's offset.
    precision = np.sqrt(1 + 0.3 * evidence.remembered)
    spreads = 1 / np.sqrt(1 + shares / 2 * evidence.remembered)
    for k, scores, worth, caution in evidence.by_situation(evidence.margins, fitted["novelty_"]):
        rows, base = _in_proportion(evidence.rows, worth, shares), factor * (center + extra["raw"])
        own = factor * (weights[k] * scores + offsets[k] - center) / caution[:, None]
        stretch, moves = _adjustment(base, own, rows, precision, spreads)
        weights[k] *= stretch
        offsets[k] = center + stretch * (offsets[k] - center) + moves / factor
    own = factors["normalized"] * evidence.margins * plane_scales(fitted["coef_"], "normalized")
    rows = _in_proportion(evidence.rows, evidence.rows.weight / evidence.rows.weight.mean(), shares)
    stretch, _ = _adjustment(factors["normalized"] * extra["normalized"], own, rows, precision, 0.0)
    return {
        "blending_": Blend(weights, offsets, blend.slope, None if blend.center is None else center),
        "calibration_": factors | {"normalized": factors["normalized"] * stretch},
    }


def _in_proportion(rows: Block, worth: np.ndarray, shares: np.ndarray) -> Block:
    """The rows at their worth, less any class's surplus: a batch of one class is no fair sample."""
    counts = np.bincount(rows.y, worth, len(shares))
    size = ((counts + 2 * np.sqrt(counts) + 2) / shares.clip(1e-12)).min()
    kept = np.minimum((size * shares + 2) / counts.clip(1e-12), 1)
    return replace(rows, weight=worth * kept[rows.y])


def _adjustment(
    base: np.ndarray, own: np.ndarray, rows: Block, precision: float, spreads: np.ndarray | float
) -> tuple[float, np.ndarray]:
    """The likeliest s and m for the logits base + s·own + m, with priors about one and zero."""
    limits, worth = (-0.99, np.inf), rows.weight.sum()
    change, moves = fit_weights(
        base + own, own[None], rows, worth, np.r_[precision], limits, spreads
    )
    return 1 + change.item(), moves


def _intervals(
    fitted: dict[str, Any], evidence: Evidence, targets: NumberTargets, min_support: int
) -> dict[str, object]:
    """The trend and the blends that the first batch suggested are dropped: it is out of date."""
    blend, intervals, layer = fitted["blending_"], fitted["intervals_"], fitted["hidden_layer_"]
    blend = Blend(
        blend.weights[[0] * N_SITUATIONS], blend.offsets[[0] * N_SITUATIONS], 0 * blend.slope
    )
    rows, center, bias = evidence.rows, targets.center, blend.offsets[0]
    after, widening = mean_planes(evidence.margins) + center, intervals.widening
    widening = np.ones(blend.offsets.shape) if widening is None else widening
    if (1 - evidence.old_share) * len(rows) > evidence.old_share * intervals.n_rows:
        intervals = fit_intervals(layer, rows, after + bias - center, center, min_support)
        evidence = replace(evidence, n_old=min(evidence.n_old, 400))
    # The rows that are remembered had errors with a usual tail, of which nine in ten were held.
    usual = np.tile(-np.log10((np.arange(999) + 0.5) / 999)[:, None], len(center))
    scales = widening.copy()
    for k, scores, worth, caution in evidence.by_situation(after, fitted["novelty_"]):
        if not intervals.can_be_judged:
            break
        misses = intervals.misses(layer, rows.X, scores + bias, rows.y + center)
        misses /= widening[k] * caution[:, None]
        worth = np.r_[worth, np.full(len(usual), evidence.remembered / len(usual))]
        scales[k] *= weighted_quantiles(np.vstack([misses, usual]), worth, (0.9,))[0].clip(1e-3)
    intervals = replace(
        intervals, ratios=intervals.ratios * scales[:1].T, widening=scales / scales[0]
    )
    floor = np.where(targets.never_negative, fitted["floor_"], -np.inf)
    return {"blending_": blend, "intervals_": intervals, "floor_": floor}


def _acquainted(novelty: Novelty, rows: Block, min_support: int) -> Novelty:
    """With centres among those of the rows that were not near, and their end of time."""
    points = novelty.space.points(rows.X)
    groups = near_groups(points, max(min_support, 3))
    groups = groups[(novelty.distances(rows.X)[groups] > novelty.knots[0]).any(axis=1)]
    centers = np.vstack([novelty.centers, centers_of(points, groups)])
    kept = np.sort(np.random.default_rng(len(centers)).permutation(len(centers))[:MOST_CENTERS])
    novelty = replace(novelty, centers=centers[kept])
    if novelty.time is None:
        return novelty
    ends = rounded_up(dense(rows.X[:, [novelty.time]]).astype(float), novelty.horizon)
    return replace(novelty, end=float(np.fmax.reduce(ends, None, initial=novelty.end)))
