"""The models that are compared, each with the settings that it may choose from."""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

from sklearn.svm import SVC

import dask_twelm as twelm

from .kernels import LSVM, LTSVM, TSVM

Settings = dict[str, Any]

LAYER = {"hidden": "uniform", "scaling": "minmax"}
TINY_RIDGE = 1e-4


def powers(exponents: Iterable[int]) -> tuple[float, ...]:
    return tuple(2.0**exponent for exponent in exponents)


@dataclass(frozen=True)
class Grid:
    """The values that are searched. The defaults are a thinned copy of the paper's."""

    C: tuple[float, ...] = powers(range(-6, 7, 2))
    n_hidden: tuple[int, ...] = (300,)
    kernel_C: tuple[float, ...] = powers(range(-6, 7, 4))
    sigma: tuple[float, ...] = (0.5, 2.0)
    spectra_sigma: tuple[float, ...] = (2.0, 8.0)
    n_centers: int | None = 300
    # For the experiments with unlabelled rows. C3 is C times a `graph_share`.
    semi_C: tuple[float, ...] = powers((-6, 0, 6))
    graph_share: tuple[float, ...] = (1.0, 2.0**-6)
    n_neighbors: tuple[int, ...] = (7,)
    semi_n_hidden: tuple[int, ...] = (200,)
    image_n_hidden: tuple[int, ...] = (500,)
    n_draws: int = 12


_ALL, _WIDTHS = powers(range(-6, 7)), (100, 200, 300, 500, 1000, 2000, 3000, 5000)
GRIDS = {
    "thin": Grid(),
    "full": Grid(
        C=_ALL,
        n_hidden=_WIDTHS,
        kernel_C=_ALL,
        sigma=_ALL,
        spectra_sigma=_ALL,
        n_centers=None,
        semi_C=_ALL,
        graph_share=(1.0,),
        n_neighbors=(3, 5, 7, 9, 11),
        semi_n_hidden=_WIDTHS,
        image_n_hidden=_WIDTHS,
    ),
}


@dataclass(frozen=True)
class Method:
    """An estimator and its grid. One that is not `ranked` stays out of the statistical tests."""

    name: str
    estimator: type
    grid: list[Settings]
    ranked: bool = True
    version: str = ""

    @property
    def uses_unlabeled(self) -> bool:
        return "C3" in parameters(self.estimator)

    def make(self, settings: Settings, seed: int) -> Any:
        seeded = "random_state" in parameters(self.estimator)
        return self.estimator(**settings, **({"random_state": seed} if seeded else {}))


def parameters(estimator: type) -> set[str]:
    return set(inspect.signature(estimator).parameters)


def paper_settings(name: str, C: float, n_hidden: int, graph: Settings | None = None) -> Settings:
    """What makes a member of the family the paper's at the grid point C."""
    costs: dict[str, Settings] = {
        "SS-ELM": {"C1": 1 / C},
        "LELM": {"C1": 1.0, "C2": C},
        "TELM": {"C1": TINY_RIDGE, "C2": C, "decision": "nearest"},
        "LRTELM": {"C1": C, "C2": C, "decision": "normalized"},
    }
    settings = {"n_hidden": n_hidden, **LAYER, **costs[name.removeprefix("Lap-")], **(graph or {})}
    if graph:
        settings["unlabeled"] = -1
    if name == "Lap-LRTELM":
        settings["spread_labels"] = False
    if name == "SS-ELM":
        # Its loss has no weight of its own, so the whole objective is divided by C.
        settings["C3"] /= C
    return settings


def member(name: str) -> type:
    return getattr(twelm, f"{name.replace('-', '')}Classifier")


def supervised(grid: Grid, variants: Iterable[type], spectra: bool) -> list[Method]:
    points = list(product(grid.kernel_C, grid.spectra_sigma if spectra else grid.sigma))
    kernel = [{"C": C, "sigma": sigma, "n_centers": grid.n_centers} for C, sigma in points]
    family = [
        Method(
            name, member(name), [paper_settings(name, *p) for p in product(grid.C, grid.n_hidden)]
        )
        for name in ("TELM", "LELM", "LRTELM")
    ]
    automatic = [{"n_hidden": max(grid.n_hidden)}]
    return [
        Method("LSVM", LSVM, kernel),
        Method("LTSVM", LTSVM, kernel),
        Method("TSVM", TSVM, kernel),
        Method("SVC", SVC, [{"C": C, "gamma": 0.5 / sigma**2} for C, sigma in points]),
        *family,
        *(like(family[-1], variant) for variant in variants if "C3" not in parameters(variant)),
        Method("LRTELM, automatic", twelm.LRTELMClassifier, automatic, ranked=False),
    ]


def semi_supervised(grid: Grid, variants: Iterable[type], widths: Iterable[int]) -> list[Method]:
    points = list(product(grid.semi_C, widths))
    graphs = list(product(points, grid.graph_share, grid.n_neighbors))
    plain = Method("LRTELM", member("LRTELM"), [paper_settings("LRTELM", *p) for p in points])
    family = [
        Method(
            name,
            member(name),
            [
                paper_settings(name, C, width, {"C3": C * share, "n_neighbors": k})
                for (C, width), share, k in graphs
            ],
        )
        for name in ("SS-ELM", "Lap-LELM", "Lap-TELM", "Lap-LRTELM")
    ]
    return [plain, *family, *(like(family[-1], variant) for variant in variants)]


def like(model: Method, variant: type) -> Method:
    """A user's class, with those of `model`'s settings that it has; its `C` is the model's C2."""
    names, grid = parameters(variant), []
    for settings in model.grid:
        offered = settings | {"C": settings["C2"]}
        if (taken := {k: v for k, v in offered.items() if k in names}) not in grid:
            grid.append(taken)
    # Results are kept between runs, but must not outlive an edit of the class.
    source = Path(inspect.getfile(variant)).read_bytes()
    version = f"{variant.__module__}:{zlib.crc32(source)}"
    return Method(variant.__name__, variant, grid, version=version)


def import_class(path: str) -> type:
    module, _, name = path.partition(":")
    found = getattr(import_module(module), name, None)
    if not (isinstance(found, type) and hasattr(found, "fit") and hasattr(found, "predict")):
        raise ValueError(
            f"{path!r} is not of the form module:Class, for a class with fit and predict."
        )
    return found
