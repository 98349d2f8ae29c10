"""What `partial_fit` needs of the two twin models that have it."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, Self, TypeVar, cast

import numpy as np
from sklearn.exceptions import NotFittedError

from .._fit.spec import TrainingSet
from .._fit.updating import first_batch, next_batch
from .base import Model
from .settings import check_settings

Method = TypeVar("Method", bound=Callable[..., object])


def needs_sums(method: Method) -> Method:
    """Hide a method after a plain fit, as scikit-learn expects; its `available_if` hides why."""

    class Descriptor:
        def __get__(self, model: Model | None, owner: type) -> Any:
            if model is not None and model.__sklearn_is_fitted__() and "sums_" not in vars(model):
                raise NotFittedError(
                    "partial_fit cannot go on from fit, which keeps no sums of its rows. Make a "
                    "new model, and give it its first rows with partial_fit."
                )
            return method.__get__(model, owner)

    return cast(Method, Descriptor())


class Updatable(Model):
    """A model that can learn from new rows without the old ones."""

    def _update(self, batch: TrainingSet, classes: np.ndarray | None = None) -> Self:
        check_settings(self, self._rules)
        batch = self._of_pixels(batch)
        if not self.__sklearn_is_fitted__():
            return self._keep(first_batch(self._spec(), batch, classes))
        spec = replace(copy(self).set_params(warm_start=True)._spec(), checkpoint=None)
        fitted = {k: v for k, v in vars(self).items() if k.endswith("_") and k[0] != "_"}
        return self._keep(next_batch(spec, batch, classes, fitted, self.decay))
