"""No hidden units at all: H is the scaled X, and the model is linear."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._io.codec import stored
from .layer import Layer, LayerLearner


@stored("identity")
@dataclass(frozen=True)
class IdentityLayer(Layer):
    n_features: int

    @property
    def n_hidden(self) -> int:
        return self.n_features

    @property
    def is_costly(self) -> bool:
        return False

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return z


IDENTITY = LayerLearner(lambda _, scaling, __: IdentityLayer(len(scaling.scale)), centered=False)
