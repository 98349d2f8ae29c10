"""Draw a case's results. Fits are bars split by phase, so a plot also shows where time goes."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .plan import Record

_COLOURS = {
    "scaling": "#56b4e9",
    "start": "#e69f00",
    "gradient": "#f0e442",
    "grams": "#0072b2",
    "newton": "#009e73",
    "other passes": "#cc79a7",
    "driver": "#d55e00",
}
_GREY = "#999999"
_AXES = {"n_rows": "rows", "n_hidden": "L", "n_features": "features", "n_classes": "classes"}


def draw(case: str, results: dict[str, Record], path: Path, quick: bool) -> None:
    figure = {"sweeps": _sweeps, "boosting": _accuracy_curves}.get(case, _bars)(results)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    if quick:
        figure.supxlabel("Scaled down by --quick")
    figure.savefig(path, dpi=80)


def _phases(result: Record) -> dict[str, float]:
    spent: dict[str, float] = defaultdict(float)
    for name, seconds in result["phases"].items():
        on_driver = name in ("choice", "calibration")
        spent[name if name in _COLOURS else "driver" if on_driver else "other passes"] += seconds
    return spent


def _bar(axes: Any, place: int, result: Record) -> None:
    if "phases" not in result:
        axes.barh(place, result["seconds"], color=_GREY)
    else:
        left, spent = 0.0, _phases(result)
        for name in filter(spent.__contains__, _COLOURS):
            axes.barh(place, spent[name], left=left, color=_COLOURS[name], label=name)
            left += spent[name]
    fastest, slowest = min(result["runs"]), max(result["runs"])
    axes.plot([fastest, slowest], [place, place], color="black")
    axes.annotate(f" {result['seconds']:.3g}", (slowest, place), va="center")


def _legend(figure: Figure) -> None:
    entries = {}
    for axes in figure.axes:
        handles, names = axes.get_legend_handles_labels()
        entries |= dict(zip(names, handles, strict=True))
    if entries:
        figure.legend(entries.values(), entries, loc="outside upper center", ncols=4, frameon=False)


def _bars(results: dict[str, Record]) -> Figure:
    figure = Figure((8, 1.3 + 0.35 * len(results)), layout="constrained")
    axes = figure.subplots()
    for place, result in enumerate(results.values()):
        _bar(axes, place, result)
    axes.set_yticks(range(len(results)), list(results))
    axes.set_xlabel("seconds")
    axes.invert_yaxis()
    _legend(figure)
    return figure


def _sweeps(results: dict[str, Record]) -> Figure:
    figure = Figure((8, 4.4), layout="constrained")
    for axes, (axis, title) in zip(figure.subplots(2, 2).flat, _AXES.items(), strict=True):
        labels = [label for label in results if label.startswith(f"dask_twelm, {axis},")]
        values = []
        for place, label in enumerate(labels):
            _bar(axes, place, results[label])
            floor = results[label.replace("dask_twelm", "floor")]["seconds"]
            axes.plot(floor, place, "k|", markersize=14, markeredgewidth=2, label="floor")
            values.append(f"{results[label][axis]:,}")
        axes.set_yticks(range(len(labels)), values)
        axes.set(xlabel="seconds", ylabel=title)
        axes.invert_yaxis()
    _legend(figure)
    return figure


def _accuracy_curves(results: dict[str, Record]) -> Figure:
    """A curve for each model through its fits to more and more rows."""
    figure, curves = Figure((9, 3.8), layout="constrained"), defaultdict(list)
    for label, result in results.items():
        curves[label.partition(", ")[0]].append(result)
    titles = {"n_rows": "training rows", "seconds": "seconds to fit"}
    for axes, (x, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        for model, fits in curves.items():
            style = "o-" if "LRTELM" in model else ".--"
            axes.plot([f[x] for f in fits], [100 * f["accuracy"] for f in fits], style, label=model)
        axes.set(xlabel=title, xscale="log")
    figure.axes[0].set_ylabel("test accuracy on Covertype, %")
    _legend(figure)
    return figure
