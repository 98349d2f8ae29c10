"""`partial_fit` for twin planes: a whole fit that keeps its sums, then batches that join them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from .._core.block import Block, check_ranges
from .._core.codec import stored
from .._core.hashing import mix, row_hashes, value_hashes
from .._core.labels import classes_among, factorize
from .._core.sample import standing_for, thin
from .._layers.hidden import HiddenLayer
from .._layers.scaling import coarse
from .._passes.rows import Rows
from .._passes.survey import survey
from .._progress import warn
from .._solvers import newton
from .._solvers.hidden_rows import with_intercept
from .._solvers.objective import Monitor, Penalty
from .._solvers.refits import Past, go_on
from .._solvers.solve import Labeled, Problem
from .._tables.encoding import encoded_rows
from .._tables.learning import Ledger
from .._types import Matrix
from .calibration import HELD_OUT_ROWS, calibrate
from .checkpoint import Checkpoint
from .choose import choose
from .fit import result_of
from .model import FitResult
from .plan import TwinPlanes, warn_if_short
from .recalibration import Evidence, recalibrated, with_classes
from .spec import FitSpec, TrainingSet
from .surveying import opened, require_agreement, require_room, take_survey
from .targets import (
    Classification,
    NumberTargets,
    Surveyed,
    Targets,
    distinct_sample,
    n_outputs,
    refuse_wild,
    require_outputs,
    with_codes,
)
from .trials import is_better

Fitted: TypeAlias = dict[str, Any]

_MOST_BYTES = 2**30
# Fewer rows may equal an earlier batch by chance, and cannot show which of their targets is wild.
_FEW_ROWS = 100
_MOST_DIGESTS = 1_000


@stored("sums")
@dataclass(frozen=True, eq=False)
class Sums:
    """All that a model keeps of its rows in order to take more.

    `totals` holds the faded weight of each class, and `digests` tell the last batches. A
    classifier has a `spare` plane for classes to come. A regressor's targets are less `center`, and
    have stayed within `reach` of it.
    """

    past: Past
    totals: np.ndarray
    n_rows: int
    digests: list[int]
    settings: dict[str, object]
    seed: int
    ledger: Ledger | None
    spare: Past | None = None
    center: np.ndarray | None = None
    reach: np.ndarray | None = None


def first_batch(spec: FitSpec, batch: TrainingSet, listed: np.ndarray | None) -> Fitted:
    """The attributes of a plain fit, with `sums_`, and with any further classes that are listed."""
    with opened(spec, batch) as (rows, tables):
        data = take_survey(spec, rows, tables)
        targets = spec.task.targets(data)
        classes = None if targets.classes is None else _classes(targets.classes, data, listed)
        if isinstance(spec.task, Classification) and classes is not None:
            spec.task.weights(classes)  # Weights that a later batch would refuse.
        plan = choose(spec, data, targets)
        _require_room_for_sums(plan.layer.n_hidden, targets.count, classes)
        solved = plan.method.solve(plan, data, targets)
        assert solved.to_calibrate is not None
        problem, labeled = replace(solved.to_calibrate[0], layer=solved.layer), targets.labeled
        sums = Sums(
            Past.of(problem, solved.coef),
            labeled.class_totals,
            labeled.n_rows,
            [_digest(rows, solved.layer.n_features_in_)],
            _settings(spec),
            data.seed,
            Ledger.of(spec.encoding, data.encoding, data.survey),
            None if classes is None else Past.for_a_new_class(problem),
        )
        if isinstance(targets, NumberTargets):
            sums = replace(sums, center=targets.center, reach=_reach(labeled.sample.y))
        result = result_of(plan, data, targets, solved, calibrate(data, targets, solved))
    fitted = result.attributes() | {"sums_": sums}
    return fitted if classes is None else _joined(fitted, classes, np.zeros(len(classes)))


def next_batch(
    spec: FitSpec,
    batch: TrainingSet,
    listed: np.ndarray | None,
    fitted: Fitted,
    decay: float,
) -> Fitted:
    """The attributes that follow `fitted`, which is not changed. Its layer is `spec.warm`'s."""
    sums, layer, method = fitted["sums_"], fitted["hidden_layer_"], spec.method
    assert isinstance(method, TwinPlanes)
    if changed := [k for k, value in _settings(spec).items() if value != sums.settings[k]]:
        raise ValueError(f"{changed[0]} cannot change between batches. Restore it, or fit anew.")
    with opened(replace(spec, time_column=None), batch) as (rows, tables):
        require_agreement(spec, tables[0])
        found, digest = survey(rows, sums.seed), _digest(rows, layer.n_features_in_)
        check_ranges(found.moments, tables[0].names)
        if digest in sums.digests and found.n_rows >= _FEW_ROWS:
            raise ValueError(
                "The model has already learnt from this batch, and would count its rows twice. "
                "Pass only new rows."
            )
        if (groups := found.sample.groups) is not None and len(factorize(groups)[0]) == 1:
            # One group is a fair batch, but cannot be cut into folds.
            rows, found = rows.map(_ungrouped), replace(found, sample=_ungrouped(found.sample))
        data = Surveyed(rows, found, sums.seed, Checkpoint(None), tables[0].names)
        targets = _targets(spec, data, fitted, listed)
        _require_room_for_sums(layer.n_hidden, targets.count, targets.classes)
        labeled, encoding, ledger = targets.labeled, layer.encoding, sums.ledger
        if ledger:
            encoding, ledger = ledger.counted(
                encoding, tables, rows, found, spec.min_support, decay
            )
        raw = thin(labeled.sample, HELD_OUT_ROWS)
        asked = encoding.training_block(raw) if encoding else raw
        labeled = replace(labeled, rows=encoded_rows(labeled.rows, encoding), sample=asked)
        require_room(spec, labeled.rows, targets.count)
        _warn_of_unused(layer, asked.X, tables[0].names)
        before = layer.product(
            layer.encoding(raw.X) if encoding else raw.X, np.atleast_2d(fitted["coef_"])
        )
        before += fitted.get("intercept_", 0.0)
        layer = replace(layer, encoding=encoding and encoding.for_model(), missing=spec.missing)

        sums = replace(sums, past=sums.past.faded(decay), totals=decay * sums.totals)
        sums = replace(sums, spare=sums.spare and sums.spare.faded(decay))
        fitted = fitted | {"sums_": sums}
        if targets.classes is not None:
            fitted = _joined(fitted, targets.classes, labeled.class_totals)
        sums, loss = fitted["sums_"], method.sized(np.ones(targets.count)).loss
        sizes = {"epsilon": fitted.get("epsilon_"), "threshold": fitted.get("huber_threshold_")}
        loss = replace(loss, **{name: size for name, size in sizes.items() if size is not None})
        problem = Problem(labeled, layer, Penalty(spec.given_C1 or fitted["C1_"]), loss)
        if spec.C1 == "auto" and len(asked) >= _FEW_ROWS:
            problem = _with_better_ridge(problem, sums)
        monitor = Monitor(method.tol, method.max_iter or newton.MAX_ITER, data.progress)
        past, margins = go_on(sums.past, problem, monitor, asked)
        spare = sums.spare and Past.for_a_new_class(problem, sums.spare)
    warn_if_short(monitor)
    coef, intercept = targets.coefficients(past.coef, layer.n_hidden)
    C1, n_passes = problem.penalty.C1, rows.source.passes
    result = FitResult(layer, coef, C1, n_passes, targets.classes, monitor.history, None, intercept)
    totals = sums.totals + labeled.class_totals
    evidence = Evidence(
        standing_for(asked, labeled.class_totals),
        None
        if labeled.class_totals[sums.totals == 0].any() or before.shape[1] < targets.count
        else before,
        margins,
        totals,
        sums.totals.sum() / totals.sum(),
        sums.n_rows,
        is_grouped=groups is not None or spec.time_column is not None,
    )
    sums = replace(
        sums,
        past=past,
        totals=totals,
        n_rows=sums.n_rows + labeled.n_rows,
        digests=[*sums.digests, digest][-_MOST_DIGESTS:],
        ledger=ledger,
        spare=spare,
        reach=None if spare else np.maximum(sums.reach, _reach(targets.labeled.sample.y)),
    )
    fitted = fitted | result.attributes() | {"sums_": sums}
    return fitted | recalibrated(fitted, evidence, targets, spec.min_support)


