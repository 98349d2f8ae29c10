"""One plane with the squared hinge."""

from __future__ import annotations

from typing import Any, ClassVar

from .._types import Place
from .planes import PlaneClassifier


class LELMClassifier(PlaneClassifier):
    """Lagrangian extreme learning machine: a support vector machine in a fixed hidden layer.

    With t = +1 on a class's own rows and −1 on the others, the class's plane β minimises

        (C1/2)‖β‖² + (C2/2)‖(1 − t∘Hβ)₊‖²

    Its parameters and attributes mean what they do in `LRTELMClassifier`, but with two classes
    `coef_` has one row, the plane of `classes_[1]`.
    """

    _twin: ClassVar[bool] = False

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Any = "auto",
        activation: Any = "sigmoid",
        scaling: str | None = "auto",
        C1: float | str = "auto",
        C2: float = 1.0,
        solver: str = "auto",
        accelerate: bool = True,
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: Any = "auto",
        class_weight: Any = None,
        random_state: Any = None,
        missing: str = "error",
        missing_label: Any = None,
        warm_start: bool = False,
        checkpoint: Place | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_hidden = n_hidden
        self.hidden = hidden
        self.activation = activation
        self.scaling = scaling
        self.C1 = C1
        self.C2 = C2
        self.solver = solver
        self.accelerate = accelerate
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.class_weight = class_weight
        self.random_state = random_state
        self.missing = missing
        self.missing_label = missing_label
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.verbose = verbose
