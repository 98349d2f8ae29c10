"""The supervised twin machines."""

from __future__ import annotations

from typing import Literal, Self

import numpy as np

from .._fit.plan import TwinPlanes
from .._fit.spec import FitSpec, TrainingSet
from .._fit.targets import Regression
from .._tables.containers import as_vector
from .._types import Input
from .base import needs_sums
from .classifier import Classifier
from .parameters import Lagrangian, Probabilities, Resumable, Supervised, Tube, with_parameters
from .regressor import Regressor
from .settings import REGRESSION_RULES


@with_parameters
class LRTELMClassifier(Classifier, Probabilities, Supervised, Lagrangian):
    """Lagrangian regularised twin extreme learning machine.

    Each class gets a plane β in a fixed hidden layer h(x), which stays near 0 on the class's own
    rows O and at or below −1 on the others B. It minimises

        ½‖Oβ‖² + (C1/2)‖β‖² + (C2/2)‖(1 + Bβ)₊‖²

    The fit runs on the active Dask Client, or else on local threads, a block of rows at a time.

    Parameters
    ----------
    n_hidden : int or "auto", default="auto"
        The number of hidden units, L. Layers built on rows have fewer when the rows run out. "auto"
        is 1,000, or for a "learned" layer down to a third of that if the labels are few and noisy.
    hidden : str or transformer, default="auto"
        "uniform" (the paper's), "gaussian" (weights scaled to the data), "rbf" (bumps on sampled
        rows), "anchor" (a softmax over k-means centres), "soft-anchor" (the same, with more
        overlap), "laplace" (whitened cusps on sampled rows), "learned" (the same in a metric that
        is learnt from labels, with thresholds and their products) or "identity". A transformer is
        fitted to a scaled sample, with labels if it needs them; one in `FrozenEstimator` is used as
        it is. "auto" tries "gaussian", "rbf", "laplace" and "learned".
    activation : {"sigmoid", "tanh", "relu", "sine"} or callable, default="sigmoid"
        For the "uniform" and "gaussian" layers.
    scaling : {"auto", "minmax", "standard", "robust", None}, default="auto"
        Learnt in `fit` and applied in `predict`. "robust" tames outliers and heavy tails. "auto"
        tries that and "standard"; for columns that are alike, as pixels are, "minmax" instead.
    C1 : float or "auto", default="auto"
        The ridge: a larger one gives smoother planes. "auto" chooses it on held-out rows.
    C2 : float, default=1.0
        The cost of another class's row that is above −1.
    loss : {"squared", "huber"}, default="squared"
        With "huber" each square goes on linearly past a threshold that follows the noise, so that
        wrong labels far from the border pull less. It needs Newton's method.
    solver : {"auto", "newton", "fixed-point"}, default="auto"
        Both reach the same optimum. "fixed-point" is the paper's iteration; "auto" is Newton's
        method, which needs far fewer passes.
    accelerate : bool, default=True
        False gives the paper's plain fixed-point iteration, over all rows in every step.
    decision : {"raw", "normalized"}, default="raw"
        Predict the class with the largest h·β, or with the largest h·β/‖β‖ as the paper does.
    tol : float, default=1e-4
        The fit ends when a bound on `(f(β) − f*)/f*`, the objective's relative distance from its
        optimum, is at most `tol` for every plane. If it cannot, there is a `ConvergenceWarning`.
    max_iter : int, default=None
        None means 200 for Newton's method and 5,000 for the fixed-point iteration.
    dtype : {"auto", "float32", "float64"}, default="auto"
        The precision of H. "auto" takes float32 for large fits, and float64 if that falls short.
    class_weight : dict or "balanced", default=None
        Multiplies the weights of each class's rows.
    time_column : str or int, default=None
        The name or position of a column that orders the rows. Rows are then held out in stretches
        of it, so that the automatic choices and the probabilities suit the future.
    random_state : int or RandomState, default=None
        Fixes the layer and every sample, whatever the container, chunking or worker count.
    categorical_features : "from_dtype" or list of names or positions, default="from_dtype"
        Further columns to read as categories, beside those that a frame holds as text.
    text_features : "auto" or list of names or positions, default="auto"
        The columns of free text, whose words are learnt from. With [], all text is categories.
    min_support : int, default=3
        Nothing that the model stores stands for fewer rows: centres are means of so many, and
        rarer levels and words are not kept. With 1, centres are training rows.
    missing : {"auto", "indicate", "mean", "skip", "error"}, default="auto"
        Fill a gap and add an indicator of it, only fill it, leave the row out, or refuse it.
        "auto" is "indicate" for a frame and "error" for an array.
    missing_label : label, default=None
        What `predict` gives a skipped row. None means "" for text labels, and otherwise −1, or one
        less than the lowest class if that is negative.
    threshold : float, default=None
        For two classes: `predict` gives the second from this probability on, and with None the
        likelier one. No fit reads it, so it can be set afterwards; see `choose_threshold`.
    warm_start : bool, default=False
        Keep the last fit's scaling, layer and automatic C1, and start from its planes. The new
        labels may hold new classes. The earlier rows are forgotten; `partial_fit` keeps them.
    decay : float, default=1.0
        Each later call of `partial_fit` first multiplies the weight of all earlier rows by this.
    checkpoint : path or URL, default=None
        A folder for finished phases, from which an interrupted fit resumes.
    verbose : bool, default=False
        Report progress on standard error.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (n_classes, n_hidden)
        Row k is the plane of `classes_[k]`, also with two classes.
    hidden_layer_ : transformer
        Its `transform` takes unscaled X to H, lazily for lazy X. It has `set_output`, and can be
        another model's `hidden`. Nothing else of it is public.
    hidden_, scaling_, C1_
        The kind of layer, the scaling and the ridge that were used.
    feature_importances_ : array of shape (n_features_in_,)
        Each column's share in how far the scores move when it is taken from another row.
    calibration_ : dict
        For each decision rule, the factor on the scores in the softmax of `predict_proba`.
    class_offsets_ : dict
        For the rule "raw", what is added to each class's score. It is there only where that is
        clearly better on held-out rows, as for a rare class.
    sums_
        Only after `partial_fit`: what stands for the rows so far. Nothing of it is public.
    history_ : list of dict
        For each iteration, the planes' total "objective", largest relative "gap", and "seconds".
    n_iter_, n_passes_ : int
        Iterations, and full reads of X. Passes over rows or H that are kept in memory do not count.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from dask_twelm import LRTELMClassifier
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = LRTELMClassifier(50, random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    >>> model.predict(X.loc[[1, 81, 177]])
    array([0, 1, 2])
    >>> model.predict_proba(X).shape
    (178, 3)
    """

    n_hidden: int | Literal["auto"] = "auto"
    loss: str = "squared"
    decision: str = "raw"
    decay: float = 1.0

    @needs_sums
    def partial_fit(
        self,
        X: Input,
        y: Input,
        classes: Input = None,
        sample_weight: Input = None,
        groups: Input = None,
    ) -> Self:
        """Add a batch, in memory or lazy; the model is then close to a fit to all rows so far.

        The first call is a whole fit, which fixes the layer. Later batches may have any size, and
        new classes. Those listed in `classes` have their place in `classes_` before they have
        rows. A model that was made by `fit` cannot go on.
        """
        listed = None if classes is None else np.asarray(as_vector(classes, "classes"))
        return self._update(TrainingSet(X, y, sample_weight, groups), listed)

    def _spec(self) -> FitSpec:
        return self._make_spec(method=self._make(TwinPlanes))


