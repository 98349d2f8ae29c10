"""`choose` makes a `Plan` from the sample. Each "auto" is resolved by itself, in this order:
the layer with its scaling, the ridge, the precision, and the size of the loss.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn.frozen import FrozenEstimator

from .._core.sample import learning_share
from .._layers.hidden import HiddenLayer
from .._layers.layer import LearningSet
from .._layers.registry import LEARNERS, Hidden, learner_of, make_layer
from .._layers.scaling import weighted_quantiles
from .._solvers.losses import Loss
from .._solvers.objective import Penalty
from .._threads import map_threads
from .plan import PiecewiseQuadratic, Plan, TwinPlanes
from .spec import FitSpec, WarmStart
from .surveying import require_room
from .targets import NumberTargets, Surveyed, Targets, require_outputs
from .trials import TRIAL_ROWS, TRIAL_WIDTH, Trial, ridge_unit

# In rows × n_hidden²: below this, float64 costs a fraction of a second.
_WORTH_FLOAT32 = 2e9
# Sorting more columns than this, as of sparse counts of words, costs more than the choice.
_WIDEST_ROBUST = 5_000
# A weaker ridge on a learned layer gains nothing, and costs passes or the use of float32.
_LEAST_RIDGE_A_ROW = 5e-7
# A trial with fewer underfits, and then finds no use for a ridge that the whole layer needs.
_UNITS_A_CLASS = 16


def choose(spec: FitSpec, data: Surveyed, targets: Targets) -> Plan:
    """The plan for a fit to the labels alone."""

    def layer_and_ridge() -> tuple[HiddenLayer, float]:
        layer = choose_layer(spec, data, targets)
        return layer, spec.given_C1 or choose_ridge(layer, targets)

    require_room(spec, data.rows, targets.count)
    with data.progress.phase("choice"):
        layer, C1 = data.checkpoint.phase("layer", layer_and_ridge)
        return plan_with(spec, data, targets, layer, Penalty(C1))


def choose_layer(spec: FitSpec, data: Surveyed, targets: Targets) -> HiddenLayer:
    """The given layer, or else the winner of a race between narrow ones on a few rows."""
    if given := spec.given_layer:
        return given
    source = learning_set(spec, data, targets.for_choices())
    kinds, timed = _kinds(spec, source), data.time is not None
    options = [(k, method) for k in kinds for method in _scalings(spec, source, k, timed)]
    if len(options) == 1:
        return make_layer(source, *options[0], spec.n_hidden)
    # Learning is done once, at the full width. The other layers are cheap to make again.
    widths = [
        spec.n_hidden if learner_of(kind).reads_labels else min(spec.n_hidden, TRIAL_WIDTH)
        for kind, _ in options
    ]
    layers = [make_layer(source, *each, width) for each, width in zip(options, widths, strict=True)]
    winner, reason = _race(layers, targets)
    data.progress.say(f"hidden={layers[winner].kind!r}, scaling={options[winner][1]!r}: {reason}")
    if widths[winner] == spec.n_hidden:
        return layers[winner]
    return make_layer(source, *options[winner], spec.n_hidden)


def _race(layers: list[HiddenLayer], targets: Targets) -> tuple[int, str]:
    """The position of the best layer, and why. Only the best of a small heat runs in the final."""
    learned = [k for k, layer in enumerate(layers) if layer.units.reads_labels]
    others = [k for k in range(len(layers)) if k not in learned]
    heat = Trial.of(targets.for_choices().labeled, TRIAL_ROWS // 3)
    losses = map_threads(lambda k: round(heat.run(layers[k], TRIAL_WIDTH // 2).loss, 9), others)
    best = others[int(np.argmin(losses))]
    if not learned:
        return best, f"the least held-out loss of {len(layers)} candidates"
    # The learned layer gains the most from the rows that a trial has no room for. Where there are
    # none, it is the one with something to prove, as only a few of the rows can judge it.
    has_more = len(targets.labeled.sample) > TRIAL_ROWS
    incumbent, challenger = (learned[0], best) if has_more else (best, learned[0])
    final = targets.trial
    one, other = map_threads(final.run, [layers[challenger], layers[incumbent]])
    if final.is_better(one, other, len(others) if has_more else 1):
        return challenger, f"clearly better than {layers[incumbent].kind!r} on held-out rows"
    return incumbent, f"{layers[challenger].kind!r} was not clearly better on held-out rows"


def choose_ridge(layer: HiddenLayer, targets: Targets) -> float:
    """The C1 with the least held-out loss on the sample, scaled to the whole layer."""
    trial, labeled = targets.trial, targets.labeled
    H = replace(layer, dtype="float64").matrix(trial.rows.X[:500])
    width = int(np.clip(_UNITS_A_CLASS * targets.count, TRIAL_WIDTH, 4 * TRIAL_WIDTH))
    # The stronger, since hinges leave a plane fewer rows than the trial's least squares have.
    C1 = max(trial.run(layer).ridge, trial.run(layer, width).ridge) * ridge_unit(H, trial.rows)
    if layer.units.reads_labels:
        C1 = max(C1, _LEAST_RIDGE_A_ROW * labeled.class_totals.sum())
    C1 = float(f"{C1:.3g}")
    labeled.rows.runner.progress.say(f"C1={C1:g}: the least held-out loss")
    return C1


def plan_with(
    spec: FitSpec, data: Surveyed, targets: Targets, layer: HiddenLayer, penalty: Penalty
) -> Plan:
    """The plan, once the layer and the penalty are settled."""
    require_room(spec, data.rows, targets.count, layer)
    layer, method, start = (
        for_this_fit(spec, data, layer, targets.labeled.n_rows),
        spec.method,
        None,
    )
    if isinstance(method, TwinPlanes):
        method = method.sized(
            _noise(layer, targets) if method.needs_noise else np.ones(targets.count)
        )
    if spec.warm and isinstance(method, PiecewiseQuadratic):
        start = _last_planes(spec.warm, targets, method.loss)
    return Plan(layer, penalty, method, spec.may_widen, start)


def for_this_fit(spec: FitSpec, data: Surveyed, layer: HiddenLayer, n_rows: int) -> HiddenLayer:
    """The layer with this fit's precision, rule for missing values, names and encoding."""
    dtype = spec.dtype
    if spec.may_widen:
        cheap = n_rows * layer.n_hidden**2 < _WORTH_FLOAT32
        dtype = "float64" if cheap or spec.method.tol < 1e-6 else "float32"
    names = layer.feature_names if data.feature_names is None else data.feature_names
    return replace(
        layer,
        dtype=np.dtype(dtype).name,
        missing=spec.missing,
        feature_names=names,
        encoding=data.encoding,
    )


