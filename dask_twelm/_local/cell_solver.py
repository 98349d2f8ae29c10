"""Newton's method for the planes of one cell, compiled as a whole.

Each plane minimises the loss of the rows at the scores g + φ·b, plus (λ/2)‖b‖², where g is the
global plane's score and φ are whitened Laplace units. A fit has thousands of cells, so none of the
general solver's passes, sketches and certificates is set up for them.
"""

from __future__ import annotations

import numpy as np

from .._jit import compiled, routine
from .._layers.laplace import laplace, whitener
from .._solvers.losses import Terms

# Added to the kernel's diagonal. However heavy or close the rows are, float32 can then factor it.
NUGGET = 1e-3
_TOL, _MAX_ITER = 1e-2, 60
# A full step that overshoots still finds the rows that count, and sooner than a short one.
_BOLD_STEPS = 6
# The columns of a quadratic model of the loss, which has a row for each point.
_SLOPE, _CURVATURE, _LAST_CURVATURE = range(3)
_GEMV, _GEMM = routine("blas", "sgemv"), routine("blas", "sgemm")
_POSV = routine("lapack", "sposv")
# Fortran takes a C-ordered matrix for its transpose, so what it calls upper is the lower triangle.
_PLAIN, _TURNED, _UPPER = np.frombuffer(b"NTU", np.uint8)
_ZERO, _ONE = np.float32(0), np.float32(1)


