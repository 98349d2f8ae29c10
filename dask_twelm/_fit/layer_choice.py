"""Make the hidden layer, and choose whatever is "auto" about it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from sklearn.frozen import FrozenEstimator

from .._core.sample import learning_share, n_points
from .._layers.anchors import ANCHOR_KINDS
from .._layers.hidden import HiddenLayer
from .._layers.layer import LearningSet
from .._layers.registry import LEARNERS, Hidden, learner_of, make_layer
from .._layers.scaling import Scaling, tail_weight
from .._semisupervised import graph_choice
from .._semisupervised.unlabeled import neighbor_space, projected_sample
from . import choice
from .contest import contest, ridge_for_all_rows
from .requirements import require_room
from .spec import FitSpec, GraphSpec
from .surveyed import Surveyed
from .tasks import Targets, unread

# In rows × n_hidden²: below this, float64 costs a fraction of a second.
_WORTH_FLOAT32 = 1e10
# As a column's standard deviation over its robust spread. Past the second, a linear scaling leaves
# nothing of the column's bulk.
_HEAVY, _SWAMPED = 1.3, 100.0
# Sorting more columns than this, as of sparse counts of words, costs more than the choice.
_WIDEST_ROBUST = 5_000
# Fewer distinct labelled rows do not repay the learning of a layer.
_ROWS_TO_LEARN = 2_000
# In more columns, such as pixels or spectra, plain Laplace units lose to the smooth layers.
_COLUMNS_FOR_LAPLACE = 200


def choose_layer(
    spec: FitSpec, data: Surveyed, targets: Targets
) -> tuple[HiddenLayer, float | None]:
    """The layer, and C1 unless a graph term or a search has a say in that."""
    require_room(spec, data.rows, targets.count)
    C1, seen = spec.given_C1, targets.for_choices()
    with data.progress.phase("choice"):
        if spec.search:
            layer = _without_labels(spec, data)
        elif spec.graph:
            choose = partial(_for_graph, spec, spec.graph, data, seen)
            layer = data.checkpoint.phase("layer", choose)
        else:
            layer, C1 = data.checkpoint.phase("layer", partial(by_labels, spec, data, seen, C1))
    require_room(spec, data.rows, targets.count, layer)
    data.progress.say(f"{layer.kind} layer, {layer.scaling.method} scaling")
    n_rows = data.survey.n_rows if spec.graph and not spec.search else targets.labeled.n_rows
    return for_this_fit(spec, data, layer, n_rows), C1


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


def by_labels(
    spec: FitSpec, data: Surveyed, targets: Targets, C1: float | None
) -> tuple[HiddenLayer, float]:
    """The layer, and C1 if it is None, with the least held-out loss on the labelled sample."""
    trials = [spec.given_layer] if spec.given_layer else []
    if not trials:
        source = _learning_set(spec, data, targets)
        options = _options(spec, source, n_points(targets.labeled.sample))
        # Learning is done once, at the full width. The other layers are cheap to make again.
        narrow = min(spec.n_hidden, choice.TRIAL_WIDTH) if len(options) > 1 else spec.n_hidden
        widths = [spec.n_hidden if learner_of(kind).reads_labels else narrow for kind, _ in options]
        trials = [make_layer(source, *o, width) for o, width in zip(options, widths, strict=True)]
    if len(trials) == 1 and C1 is not None:
        return trials[0], C1
    winner, ridge, rows = contest(trials, targets)
    layer = trials[winner]
    if len(trials) > 1 and widths[winner] < spec.n_hidden:
        layer = make_layer(source, *options[winner], spec.n_hidden)
    if C1 is None:
        C1 = ridge_for_all_rows(layer, ridge, rows, targets.labeled)
    return layer, C1


def layer_with_metric(
    spec: FitSpec, data: Surveyed, targets: Targets, layer: HiddenLayer
) -> HiddenLayer:
    """This layer if it is a learned one, or else a learned one with next to no units."""
    if layer.kind == "learned":
        return layer
    spec = replace(spec, hidden="learned", activation="sigmoid")
    source = _learning_set(spec, data, targets)
    return make_layer(source, *_options(spec, source, n_points(targets.labeled.sample))[0], 2)


def fair_to(layers: list[HiddenLayer], targets: Targets) -> Targets:
    """The targets, with a sample that none of the layers has learnt from."""
    if not any(layer.units.reads_labels for layer in layers):
        return targets
    return replace(targets, labeled=unread(targets.labeled))


def _for_graph(spec: FitSpec, graph: GraphSpec, data: Surveyed, targets: Targets) -> HiddenLayer:
    """Anchors where the graph clearly helps, else the layer that the labels alone choose."""
    open_to_anchors = len(_kinds(spec)) > 1 and graph.C3 != 0
    if spec.given_layer or not (open_to_anchors or spec.hidden in ANCHOR_KINDS):
        # Any C1 will do: the graph term has a say in it later.
        return by_labels(spec, data, targets, C1=1.0)[0]

    source, width = _learning_set(spec, data), min(spec.n_hidden, choice.TRIAL_WIDTH)
    scalings = _scalings(spec, source)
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


def _without_labels(spec: FitSpec, data: Surveyed) -> HiddenLayer:
    """The widest layer of a search. Held-out labels must not shape it, so "auto" goes by X."""
    if given := spec.given_layer:
        return given
    source = _learning_set(spec, data)
    kinds, scalings = _kinds(spec), _scalings(spec, source)
    at = -1 if choice.columns_are_alike(data.survey.moments) else 0
    kind = "anchor" if spec.graph and len(kinds) > 1 else kinds[at]
    return make_layer(source, kind, scalings[at], spec.n_hidden)


def _options(spec: FitSpec, source: LearningSet, n_labels: int) -> list[tuple[Hidden, str | None]]:
    """The layers to try by their labels. Those of Laplace units get one scaling, chosen by X."""
    kinds, scalings, n_columns = _kinds(spec), _scalings(spec, source), len(source.moments.mean)
    scaling = scalings[0]
    if spec.scaling == "auto" and scaling is not None:
        as_pixels = choice.columns_are_alike(source.moments) or n_columns > _WIDEST_ROBUST
        scaling = "minmax" if as_pixels else "robust"
    if spec.hidden == "learned":
        return [("learned", scaling)]
    options = list(product(kinds, scalings))
    if len(kinds) > 1 and n_labels >= _ROWS_TO_LEARN:
        options.append(("learned", scaling))
    elif len(kinds) > 1 and n_columns <= _COLUMNS_FOR_LAPLACE:
        options.append(("laplace", scaling))
    if len(kinds) > 1 and not spec.task.has_classes and n_columns <= spec.n_hidden:
        # Numbers are often nearly linear in the columns, which curved units only approximate.
        options.append(("identity", "standard" if spec.scaling == "auto" else scaling))
    return options


def scaling_without_labels(spec: FitSpec, data: Surveyed) -> Scaling:
    """The likeliest scaling by X alone, which a few labels would choose less well."""
    source = _learning_set(spec, data)
    method = _scalings(spec, source)[-1 if choice.columns_are_alike(source.moments) else 0]
    return make_layer(source, "identity", method, 1).scaling


def _kinds(spec: FitSpec) -> list[Hidden]:
    """The kinds of layer that the settings leave open."""
    kinds = [spec.hidden]
    if spec.hidden == "auto":
        kinds = ["gaussian", "rbf"] if spec.activation == "sigmoid" else ["gaussian"]
    elif spec.activation != "sigmoid" and not learner_of(spec.hidden).takes_activation:
        takers = " or ".join(f'"{k}"' for k, v in LEARNERS.items() if v.takes_activation)
        raise ValueError(f"activation needs hidden={takers}. Leave it unset.")
    return kinds


def _scalings(spec: FitSpec, source: LearningSet) -> list[str | None]:
    """The scalings that the settings leave open and the columns allow, the likeliest first."""
    if spec.scaling != "auto":
        return [spec.scaling]
    if isinstance(spec.hidden, FrozenEstimator) or spec.unit_length:
        return [None]
    linear: list[str | None] = ["standard", "minmax"]
    # A pixel that is mostly blank has a heavy tail too, but one that means much.
    if choice.columns_are_alike(source.moments) or len(source.moments.mean) > _WIDEST_ROBUST:
        return linear
    tails = tail_weight(source.robust_scaling, source.moments)
    return ["robust"] if tails > _SWAMPED else ["robust", *linear] if tails > _HEAVY else linear


def _learning_set(spec: FitSpec, data: Surveyed, targets: Targets | None = None) -> LearningSet:
    """Without `targets`, a layer cannot read labels."""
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
    )
