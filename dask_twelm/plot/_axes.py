"""What all pictures share."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

_MOST_DOTS = 2_000


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def some_rows(n_rows: int) -> slice:
    return slice(None, None, n_rows // _MOST_DOTS + 1)


def with_rows(ax: Axes | None, labels: list[str]) -> Axes:
    ax = axes_or_new(ax)
    ax.set_yticks(range(len(labels)), labels, parse_math=False)
    ax.set(ylim=(len(labels) - 0.5, -0.5))
    return ax
