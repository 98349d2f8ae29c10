"""Give unlabelled rows pseudo-labels, so that the planes can be fitted to them too.

Three guesses are made for the rows of a sample, and blended by how well each predicts labels that
it has not seen. A few labels are a noisy judge, so the weights of the blend have a prior. Under it
the labels count as much as the graph, unless the graph parts the classes cleanly.

| Guess | Good where |
|---|---|
| supervised: ridge regressions on the labels alone | the graph says little of the classes |
| Poisson learning (Calder et al., 2020) | a class is one long or curved cluster |
| thresholded: its classes after rounds of diffusion | thin regions part the classes |
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from .._core.block import Block, positions_by_value
from .._core.labels import UNLABELED, encode
from .._core.sample import N_FOLDS
from .._fit.choose import choose_layer, learning_set, likeliest_scaling
from .._fit.spec import FitSpec
from .._fit.targets import Surveyed, Targets, can_hold, set_apart
from .._fit.trials import TRIAL_ROWS, TRIAL_WIDTH, Trial, inverse_temperature, is_better, ridge_unit
from .._graph.attached import GivenGraph
from .._graph.points import TASK_EDGES
from .._graph.spreading import ROUNDS, RandomWalk, Rounds, likely_sizes, looked_up, refine
from .._layers.hidden import HiddenLayer
from .._layers.layer import LearningSet
from .._layers.registry import make_layer
from .._passes.flow import Records
from .._threads import map_threads
from .._types import Matrix
from .graph import FitGraph, GraphSpec, SampleGraph

# The weight of each guess before any label is heard, and how firmly that is believed.
_PRIOR, _PRIOR_PRECISION = (2.0, 1.2, 0.8), 4.0
# A border that cuts less than this share of the edges follows real gaps, and takes all the weight.
_CLEAN_CUT = 0.006
# More pseudo-labelled rows than this for each unit teach the planes nothing.
_ROWS_PER_UNIT = 60


@dataclass(frozen=True)
class Guesses:
    """The probabilities of the rows of `sample`. `weights` are in the order of the table above.

    The layer must take the same `scaling`, so that one attribute tells of both. `held_out` are
    the scores of the rows of `trial`, each made without its label if it `judges`.
    """

    scaling: str | None
    graph: FitGraph
    sample: SampleGraph
    probabilities: np.ndarray
    weights: np.ndarray
    trusts_graph: bool
    trial: Trial
    held_out: np.ndarray
    judges: np.ndarray


def blend_guesses(
    spec: FitSpec, settings: GraphSpec, data: Surveyed, targets: Targets, given: GivenGraph
) -> Guesses:
    """No setting of the layer but its scaling has a say, so naming the others changes nothing."""
    trial = Trial.of(targets.labeled)
    layers, folds = _supervised_layers(spec, data, trial), _folds(data, trial.rows)
    graph = FitGraph.of(settings, data, layers[0], given, denoised=True)
    sample = SampleGraph.of(graph, data, trial.rows, targets.count)
    by_labels = [_supervised_guess(layer, trial, sample.rows.X) for layer in layers]
    supervised = [np.mean(each, axis=0) for each in zip(*by_labels, strict=True)]
    by_graph, cut = _graph_guesses(sample, trial, folds)
    scores, held_out = (np.stack(kinds) for kinds in zip(supervised, *by_graph, strict=True))

    judges = folds >= 0
    # A clean border is evidence that a few labels cannot give. It counts only if they do not
    # object, since indicator columns leave clean gaps too.
    errors = (held_out.argmax(axis=2) != trial.rows.y) @ (trial.rows.weight * judges)
    cleanness = np.exp(-cut / _CLEAN_CUT) * (errors[2] <= errors[0])
    weights = (1 - cleanness) * np.array(_PRIOR) + [0, 0, cleanness * sum(_PRIOR)]
    if judges.any():
        # The graph's guesses average to zero over all nodes. Where no gap stops it, that gives a
        # rare class far too many of them. Their average over the labelled rows is the better zero.
        bias = np.average(held_out[1:], axis=1, weights=trial.rows.weight, keepdims=True)
        scores[1:] -= (1 - cleanness) * bias
        held_out[1:] -= (1 - cleanness) * bias
        weights = _stacked(held_out[:, judges], trial.rows.take(judges), weights)
    scores, held_out = np.tensordot(weights, scores, 1), np.tensordot(weights, held_out, 1)
    counted = judges | ~judges.any()
    factor = inverse_temperature(held_out[counted], trial.rows.take(counted))[0]
    probabilities, scaling = softmax(factor * scores, axis=1), layers[0].scaling.method
    gains = weights / _PRIOR
    trusts = errors[2] < errors[0] or gains[0] <= gains[1:].mean()
    return Guesses(scaling, graph, sample, probabilities, weights, trusts, trial, held_out, judges)


def labels_alone_are_better(
    spec: FitSpec, data: Surveyed, targets: Targets, blend: Guesses
) -> bool:
    """Whether the layer that a supervised fit would choose clearly beats the blend."""
    layer, trial = choose_layer(spec, data, targets), blend.trial
    fair = blend.judges & (trial.unread | (not layer.units.reads_labels))
    if not fair.any():
        return False
    rows, alone = trial.rows.take(fair), trial.run(layer).scores
    # By errors: with a few labels, log losses tell more of the temperature than of the classes.
    errors = [1.0 * (scores[fair].argmax(axis=1) != rows.y) for scores in (alone, blend.held_out)]
    # The layer is the best of several kinds on these same rows.
    return is_better(errors[0], errors[1], rows, comparisons=4)


def pseudo_targets(
    spec: FitSpec, data: Surveyed, targets: Targets, blend: Guesses
) -> tuple[Targets, float | None]:
    """The labelled rows and the pseudo-labelled ones; and the recall of the graph that was used."""
    assert targets.classes is not None
    sample, real = blend.sample, targets.labeled
    guesses = Records(
        index=sample.rows.index,
        code=blend.probabilities.argmax(axis=1),
        share=blend.probabilities.max(axis=1),
    )
    most_rows = _ROWS_PER_UNIT * spec.n_hidden
    islands = guesses.take(np.flatnonzero(~sample.is_reached)[: most_rows // targets.count])
    guesses, recall = guesses.take(sample.is_reached), sample.graph.recall
    # Only thresholding can go on over all rows. The graph must have beaten the labels alone for
    # that, unless it is the user's, and would otherwise go unused.
    if not sample.is_whole and (blend.trusts_graph or blend.graph.attached.given is not None):
        refined = partial(_refined, data, targets, blend, guesses, most_rows)
        columns, recall = data.checkpoint.phase("pseudo-labels", refined)
        guesses = Records(**columns)

    relabel = partial(_relabel, targets.classes, real.sample.weight.mean(), islands, guesses)
    count = real.n_rows + len(guesses["index"]) + len(islands["index"]) * targets.count
    rows, share = replace(data.rows.map(relabel), n_rows=count), count / data.rows.n_rows
    rows = rows.hold("pseudo-labels", share) if can_hold(rows, count) else rows
    relabelled = data.with_rows(rows, spec.unit_length)
    found = spec.task.targets(replace(relabelled, markers=[]))
    labeled = set_apart(found.labeled, relabelled.survey.n_rows)
    # Leaving out one copy of an island's row would only reward a ridge that ignores the data.
    if (on_island := np.isin(labeled.sample.index, islands["index"])).any():
        labeled = replace(labeled, sample=labeled.sample.take(~on_island), complete=False)
    return replace(found, labeled=labeled, reference=_reference(blend, data.seed)), recall


def _folds(data: Surveyed, rows: Block) -> np.ndarray:
    """Each row's fold, or -1 if holding it out would leave its class without a label."""
    folds = data.folds(rows)
    for _, members in positions_by_value(rows.y):
        if np.ptp(folds[members]) == 0:
            can_part = len(members) > 1 and rows.groups is None
            folds[members] = (
                (folds[members] + np.arange(len(members))) % N_FOLDS if can_part else -1
            )
    return folds


