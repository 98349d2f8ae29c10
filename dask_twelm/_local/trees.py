"""LightGBM's boosted trees, as a part of the local models.

They are the mean of a few models, each grown in a task of its own, so that no task waits for
another. Few rows are given to every model, and each leaves out another fold. Rows too many for a
task are dealt into disjoint shares. Both follow from the rows and the seed, never from the workers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._core.block import Block, dense, spans
from .._core.codec import require, require_array, require_indices, stored
from .._core.hashing import draw
from .._core.sample import N_FOLDS, Folds
from .._fit.checkpoint import Checkpoint
from .._fit.model import class_scores
from .._fit.targets import NumberTargets, Surveyed, Targets
from .._jit import compiled
from .._layers.boosting import REPEATABLE, GrownTree, read_trees
from .._layers.metric import Space
from .._layers.products import read_only
from .._passes.flow import Records
from .._solvers.solve import Labeled
from .._types import Matrix

_SETTINGS = {
    "learning_rate": 0.1,
    "feature_fraction": 0.5,
    "lambda_l2": 3,
    "max_bin": 127,
    "use_missing": False,
    "early_stopping_round": 20,
}
_QUICK = _SETTINGS | {"learning_rate": 0.25, "max_bin": 63, "early_stopping_round": 5}
_MOST_ROUNDS = 600
# All models together read about so many rows, unless one alone has more.
_MOST_AVERAGED, _AVERAGED_ROWS = 4, 200_000
_SHARE_BYTES = 2**28
_STOPPING_ROWS, _STOPPING_SHARE = 50_000, 0.15
# Each model sees this share of a category's rows without their level, and so learns what to do
# with one that it does not know.
_BLANKED = 0.05
_BYTES_A_LEAF, _TILE_ROWS = 20, 4_096
GAP = -1e38
"""What the trees read in the place of NaN."""


@stored("forest")
@dataclass(frozen=True, eq=False)
class Forest:
    """A sum of trees, which read some `columns` of the encoded rows, less `shift`, in float32.

    Tree t starts at node `roots[t]`, and adds to the score `targets[t]`. A node sends a row to its
    second child if its column is above its threshold. A child or root below zero is the leaf
    `~child`, with one of `values`. The scores are then multiplied by the matrix `mixing`.
    """

    columns: np.ndarray
    shift: np.ndarray
    mixing: np.ndarray
    roots: np.ndarray
    targets: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    values: np.ndarray

    def check(self) -> None:
        count, children = len(self.features), self.children
        require_indices(self.features, len(self.columns))
        require_indices(self.targets, len(self.mixing))
        require_array(self.shift, "f", len(self.columns))
        require_array(self.thresholds, "f", count)
        require_array(self.values, "f", None)
        require_array(self.roots, "i", len(self.targets))
        require_array(children, "i", count, 2)
        # A child comes after its parent, so no path is endless.
        require(((children < 0) | (children > np.arange(count)[:, None])).all())
        for nodes in (self.roots, children):
            require((nodes < count).all(), (~nodes < len(self.values)).all())

    @staticmethod
    def sum(forests: Sequence[Forest]) -> Forest:
        """All the trees of forests that differ in nothing else."""
        moved, node, leaf = [], 0, 0
        for each in forests:
            links = {"roots": each.roots, "children": each.children}
            links = {name: np.where(to < 0, to - leaf, to + node) for name, to in links.items()}
            moved.append(vars(each) | links)
            node, leaf = node + len(each.features), leaf + len(each.values)
        names = "roots", "targets", "features", "thresholds", "children", "values"
        return replace(forests[0], **{n: np.concatenate([it[n] for it in moved]) for n in names})

    def __call__(self, X: Matrix) -> np.ndarray:
        return self.scores(_features(self.columns, self.shift, X))

    def scores(self, features: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(features), len(self.mixing)))
        trees = self.roots, self.targets, self.features, self.thresholds, self.children, self.values
        pending = np.empty((min(len(features), _TILE_ROWS) + 1, 3), np.int32)
        for span in spans(len(features), _TILE_ROWS):
            order = np.tile(np.arange(span.stop - span.start, dtype=np.uint32), (2, 1))
            _descend(sums[span], order, pending, *map(read_only, (features[span].T, *trees)))
        return sums @ self.mixing

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in vars(self).values())


@compiled()
def _descend(
    sums: np.ndarray,
    order: np.ndarray,
    pending: np.ndarray,
    columns: np.ndarray,
    roots: np.ndarray,
    targets: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    values: np.ndarray,
) -> None:
    """All rows go down a tree together, parted at each node without a branch to mispredict.

    A node's rows are a stretch of `order[0]`. `pending` is a stack of nodes and their stretches.
    """
    rows, others = order[0], order[1]
    for t in range(len(roots)):
        pending[0, 0], pending[0, 1], pending[0, 2], top = roots[t], 0, len(rows), 1
        while top:
            top -= 1
            node, start, stop = pending[top, 0], pending[top, 1], pending[top, 2]
            while node >= 0:
                column, threshold = columns[features[node]], thresholds[node]
                middle, count = np.uint64(start), np.uint64(0)
                for row in rows[start:stop]:
                    above = np.uint64(column[row] > threshold)
                    rows[middle] = others[count] = row
                    middle, count = middle + np.uint64(1) - above, count + above
                for i in range(count):
                    rows[middle + np.uint64(i)] = others[np.uint64(i)]
                if count and middle > start:
                    pending[top, 0], pending[top, 1], pending[top, 2] = (
                        children[node, 1],
                        middle,
                        stop,
                    )
                    top += 1
                node, stop = (
                    (children[node, 0], np.int32(middle))
                    if middle > start
                    else (children[node, 1], stop)
                )
            target, value = np.uint32(targets[t]), values[~node]
            for row in rows[start:stop]:
                sums[row, target] += value


def _features(columns: np.ndarray, shift: np.ndarray, X: Matrix) -> np.ndarray:
    features = np.fmin(np.fmax(dense(X[:, columns]) - shift, GAP), -GAP)
    return features.astype(np.float32, order="C")


@dataclass(frozen=True)
class Booster:
    """Grows trees for these targets, within `most_bytes`. Numbers are clipped to `limits`.

    A row of `levels` says where a category's columns start and stop among the `columns`.
    """

    columns: np.ndarray
    shift: np.ndarray
    mixing: np.ndarray
    limits: np.ndarray | None
    levels: np.ndarray
    unit_weight: float
    folds: Folds
    min_support: int
    most_bytes: float
    is_required: bool
    checkpoint: Checkpoint

    @classmethod
    def of(
        cls, data: Surveyed, targets: Targets, space: Space, most_bytes: float, is_required: bool
    ) -> Booster:
        mixing, limits, sample = np.eye(targets.count), None, targets.tame_sample
        if isinstance(targets, NumberTargets):
            mixing = np.diag(targets.spread)
            is_robust = len(sample) < len(targets.labeled.sample)
            limits = (
                np.array([sample.y.min(axis=0), sample.y.max(axis=0)])
                if is_robust
                else np.array([[-np.inf], [np.inf]])
            )
        elif targets.count == 2:
            mixing = class_scores(np.ones((1, 1)))
        # Rounded, so that the last bits of a mean do not decide how float32 rounds.
        spread = np.sqrt(data.survey.moments.variance[space.columns])
        step = 2 ** np.ceil(np.log2(np.where(spread > 0, 64 * spread, 1)))
        shift = np.round(data.survey.moments.mean[space.columns] / step) * step
        levels = space.columns.searchsorted(data.known_levels(only_many=True))
        weight = float(np.float32(np.mean(sample.weight / sample.copies)))
        return cls(
            space.columns,
            shift,
            mixing,
            limits,
            levels,
            weight,
            data.folds,
            data.min_support,
            most_bytes,
            is_required,
            data.checkpoint,
        )

    def is_affordable(self, n_rows: int) -> bool:
        """LightGBM grows a tree for each class or output, and each tree reads every column.

        On very few rows, there are too few judges to tell what the trees are worth.
        """
        return len(self.mixing) * (len(self.columns) + 50) <= 2_500 and n_rows >= 250

    def stand_in(self, kept: Block, asked: Block) -> np.ndarray:
        """The scores of one small model with large steps."""
        rows = self._prepared(kept)
        left_out = draw(rows.groups, 0) < _STOPPING_SHARE
        trees = self._grown(rows, left_out & ~left_out.all(), 0, _QUICK, _MOST_ROUNDS // 10)
        return self._forest(trees)(asked.X)

    def grow(self, labeled: Labeled, judges: Block) -> tuple[Forest, np.ndarray]:
        """The forest, and the scores that the `judges` get from models that were grown without."""
        # Models that leave out whole groups must be two, or those groups would be lost.
        fewest = 1 if judges.groups is None else 2
        n_folds = int(np.clip(_AVERAGED_ROWS // labeled.n_rows, fewest, _MOST_AVERAGED))
        n_bytes = labeled.n_rows * (4 * len(self.columns) + 40)
        n_shares = -(-n_bytes // _SHARE_BYTES)
        stopping = min(_STOPPING_ROWS * n_shares / labeled.n_rows, 1 / N_FOLDS) * n_folds
        task = partial(self._task, n_folds, n_shares, stopping, self._prepared(judges))
        has_room = self._rounds(n_folds * n_shares, labeled.n_rows // n_shares) > 0
        found = labeled.rows.by_group(
            "trees",
            partial(self._dealt, n_folds, n_shares),
            {model: partial(task, model) for model in range(n_folds * n_shares * has_room)},
            n_bytes / n_shares,
            self.checkpoint.journal("trees"),
        )
        if not found:
            return self._forest([]), np.zeros((len(judges), self.mixing.shape[1]))
        forests, scores = zip(*found.values(), strict=True)
        mean = replace(Forest.sum(forests), mixing=self.mixing / len(found))
        return mean, np.mean(scores, axis=0) * n_folds

    def _dealt(self, n_folds: int, n_shares: int, block: Block) -> tuple[Records, np.ndarray]:
        """Each row once for each model that is to see it, and the numbers of those models."""
        share = (draw(block.index, n_shares) * n_shares).astype(np.int32)
        models = share * n_folds + np.arange(n_folds)[:, None]
        return Records(**Block.join([self._prepared(block)] * n_folds).columns()), models.ravel()

    def _rounds(self, n_models: int, n_rows: int) -> int:
        a_round = n_models * len(self.mixing) * _leaves(n_rows) * _BYTES_A_LEAF
        return int(min(_MOST_ROUNDS, self.most_bytes / a_round))

    def _prepared(self, block: Block) -> Block:
        """The rows as LightGBM takes them, with their fold's key as `groups`."""
        y = block.y
        if self.limits is not None:
            y = (y.clip(*self.limits) / np.diag(self.mixing)).astype(np.float32)
        X, weight = _features(self.columns, self.shift, block.X), block.weight / self.unit_weight
        return Block(X, block.index, y, weight.astype(np.float32), self.folds.keys(block))

    def _task(
        self,
        n_folds: int,
        n_shares: int,
        stopping: float,
        judges: Block,
        number: int,
        sent: Records,
    ) -> tuple[Forest, np.ndarray]:
        """One model, and its scores of the judges that it left out."""
        rows = Block(**sent.columns)
        is_judged, in_fold = (
            b.groups % np.uint64(n_folds) == number % n_folds for b in (judges, rows)
        )
        left_out = in_fold & (
            (draw(rows.groups, 0) < stopping) | np.isin(rows.groups, judges.groups)
        )
        rounds = self._rounds(n_folds * n_shares, len(rows))
        forest = self._forest(self._grown(rows, left_out, number, _SETTINGS, rounds))
        scores = np.zeros((len(judges), self.mixing.shape[1]))
        scores[is_judged] = forest.scores(judges.X[is_judged])
        return forest, scores

    def _grown(
        self, rows: Block, left_out: np.ndarray, number: int, settings: dict[str, Any], rounds: int
    ) -> list[tuple[int, GrownTree]]:
        """Trees, each with its target. They stop growing when the rows `left_out` gain no more."""
        import lightgbm

        X, rng = rows.X, np.random.default_rng([self.folds.seed, number])
        if not left_out.any():
            # There were too few groups to spare one.
            left_out = draw(rows.index, 0) < _STOPPING_SHARE
        if rounds < 1 or left_out.all() or not left_out.any():
            return []
        X = X.copy() if len(self.levels) else X
        for start, stop in self.levels:
            X[(rng.random(len(X)) < _BLANKED) & ~left_out, start:stop] = 0
        n_classes = len(self.mixing) if self.limits is None else 1
        kind = "l2" if self.limits is not None else "binary" if n_classes == 1 else "multiclass"
        settings = settings | {
            **REPEATABLE,
            "objective": kind,
            "num_class": n_classes,
            "num_leaves": _leaves(len(rows)),
            "min_data_in_leaf": max(20, self.min_support),
            "seed": int(rng.integers(2**31)),
        }
        trees = []
        for output, y in enumerate(rows.y.reshape(len(rows), -1).T):
            binned = lightgbm.Dataset(X, y.copy(), weight=rows.weight, params=settings)
            fitted, stopping = (
                binned.subset(np.flatnonzero(side))  # type: ignore[arg-type]
                for side in (~left_out, left_out)
            )
            booster = lightgbm.train(
                settings, fitted, rounds, [stopping], keep_training_booster=True
            )
            trees += [(output + t % n_classes, tree) for t, tree in enumerate(read_trees(booster))]
        return trees

    def _forest(self, trees: list[tuple[int, GrownTree]]) -> Forest:
        no_nodes, no_values = np.zeros(0, np.int32), np.zeros(0, np.float32)
        nodes = no_nodes, no_nodes, no_nodes, no_values, no_nodes.reshape(0, 2), no_values
        empty = Forest(self.columns, self.shift, self.mixing, *nodes)
        forests = [empty]
        for target, tree in trees:
            # Rounded down, a threshold parts the same float32 values.
            rounded = tree.thresholds.astype(np.float32)
            lower = np.nextafter(rounded, np.float32(-np.inf))
            forests.append(
                replace(
                    empty,
                    roots=np.array([0 if len(tree.columns) else ~0], np.int32),
                    targets=np.array([target], np.int32),
                    features=tree.columns,
                    thresholds=np.where(rounded > tree.thresholds, lower, rounded),
                    children=tree.children.reshape(-1, 2),
                    values=_supported_values(tree, self.min_support).astype(np.float32),
                )
            )
        return Forest.sum(forests)


def _leaves(n_rows: int) -> int:
    return int(np.clip(n_rows**0.33, 16, 127))


def _supported_values(tree: GrownTree, min_support: int) -> np.ndarray:
    """LightGBM only estimates a leaf's rows. One that has too few gets its parent's value."""
    values = tree.leaf_values.copy()
    for leaf in np.flatnonzero(tree.leaf_rows < min_support) if len(tree.columns) else ():
        values[leaf] = tree.node_values[(tree.children == ~leaf).any(axis=1).argmax()]
    return values
