"""The fit of a model to some labels and the graph of all rows.

The graph can count in two ways. `spreading` carries the labels along it, and the planes are then
fitted to the pseudo-labels too. The *graph term* of the papers is a penalty on planes that vary
between neighbours, which `penalty` weighs. By default a fit uses the first, the second or neither.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

from .._fit.choose import choose_layer, choose_ridge, for_this_fit, plan_with
from .._fit.fit import carry_out
from .._fit.model import FitResult
from .._fit.spec import FitSpec, TrainingSet
from .._fit.surveying import require_room, surveyed
from .._fit.targets import Surveyed, Targets, set_apart
from .._fit.trials import TRIAL_ROWS
from .._layers.hidden import HiddenLayer
from .._solvers.objective import Penalty
from .._tables.lazy import check_fixed_order
from .._types import Label
from .graph import FitGraph, GivenGraph, GraphSpec, check_given
from .penalty import choose_penalty, layer_for_term
from .spreading import Guesses, blend_guesses, labels_alone_are_better, pseudo_targets
from .unlabeled import mark_unlabeled, unlabeled_markers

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
            targets, recall = pseudo_targets(spec, targets, blend)
            # Pseudo-labels carry what the graph knows, so the term is there only on request.
            C3 = C3 or 0.0
            choose = partial(choose_layer, replace(spec, scaling=blend.scaling), data, targets)
        else:
            choose = partial(layer_for_term, spec, settings, data, targets, given)
        layer = _kept_or_chosen(data, "spread-layer" if blend else "layer", choose)
        require_room(spec, data.rows, targets.count, layer)

        if C3 == 0:
            penalty = Penalty(spec.given_C1 or choose_ridge(layer, targets))
        else:
            layer = for_this_fit(spec, data, layer, data.survey.n_rows)
            graph = FitGraph.of(settings, data, layer, given)
            M, recall = data.checkpoint.phase(
                "graph", lambda: (graph.term(layer, settings.n_neighbors), graph.recall)
            )
            penalty = choose_penalty(spec, data, targets, layer, M, C3)
        result = carry_out(plan_with(spec, data, targets, layer, penalty), data, targets)
    return replace(result, more=_attributes(spec, data, penalty.C3, recall, bool(blend)))


def _marked(spec: FitSpec, settings: GraphSpec, data: Surveyed, given: GivenGraph) -> Surveyed:
    check_given(settings, data, given)
    return mark_unlabeled(data, settings.unlabeled, settings.max_unlabeled, spec.unit_length)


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
        return unlabeled_markers(self.settings.unlabeled, labels)

    def marked(self, spec: FitSpec, data: Surveyed) -> Surveyed:
        return _marked(spec, self.settings, data, self.given)

    def layer(self, spec: FitSpec, data: Surveyed, targets: Targets) -> HiddenLayer:
        return layer_for_term(spec, self.settings, data, targets, self.given)

    def graph(self, data: Surveyed, layer: HiddenLayer) -> FitGraph:
        return FitGraph.of(self.settings, data, layer, self.given)

    attributes = staticmethod(_attributes)
