"""The parameters that estimators share, with their defaults. `LRTELMClassifier` explains them.

An estimator has the parameters of the groups among its bases, and those that it declares itself.
"""

from __future__ import annotations

import inspect
from dataclasses import field, make_dataclass
from typing import Any, Literal, TypeVar, dataclass_transform

from numpy.typing import DTypeLike

from .._fit.spec import Weight
from .._fit.targets import ClassWeight
from .._layers.activations import Activation
from .._layers.registry import Hidden
from .._types import CategoricalFeatures, Label, Place, Seed, TextFeatures

Class = TypeVar("Class", bound=type)


@dataclass_transform(eq_default=False)
def with_parameters(cls: Class) -> Class:
    """Write the `__init__` that scikit-learn expects, in which only `n_hidden` goes by position.

    The class must not become a dataclass: Dask would hash and copy a model by its fields alone, and
    so lose the fit.
    """
    fields = [
        (name, annotation, field(default=getattr(cls, name), kw_only=name != "n_hidden"))
        for name, annotation in declared(cls).items()
    ]
    init = make_dataclass(cls.__name__, fields).__init__  # type: ignore[misc]
    init.__module__ = cls.__module__  # or the reference would look for it in `types`
    cls.__init__ = init  # type: ignore[misc]
    return cls


def declared(cls: type) -> dict[str, Any]:
    """The type of each parameter of a class and its bases, even one that a subclass hides."""
    bases = [base for base in reversed(cls.__mro__) if base.__module__.startswith(__package__)]
    found = {name: kind for base in bases for name, kind in inspect.get_annotations(base).items()}
    return {name: kind for name, kind in found.items() if name == name.strip("_")}


@with_parameters
class Common:
    n_hidden: int | Literal["auto"] = 1000
    hidden: Hidden = "auto"
    activation: Activation = "sigmoid"
    scaling: str | None = "auto"
    C1: Weight = "auto"
    dtype: DTypeLike = "auto"
    time_column: str | int | None = None
    categorical_features: CategoricalFeatures = "from_dtype"
    min_support: int = 3
    missing: str = "auto"
    random_state: Seed = None
    verbose: bool | int = False


@with_parameters
class Classes(Common):
    class_weight: ClassWeight = None
    missing_label: Label = None


@with_parameters
class Probabilities(Classes):
    threshold: float | None = None


@with_parameters
class Supervised(Common):
    text_features: TextFeatures = "auto"


@with_parameters
class SemiSupervised(Common):
    C3: Weight = "auto"
    n_neighbors: int = 7
    metric: str = "euclidean"
    edge_weights: str = "heat"
    laplacian: str = "unnormalized"
    max_unlabeled: int | None = None
    max_cell_rows: int | None = None


@with_parameters
class Iterative(Common):
    C2: float = 1.0
    tol: float = 1e-4
    max_iter: int | None = None


@with_parameters
class Resumable(Iterative):
    warm_start: bool = False
    checkpoint: Place | None = None


@with_parameters
class Lagrangian(Resumable):
    solver: str = "auto"
    accelerate: bool = True


@with_parameters
class Tube(Iterative):
    C2: float = 0.25
    epsilon: Weight = "auto"
    loss: str = "squared"
