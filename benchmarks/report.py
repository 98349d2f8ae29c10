"""The manual's tables, from the stored results. A figure that was not measured is a dash."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import friedmanchisquare

from . import engine, harness, in_use, paper, scale, small, tabular
from .harness import Suite

SUITES: dict[str, Suite] = {
    name: suite
    for module in (tabular, small, in_use, engine, scale, paper)
    for name, suite in module.SUITES.items()
}
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / page for page in ("README.md", "docs/benchmarks.md", "docs/reproduction.md")]

_BLOCK = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(?=<!-- end of table -->)", re.DOTALL)
_TITLES = {
    "local": "Local",
    "global": "Global",
    "trees": "Trees alone",
    "no-trees": "`trees=False`",
    "min-support-1": "`min_support=1`",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
    "tuned": "Tuned",
    "onnx": "ONNX",
    "half": "First half",
    "updated": "Updated",
    "lap": "Lap",
    "labels-only": "Labels alone",
    "logistic": "Logistic",
    "spreading": "`LabelSpreading`",
    "defaults": "Defaults",
}

Figures = Callable[[str, str], pd.DataFrame]
"""From a suite and the name of a figure, to a row for each case and a column for each method."""


def figures_in(folder: Path) -> Figures:
    def figures(suite: str, name: str) -> pd.DataFrame:
        results, methods = harness.read(folder, suite)["results"], list(SUITES[suite].methods)
        cases = list(SUITES[suite].cases)
        rows = [[results.get(c, {}).get(m, {}).get(name) for m in methods] for c in cases]
        return pd.DataFrame(rows, cases, methods, float)

    return figures


def rewritten(text: str, folder: Path) -> str:
    """A page, with each marked table made anew."""

    def table(marker: re.Match) -> str:
        name = marker[2]
        made = FROM_FILES[name](folder) if name in FROM_FILES else TABLES[name](figures_in(folder))
        return f"{marker[1]}\n{made}\n\n"

    return _BLOCK.sub(table, text)


def _text(value: float, digits: int | None = 1) -> str:
    """Without `digits`, two significant ones, as befits a time."""
    if np.isnan(value):
        return "–"
    if digits is None:
        digits = max(1 - int(np.floor(np.log10(value or 1))), 0)
    return f"{value:,.{digits}f}"


def _show(values: pd.Series | pd.DataFrame, digits: int | None = 1) -> pd.Series | pd.DataFrame:
    return values.map(lambda value: _text(value, digits))


def _beside(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    return first + " (" + second + ")"


def _markdown(corner: str, table: pd.DataFrame | dict[str, pd.Series]) -> str:
    table = pd.DataFrame(table).rename(columns=_TITLES)
    lines = [[corner, *table], *([str(name), *row] for name, row in table.iterrows())]
    head, *rows = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([head, "|---" + "|--:" * table.shape[1] + "|", *rows])


def _over(figures: pd.DataFrame, method: str) -> pd.DataFrame:
    return figures.div(figures[method], axis=0)


def _geometric_mean(figures: pd.DataFrame) -> pd.Series:
    return np.exp(np.log(figures).mean(skipna=False))


def _ending(cases: Iterable[str], end: str) -> list[str]:
    return [case for case in cases if case.partition("@")[2] == end]


def headline(figures: Figures) -> str:
    groups = {
        ("5 everyday tables", "in time"): ("everyday", _ending(tabular.EVERYDAY, "time")),
        ("2 everyday tables", "by group"): ("everyday", _ending(tabular.EVERYDAY, "group")),
        ("7 everyday tables", "at random"): ("everyday", _ending(tabular.EVERYDAY, "")),
        ("5 tables kept aside", "at random"): ("aside", tabular.ASIDE),
        ("5 smooth tables", "at random"): ("smooth", tabular.SMOOTH),
    }
    rows = {}
    for (name, split), (suite, cases) in groups.items():
        loss, seconds = (
            _geometric_mean(figures(suite, f).loc[list(cases)]) for f in ("loss", "seconds")
        )
        rows[name] = [
            split,
            _text(loss["local"] / loss["lightgbm"], 2),
            _text(loss["local"] / loss.get("tuned", np.nan), 2),
            _text(seconds["local"] / seconds["lightgbm"], None),
        ]
    titles = ["Split", "Loss ÷ LightGBM's", "÷ tuned LightGBM's", "CPU time ÷ LightGBM's"]
    table = pd.DataFrame(rows.values(), list(rows), titles)
    cover, seconds = (figures("covertype", name).iloc[-1] for name in ("points", "seconds"))
    cover = _show(cover) + "% in " + _show(seconds, None) + " CPU seconds"
    mnist = _show(figures("few-labels", "accuracy").loc["mnist@3"]) + "%"
    return (
        f"{_markdown('Default local model on', table)}\n\nThese are geometric means, and less is "
        f"better.\nOn all of Covertype, split at random, it gets {cover['local']}, and LightGBM "
        f"with large trees {cover['lightgbm']}.\nFrom 30 labels, the default Lap model gets "
        f"{mnist['lap']} of MNIST right, and `LabelSpreading` {mnist['spreading']}."
    )


def everyday(figures: Figures) -> str:
    loss, seconds = figures("everyday", "loss"), figures("everyday", "seconds")
    shares, beaten = _over(loss, "catboost"), _over(loss, "local").drop(columns="local")
    table = _show(shares, 3)
    table.loc["**Geometric mean**"] = _show(_geometric_mean(shares), 3)
    wins = (beaten > 1).sum().where(beaten.notna().all())
    table.loc["Tasks where Local is better"] = _show(wins.reindex(loss.columns), 0)
    table.loc["CPU time ÷ LightGBM's"] = _show(_geometric_mean(_over(seconds, "lightgbm")), None)
    return _markdown("Loss ÷ CatBoost's", table)


def aside(figures: Figures) -> str:
    loss, seconds = (_over(figures("aside", f), "lightgbm")["local"] for f in ("loss", "seconds"))
    rows = {"Loss": _show(loss, 3), "CPU time": _show(seconds, None)}
    return _markdown("Local ÷ LightGBM", pd.DataFrame(rows).T)


def smooth(figures: Figures) -> str:
    points, seconds = (
        figures("smooth", f).drop(columns="quantiles") for f in ("points", "seconds")
    )
    table = _show(points)
    table.loc["**Mean**"] = _show(points.mean(skipna=False))
    table.loc["CPU time ÷ LightGBM's"] = _show(_geometric_mean(_over(seconds, "lightgbm")), None)
    return _markdown("R², %", table)


def more_rows(figures: Figures) -> str:
    tables = []
    for suite, title in {"rules": "`rules`, AUC", "covertype": "Covertype, accuracy"}.items():
        table = _beside(_show(figures(suite, "points")), _show(figures(suite, "seconds"), None))
        tables.append(table.set_axis([f"{title}, {int(rows):,} rows" for rows in table.index]))
    return _markdown("% (CPU seconds)", pd.concat(tables))


def intervals(figures: Figures) -> str:
    def local(name: str) -> pd.Series:
        found = pd.concat(
            [figures(suite, name)["local"] for suite in ("everyday", "shift", "smooth")]
        )
        regressions = [case for case in found.index if not tabular.has_classes(case)]
        return found[[case for case in regressions if "@" in case or case in tabular.SMOOTH]]

    columns = {
        "Covered, %": _show(local("coverage"), 0),
        "Worst fifth": _show(local("coverage_of_worst_fifth"), 0),
    }
    pinball = _over(figures("smooth", "pinball"), "quantiles")["local"]
    least, most = (_text(end(skipna=False), 2) for end in (pinball.min, pinball.max))
    return (
        f"{_markdown('90% intervals', columns)}\n\nOn the smooth tables, the quantiles 0.1 and 0.9 "
        f"have {least} to {most} times the pinball loss of LightGBM's."
    )


def confidence(figures: Figures) -> str:
    excess = figures("everyday", "confidence") - figures("everyday", "accuracy")
    cases = [case for case in excess.index if "@" in case and tabular.has_classes(case)]
    table = excess.loc[cases, ["local", "lightgbm"]]
    return _markdown("Confidence − accuracy, points", _show(table))


def small_sets(figures: Figures) -> str:
    accuracy, seconds = figures("small", "accuracy"), figures("small", "seconds")
    columns = {
        "Mean accuracy, %": _show(accuracy.mean(skipna=False)),
        "Mean rank": _show(_mean_ranks(accuracy)),
        "Median CPU seconds": _show(seconds.median(skipna=False), None),
    }
    models = ["`LRTELMClassifier`", "`SVC`", "`RandomForestClassifier`"]
    return _markdown("Defaults of", pd.DataFrame(columns).set_axis(models))


def _mean_ranks(accuracy: pd.DataFrame) -> pd.Series:
    return accuracy.dropna().rank(axis=1, ascending=False).reindex_like(accuracy).mean(skipna=False)


def few_labels(figures: Figures) -> str:
    groups = {
        "18 small sets, 5": list(small.FEW_LABEL_SETS),
        "Banking77, 3": ["banking77_minilm@3"],
        "MNIST, 3": ["mnist@3"],
        "MNIST, 10": ["mnist@10"],
    }

    def means(name: str) -> pd.DataFrame:
        found = figures("few-labels", name)
        return pd.DataFrame(
            {t: found.loc[cases].mean(skipna=False) for t, cases in groups.items()}
        ).T

    accuracy = figures("few-labels", "accuracy").loc[list(small.FEW_LABEL_SETS)]
    gains = accuracy["lap"] - accuracy["labels-only"]
    table = _beside(_show(means("accuracy")), _show(means("seconds"), None))
    return (
        f"{_markdown('Data, labels a class', table)}\n\nOn single small sets, the unlabelled rows "
        f"gain from {_text(gains.min(skipna=False))} to {_text(gains.max(skipna=False))} points."
    )


def updates(figures: Figures) -> str:
    table = _beside(_show(figures("updates", "points")), _show(figures("updates", "seconds"), None))
    return _markdown("AUC or R², % (CPU seconds)", table.rename(columns={"global": "Refitted"}))


def serving(figures: Figures) -> str:
    row, batch = figures("serving", "row_ms"), figures("serving", "rows_a_second") / 1_000
    return _markdown(
        "ms for one row (thousand rows a second)", _beside(_show(row, None), _show(batch, None))
    )


def engine_times(figures: Figures) -> str:
    def ours(name: str) -> pd.Series:
        return figures("engine", name)["lrtelm"]

    both = _beside(_show(figures("engine", "seconds"), None), _show(figures("engine", "accuracy")))
    columns = {
        "Rows": _show(ours("rows"), 0),
        "Seconds (accuracy)": both["lrtelm"],
        "hpelm's": both["hpelm"],
        "Fit ÷ floor": _show(ours("seconds") / ours("floor"), 2),
        "`predict` ÷ XW": _show(ours("predict") / ours("xw")),
    }
    return _markdown("Case", columns)


def scaling_out(folder: Path) -> str:
    titles = {"rows": "Rows", "workers": "Workers", "tasks": "Tasks", "cpu": "CPU seconds"}
    titles |= {"worker_peak_mb": "Worker's peak, MB", "accuracy": "Accuracy", "recall": "Recall"}
    runs = [scale.runs_in(folder, suite) for suite in scale.SUITES]
    models = ["Local"] * len(runs[0]) + ["Lap"] * len(runs[1])
    found = pd.DataFrame([*runs[0], *runs[1]], models, list(titles), float)
    digits = {"accuracy": 1, "recall": 3}
    return _markdown(
        "Model", found.apply(lambda c: _show(c, digits.get(c.name, 0))).rename(columns=titles)
    )


def billion_rows(folder: Path) -> str:
    titles = {"workers": "Workers", "traffic": "Their traffic", "scheduler": "Scheduler"}
    titles |= {"driver": "Driver", "total": "In all", "serial": "Serial share, %"}
    terms = [scale.projection(scale.runs_in(folder, suite)) for suite in scale.SUITES]
    found = pd.DataFrame(terms, ["Local", "Lap"], list(titles), float)
    return _markdown("Seconds", _show(found, 0).rename(columns=titles))


def machines(folder: Path) -> str:
    found = [each for suite in SUITES for each in harness.read(folder, suite)["settings"].values()]
    lines = {
        "- {cores} cores of {processor} with {memory_gb} GB, {kernels} BLAS kernels; Python "
        "{python}, NumPy {numpy}, Dask {dask}, LightGBM {lightgbm}.".format(
            **each, **each["versions"], kernels=" and ".join(each["blas_kernels"])
        )
        for each in found
    }
    return "\n".join(sorted(lines))


def _with_published(figures: Figures, suite: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    ours = figures(suite, "accuracy")
    return ours, pd.DataFrame(paper.PUBLISHED[suite]).T.reindex_like(ours)


def _side_by_side(ours: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    return _beside(_show(ours), _show(published)).where(published.notna(), _show(ours))


def _summary(ours: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    means = _side_by_side(*(each.mean(skipna=False) for each in (ours, published)))
    ranks = _side_by_side(_mean_ranks(ours), _mean_ranks(published))
    return pd.DataFrame({"**Mean**": means, "Mean rank": ranks}).T


def _friedman(ours: pd.DataFrame) -> str:
    p = friedmanchisquare(*ours.T.to_numpy()).pvalue
    return f"Friedman's test that the methods rank alike gives p = {_text(p, None)}."


def table_4(figures: Figures) -> str:
    ours, published = (
        each.drop(list(paper.SPECTRA)) for each in _with_published(figures, "paper-4")
    )
    table = pd.concat([_side_by_side(ours, published), _summary(ours, published)])
    return f"{_markdown('Set', table)}\n\n{_friedman(ours)}"


def table_3(figures: Figures) -> str:
    return _markdown("Set", _show(figures("paper-4", "accuracy").loc[list(paper.SPECTRA)]))


def table_5(figures: Figures) -> str:
    return _markdown("Set", _side_by_side(*_with_published(figures, "paper-5")))


def table_6(figures: Figures) -> str:
    both, summaries, sets = _with_published(figures, "paper-6"), [], {}
    for percent in ("10", "30"):
        ours, published = (each.loc[_ending(each.index, percent)] for each in both)
        summaries.append(_summary(ours, published).add_suffix(f", {percent}%", axis=0))
        cells = _side_by_side(ours, published).rename(lambda case: case.partition("@")[0])
        sets |= {f"{name}, {percent}%": cells[name] for name in ("LRTELM", "Lap-LRTELM")}
    return f"{_markdown('Nine sets', pd.concat(summaries))}\n\n{_markdown('Set', sets)}"


def table_8(figures: Figures) -> str:
    table = _side_by_side(*_with_published(figures, "paper-8"))
    return _markdown("Set", table[["LRTELM", *paper.WITH_GRAPH]])


def table_8_causes(figures: Figures) -> str:
    ours, published = _with_published(figures, "paper-8")
    columns = {
        "Lap-LRTELM as published": published["Lap-LRTELM"],
        "Ours, as above": ours["Lap-LRTELM"],
        "2,000 units, 3 neighbours": ours["wide"],
        '`hidden="gaussian"`, 3 neighbours': ours["gaussian"],
        "`LapLRTELMClassifier()`": ours["defaults"],
        "Labels alone: LRTELM as published": published["LRTELM"],
        "Labels alone: `SVC`": ours["SVC"],
    }
    return _markdown("Model", _show(pd.DataFrame(columns).T))


def fit_times(figures: Figures) -> str:
    seconds, iterations = (figures("paper-times", name) for name in ("seconds", "iterations"))
    titles = [
        "LRTELM, Newton",
        "LRTELM, the paper's iteration",
        "TELM, SOR",
        "TELM, interior point",
    ]
    table = _beside(_show(seconds, None), _show(iterations, 0)).set_axis(titles, axis=1)
    return _markdown("CPU seconds (iterations)", table)


def _by_marker(*tables: Callable[..., str]) -> dict[str, Callable[..., str]]:
    return {table.__name__.replace("_", "-"): table for table in tables}


TABLES = _by_marker(
    *(headline, everyday, aside, smooth, more_rows, intervals, confidence, small_sets, few_labels),
    *(updates, serving, engine_times, table_3, table_4, table_5, table_6, table_8, table_8_causes),
    fit_times,
)
FROM_FILES = _by_marker(scaling_out, billion_rows, machines)
