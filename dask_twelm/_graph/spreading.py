"""Carry labels along a graph.

Spreading ends in *rounds* of thresholding and diffusing (the scheme of Merriman, Bence and Osher),
which move the borders between classes to where the graph is thin. Diffusion lets a large class
swallow the others wherever there are no clear gaps, so each round also shifts the scores to keep
the classes near their likely sizes. Scores have the shape (nodes, classes).

A graph too large for one task is cut into *subgraphs* of neighbouring rows. Guesses at a sample of
the rows seed them all, and a round carries a guess only a few edges far. So each subgraph runs its
rounds by itself, in the task that searched it, and its edges never travel.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.special import softmax

from .._core.block import Block, stack
from .._core.hashing import draw
from .._passes.flow import Records
from .attached import AttachedGraph, Journals, Weighting, adjacency_among, find
from .layout import Cover, Layout
from .neighbors import LeafSearch, joined, to_buckets
from .points import TASK_BYTES, TASK_EDGES, GraphSpace

ROUNDS = 4
# The temperature of the softmax that stands in for choosing a node's best class.
_SOFTNESS = 0.1
# More than a plain search asks for, since a subgraph's border loses as many neighbours again.
_LEAF_RECALL = 0.998


class RandomWalk:
    """The walk D⁻¹W in memory. Its `seeds` hold the weight of each node's labels of each class."""

    def __init__(self, adjacency: sparse.csr_array) -> None:
        degrees = adjacency.sum(axis=1)
        self._adjacency, self._degrees = adjacency, np.where(degrees > 0, degrees, 1)[:, None]
        self._step = sparse.csr_array(adjacency, dtype=np.float32, copy=True)
        self._step.data /= self._degrees.repeat(np.diff(adjacency.indptr))

    def poisson(self, seeds: np.ndarray, far: bool = False) -> np.ndarray:
        """Poisson learning: each label is a source of its own class, and a sink of the mean class.

        It solves u = α·D⁻¹W·u + source. With momentum, n sweeps carry a score n edges far, not √n.
        """
        alpha, n_sweeps = (0.9999, 100) if far else (0.98, 25)
        sinks = np.outer(seeds.sum(axis=1), seeds.sum(axis=0) / seeds.sum())
        source = ((seeds - sinks) / self._degrees).astype(np.float32)
        rate = 2 / (1 + (1 - alpha**2) ** 0.5)
        step, push = rate * alpha * self._step, rate * source
        scores, previous = source, np.zeros_like(source)
        for _ in range(n_sweeps):
            scores, previous = step @ scores + push + (1 - rate) * previous, scores
        return scores

    def thresholded(self, seeds: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The rounds, from these first `scores`. Seeds keep their class."""
        known = seeds.any(axis=1, keepdims=True)
        sizes = likely_sizes(scores.argmax(axis=1)[scores.any(axis=1)], seeds.sum(axis=0))
        for _ in range(ROUNDS):
            scores = self.round(_one_hot(np.where(known, seeds, scores)), sizes, slice(None))
        return scores

    def round(
        self, scores: np.ndarray, sizes: np.ndarray, among: slice | np.ndarray, n_sweeps: int = 10
    ) -> np.ndarray:
        """Diffuse, and shift each node's shares so that the classes have `sizes` `among` some."""
        for _ in range(n_sweeps):
            scores = self._step @ scores
        totals = scores.sum(axis=1, keepdims=True)
        shares = scores / np.where(totals > 0, totals, 1)
        offsets = _matching_offsets(sizes, shares[among][totals[among, 0] > 0])
        return np.where(totals > 0, shares + offsets.astype(shares.dtype), 0)

    def cut(self, scores: np.ndarray) -> float:
        """The edge weight between classes, over what random classes of these sizes would cut."""
        classes, edges = scores.argmax(axis=1), self._adjacency.tocoo()
        weights = edges.data / (edges.data.sum() or 1.0)
        sizes = np.bincount(classes[edges.row], weights)
        between = weights @ (classes[edges.row] != classes[edges.col])
        return float((between + 1e-4) / max(1 - sizes @ sizes, 1e-9))


def likely_sizes(codes: np.ndarray, label_totals: np.ndarray) -> np.ndarray:
    """The classes' relative sizes: between those of noisy guesses and those of the labels.

    The labels' alone will not do, since a user may have labelled the same number of each class.
    """
    return np.sqrt((np.bincount(codes, minlength=len(label_totals)) + 1) * (label_totals + 1e-6))


def _matching_offsets(wanted: np.ndarray, shares: np.ndarray, n_steps: int = 15) -> np.ndarray:
    """What to add to the nodes' shares of each class, to bring the classes' sizes near `wanted`.

    A few of Sinkhorn's iterations move the nodes that are in doubt, and leave clear borders alone.
    """
    wanted, factors = wanted / wanted.sum(), np.ones(len(wanted), shares.dtype)
    if not len(shares):
        return 0 * wanted
    soft = softmax(shares / _SOFTNESS, axis=1)
    for _ in range(n_steps):
        factors[:] = wanted / (soft.T @ (1 / (soft @ factors)))
        factors /= factors.max()
    offsets = _SOFTNESS * np.log(factors)
    # Where diffusion has left all nodes alike, a class can have its soft size yet win no node.
    sizes = np.bincount((shares + offsets).argmax(axis=1), minlength=len(wanted)) / len(shares)
    for k in np.flatnonzero(sizes < wanted / 4):
        shifted = shares + offsets
        behind = np.delete(shifted, k, axis=1).max(axis=1) - shifted[:, k]
        # A class that trails by much is simply small.
        lift = np.quantile(behind, wanted[k])
        offsets[k] += lift if lift < 2 * _SOFTNESS else 0
    return offsets


def _one_hot(scores: np.ndarray) -> np.ndarray:
    """A one for each node's best class; zeros for a node that nothing has reached."""
    hot = np.zeros_like(scores)
    hot[np.arange(len(scores)), scores.argmax(axis=1)] = scores.any(axis=1)
    return hot


def looked_up(guesses: Records, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's guessed class, or -1, and that class's share of its scores."""
    guesses = guesses.take(np.argsort(guesses["index"]))
    at, found = find(guesses["index"], index)
    at[~found] = -1
    return np.append(guesses["code"], -1)[at], np.append(guesses["share"], 0.0)[at]


def refine(
    graph: AttachedGraph,
    weighting: Weighting,
    guesses: Records,
    rounds: Rounds,
    rate: float,
    journals: Journals,
) -> tuple[Records, float | None]:
    """Better guesses, at a share `rate` of all rows; and the recall of the graph.

    Guesses have the columns `index`, `code` and `share`. One of the `journals` keeps those of each
    finished subgraph. The subgraphs follow from the rows and the seed, never from the workers.
    """
    survey, space = graph.survey, graph.space
    # A row brings its edges, its scores and its point.
    size = TASK_EDGES / max(graph.n_neighbors, len(rounds.growth) / 4)
    size = min(size, TASK_BYTES / (4 * survey.width))
    # An adjacency need not follow X, so cuts could sever most edges. It fitted in one process.
    count = 1 if sparse.issparse(graph.given) else ceil(survey.n_distinct / size) or 1
    # The search of a single subgraph is better shared between the workers.
    if is_listed := graph.given is not None or count == 1:
        parts, layout = graph.parts, Layout.of(Cover.compact(survey, 8 * (count - 1)), count)
        route = partial(_send_edges, _Roles(guesses, rate, graph.seed), weighting, space, layout)
        kernel = partial(_refine_listed, rounds)
    else:
        search = graph.search(_LEAF_RECALL)
        parts, layout = None, search.layout(max(count, ceil(search.cover.loads.sum() / 2 / size)))
        roles = _Roles(guesses, rate, graph.seed, search.truth.rows if search.truth else ())
        route = partial(_send_points, roles, space, layout)
        kernel = partial(_search_and_refine, rounds, search.within, weighting)
    kernels = dict.fromkeys(range(layout.n_buckets), kernel)
    journal = journals(f"spread-{layout.name}")
    found = graph.rows.by_group("spread", route, kernels, TASK_BYTES, journal, parts)
    refined = joined(*(Records(**columns) for columns in found.values()))
    recall = graph.recall if is_listed else search.recall(refined, float(np.finfo("f4").epsneg))
    return refined.take(refined["code"] >= 0), recall


@dataclass(frozen=True)
class Rounds:
    """`count` rounds on a subgraph. Among its seeds, class k should grow by `growth[k]`."""

    count: int
    growth: np.ndarray

    def __call__(self, adjacency: sparse.csr_array, nodes: np.ndarray, rows: Records) -> dict:
        """The guesses at the `rows` that are asked for. Row i is the node `nodes[i]`."""
        is_seed, asked = rows["code"] >= 0, rows["is_asked"]
        classes, columns = np.unique(rows["code"][is_seed], return_inverse=True)
        found = {"index": rows["index"][asked]}
        if not len(classes):
            return found | {"code": np.full(asked.sum(), -1), "share": np.zeros(asked.sum())}
        # With neighbours side by side, a sweep finds their scores in the cache.
        order = reverse_cuthill_mckee(adjacency, symmetric_mode=True)
        walk, nodes = RandomWalk(adjacency[order][:, order]), np.argsort(order)[nodes]
        start = np.zeros((len(order), len(classes)), np.float32)
        np.add.at(start, (nodes[is_seed], columns), rows["share"][is_seed])
        sizes = np.bincount(columns) * self.growth[classes]
        for _ in range(self.count):
            start = _one_hot(scores := walk.round(start, sizes, nodes[is_seed]))
        scores = scores[nodes[asked]]
        codes = np.where(scores.any(axis=1), classes[scores.argmax(axis=1)], -1)
        return found | {"code": codes, "share": softmax(scores / _SOFTNESS, axis=1).max(axis=1)}


@dataclass(frozen=True)
class _Roles:
    """Which rows are seeds, and which are asked for: a share `rate`, and the `checked` ones."""

    guesses: Records
    rate: float
    seed: int
    checked: np.ndarray | tuple = ()

    def of(self, is_node: np.ndarray, rows: Records) -> Records:
        """The `rows` with their roles, but for copies of a node that have none."""
        codes, shares = looked_up(self.guesses, index := rows["index"])
        asked = (draw(index, self.seed + 3) < self.rate) | np.isin(index, self.checked)
        roles = {"code": codes.astype(np.int32), "share": shares.astype(np.float32)}
        return Records(**rows.columns, **roles, is_asked=asked).take(is_node | asked | (codes >= 0))


def _send_edges(
    roles: _Roles,
    weighting: Weighting,
    space: GraphSpace,
    layout: Layout,
    block: Block,
    part: Records,
) -> tuple[Records, np.ndarray]:
    # A graph that the user gave may mention rows that the fit leaves out.
    part = part.take(np.searchsorted(part["index"], block.index))
    to, first = layout.buckets[layout.leaves(space, block.X)[:, 0]], part["first"]
    rows = Records(to=to, index=block.index, first=first, edges=weighting(part))
    sent = roles.of(first == block.index, rows)
    return sent, sent.columns.pop("to")


def _refine_listed(rounds: Rounds, rows: Records) -> dict:
    first, is_here = find(rows["index"], rows["first"])
    nodes = np.where(is_here, first, np.arange(len(first)))
    return rounds(adjacency_among(rows["index"], rows["edges"]), nodes, rows)


def _send_points(
    roles: _Roles, space: GraphSpace, layout: Layout, block: Block
) -> tuple[Records, np.ndarray]:
    """A subgraph also gets the rows across its border that share a leaf with its own."""
    identities, is_first = space.identities(block.X), np.zeros(len(block), bool)
    is_first[np.unique(identities, return_index=True)[1]] = True
    points = stack([tile.astype(np.float32) for tile in space.tiles(block.X)])
    rows = roles.of(is_first, Records(X=points, index=block.index, identity=identities))
    sent = to_buckets(layout, GraphSpace(), rows)
    sent.columns["is_asked"] &= sent["to"] == layout.buckets[sent["leaves"][:, 0]]
    return sent, sent.columns.pop("to")


def _search_and_refine(
    rounds: Rounds, within: LeafSearch, weighting: Weighting, rows: Records
) -> dict:
    lists, size = within.lists(GraphSpace(), rows), len(rows["index"])
    edges = weighting(Records(index=np.arange(size), **lists.columns))
    edges = sparse.csr_array((edges.data, edges.indices, edges.indptr), (size, size), np.float32)
    found = rounds(edges + edges.T, lists["first"], rows)
    return found | {"distances": lists["distances"][rows["is_asked"]]}