def _supervised_layers(spec: FitSpec, data: Surveyed, trial: Trial) -> list[HiddenLayer]:
    """Two layers that read no labels, so that every label can judge them.

    With a few labels the best kind is just the luckiest, so both count. They share a scaling.
    """
    source = replace(learning_set(spec, data), activation="sigmoid")
    width = min(spec.n_hidden, 4 * TRIAL_WIDTH)
    layers = [make_layer(source, "gaussian", method, width) for method in _scalings(spec, source)]
    best = min(layers, key=lambda layer: round(trial.run(layer, layer.n_hidden).loss, 6))
    return [best, make_layer(source, "rbf", best.scaling.method, width)][: 1 + source.has_centers]


def _scalings(spec: FitSpec, source: LearningSet, heavy: float = 1.3) -> list[str | None]:
    """The graph hangs on the scaling, so a few labels get a say only where X leaves it in doubt."""
    given = spec.given_layer
    likeliest = given.scaling.method if given else likeliest_scaling(spec, source)
    if given or spec.scaling != "auto" or likeliest != "robust":
        return [likeliest]
    robust = source.robust_scaling
    # A column's standard deviation over its robust spread, which is 1 for a normal one.
    tails = (np.sqrt(source.moments.variance) * robust.scale)[robust.curved]
    return ["robust", "standard"] if (tails > heavy).any() else ["standard"]