def learning_set(spec: FitSpec, data: Surveyed, targets: Targets | None = None) -> LearningSet:
    """What layers are made from. Without `targets`, a layer cannot read labels."""
    sample = targets.labeled.sample if targets else None
    if sample is not None and (read := learning_share(sample)).any():
        sample = sample.take(read)
    return LearningSet(
        data.survey.moments,
        data.label_free_sample(),
        sample,
        data.seed,
        spec.activation,
        spec.unit_length,
        data.encoded_names,
        min_support=spec.min_support,
        n_labels=targets.labeled.n_rows if targets and spec.may_narrow else None,
    )


def likeliest_scaling(spec: FitSpec, source: LearningSet) -> str | None:
    """The given scaling, or else the one that X alone suggests."""
    if spec.scaling != "auto":
        return spec.scaling
    if isinstance(spec.hidden, FrozenEstimator) or spec.unit_length:
        return None
    # Pixels are measured in one unit. One that is mostly blank has a heavy tail, but means much.
    ranges = (source.moments.high - source.moments.low)[source.moments.high > source.moments.low]
    are_alike = len(ranges) >= 32 and np.median(ranges) >= 0.8 * ranges.max()
    return "minmax" if are_alike or len(source.moments.mean) > _WIDEST_ROBUST else "robust"


def _scalings(spec: FitSpec, source: LearningSet, kind: Hidden, timed: bool) -> list[str | None]:
    """The scalings to try with a kind of layer. One that reads labels learns its own scales.

    Rows in time are asked for outside their range, where only a scaling that clips is safe.
    """
    likeliest = likeliest_scaling(spec, source)
    is_open = spec.scaling == "auto" and likeliest and not learner_of(kind).reads_labels
    return [likeliest, "standard"] if is_open and not timed else [likeliest]


def _kinds(spec: FitSpec, source: LearningSet) -> list[Hidden]:
    """The kinds of layer that the settings leave open."""
    if spec.hidden != "auto":
        if spec.activation != "sigmoid" and not learner_of(spec.hidden).takes_activation:
            takers = " or ".join(f'"{k}"' for k, v in LEARNERS.items() if v.takes_activation)
            raise ValueError(f"activation needs hidden={takers}. Leave it unset.")
        return [spec.hidden]
    if spec.activation != "sigmoid":
        return ["gaussian"]
    # Numbers are often nearly linear in the columns, which curved units only approximate.
    is_linear = not spec.task.has_classes and len(source.moments.mean) <= spec.n_hidden
    on_rows = ["rbf", "laplace", "learned"] * source.has_centers
    return ["gaussian", *on_rows, *["identity"] * is_linear]


def _noise(layer: HiddenLayer, targets: Targets) -> np.ndarray:
    """For each target, a robust standard deviation of a ridge regression's held-out errors."""
    trial = targets.trial
    errors, weight = abs(trial.run(layer).scores - trial.targets), trial.rows.weight * trial.unread
    # Four fifths of normal noise lie within 1.28 standard deviations.
    noise = (weighted_quantiles(errors, weight, (0.8,))[0] / 1.28).clip(1e-3)
    # Rounded, so that rounding elsewhere does not reach the loss.
    noise = np.exp(np.log(noise).round(2))
    return noise * targets.spread if isinstance(targets, NumberTargets) else noise


def _last_planes(warm: WarmStart, targets: Targets, loss: Loss) -> np.ndarray:
    """Each class's last plane; a new class starts from zero."""
    if isinstance(targets, NumberTargets):
        require_outputs(targets.count, len(np.atleast_2d(warm.coef)))
        return targets.planes_like(warm.coef, warm.intercept)
    assert warm.classes is not None
    assert targets.classes is not None
    last = dict(zip(warm.classes[-len(warm.coef) :].tolist(), warm.coef, strict=True))
    zero, classes = np.zeros(warm.coef.shape[1]), targets.classes.tolist()
    return np.array([last.get(classes[k], zero) for k in loss.labels(targets.count)])