def term_table(terms: Terms, weight: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Each term as a function of the correction f, in an array of shape (planes, rows, terms, 4).

    The four are its cost, its slack at f = 0, and the ends of its quadratic range, with signs
    turned so that the slack grows with f. `offset` is g, of shape (rows, planes).
    """
    table = np.empty((4, *terms.hinged.shape))
    table[0] = terms.cost * weight
    table[1] = terms.sign * terms.slack(offset.T)
    table[2] = np.where(np.greater(terms.sign, 0), terms.lower, -terms.upper)
    table[3] = np.where(np.greater(terms.sign, 0), terms.upper, -terms.lower)
    return np.ascontiguousarray(table.transpose(2, 3, 1, 0))


def row_losses(table: np.ndarray) -> np.ndarray:
    """What each row costs each plane before any correction, of shape (planes, rows)."""
    cost, slack, lower, upper = np.moveaxis(table, -1, 0)
    clipped = np.clip(slack, lower, upper)
    return (cost * clipped * (slack - clipped / 2)).sum(axis=-1)


def solve_cell(
    points: np.ndarray,
    n_units: int,
    table: np.ndarray,
    point_of_row: np.ndarray,
    ridge: float,
    tol: float = _TOL,
) -> np.ndarray:
    """For each plane of a `term_table`, the coefficients of plain units on the first points.

    The points are distinct, and several rows may lie on one. With a unit on every point the dual
    problem is solved, whose size is the number of points that count in a plane's loss. A plane is
    done when a step changes its objective by less than the share `tol`.
    """
    points = points - points.mean(axis=0)
    units = laplace(points, points[:n_units])
    problem = np.ascontiguousarray(table), point_of_row, float(ridge), float(tol)
    if n_units == len(points):
        np.fill_diagonal(units, 1 + NUGGET)
        return _solve(units, problem)
    whitening = whitener(points[:n_units]).astype(np.float32)
    return _solve(units @ whitening, problem) @ whitening.T


def _solve(values: np.ndarray, problem: tuple[np.ndarray, np.ndarray, float, float]) -> np.ndarray:
    """The planes, from `_minimise` with room for all that it works on."""
    (n_points, size), real = values.shape, np.float32
    planes, failed = np.zeros((len(problem[0]), size), real), np.zeros(1, np.intc)
    model, scores = np.zeros((n_points, 3)), np.empty(n_points, real)
    system = np.empty((size, size), real), np.empty(size, real), failed
    # Only the kind of step whose arrays are given is compiled.
    active = np.empty(size, np.uint32) if n_points == size else None
    rows = None
    if n_points > size:
        rows = np.zeros((size, size), real), *np.empty((2, n_points, size), real)
    _minimise(values, *problem, planes, model, scores, np.empty(size, real), system, active, rows)
    if failed[0]:
        raise np.linalg.LinAlgError("The matrix of a cell is not positive definite.")
    return planes


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _linearise(
    terms: np.ndarray, point_of_row: np.ndarray, scores: np.ndarray, model: np.ndarray
) -> tuple[float, bool]:
    """Fill in the quadratic model here. Give the loss, and whether the curvatures are unchanged.

    A term past its quadratic range gets the curvature of the parabola that touches it there: none
    for a hinge, and for Huber's loss enough to keep a wild row from throwing the step.
    """
    loss, unchanged = 0.0, True
    for point in range(len(model)):
        model[point, _SLOPE] = model[point, _CURVATURE] = 0.0
    for row in range(len(terms)):
        point = point_of_row[row]
        for term in range(terms.shape[1]):
            cost, slack = terms[row, term, 0], terms[row, term, 1] + scores[point]
            clipped = min(max(slack, terms[row, term, 2]), terms[row, term, 3])
            loss += cost * clipped * (slack - clipped / 2)
            model[point, _SLOPE] += cost * clipped
            model[point, _CURVATURE] += cost if clipped == slack else cost * clipped / slack
    for point in range(len(model)):
        unchanged &= model[point, _CURVATURE] == model[point, _LAST_CURVATURE]
    return loss, unchanged


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _dual_step(
    kernel: np.ndarray,
    coef: np.ndarray,
    model: np.ndarray,
    scores: np.ndarray,
    ridge: float,
    system: tuple[np.ndarray, ...],
    active: np.ndarray,
) -> None:
    """Move `coef` to the minimum of the quadratic model; points without curvature get zero."""
    (matrix, vector, failed), size = system, 0
    for point in range(len(coef)):
        active[size], coef[point] = point, 0
        size += model[point, _CURVATURE] > 1e-12 * ridge
    for i in range(size):
        point = active[i]
        for j in range(i + 1):
            matrix[i, j] = kernel[point, active[j]]
        matrix[i, i] += ridge / model[point, _CURVATURE]
        vector[i] = scores[point] - model[point, _SLOPE] / model[point, _CURVATURE]
    _POSV((_UPPER, size, 1, matrix, len(matrix), vector, len(vector), failed))
    for i in range(size):
        coef[active[i]] = vector[i]


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _primal_step(
    features: np.ndarray,
    coef: np.ndarray,
    model: np.ndarray,
    ridge: float,
    system: tuple[np.ndarray, ...],
    rows: tuple[np.ndarray, ...],
) -> None:
    """Move `coef` to the minimum of the quadratic model.

    `gram` is ΦᵀDΦ for the curvatures of the last step. It is brought up to date by the points that
    have changed since, from plane to plane too, unless starting afresh takes fewer.
    """
    (matrix, gradient, failed), (gram, left, right) = system, rows
    size, n_changed, n_active, count = len(coef), 0, 0, 0
    for point in range(len(model)):
        n_changed += model[point, _CURVATURE] != model[point, _LAST_CURVATURE]
        n_active += model[point, _CURVATURE] != 0
    kept, trace = _ONE if n_changed < n_active else _ZERO, 0.0
    for j in range(size):
        gradient[j] = ridge * coef[j]
    for point in range(len(model)):
        slope = np.float32(model[point, _SLOPE])
        for j in range(size if slope != 0 else 0):
            gradient[j] += slope * features[point, j]
        change = np.float32(model[point, _CURVATURE] - kept * model[point, _LAST_CURVATURE])
        if change != 0:
            for j in range(size):
                left[count, j], right[count, j] = features[point, j], features[point, j] * change
            count += 1
    _GEMM((_PLAIN, _TURNED, size, size, count, _ONE, right, size, left, size, _ZERO, matrix, size))
    for i in range(size):
        trace += kept * abs(gram[i, i]) + abs(matrix[i, i])
        for j in range(i + 1):
            matrix[i, j] = gram[i, j] = kept * gram[i, j] + matrix[i, j]
    for i in range(size):
        # What float32 may have lost. It shortens the steps, but does not move the optimum.
        matrix[i, i] += ridge + 1e-6 * trace
    _POSV((_UPPER, size, 1, matrix, size, gradient, size, failed))
    for j in range(size):
        coef[j] -= gradient[j]


@compiled(error_model="numpy")
def _minimise(
    values: np.ndarray,
    table: np.ndarray,
    point_of_row: np.ndarray,
    ridge: float,
    tol: float,
    planes: np.ndarray,
    model: np.ndarray,
    scores: np.ndarray,
    before: np.ndarray,
    system: tuple[np.ndarray, ...],
    active: np.ndarray | None,
    rows: tuple[np.ndarray, ...] | None,
) -> None:
    """Take each row of `planes` to its optimum; `values` is Φ, or the kernel if it is square."""
    n_points, size = values.shape
    dual = n_points == size
    for k in range(len(planes)):
        coef, last, shortened = planes[k], np.inf, False
        for step in range(_MAX_ITER + 1):
            _GEMV((_TURNED, size, n_points, _ONE, values, size, coef, 1, _ZERO, scores, 1))
            objective, exact = _linearise(table[k], point_of_row, scores, model)
            for j in range(size):
                objective += ridge / 2 * coef[j] * (scores[j] if dual else coef[j])
            if step > _BOLD_STEPS and objective > last * (1 + 1e-6):
                for j in range(size):
                    coef[j], shortened = (coef[j] + before[j]) / 2, True
                continue
            settled = (dual and exact) or abs(last - objective) <= tol * objective
            if step == _MAX_ITER or (step > 0 and settled and not shortened):
                break
            for j in range(size):
                before[j], last, shortened = coef[j], objective, False
            if active is not None:
                _dual_step(values, coef, model, scores, ridge, system, active)
            if rows is not None:
                _primal_step(values, coef, model, ridge, system, rows)
            if system[2][0]:
                return
            for point in range(n_points):
                model[point, _LAST_CURVATURE] = model[point, _CURVATURE]
