"""Settle the penalty, where there is no search."""

from __future__ import annotations

from .._layers.hidden import HiddenLayer
from .._semisupervised import graph_choice
from .._semisupervised.graph import Graph
from .._solvers.losses import TwinHinge
from .._solvers.objective import Penalty
from .checkpoint import Checkpoint
from .hinge_ridge import FEW_CLASSES, strengthened_ridge
from .layer_choice import fair_to
from .result import Design
from .spec import FitSpec
from .tasks import Targets
from .twin import TwinPlanes


def choose_design(
    spec: FitSpec, targets: Targets, layer: HiddenLayer, C1: float | None, graph: Graph | None
) -> Design:
    """With a graph, its term is reduced over all rows, and C1 and C3 are chosen together."""
    if graph is None:
        assert C1 is not None
        progress = targets.labeled.rows.runner.progress
        many = targets.classes is not None and targets.count > FEW_CLASSES
        is_open = many and spec.given_C1 is None and not Checkpoint(spec.checkpoint).is_released()
        if is_open and isinstance(spec.method, TwinPlanes):
            with progress.phase("choice"):
                C1 = strengthened_ridge(layer, C1, targets.labeled, TwinHinge(spec.method.C2))
        progress.say(f"C1 = {C1:g}")
        return Design(layer, Penalty(C1), spec.method)
    M, recall = graph.checkpointed_term(layer)
    with graph.data.progress.phase("choice"):
        rows = fair_to([layer], targets).labeled.representative(graph_choice.LABELED_ROWS)
        C3 = None if graph.spec.C3 == "auto" else float(graph.spec.C3)
        if C3 is None and spec.warm and spec.warm.C3:
            # Chosen anew, it would jump between its few candidates as labels are added.
            C3 = spec.warm.C3
        C1, C3 = graph_choice.choose_penalty(layer, M, rows, C1, C3)
    graph.data.progress.say(f"C1 = {C1:g}, C3 = {C3:g}")
    return Design(layer, Penalty(C1, C3, M), spec.method, graph_recall=recall)
