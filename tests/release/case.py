"""How a pinned fit is made and questioned, with only what every release made public."""

from dataclasses import dataclass, replace

import numpy as np

import dask_twelm
from tests.release.inputs import (
    FIRST_BATCH,
    N_QUERIES,
    SECOND_BATCH,
    UNSEEN,
    mixed,
    mixed_with_gaps,
    table,
)


@dataclass(frozen=True)
class Case:
    """An estimator with its settings, and functions that give `table` the form it is fitted on."""

    estimator: str
    settings: dict
    features: object = np.asarray
    labels: object = np.asarray
    arguments: object = lambda X: {}
    make_hidden: object = None
    table: object = table
    n_queries: int = N_QUERIES
    method: str = "fit"

    def on(self, **changes):
        return replace(self, **changes)

    @property
    def is_explicit(self):
        """What "auto" chooses may change, so only explicit settings must give the same fit."""
        # The way to pseudo-labels is a choice too.
        return "C1" in self.settings and not self.settings.get("spread_labels")

    def upgraded(self):
        """The case after the changelog's steps for a program that wants its old model."""
        steps = {"min_support": 1} if self.reads_rows else {}
        if self.estimator == "ELMRegressor":
            steps["fit_intercept"] = False
        if self.estimator == "LapLRTELMClassifier":
            steps["spread_labels"] = False
        features = self.features
        if features in (mixed, mixed_with_gaps):
            features = lambda X: self.features(X).astype({"category": float})  # noqa: E731
        return self.on(settings=steps | self.settings, features=features)

    @property
    def reads_rows(self):
        return self.settings.get("hidden") in ("rbf", "anchor", "soft-anchor")

    def model(self, **overrides):
        hidden = {"hidden": self.make_hidden()} if self.make_hidden else {}
        return getattr(dask_twelm, self.estimator)(**self.settings | hidden | overrides)

    def data(self, batch):
        X, y = self.table(batch)
        return self.features(X), self.labels(y)

    def fit(self, model=None, batch=FIRST_BATCH):
        X, y = self.data(batch)
        model = self.model() if model is None else model
        return getattr(model, self.method)(X, y, **self.arguments(X))

    def outputs(self, model):
        """What a fitted model says of a few unseen rows."""
        X = self.features(self.table(UNSEEN)[0][: self.n_queries])
        outputs = {"layer": model.hidden_layer_.transform(X)}
        for method in ("predict", "decision_function", "predict_proba", "predict_interval"):
            if hasattr(model, method):
                outputs[method] = getattr(model, method)(X)
        if hasattr(model, "history_"):
            outputs["objective"] = model.history_[-1]["objective"]
        return {name: np.asarray(values) for name, values in outputs.items()}

    def warm_started(self, model):
        tol = 1e-5 if model.dtype == "float32" else 1e-10
        return self.fit(model.set_params(warm_start=True, tol=tol), SECOND_BATCH)
