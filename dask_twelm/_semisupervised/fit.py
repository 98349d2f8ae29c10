"""The fit of a model to some labels and the graph of all rows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from .._fit.choose import fair_to, plan_with
from .._fit.fit import carry_out
from .._fit.model import FitResult
from .._fit.spec import FitSpec, TrainingSet
from .._fit.surveying import surveyed
from .._fit.targets import Surveyed, Targets, set_apart
from .._layers.hidden import HiddenLayer
from .._solvers.objective import Penalty
from .._tables.lazy import check_fixed_order
from .._types import Label
from . import graph_choice
from .graph import GivenGraph, Graph
from .layer_choice import layer_for_graph
from .spreading import spread_labels
from .unlabeled import GraphSpec, mark_unlabeled, unlabeled_markers


def fit(
    spec: FitSpec, settings: GraphSpec, training_set: TrainingSet, given: GivenGraph
) -> FitResult:
    if given is not None:
        check_fixed_order(training_set.X, "X")
    with surveyed(spec, training_set) as data:
        data = mark_unlabeled(settings, data, spec.unit_length)
        targets = spec.task.targets(data)
        targets = replace(targets, labeled=set_apart(targets.labeled, data.survey.n_rows))
        if spread := spread_labels(spec, settings, data, targets, given):
            targets, layer, C1, graph = spread
        else:
            layer, C1 = layer_for_graph(spec, settings, data, targets), spec.given_C1
            graph = Graph.of(settings, data, layer, given)
        penalty, recall = _penalty(spec, targets.for_choices(), layer, C1, graph)
        result = carry_out(plan_with(spec, data, targets, layer, penalty), data, targets)
    return replace(result, more=graph_attributes(spec, data, penalty.C3, recall, bool(spread)))


def graph_attributes(
    spec: FitSpec, data: Surveyed, C3: float, recall: float | None, spread: bool = False
) -> dict[str, object]:
    of_classes = {"unlabeled_": data.markers, "spread_labels_": spread}
    found = {"C3_": C3, "graph_recall_": recall, "n_unlabeled_": data.n_unlabeled}
    return {**found, **(of_classes if spec.task.has_classes else {})}


def _penalty(
    spec: FitSpec, targets: Targets, layer: HiddenLayer, C1: float | None, graph: Graph
) -> tuple[Penalty, float | None]:
    """The graph term is reduced over all rows, and C1 and C3 are chosen together."""
    M, recall = graph.checkpointed_term(layer)
    with graph.data.progress.phase("choice"):
        rows = fair_to([layer], targets).labeled.representative(graph_choice.LABELED_ROWS)
        C3 = None if graph.spec.C3 == "auto" else float(graph.spec.C3)
        if C3 is None and spec.warm and spec.warm.C3:
            # Chosen anew, it would jump between its few candidates as labels are added.
            C3 = spec.warm.C3
        C1, C3 = graph_choice.choose_penalty(layer, M, rows, C1, C3)
    graph.data.progress.say(f"C1 = {C1:g}, C3 = {C3:g}")
    return Penalty(C1, C3, M), recall


@dataclass(frozen=True)
class GraphForSearch:
    """What a search needs of the unlabelled rows and their graph."""

    settings: GraphSpec
    given: GivenGraph

    def markers(self, labels: Collection[Label]) -> list[Label]:
        return unlabeled_markers(self.settings.unlabeled, labels)

    def marked(self, spec: FitSpec, data: Surveyed) -> Surveyed:
        return mark_unlabeled(self.settings, data, spec.unit_length)

    def layer(self, spec: FitSpec, data: Surveyed, targets: Targets) -> HiddenLayer:
        return layer_for_graph(spec, self.settings, data, targets)

    def graph(self, data: Surveyed, layer: HiddenLayer) -> Graph:
        return Graph.of(self.settings, data, layer, self.given)

    attributes = staticmethod(graph_attributes)