def _supervised_guess(layer: HiddenLayer, trial: Trial, X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The scores of `X`, and the trial's held-out ones."""
    best, rows = trial.run(layer, layer.n_hidden), trial.rows
    H = replace(layer, dtype="float64").matrix(rows.X)
    weighted, ridge = H.T * rows.weight, best.ridge * ridge_unit(H, rows)
    planes = np.linalg.solve(weighted @ H + ridge * np.eye(H.shape[1]), weighted @ trial.targets)
    return _of_unit_size(layer.product(X, planes.T), best.scores)


def _graph_guesses(
    sample: SampleGraph, trial: Trial, folds: np.ndarray, cleaner: float = 0.8
) -> tuple[list[tuple[np.ndarray, np.ndarray]], float]:
    """The scores and held-out scores of the graph's two guesses, and the cut of the second.

    Thresholding starts from labels that were carried far only if its cut is then so much `cleaner`.
    """
    walk, rows = RandomWalk(sample.adjacency), trial.rows

    def seeds_of(kept: np.ndarray) -> np.ndarray:
        seeds = np.zeros((len(sample.rows), trial.targets.shape[1]), np.float32)
        np.add.at(seeds, (sample.nodes, rows.y), kept * rows.weight / rows.weight.max())
        return seeds

    seeds = seeds_of(np.ones(len(rows)))
    poisson = walk.poisson(seeds)
    near, far = (walk.thresholded(seeds, start) for start in (poisson, walk.poisson(seeds, True)))
    goes_far = walk.cut(far) < cleaner * walk.cut(near)
    thresholded = far if goes_far else near
    guesses = [_of_unit_size(scores, scores[sample.nodes]) for scores in (poisson, thresholded)]

    def hold_out(fold: int) -> None:
        seeds, at = seeds_of(folds != fold), folds == fold
        poisson = walk.poisson(seeds)
        thresholded = walk.thresholded(seeds, walk.poisson(seeds, True) if goes_far else poisson)
        for (_, held_out), scores in zip(guesses, (poisson, thresholded), strict=True):
            held_out[at] = _of_unit_size(scores, scores[sample.nodes[at]])[1]

    map_threads(hold_out, np.unique(folds[folds >= 0]).tolist())
    return guesses, walk.cut(thresholded)


def _of_unit_size(scores: np.ndarray, more: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both sum to zero in each row, in units of the size of an average row of `scores`."""
    scores, more = (each - each.mean(axis=1, keepdims=True) for each in (scores, more))
    unit = np.sqrt(np.square(scores).mean(axis=1)).mean() or 1.0
    return scores / unit, more / unit


def _stacked(held_out: np.ndarray, judges: Block, prior: np.ndarray) -> np.ndarray:
    """The weights whose blend of the `held_out` scores is the likeliest, given the prior."""
    truth = np.eye(held_out.shape[2])[judges.y]
    counts = (judges.weight / judges.weight.mean())[:, None]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs, away = log_softmax(np.tensordot(weights, held_out, 1), axis=1), weights - prior
        gradient = np.tensordot(held_out, counts * (np.exp(logs) - truth), 2)
        value = _PRIOR_PRECISION * away @ away / 2 - (counts * truth * logs).sum()
        return value, gradient + _PRIOR_PRECISION * away

    # No weight may vanish: if all did, one class would get every row.
    best = minimize(loss, prior, jac=True, bounds=[(0.01, None)] * len(prior)).x
    # Rounded, so that rounding elsewhere does not reach the labels.
    return best.round(3)


def _refined(
    data: Surveyed, targets: Targets, blend: Guesses, guesses: Records, most_rows: int
) -> tuple[dict[str, np.ndarray], float | None]:
    """Guesses at some of all rows, from rounds of thresholding that start at the sample."""
    sizes = likely_sizes(guesses["code"], targets.labeled.class_totals)
    counts = np.bincount(guesses["code"], minlength=targets.count).clip(1)
    # Labels tell little of the sizes, so they must not more than double a class that is rare.
    growth = (sizes / sizes.sum() / (counts / counts.sum())).clip(max=2)
    # A round moves a border by a few edges, so it takes many to win back a cluster's far end.
    affordable = 5 * TASK_EDGES // (data.survey.n_rows * targets.count)
    rounds = Rounds(int(np.clip(affordable * blend.trusts_graph, ROUNDS, 4 * ROUNDS)), growth)
    graph, rate = blend.graph, most_rows / max(data.n_unlabeled, most_rows)
    journals = data.checkpoint.journal
    found, recall = refine(graph.attached, graph.weighting, guesses, rounds, rate, journals)
    return found.columns, recall


def _relabel(
    classes: np.ndarray,
    weight: float,
    islands: Records,
    guesses: Records,
    block: Block,
    lean: float = 0.2,
) -> Block:
    """The rows that have a label or a guess. A guess counts `weight` times its share.

    `islands` are sampled rows that no path joins to a label. Such a row is fitted as a member of
    every class, with a `lean` to its likeliest, so that the planes stay close together there and
    the model is unsure.
    """
    real = encode(block.y, {label: k for k, label in enumerate(classes.tolist())})
    guessed, shares = looked_up(guesses, block.index)
    codes, count = np.where(real == UNLABELED, guessed, real), len(classes)
    weights = np.where(real == UNLABELED, weight * shares, block.weight)
    known = replace(block, y=classes[codes], weight=weights, groups=None)

    leaning = looked_up(islands, block.index)[0]
    at = np.flatnonzero((codes == UNLABELED) & (leaning != UNLABELED)).repeat(count)
    each = np.arange(len(at)) % count
    parts = (1 - lean) / count + lean * (each == leaning[at])
    copies = replace(known.take(at), y=classes[each], weight=weight * parts)
    known = known.take(codes != UNLABELED)
    return Block.join([known, copies]) if len(at) else known


def _reference(blend: Guesses, seed: int) -> Block:
    """Rows to calibrate the model on. Pseudo-labels would make it sure of every row.

    Their labels are drawn from the blend's probabilities, which real labels have calibrated. Where
    there are few rows each counts several times, so that the draws average out.
    """
    at = np.resize(np.arange(len(blend.sample.rows)), TRIAL_ROWS)
    below = blend.probabilities[at, :-1].cumsum(axis=1)
    drawn = (below < np.random.default_rng(seed).random((len(at), 1))).sum(axis=1)
    return replace(blend.sample.rows.take(at), y=drawn, weight=np.ones(len(at)))
