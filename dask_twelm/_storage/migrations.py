"""How the models, pickles, checkpoints and stores of earlier releases keep their meaning.

Nothing here imports the classes that it upgrades: `restore` makes a record from its tag. A field
that a record has gained needs no code, only a class-level default that gives the old behaviour.
Only the modules that old pickles name are listed elsewhere, in `_old_modules`: that table must be
in place as soon as the package is imported, which is not to wait for NumPy.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
import zarr

from .._core.codec import read_old, restore

Values: TypeAlias = dict[str, Any]

_OLD_SETTINGS: dict[int, Values] = {
    1: {
        "time_column": None,
        "fit_intercept": False,
        "loss": "squared",
        "categorical_features": "from_dtype",
        "missing": "error",
        "spread_labels": False,
    },
    2: {"min_support": 1, "text_features": (), "trees": False, "decay": 1.0, "threshold": None},
}
"""For each format, the parameters that the next one added or gave another default, with the value
that gives the old behaviour. Release 0.1 wrote format 1; release 0.2 wrote formats 1 and 2."""


def old_settings(version: int) -> Values:
    """The values with which today's parameters act as they did when this format was written."""
    later = [added for last, added in _OLD_SETTINGS.items() if last >= version]
    return {name: value for added in later for name, value in added.items()}


def upgrade_model(estimator: str, accepted: Collection[str], state: Values) -> Values:
    """Today's attributes of a model that was saved or pickled by any release, this one included.

    `estimator` names its class, whose parameters are now those `accepted`. `state` holds the
    stored parameters and fitted attributes together. A pickle has no version, so each step must
    tell by itself whether it applies.
    """
    lacking = {name: value for name, value in old_settings(1).items() if name in accepted}
    state = lacking | state
    if estimator == "ELMRegressor" and "coef_" in state and "intercept_" not in state:
        state |= {"intercept_": 0.0, "fit_intercept": False}
    return state


def upgrade_plane(coef: np.ndarray, own_gram: Any, active_gram: Any, *rest: Any) -> list[Any]:
    """A plane in a checkpoint. In 0.1, a loss without squares could leave it no own Gram."""
    if own_gram is None and active_gram is not None:
        own_gram = np.zeros_like(active_gram)
    return [coef, own_gram, active_gram, *rest]


def is_unsealed_original(array: zarr.Array, consolidated: bool) -> bool:
    """0.1 wrote no seal beside a store's arrays, so copies are told by the traces of xarray."""
    return not (consolidated or "_FillValue" in array.attrs)


def upgrade_layer(state: Values) -> Values:
    """The fields of a hidden layer. In 0.1, it had those of its units among its own."""
    if "units" in state:
        return state
    if state["weights"] is not None:
        names = "weights", "biases", "activation", "curvature"
        units = restore("affine", {name: state[name] for name in names})
    elif state["transformer"] is not None:
        units = restore(
            "foreign", {"transformer": state["transformer"], "width": state["n_hidden"]}
        )
    else:
        units = restore("identity", {"n_features": state["n_hidden"]})
    kept = "kind", "scaling", "dtype", "missing", "feature_names"
    return {name: state[name] for name in kept} | {"units": units, "encoding": None}


read_old("learned", lambda importances, **fields: restore("learned_units", fields))
read_old("hidden_layer", lambda **state: restore("layer", upgrade_layer(state)))