def _targets(spec: FitSpec, data: Surveyed, fitted: Fitted, listed: np.ndarray | None) -> Targets:
    """The batch's targets in the model's terms: among its classes, or less its centre."""
    sums = fitted["sums_"]
    if isinstance(spec.task, Classification):
        classes = _classes(fitted["classes_"], data, listed)
        weights = spec.task.weights(classes)
        tally = [data.survey.labels.get(label, (0, 0.0)) for label in classes.tolist()]
        to_codes, totals = partial(with_codes, classes, weights), np.array(tally)[:, 1] * weights
        if not totals.any():
            raise ValueError("No row is left to fit: every class in y has a class_weight of zero.")
        sample = distinct_sample(to_codes(data.survey.sample), data.seed)
        rows = data.rows.map(to_codes)
        return Targets(Labeled(rows, data.survey.n_rows, totals, sample, False), classes)
    require_outputs(n_outputs(data.rows), len(sums.center))
    if not spec.task.robust:
        usual = np.quantile(abs(data.survey.sample.y - sums.center), 0.99, axis=0, method="lower")
        reach = 10 * np.maximum(sums.reach, usual * (data.survey.n_rows >= _FEW_ROWS))
        check = partial(refuse_wild, sums.center, np.where(reach > 0, reach, np.inf))
        data = replace(data, rows=data.rows.map(check))
    # What is wild was judged beside the earlier rows, and must not be by this batch alone.
    targets = replace(spec.task, robust=True).targets(data)
    labeled, moved = targets.labeled, partial(_moved, targets.center - sums.center)
    labeled = replace(labeled, rows=labeled.rows.map(moved), sample=moved(labeled.sample))
    return replace(targets, labeled=labeled, center=sums.center, flat=fitted["coef_"].ndim == 1)


