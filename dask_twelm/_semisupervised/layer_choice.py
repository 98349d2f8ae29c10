"""The layer of a semi-supervised fit."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from .._fit.choose import (
    choose_layer,
    choose_ridge,
    fair_to,
    for_this_fit,
    learning_set,
    likeliest_scaling,
)
from .._fit.spec import FitSpec
from .._fit.surveying import require_room
from .._fit.targets import Surveyed, Targets
from .._layers.anchors import ANCHOR_KINDS
from .._layers.hidden import HiddenLayer
from .._layers.registry import make_layer
from .._layers.scaling import Scaling
from . import graph_choice
from .unlabeled import GraphSpec, neighbor_space, projected_sample


def by_labels(
    spec: FitSpec, data: Surveyed, targets: Targets, C1: float | None
) -> tuple[HiddenLayer, float]:
    """The layer, and C1 if it is None, that the labels alone choose."""
    layer = choose_layer(spec, data, targets)
    return layer, C1 or choose_ridge(spec, layer, targets)


def layer_for_graph(
    spec: FitSpec, graph: GraphSpec, data: Surveyed, targets: Targets
) -> HiddenLayer:
    require_room(spec, data.rows, targets.count)
    with data.progress.phase("choice"):
        choose = partial(_for_graph, spec, graph, data, targets.for_choices())
        return for_this_fit(spec, data, data.checkpoint.phase("layer", choose), data.survey.n_rows)


def scaling_without_labels(spec: FitSpec, data: Surveyed) -> Scaling:
    """The likeliest scaling by X alone, which a few labels would choose less well."""
    source = learning_set(spec, data)
    return make_layer(source, "identity", likeliest_scaling(spec, source), 1).scaling


def _for_graph(spec: FitSpec, graph: GraphSpec, data: Surveyed, targets: Targets) -> HiddenLayer:
    """Anchors where the graph clearly helps, else the layer that the labels alone choose."""
    open_to_anchors = spec.hidden == "auto" and spec.activation == "sigmoid" and graph.C3 != 0
    if spec.given_layer or not (open_to_anchors or spec.hidden in ANCHOR_KINDS):
        # Any C1 will do: the graph term has a say in it later.
        return by_labels(spec, data, targets, C1=1.0)[0]

    source, width = learning_set(spec, data), min(spec.n_hidden, 1_000)
    scalings = [likeliest_scaling(spec, source)]
    scalings += ["standard"] * (spec.scaling == "auto" and not spec.unit_length)
    kind, scaling = "anchor" if open_to_anchors else spec.hidden, scalings[0]
    if open_to_anchors or len(scalings) > 1:
        incumbent = by_labels(spec, data, targets, None) if open_to_anchors else None
        trials = [make_layer(source, kind, method, width) for method in scalings]
        judges = fair_to([incumbent[0]] if incumbent else [], targets).labeled
        winner = graph_choice.anchors_beat(
            incumbent,
            [(trial, neighbor_space(graph.metric, trial.scaling)) for trial in trials],
            source.rows.X,
            data.survey.n_rows,
            judges.representative(graph_choice.LABELED_ROWS),
            graph.n_neighbors,
            graph.edge_weights,
        )
        if winner is None:
            assert incumbent is not None
            return incumbent[0]
        kind, scaling = winner.kind, winner.scaling.method
    source = replace(source, more_rows=partial(projected_sample, data))
    return make_layer(source, kind, scaling, spec.n_hidden)
