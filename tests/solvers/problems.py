"""Problems that are handed to a solver directly, and their true gaps."""

from dataclasses import replace

import numpy as np

from dask_twelm import ELMClassifier
from dask_twelm._core.block import Block
from dask_twelm._solvers.newton import newton
from dask_twelm._solvers.objective import Monitor, Penalty
from dask_twelm._solvers.solve import Labeled, Problem, solve
from tests.oracles import huber_plane


def some_layer(X, n_hidden, dtype="float64"):
    fixed = {"hidden": "gaussian", "scaling": "standard", "C1": 1.0, "random_state": 0}
    model = ELMClassifier(n_hidden, dtype=dtype, **fixed)
    return model.fit(X[:200], np.arange(len(X[:200])) % 2).hidden_layer_


def problem_of(X, y, loss, C1=0.1, n_hidden=12, weight=None, dtype="float64", graph=False):
    rows = Block(X, np.arange(len(X)), y, np.ones(len(X)) if weight is None else weight)
    layer, penalty = some_layer(X, n_hidden, dtype), Penalty(C1)
    if graph:
        along_a_chain = np.diff(layer.transform(X), axis=0)
        penalty = replace(penalty, C3=0.2, graph_term=along_a_chain.T @ along_a_chain)
    return Problem(Labeled.of(rows, 1 if y.ndim == 2 else y.max() + 1), layer, penalty, loss)


def solved(problem, tol=1e-10, max_iter=200, **how):
    return solve(problem, newton, Monitor(tol, max_iter), **how)


def true_gaps(problem, solution):
    """Each plane's f/f* − 1, with the objective written out anew and minimised by SciPy."""
    rows, loss, given = problem.data.sample, problem.loss, problem.penalty
    H, weight = solution.layer.transform(rows.X).astype(float), rows.weight
    penalty = given.C1 * np.eye(H.shape[1]) + (given.C3 and given.C3 * given.graph_term)
    if regression := rows.y.ndim == 2:
        H, penalty = np.c_[H, np.ones(len(H))], np.pad(penalty, (0, 1))
    gaps = []
    for k, beta in enumerate(solution.coef):
        threshold = getattr(loss, "threshold", np.inf)
        if regression:
            y, outputs = rows.y[:, k // 2], rows.y.shape[1]
            epsilon, threshold = (np.resize(v, outputs)[k // 2] for v in (loss.epsilon, threshold))
            hinge = (y - epsilon, -1) if k % 2 else (-y - epsilon, 1)
            terms = (weight, y, -1), (loss.C2 * weight, *hinge)
        else:
            terms = (weight * (rows.y == k), 0, 1), (loss.C2 * weight * (rows.y != k), 1, 1)
        least, _, objective = huber_plane(H, *terms, penalty, threshold, start=0.99 * beta)
        gaps.append(objective(beta) / least - 1)
    return np.array(gaps)
