"""Get from zero to where few rows are active, without multiplying any Gram.

With many classes, Newton's first steps from zero move most rows across most hinges, and each move
costs a row of a Gram. If H is kept, a gradient costs next to nothing. So these steps are taken by
conjugate gradients, with the Hessian at zero as the preconditioner.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .hidden_rows import HiddenRows
from .kernels import gradient_pass, line_pass
from .line_search import best_step
from .objective import Losses, Plane
from .packed import Cholesky

_STEPS = 8
_WORTH_IT = 2e11  # in planes × rows × n_hidden²


def preconditioner_if_worthwhile(hidden: HiddenRows, planes: Sequence[Plane]) -> Cholesky | None:
    """One factor for all: the Hessians at zero differ little, and for C2 = 1 not at all."""
    work = len(planes) * hidden.rows.n_rows * hidden.width**2
    return planes[0].hessian() if hidden.is_kept and len(planes) > 2 and work > _WORTH_IT else None


def step_lengths(
    hidden: HiddenRows, planes: Sequence[Plane], coef: np.ndarray, direction: np.ndarray
) -> np.ndarray:
    """One pass that finds each plane's best t along coef + t·direction."""
    changes = hidden.reduce("line-search", line_pass, Losses.of(planes), coef, direction)
    pulls = [plane.penalty.times(d) for plane, d in zip(planes, direction, strict=True)]
    return np.array(
        [
            best_step(changes[:, k], coef[k] @ pull, direction[k] @ pull)
            for k, pull in enumerate(pulls)
        ]
    )


def warmed_up(
    hidden: HiddenRows, planes: Sequence[Plane], direction: np.ndarray, preconditioner: Cholesky
) -> np.ndarray:
    """Better planes than any along the first `direction`."""
    coef = step_lengths(hidden, planes, 0 * direction, direction)[:, None] * direction
    last_gradient, last_size = 0 * coef, np.full(len(planes), np.inf)
    for _ in range(_STEPS):
        gradient = hidden.reduce("gradient", gradient_pass, Losses.of(planes), coef)
        gradient += [plane.penalty.times(c) for plane, c in zip(planes, coef, strict=True)]
        downhill = -preconditioner.solve(gradient)
        size = -(gradient * downhill).sum(axis=1)
        # Polak and Ribière's rule.
        kept = (size + (last_gradient * downhill).sum(axis=1)) / last_size
        direction = downhill + np.maximum(kept, 0)[:, None] * direction
        # Scaled up, as fewer rows resist than the preconditioner thinks, and the ladder ends at 4.
        coef = coef + 16 * step_lengths(hidden, planes, coef, 16 * direction)[:, None] * direction
        last_gradient, last_size = gradient, np.maximum(size, np.finfo(float).tiny)
    return coef
