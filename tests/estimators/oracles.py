"""The family's problems, solved without any of the package's code."""

import numpy as np
from scipy.optimize import lsq_linear, minimize


def signs(model, y):
    """A ±1 column for each plane of a model with single planes."""
    return np.where(y[:, None] == model.classes_[-len(model.coef_) :], 1.0, -1.0)


def ridge(H, T, C1, weight, graph_term=0.0):
    """The penalty as further rows of a least-squares problem."""
    penalty = np.linalg.cholesky(C1 * np.eye(H.shape[1]) + graph_term).T
    roots = np.sqrt(weight)[:, None]
    targets = np.vstack([roots * T, np.zeros((len(penalty), T.shape[1]))])
    return np.linalg.lstsq(np.vstack([roots * H, penalty]), targets, rcond=None)[0].T


def squared_hinge_plane(H, t, C1, C2, weight, graph_term=0.0):
    """(1 − m)₊² is the least (1 − m + s)² over s ≥ 0: least squares in β and s, with bounds."""
    penalty = np.linalg.cholesky(C1 * np.eye(H.shape[1]) + graph_term).T
    roots, width = np.sqrt(C2 * weight), H.shape[1]
    design = np.block(
        [[(roots * t)[:, None] * H, -np.diag(roots)], [penalty, np.zeros((width, len(H)))]]
    )
    lower = np.r_[np.full(width, -np.inf), np.zeros(len(H))]
    found = lsq_linear(design, np.r_[roots, np.zeros(width)], (lower, np.inf), "bvls", tol=1e-13)
    return found.x[:width]


def hinge_gap(model, X, y, weight, graph_term=0.0):
    """How far the worst twin plane is above the optimum of equation 7, which SLSQP finds."""
    H, gaps = model.hidden_layer_.transform(X).astype(float), []
    for label, beta in zip(model.classes_, model.coef_, strict=True):
        own = y == label
        A = H[own].T @ (weight[own, None] * H[own]) + model.C1_ * np.eye(H.shape[1]) + graph_term
        B, cost = H[~own], model.C2 * weight[~own]
        found = 0.5 * beta @ A @ beta + cost @ np.maximum(1 + B @ beta, 0)
        gaps.append(abs(found / hinge_optimum(A, B, cost) - 1))
    return max(gaps)


def hinge_optimum(A, B, cost):
    """The primal with its slacks, in coordinates where A is the identity."""
    U = np.linalg.solve(np.linalg.cholesky(A), B.T).T
    n_rows, width = U.shape
    rows = np.hstack([-U, np.eye(n_rows)])
    found = minimize(
        lambda x: (0.5 * x[:width] @ x[:width] + cost @ x[width:], np.r_[x[:width], cost]),
        np.r_[np.zeros(width), np.ones(n_rows)],
        jac=True,
        method="SLSQP",
        bounds=[(None, None)] * width + [(0, None)] * n_rows,
        constraints={"type": "ineq", "fun": lambda x: rows @ x - 1, "jac": lambda x: rows},
        options={"ftol": 1e-13, "maxiter": 1000},
    )
    v = found.x[:width]
    return 0.5 * v @ v + cost @ np.maximum(1 + U @ v, 0)