def _classes(known: np.ndarray, data: Surveyed, listed: np.ndarray | None) -> np.ndarray:
    """The `known` classes, those of the batch, and any that are listed."""
    counts = {label: n_rows for label, (n_rows, _) in data.survey.labels.items()}
    named = [] if listed is None else factorize(listed)[0]
    if named and (unlisted := [label for label in counts if label not in named]):
        raise ValueError(f"y contains {unlisted[0]!r}, which is not in classes. Add it there.")
    # A class that the model has is no row of totals, however few its rows here.
    counts = dict.fromkeys(named, 2) | counts | dict.fromkeys(known.tolist(), 2)
    if len(counts) == len(known):
        return known
    return classes_among(
        counts, known.dtype if known.dtype == object else np.array([*counts]).dtype
    )


def _joined(fitted: Fitted, classes: np.ndarray, added: np.ndarray) -> Fitted:
    """The model with a plane for each of the `classes`, which are about to gain `added` weight."""
    sums, is_new = fitted["sums_"], ~np.isin(classes, fitted["classes_"])
    places = np.cumsum(~is_new)[is_new]
    if len(places):
        past, totals = sums.past.with_planes(places, sums.spare), np.insert(sums.totals, places, 0)
        sums = replace(sums, past=past, totals=totals)
        fitted = fitted | {"coef_": past.optimum(Penalty(fitted["C1_"]))}
    fitted = fitted | {"classes_": classes, "sums_": sums}
    if sums.totals.all():
        return fitted
    return fitted | with_classes(fitted, places, sums.totals > 0, sums.totals + added > 0)


def _with_better_ridge(problem: Problem, sums: Sums) -> Problem:
    """The ridge a step weaker or stronger, if the old rows then do clearly better on the new.

    More rows often want a weaker one. A batch that lacks a class, or brings one, is no judge.
    """
    if not np.array_equal(problem.data.class_totals > 0, sums.totals > 0):
        return problem
    rows, C1 = problem.data.sample, problem.penalty.C1
    tried = [replace(problem, penalty=Penalty(float(f"{C1 * f:.3g}"))) for f in (1 / 3, 3)]
    H = with_intercept(problem.layer.threaded_matrix(rows.X), problem.loss.has_intercept)
    terms = problem.loss.terms(rows.y, np.array(problem.labels))

    def losses(one: Problem) -> np.ndarray:
        slack = terms.slack(sums.past.optimum(one.plane_penalty) @ H.T)
        return (terms.cost * terms.clip(slack) * (slack - terms.clip(slack) / 2)).sum(axis=(0, 1))

    present = losses(problem)
    return next((one for one in tried if is_better(losses(one), present, rows, 2)), problem)


def _warn_of_unused(layer: HiddenLayer, X: Matrix, names: np.ndarray | None) -> None:
    """The layer has no unit for a column that did not vary in the first batch."""
    sources = layer.encoding.sources if layer.encoding else np.arange(X.shape[1])
    unused = np.flatnonzero(~np.isin(sources, sources[layer.scaling.scale != 0]))
    changes = np.ravel((X[1:, unused] != X[:-1, unused]).sum(axis=0))
    if len(varying := sources[unused[changes > _FEW_ROWS / 2]]):
        warn(
            f"Column {varying[0] if names is None else repr(names[varying[0]])} varies now, but "
            "did not in the first batch, so the model cannot use it. Start anew from rows in "
            "which it varies."
        )


def _settings(spec: FitSpec) -> dict[str, object]:
    """Those that the sums depend on, beside the layer."""
    return {name: spec.parameters.get(name) for name in ("C2", "loss", "epsilon", "class_weight")}


def _require_room_for_sums(n_hidden: int, count: int, classes: np.ndarray | None) -> None:
    n_planes = 2 * count if classes is None else len(classes) + 1
    if (size := 4 * n_planes * n_hidden**2) > _MOST_BYTES:
        raise ValueError(
            f"partial_fit would keep {size / 2**30:.1f} GiB of sums for {n_planes} planes of "
            f"{n_hidden} units; the limit is 1 GiB. Lower n_hidden, or use ELMClassifier or "
            "ELMRegressor, which keep one matrix."
        )


def _digest(rows: Rows, n_columns: int) -> int:
    """The same for the same rows and labels, in any order."""
    return rows.reduce("digest", _sum_hashes, n_columns) % 2**52


def _sum_hashes(block: Block, n_columns: int) -> int:
    return int(mix(mix(row_hashes(block.X[:, :n_columns])) + value_hashes(block.y)).sum())


def _reach(y: np.ndarray) -> np.ndarray:
    return coarse(abs(y).max(axis=0), np.ceil)


def _ungrouped(block: Block) -> Block:
    return replace(block, groups=None)


def _moved(amounts: np.ndarray, block: Block) -> Block:
    return replace(block, y=block.y + amounts)
