"""Pictures of what `explain` returns."""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .._evaluation.evaluation import require_count
from .._types import Input
from ._axes import some_rows, with_rows


def plot_explanation(
    values: pd.Series, row: Input = None, *, max_features: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw one row of what `explain` returned, as steps from the baseline to the answer.

    The values of `row`, the row that was explained, are written beside the columns' names.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from dask_twelm import LRTELMRegressor, explain, plot
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> values = explain(LRTELMRegressor(20, random_state=0).fit(X, y), X[:1])
    >>> len(plot.plot_explanation(values.iloc[0], X.iloc[0], max_features=4).patches)
    5
    """
    frame = _checked(values.to_frame().T if isinstance(values, pd.Series) else values)
    if len(frame) != 1:
        raise ValueError("Pass one row, such as values.iloc[0], or use plot_explanations.")
    shares, baseline = frame.iloc[0, :-1], frame.iloc[0, -1]
    names = _largest(frame, max_features)
    steps, labels = shares[names].tolist(), list(names)
    if row is not None:
        cells = _like(row.to_frame().T if isinstance(row, pd.Series) else row, frame).iloc[0]
        labels = [f"{name} = {_shown(cells[name])}" for name in names]
    if rest := len(shares) - len(names):
        steps, labels = [*steps, shares.drop(names).sum()], [*labels, f"{rest} more"]
    ends, ax = baseline + np.cumsum(steps[::-1])[::-1], with_rows(ax, labels)
    colors = ["C3" if step > 0 else "C0" for step in steps]
    bars = ax.barh(range(len(steps)), steps, left=ends - steps, color=colors)
    ax.bar_label(bars, [f"{step:+.3g}" for step in steps], padding=2)
    ax.axvline(baseline, color="grey", linestyle=":")
    ax.use_sticky_edges = False
    ax.set(xlabel=f"from the baseline, {baseline:.4g}, to {ends[0]:.4g}", xmargin=0.2)
    return ax


def plot_explanations(
    values: pd.DataFrame, X: Input = None, *, max_features: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw what `explain` returned: a dot for each row, in the columns that matter most.

    With `X`, the rows that were explained, a number's dot is blue if it is low and red if high.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from dask_twelm import LRTELMRegressor, explain, plot
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> values = explain(LRTELMRegressor(20, random_state=0).fit(X, y), X[:30])
    >>> len(plot.plot_explanations(values, X[:30], max_features=4).collections)
    4
    """
    names = _largest(_checked(values), max_features)
    cells, ax = None if X is None else _like(X, values), with_rows(ax, names)
    rng, some = np.random.default_rng(0), some_rows(len(values))
    for place, name in enumerate(names):
        shares = values[name].to_numpy()[some]
        ranks = np.full(len(shares), np.nan)
        if cells is not None and cells[name].dtype.kind in "biufM":
            ranks = cells[name].rank(pct=True).to_numpy(float, na_value=np.nan)[some]
        colors = plt.colormaps["coolwarm"].with_extremes(bad="grey")(ranks)
        ax.scatter(shares, place + rng.uniform(-0.3, 0.3, len(shares)), 10, colors)
    ax.axvline(0, color="grey", linestyle=":")
    ax.set(xlabel="share in the answer" + " (red: a high value, blue: a low one)" * (X is not None))
    return ax


def _checked(values: pd.DataFrame) -> pd.DataFrame:
    if not (isinstance(values, pd.DataFrame) and str(values.columns[-1]).startswith("baseline")):
        raise TypeError("Pass what explain returns, after compute() if it is lazy.")
    return values


def _largest(values: pd.DataFrame, count: int) -> list[str]:
    require_count(count, "max_features")
    return values.iloc[:, :-1].abs().mean().nlargest(count).index.tolist()


def _like(X: Input, values: pd.DataFrame) -> pd.DataFrame:
    """The explained rows, under the names that their `values` have."""
    names = values.columns[:-1]
    if not (isinstance(X, pd.DataFrame) and names.isin(X.columns).all()):
        X = pd.DataFrame(np.atleast_2d(X), columns=names).infer_objects()
    if len(X) != len(values):
        raise ValueError(f"Pass the {len(values)} rows that were explained, not {len(X)}.")
    return X


def _shown(cell: object) -> str:
    return f"{cell:.6g}" if isinstance(cell, float | np.floating) else f"{cell!s:.30}"
