"""Find the columns of whole numbers that are codes, such as a shop's or a customer's number."""

from __future__ import annotations

import numpy as np

# In standard errors: chance alone passes this in fewer than one column in a thousand.
_CLEARLY = 3.5


def is_code(values: np.ndarray, targets: np.ndarray, fewest_levels: int) -> bool:
    """Whether a column's values tell much about the centred `targets`, and their order little.

    Equal values of a code have like targets, but consecutive values no more than any two. This is
    von Neumann's ratio, of the squared steps between consecutive means to the means' variance,
    with the part of both that is due to chance taken away.
    """
    present = ~np.isnan(values)
    if (values[present] % 1).any():
        return False
    _, level, counts = np.unique(values[present], return_inverse=True, return_counts=True)
    variance = targets[present].var(axis=0).sum() if len(counts) >= fewest_levels else 0
    if not variance:
        return False
    centred = targets[present] - targets[present].mean(axis=0)
    means = np.column_stack([np.bincount(level, target) / counts for target in centred.T])
    # Both have a mean of zero if the column tells nothing.
    steps = (np.diff(means, axis=0) ** 2).sum(axis=1) / (1 / counts[1:] + 1 / counts[:-1])
    steps, spreads = steps / variance - 1, (means**2).sum(axis=1) * counts / variance - 1
    error = steps.std() / np.sqrt(len(steps))
    return bool(steps.mean() > max(_CLEARLY * error, spreads.mean() / 2))
