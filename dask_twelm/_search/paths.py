"""Fit every candidate on every fold, for little more than the passes of a few fits.

Many planes advance in each pass, so they share X and H. A fold's Grams are the total less the part
that it leaves out, and from there on only rows that change side are multiplied. Each candidate
starts from its neighbour on a path of ridges. A fold never starts from planes that saw its test
rows, so not even a fit that stops short knows their labels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np

from .._core.block import Block
from .._solvers.hidden_rows import HiddenRows, Pieces, Tiles, assemble, evaluate, newton_pass
from .._solvers.objective import TRAIN, Losses, Penalty, Plane, coefs
from .._solvers.solve import (
    Labeled,
    Problem,
    Solution,
    is_wide,
    row_space,
    sample_coef,
    with_enough_precision,
)
from .folds import training_rows

_BYTES_PER_ENTRY = 28


@dataclass(frozen=True)
class Candidate:
    """`index` is its place in the search's results."""

    index: int
    penalty: Penalty
    C2: float

    def of(self, problem: Problem) -> Problem:
        """The same problem with this candidate's settings."""
        return replace(problem, penalty=self.penalty, loss=replace(problem.loss, C2=self.C2))


Report = Callable[[Candidate, int, Solution], object]


@dataclass(frozen=True)
class Search:
    """Calls `report(candidate, fold, solution)` as each is solved; its Grams go soon after."""

    problem: Problem
    folds: Sequence[int]
    solver: Callable[[HiddenRows, Sequence[Plane]], None]
    report: Report
    budget: float
    may_widen: bool

    def run(self, candidates: Sequence[Candidate]) -> None:
        if is_wide(self.problem):
            self._run_in_row_space(candidates)
            return
        pending = {fold: list(_paths(candidates)) for fold in self.folds}
        with_enough_precision(self.problem, self.may_widen, lambda H, _: self._follow(H, pending))

    def _run_in_row_space(self, candidates: Sequence[Candidate]) -> None:
        last: dict[int, np.ndarray] = {}
        for candidate in candidates:
            problem = candidate.of(self.problem)
            with row_space(problem) as space:
                for fold in self.folds:
                    planes = [replace(p, fold=fold) for p in space.planes(last.get(fold))]
                    self.solver(space.hidden, planes)
                    solution = Solution(planes, problem.layer, space.basis)
                    last[fold] = solution.coef
                    self.report(candidate, fold, solution)

    def _follow(self, hidden: HiddenRows, pending: dict[int, list[list[Candidate]]]) -> None:
        """Work off the `pending` paths of each fold, as many at once as the budget allows."""
        size = _BYTES_PER_ENTRY * len(self.problem.labels) * hidden.width**2
        at_once = max(int(self.budget // size) - 1, 1)
        folds = [fold for fold, paths in pending.items() if any(paths)]
        # A fold's first planes take about as much room as a path does.
        step = max(at_once // 3, 1)
        total: list[Plane] = []
        for batch in (folds[i : i + step] for i in range(0, len(folds), step)):
            starts = [self._start(fold, pending[fold]) for fold in batch]
            total = total or self._total(hidden, starts[0])
            firsts = self._first_planes(hidden, total, batch, starts)
            jobs = [(fold, path) for fold in batch for path in pending[fold] if path]
            width = max(at_once - len(batch), 1)
            for i in range(0, len(jobs), width):
                self._walk(hidden, [(f, path, firsts[f]) for f, path in jobs[i : i + width]])

    def _start(self, fold: int, paths: list[list[Candidate]]) -> np.ndarray | None:
        first = next(path[0] for path in paths if path)
        data = training_part(self.problem.data, fold)
        with data.rows.runner.progress.phase("start"):
            return sample_coef(replace(first.of(self.problem), data=data))

    def _total(self, hidden: HiddenRows, coef: np.ndarray | None) -> list[Plane]:
        """Planes that carry the Grams of all rows; any `coef` will do, a near one saves work."""
        planes = self.problem.planes(coef)
        evaluate(hidden, planes, coefs(planes))
        return planes

    def _first_planes(
        self,
        hidden: HiddenRows,
        total: list[Plane],
        folds: list[int],
        starts: Sequence[np.ndarray | None],
    ) -> dict[int, list[Plane]]:
        parts = hidden.reduce("fold-grams", _left_out, Losses.of(total), coefs(total), folds)
        firsts = {}
        for fold, start in zip(folds, starts, strict=True):
            left_out = assemble(parts.pop(fold), len(total), hidden.center)
            firsts[fold] = planes = self.problem.planes(start)
            for k, (plane, whole) in enumerate(zip(planes, total, strict=True)):
                plane.fold, plane.gram_coef = fold, whole.gram_coef
                plane.own_gram = whole.own_gram - left_out.get(k, np.zeros(1))
                plane.active_gram = whole.active_gram - left_out.get(len(total) + k, np.zeros(1))
        return firsts

    def _walk(
        self, hidden: HiddenRows, jobs: list[tuple[int, list[Candidate], list[Plane]]]
    ) -> None:
        """Solve the next candidate of every path together, and strike it off, to the end."""
        while jobs:
            jobs = [(f, path, [_aimed_at(p, path[0]) for p in planes]) for f, path, planes in jobs]
            self.solver(hidden, [plane for *_, planes in jobs for plane in planes])
            for fold, path, planes in jobs:
                self.report(path[0], fold, Solution(planes, self.problem.layer))
                del path[0]
            jobs = [job for job in jobs if job[1]]


def _aimed_at(plane: Plane, candidate: Candidate) -> Plane:
    loss = replace(plane.loss, C2=candidate.C2)
    return replace(plane, penalty=candidate.penalty, loss=loss, objective=np.inf, gap=np.inf)


def _paths(candidates: Sequence[Candidate]) -> Iterator[list[Candidate]]:
    """For each setting of the rest, the ridges from the middle one up, and from there down.

    The rest has C3, or its ratio to C1 where that makes fewer paths, as it does for C3="auto".
    """

    def fixed(candidate: Candidate) -> tuple[float, ...]:
        return id(candidate.penalty.graph_term), candidate.C2, candidate.penalty.C3

    def following(candidate: Candidate) -> tuple[float, ...]:
        return *fixed(candidate)[:2], float(f"{candidate.penalty.C3 / candidate.penalty.C1:.0e}")

    rest = min(fixed, following, key=lambda key: len(set(map(key, candidates))))
    for _, group in groupby(sorted(candidates, key=rest), rest):
        ridges = sorted(group, key=lambda candidate: candidate.penalty.C1)
        middle = len(ridges) // 2
        yield ridges[middle:]
        yield ridges[:middle][::-1]


def _left_out(
    block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray, folds: list[int]
) -> dict[int, Pieces]:
    parts = {fold: block.take(block.folds[:, fold] != TRAIN) for fold in folds}
    return {fold: newton_pass(part, tiles, losses, coef)[2] for fold, part in parts.items()}


def training_part(data: Labeled, fold: int) -> Labeled:
    """The rows that a fold is fitted to; its size and class totals are estimated on the sample."""
    sample, n_classes = training_rows(fold, data.sample), len(data.class_totals)
    kept, whole = (np.bincount(b.y, b.weight, n_classes) for b in (sample, data.sample))
    totals = data.class_totals * kept / np.where(whole > 0, whole, 1)
    n_rows = data.n_rows * len(sample) // len(data.sample)
    rows = data.rows.map(partial(training_rows, fold))
    return Labeled(rows, n_rows, totals, sample, data.complete)