@with_parameters
class LRTELMRegressor(Regressor, Supervised, Tube, Resumable):
    """Twin regression: the mean of a lower and an upper plane in a hidden layer.

    With r = y − h·β − b, each output's two planes minimise

        lower:  ½ Σ r² + (C1/2)‖β‖² + (C2/2) Σ (−r − ε)₊²
        upper:  ½ Σ r² + (C1/2)‖β‖² + (C2/2) Σ (r − ε)₊²

    to a certified optimum. The intercept b is not penalised. Parameters and attributes that are not
    listed here mean what they do in `LRTELMClassifier`.

    Parameters
    ----------
    C2 : float, default=0.25
        The extra cost of a row outside the tube. With 0 the model is ridge regression.
    epsilon : float or "auto", default="auto"
        The tube's half-width, in units of y. "auto" is the standard deviation of held-out errors.
    loss : {"squared", "huber"}, default="squared"
        With "huber" each square goes on linearly past a threshold that follows the noise, so that
        wild targets do little harm. They are also kept out of the automatic choices.

    Attributes
    ----------
    coef_ : array of shape (n_outputs, n_hidden), or (n_hidden,) for a 1-D y
    intercept_ : array of shape (n_outputs,), or a float for a 1-D y
        Together they are the mean of the two planes.
    epsilon_, huber_threshold_ : arrays of shape (n_outputs,)
        The values that were used; the second only with `loss="huber"`.

    Examples
    --------
    >>> import numpy as np
    >>> from dask_twelm import LRTELMRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(0, 6, (1500, 1))
    >>> y = np.sin(X[:, 0]) + 0.05 * X[:, 0] * rng.normal(size=1500)  # noise that grows with x
    >>> model = LRTELMRegressor(30, random_state=0).fit(X, y)
    >>> model.predict([[1.5], [4.7]]).round()
    array([ 1., -1.])
    >>> narrow, wide = np.diff(model.predict_interval([[1.5], [4.7]]))
    >>> bool(wide[0] > 2 * narrow[0])
    True
    """

    _rules = REGRESSION_RULES

    n_hidden: int | Literal["auto"] = "auto"
    decay: float = 1.0

    @needs_sums
    def partial_fit(
        self, X: Input, y: Input, sample_weight: Input = None, groups: Input = None
    ) -> Self:
        """Add a batch, in memory or lazy; see `LRTELMClassifier.partial_fit`."""
        return self._update(TrainingSet(X, y, sample_weight, groups))

    def _spec(self) -> FitSpec:
        task = Regression(robust=self.loss == "huber")
        return self._make_spec(task=task, method=self._make(TwinPlanes))
