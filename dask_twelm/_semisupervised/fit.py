"""The fit of a model to some labels and the graph of all rows.

The graph can count in two ways. `spreading` carries the labels along it, and the planes are then
fitted to the pseudo-labels too. The *graph term* of the papers is a penalty on planes that vary
between neighbours, which `penalty` weighs. By default a fit uses the first, the second or neither.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from .._core.block import Block
from .._core.hashing import draw
from .._core.labels import encode, strata
from .._fit.choose import choose_layer, choose_ridge, for_this_fit, plan_with
from .._fit.fit import carry_out
from .._fit.model import FitResult
from .._fit.spec import FitSpec, TrainingSet
from .._fit.surveying import require_room, surveyed
from .._fit.targets import Absent, Surveyed, Targets, can_hold, set_apart
from .._fit.trials import TRIAL_ROWS
from .._graph.attached import GivenGraph
from .._layers.hidden import HiddenLayer
from .._passes.rows import Rows
from .._progress import warn
from .._solvers.objective import Penalty
from .._tables.lazy import check_fixed_order
from .._types import Label
from .graph import FitGraph, GraphSpec, check_given
from .penalty import choose_penalty, layer_for_term, may_help
from .spreading import Guesses, blend_guesses, labels_alone_are_better, pseudo_targets

# Each class is a column of scores in every sweep over the graph.
_MOST_CLASSES = 200


def fit(
    spec: FitSpec, settings: GraphSpec, training_set: TrainingSet, given: GivenGraph
) -> FitResult:
    """Fit the model that `spec` and `settings` describe, on the `given` graph if there is one."""
    if given is not None:
        check_fixed_order(training_set.X, "X")
    with surveyed(spec, training_set) as data:
        data = _marked(spec, settings, data, given)
        targets = spec.task.targets(data)
        targets = replace(targets, labeled=set_apart(targets.labeled, data.survey.n_rows))
        require_room(spec, data.rows, targets.count)

        recall, C3 = None, _given_C3(spec, settings)
        if blend := _blend_to_use(spec, settings, data, targets, given):
            targets, recall = pseudo_targets(spec, data, targets, blend)
            # Pseudo-labels carry what the graph knows, so the term is there only on request.
            C3 = C3 or 0.0
            choose = partial(choose_layer, replace(spec, scaling=blend.scaling), data, targets)
        else:
            choose = partial(layer_for_term, spec, settings, data, targets, given)
        layer = _kept_or_chosen(data, "spread-layer" if blend else "layer", choose)
        require_room(spec, data.rows, targets.count, layer)

        graph = FitGraph.of(settings, data, layer, given)
        if C3 == 0 or (C3 is None and not may_help(spec, data, targets, layer, graph)):
            penalty = Penalty(spec.given_C1 or choose_ridge(layer, targets))
        else:
            layer = for_this_fit(spec, data, layer, data.survey.n_rows)
            term = partial(graph.term, layer, settings.n_neighbors, data.checkpoint.journal)
            M, recall = data.checkpoint.phase("graph", lambda: (term(), graph.recall))
            penalty = choose_penalty(spec, data, targets, layer, M, C3)
        result = carry_out(plan_with(spec, data, targets, layer, penalty), data, targets)
    return replace(result, more=_attributes(spec, data, penalty.C3, recall, bool(blend)))


def _given_C3(spec: FitSpec, settings: GraphSpec) -> float | None:
    """None where it is yet to be chosen. A warm round keeps it, or it would jump about."""
    if settings.C3 == "auto":
        return spec.warm.C3 if spec.warm else None
    return float(settings.C3)


def _blend_to_use(
    spec: FitSpec, settings: GraphSpec, data: Surveyed, targets: Targets, given: GivenGraph
) -> Guesses | None:
    """The guesses at the unlabelled rows' classes, or None if the fit does without them."""
    wanted, labeled, say = settings.spread_labels, targets.labeled, data.progress.say
    is_small = labeled.complete and len(labeled.sample) <= TRIAL_ROWS
    if wanted == "auto":
        # A resumed fit and a warm round keep to what was decided.
        if data.checkpoint.has("spread-layer") or data.checkpoint.has("layer"):
            wanted = data.checkpoint.has("spread-layer")
        elif spec.warm:
            wanted = spec.warm.has_spread
        elif not (data.n_unlabeled and is_small and targets.count <= _MOST_CLASSES):
            say("spread_labels=False: no row lacks a label, or a trial cannot hold the labels")
            return None
    if not wanted:
        return None
    with data.progress.phase("choice"):
        blend = blend_guesses(spec, settings, data, targets, given)
        if wanted == "auto" and labels_alone_are_better(spec, data, targets, blend):
            say("spread_labels=False: the labels alone were clearly better on held-out rows")
            return None
    say(f"spread_labels=True: supervised, Poisson and thresholded guesses weigh {blend.weights}")
    return blend


