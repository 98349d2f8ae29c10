"""A small raw table, and a way to see what a model makes of it."""

from unittest import mock

import numpy as np
import pandas as pd

from dask_twelm import LRTELMClassifier
from dask_twelm._tables.encoding import Encoding

N_SHOPS = 40


def orders(n_rows=1200, seed=0):
    """Features of every kind, and a number that the shop, the size and a gap decide."""
    rng = np.random.default_rng(seed)
    shop = rng.integers(N_SHOPS, size=n_rows)
    hours = rng.integers(24 * 60, size=n_rows)
    X = pd.DataFrame(
        {
            "price": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
            "shop": [f"shop {number}" for number in shop],
            "size": pd.Categorical(rng.choice(["S", "M", "L", None], n_rows)),
            "gift": rng.random(n_rows) < 0.5,
            "placed": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(hours, "h"),
        }
    )
    by_shop = np.random.default_rng(99).normal(size=N_SHOPS)[shop]
    return X, (by_shop + (X["size"] == "L") - 2 * X["price"].isna()).to_numpy()


def quick(estimator=LRTELMClassifier, **settings):
    fixed = {"hidden": "rbf", "scaling": "minmax", "C1": 0.01, "random_state": 0}
    return estimator(**{"n_hidden": 80} | fixed | settings)


def encoded(model, X):
    """The encoded rows of a frame, as a frame."""
    layer = model.hidden_layer_
    names = layer.encoding.names(layer.feature_names)
    return pd.DataFrame(layer.encoding(layer.table(X, "the model").array), columns=names)


def training_rows(model, X, y, groups=None):
    """The same, as a fit of `model` sees them."""
    blocks, encode = [], Encoding.training_block

    def recorded(encoding, block):
        blocks.append(encode(encoding, block))
        return blocks[-1]

    with mock.patch.object(Encoding, "training_block", recorded):
        layer = model.fit(X, y, groups=groups).hidden_layer_
    rows = pd.concat(pd.DataFrame(block.X, block.index) for block in blocks).groupby(level=0).last()
    return rows.set_axis(layer.encoding.names(layer.feature_names), axis=1)
