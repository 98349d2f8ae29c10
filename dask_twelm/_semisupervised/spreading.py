"""Give unlabelled rows pseudo-labels over the graph, so that the planes can be fitted to them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core.block import Block
from .._core.hashing import draw
from .._core.labels import UNLABELED, encode
from .._fit.choose import fair_to, for_this_fit
from .._fit.spec import FitSpec
from .._fit.surveying import require_room
from .._fit.targets import Surveyed, Targets
from .._graph.points import Space
from .._graph.propagation import Propagation
from .._graph.spreading import ROUNDS, affordable_rounds, likely_sizes, refine, spread
from .._layers.hidden import HiddenLayer
from .._passes.exchange import Records
from .graph import GivenGraph, Graph
from .layer_choice import by_labels, layer_for_graph, scaling_without_labels
from .pseudo_labels import PseudoLabels, looked_up, pseudo_targets
from .sample_graph import Trial, principal_space, spreading_edges, takes_all_rows, try_spreading
from .unlabeled import GraphSpec, neighbor_space

# With more, the trial costs much and the labels alone leave little to gain.
_MOST_LABELS, _MOST_CLASSES = 1_999, 200
# Shares of the blend's weight: of the supervised scores, past which the graph is of no use; and of
# the two kinds that follow the graph far, from which a finer graph is worth building.
_USELESS_GRAPH, _TRUSTED_GRAPH = 2 / 3, 0.5
# More pseudo-labelled rows than this for each unit teach the planes nothing.
_ROWS_PER_UNIT = 60


class Spread(NamedTuple):
    """What the fit goes on with: targets that include pseudo-labels, and a layer to suit them."""

    targets: Targets
    layer: HiddenLayer
    C1: float | None
    graph: Graph


def spread_labels(
    spec: FitSpec, settings: GraphSpec, data: Surveyed, targets: Targets, given: GivenGraph
) -> Spread | None:
    """None where `spread_labels` is off, or is "auto" and finds no use for the graph."""
    if not settings.spread_labels:
        return None
    if settings.spread_labels != "auto":
        return _spread_regardless(spec, settings, data, targets, given)
    if _suits_auto(spec, settings, data, targets):
        return _spread_on_evidence(spec, settings, data, targets, given)
    return None


def _suits_auto(spec: FitSpec, graph: GraphSpec, data: Surveyed, targets: Targets) -> bool:
    labeled = targets.labeled
    return (
        spec.hidden == graph.C3 == "auto"
        and (spec.warm is None or spec.warm.has_spread)
        and labeled.complete
        and len(labeled.sample) <= min(_MOST_LABELS, data.n_unlabeled)
        and targets.count <= _MOST_CLASSES
        and bool(labeled.class_totals.all())
    )


def _spread_on_evidence(
    spec: FitSpec, settings: GraphSpec, data: Surveyed, targets: Targets, given: GivenGraph
) -> Spread | None:
    require_room(spec, data.rows, targets.count)
    space = _space(spec, settings.metric, data, targets.count, given)
    # The pseudo-labels carry what the graph knows, so the objective needs no graph term.
    graph = Graph(replace(settings, C3=0.0), data, space, given)
    with data.progress.phase("choice"):
        supervised = _supervised(spec, data, targets)
    trial = try_spreading(graph, targets.labeled.sample, targets.count, *supervised)
    weights = trial.blend.weights
    data.progress.say(f"supervised, smoothed, Poisson, thresholded: {weights.round(2)}")
    if weights[0] > _USELESS_GRAPH and spec.warm is None:
        return None

    pseudo = PseudoLabels.of(trial, targets, data.seed, targets.labeled.sample.weight.mean())
    guesses = _guesses(trial)
    is_trusted = weights[2:].sum() >= _TRUSTED_GRAPH
    if trial.is_whole or (given is None and not is_trusted):
        rows, graph = data.rows.map(partial(pseudo.relabel, guesses=guesses)), trial.graph
        rows = replace(rows, n_rows=len(trial.rows))
    else:
        seeds = partial(looked_up, guesses)
        propagation = Propagation(graph.attached, spreading_edges(graph), seeds, targets.count)
        sizes = likely_sizes(guesses["code"], targets.labeled.class_totals)
        n_rounds = affordable_rounds(data.survey.n_rows * targets.count) if is_trusted else ROUNDS
        found = refine(propagation, sizes, n_rounds)
        rate = min(_ROWS_PER_UNIT * spec.n_hidden / data.n_unlabeled, 1.0)
        rows = data.rows.map(partial(_relabel_some, pseudo, rate, data.seed), found)
        rows = replace(rows, n_rows=targets.labeled.n_rows + int(rate * data.n_unlabeled))
    targets = pseudo_targets(spec, data, targets, rows, pseudo)
    return Spread(targets, *_layer_for(spec, data, targets, spec.given_C1), graph)


def _space(spec: FitSpec, metric: str, data: Surveyed, n_classes: int, given: GivenGraph) -> Space:
    """Where rows are compared. A warm round that seeks no neighbours does not learn it again."""
    if spec.warm and given is not None and takes_all_rows(data, n_classes):
        return neighbor_space(metric, spec.warm.layer.scaling.centered())
    return principal_space(metric, scaling_without_labels(spec, data), data)


def _supervised(spec: FitSpec, data: Surveyed, targets: Targets) -> tuple[HiddenLayer, float]:
    """A layer and a ridge for the labels alone. A warm round chooses only the ridge.

    That will not do for a layer that was learnt from pseudo-labels: it knows the held-out labels.
    """
    if spec.warm and spec.warm.layer.units.reads_labels:
        spec = replace(spec, warm=None)
    return by_labels(spec, data, targets, None)


def _spread_regardless(
    spec: FitSpec, settings: GraphSpec, data: Surveyed, targets: Targets, given: GivenGraph
) -> Spread:
    assert targets.classes is not None
    layer, C1 = layer_for_graph(spec, settings, data, targets), spec.given_C1
    graph = Graph(settings, data, neighbor_space(settings.metric, layer.scaling), given)
    seeds = partial(_labels_as_seeds, targets.classes)
    found = spread(
        Propagation(graph.attached, graph.edges(settings.n_neighbors), seeds, targets.count)
    )

    # The trial has no say in the labels. It tells how far they can be trusted.
    judged = fair_to([layer], targets)
    ridge = by_labels(replace(spec, hidden=layer, warm=None), data, judged, None)[1]
    judges = judged.labeled.representative(_MOST_LABELS)
    pseudo = PseudoLabels.of(
        try_spreading(graph, judges, targets.count, layer, ridge), targets, data.seed
    )
    targets = pseudo_targets(spec, data, targets, data.rows.map(pseudo.relabel, found), pseudo)
    if spec.hidden == "auto":
        # With labels everywhere, a smooth layer draws finer borders than anchors can.
        layer = _layer_for(spec, data, targets, 1.0)[0]
    return Spread(targets, layer, C1, graph)


def _layer_for(
    spec: FitSpec, data: Surveyed, targets: Targets, C1: float | None
) -> tuple[HiddenLayer, float]:
    with data.progress.phase("choice"):
        choose = partial(by_labels, spec, data, targets, C1)
        layer, C1 = data.checkpoint.phase("spread-layer", choose)
    require_room(spec, data.rows, targets.count, layer)
    data.progress.say(f"{layer.kind} layer, {layer.scaling.method} scaling")
    return for_this_fit(spec, data, layer, targets.labeled.n_rows), C1


def _guesses(trial: Trial) -> Records:
    blend = trial.blend
    shares = blend.probabilities.max(axis=1)
    return Records(index=trial.rows.index, code=blend.codes, share=shares).take(~blend.islands)


def _labels_as_seeds(classes: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
    return encode(block.y, {label: k for k, label in enumerate(classes.tolist())}), block.weight


def _relabel_some(
    pseudo: PseudoLabels, rate: float, seed: int, block: Block, guesses: Records
) -> Block:
    drawn = (draw(guesses["index"], seed + 3) < rate) & (guesses["code"] != UNLABELED)
    return pseudo.relabel(block, guesses.take(drawn))
