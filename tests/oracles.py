"""The problems as the papers state them, solved without any of the package's code."""

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import huber


def blobs(n_rows, n_classes=2, n_features=5, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n_rows) % n_classes)
    centers = spread * rng.normal(size=(n_classes, n_features))
    return centers[y] + rng.normal(size=(n_rows, n_features)), y


def twin_objective(beta, H, own, C1, C2, weight=None, graph_term=0.0):
    """Equation 11; with `graph_term` = C3·HᵀLH, equation 46."""
    weight = np.ones(len(H)) if weight is None else weight
    margins = H @ beta
    loss = np.where(own, margins**2, C2 * np.maximum(1 + margins, 0) ** 2)
    return 0.5 * (weight @ loss + C1 * beta @ beta + beta @ np.dot(graph_term, beta))


def twin_plane(H, own, C1, C2, weight=None, graph_term=0.0):
    """The primal with its slacks, as a non-negative least-squares problem.

    (1 + m)₊² is the least (1 + m + s)² over s ≥ 0. β is projected out, and NNLS finds s.
    """
    weight = np.ones(len(H)) if weight is None else weight
    roots = np.sqrt(weight * np.where(own, 1, C2))
    penalty = np.linalg.cholesky(C1 * np.eye(H.shape[1]) + graph_term).T
    design = np.vstack([roots[:, None] * H, penalty])
    slacks = np.vstack([np.diag(roots)[:, ~own], np.zeros((len(penalty), (~own).sum()))])
    basis, _ = np.linalg.qr(design)
    projected = slacks - basis @ (basis.T @ slacks)
    s, _ = nnls(projected, -projected.sum(axis=1), maxiter=100 * len(H))
    return np.linalg.lstsq(design, -slacks @ (1 + s), rcond=None)[0]


def worst_gap(model, X, y, weight=None, graph_term=0.0):
    """The largest relative objective gap of a model's planes on labelled rows."""
    H, gaps = model.hidden_layer_.transform(X).astype(float), []
    for label, beta in zip(model.classes_, model.coef_, strict=True):
        problem = (H, y == label, model.C1_, model.C2, weight, graph_term)
        best = twin_objective(twin_plane(*problem), *problem)
        gaps.append(abs(twin_objective(beta, *problem) - best) / best)
    return max(gaps)


def regression_rows(n_rows, n_outputs=1, seed=0):
    """A smooth function of three features, with skewed noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    signal = np.sin(X @ rng.normal(size=(3, n_outputs))) + X[:, :1]
    return X, 2 + signal + 0.3 * rng.exponential(size=signal.shape)


def huber_plane(H, squares, hinges, penalty, threshold=np.inf, start=None):
    """The least ½βᵀ·penalty·β + Σ cost·huber(u), as (f, β, f's function), by SciPy's trust region.

    `squares` and `hinges` are (cost, offset, sign), with u = offset + sign·Hβ or its positive part.
    """

    def parts(beta):
        for (cost, offset, sign), least in ((squares, -np.inf), (hinges, 0)):
            yield cost, sign, np.maximum(offset + sign * (H @ beta), least)

    def objective(beta):
        losses = sum(cost @ huber(min(threshold, 1e100), u) for cost, _, u in parts(beta))
        return losses + 0.5 * beta @ penalty @ beta

    def gradient(beta):
        forces = sum(cost * sign * u.clip(-threshold, threshold) for cost, sign, u in parts(beta))
        return forces @ H + penalty @ beta

    def hessian(beta):
        bends = sum(cost * (u != 0) * (abs(u) < threshold) for cost, _, u in parts(beta))
        return (H.T * bends) @ H + penalty

    start = np.zeros(H.shape[1]) if start is None else start
    options = {"gtol": 1e-11, "maxiter": 2000}
    best = minimize(objective, start, (), "trust-exact", gradient, hessian, options=options)
    return best.fun, best.x, objective