def _kept_or_chosen(data: Surveyed, phase: str, choose: Callable[[], HiddenLayer]) -> HiddenLayer:
    """A checkpoint's layer, under either name, and without the ridge that older ones have."""
    kept = data.checkpoint.read("spread-layer") or data.checkpoint.read("layer")
    with data.progress.phase("choice"):
        return kept[0] if isinstance(kept, tuple) else kept or data.checkpoint.phase(phase, choose)


def _attributes(
    spec: FitSpec, data: Surveyed, C3: float, recall: float | None, spread: bool = False
) -> dict[str, object]:
    of_classes = {"unlabeled_": data.markers, "spread_labels_": spread}
    found = {"C3_": C3, "graph_recall_": recall, "n_unlabeled_": data.n_unlabeled}
    return {**found, **(of_classes if spec.task.has_classes else {})}


@dataclass(frozen=True)
class GraphForSearch:
    """What a search needs of the unlabelled rows and their graph."""

    settings: GraphSpec
    given: GivenGraph

    def markers(self, labels: Collection[Label]) -> list[Label]:
        return _markers(self.settings.unlabeled, labels)

    def marked(self, spec: FitSpec, data: Surveyed) -> Surveyed:
        return _marked(spec, self.settings, data, self.given)

    def layer(self, spec: FitSpec, data: Surveyed, targets: Targets) -> HiddenLayer:
        return layer_for_term(spec, self.settings, data, targets, self.given)

    def graph(self, data: Surveyed, layer: HiddenLayer) -> FitGraph:
        return FitGraph.of(self.settings, data, layer, self.given)

    attributes = staticmethod(_attributes)


def _marked(spec: FitSpec, settings: GraphSpec, data: Surveyed, given: GivenGraph) -> Surveyed:
    """The data with its markers of unlabelled rows, and with at most `max_unlabeled` such rows."""
    check_given(settings, data, given)
    markers, cap = _markers(settings.unlabeled, data.survey.labels), settings.max_unlabeled
    absent = [*markers, Absent.LABEL]
    count = sum(n for label, (n, _) in data.survey.labels.items() if label in absent)
    arrays = data.rows.source.arrays
    if "X_unlabeled" in arrays and count <= arrays["X_unlabeled"].shape[0] and not spec.unit_length:
        _check_units(data.survey.sample, arrays["X"].shape[0])
    if cap is not None and count > cap:
        rows = _thinned(data.rows, absent, data.survey.n_rows - count, count, cap, data.seed)
        data, count = data.with_rows(rows, spec.unit_length), cap
    return replace(data, markers=markers, n_unlabeled=count)


def _check_units(sample: Block, n_own: int) -> None:
    """Refuse unlabelled rows that mostly lie far outside the range of X, in most columns."""
    own, extra = sample.X[sample.index < n_own], sample.X[sample.index >= n_own][:200]
    if sparse.issparse(own) or len(own) < 10 or not len(extra):
        return
    low, high = own.min(axis=0).astype(float), own.max(axis=0).astype(float)
    is_far = np.median(abs(extra - (low + high) / 2), axis=0) > high - low
    if 2 * (is_far & (high > low)).sum() > (high > low).sum():
        raise ValueError(
            "X_unlabeled lies far from X in most columns, as if only one of them were scaled. A "
            "Pipeline does not transform X_unlabeled: pass those rows in X, marked in y."
        )


def _markers(setting: Label, labels: Collection[Label]) -> list[Label]:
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
    return kept.hold("thinning", kept.n_rows / rows.n_rows) if can_hold(rows, kept.n_rows) else kept


def _draws_near(block: Block, codes: dict, seed: int, low: float, high: float) -> tuple:
    draws = draw(block.index[encode(strata(block.y), codes, 0) == 1], seed)
    return int((draws < low).sum()), draws[(low <= draws) & (draws < high)]


def _join_draws(a: tuple, b: tuple) -> tuple:
    return a[0] + b[0], np.concatenate([a[1], b[1]])


def _under(codes: dict, seed: int, cut: float, block: Block) -> Block:
    return block.take((encode(strata(block.y), codes, 0) == 0) | (draw(block.index, seed) < cut))
