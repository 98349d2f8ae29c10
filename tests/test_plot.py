import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.calibration import calibration_curve

from dask_twelm import ELMClassifier, LRTELMClassifier, LRTELMClassifierCV, evaluate, plot
from dask_twelm.plot import ConvergenceDisplay, PlanesDisplay, ValidationCurveDisplay
from tests.oracles import blobs

X, y = blobs(150, n_features=2, spread=2)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_convergence_shows_each_iterations_gap(ax):
    model = LRTELMClassifier(20).fit(X, y)
    ConvergenceDisplay.from_estimator(model, ax=ax)
    assert ax.lines[0].get_ydata().tolist() == [step["gap"] for step in model.history_]


def test_the_validation_curve_peaks_at_the_best_score(ax):
    search = LRTELMClassifierCV(20, C1=[1e4, 1, 0.01], C2=[1e-3, 1], random_state=0).fit(X, y)
    ValidationCurveDisplay.from_estimator(search, ax=ax)
    assert ax.lines[0].get_xdata().tolist() == [0.01, 1, 1e4]
    assert ax.lines[0].get_ydata().max() == search.best_score_
    with pytest.raises(ValueError, match="did not search over 'C3'"):
        ValidationCurveDisplay.from_estimator(search, "C3")


def test_each_curve_is_where_its_plane_is_zero(ax):
    model = LRTELMClassifier(20, random_state=0).fit(X, y)
    PlanesDisplay.from_estimator(model, X, y, ax=ax)
    for plane, contour in zip(model.coef_[::-1], ax.collections[1:3], strict=True):
        on_curve = contour.get_paths()[0].vertices
        assert np.abs(model.hidden_layer_.transform(on_curve) @ plane).max() < 0.01
    with pytest.raises(ValueError, match="2 features"):
        PlanesDisplay.from_estimator(model.fit(*blobs(50)), X)


@pytest.fixture(scope="module")
def evaluated():
    model = LRTELMClassifier(20, random_state=0).fit(X + X**2, y)
    return evaluate(model, X, y), model.predict_proba(X)[:, 1]


def test_the_curves_enclose_scikit_learns_areas(evaluated, ax):
    found, p = evaluated
    line = plot.plot_roc(found, ax=ax).line_
    assert metrics.auc(*line.get_data()) == pytest.approx(metrics.roc_auc_score(y, p))
    recall, precision = plot.plot_precision_recall(found, ax=ax).line_.get_data()
    assert -np.diff(recall) @ precision[:-1] == pytest.approx(metrics.average_precision_score(y, p))
    predicted, true = plot.plot_calibration(found, ax=ax).line_.get_data()
    np.testing.assert_allclose([true, predicted], calibration_curve(y, p, n_bins=10))


def test_each_of_several_classes_gets_a_curve_and_its_name_stays_text(ax):
    X, codes = blobs(90, 3)
    labels = np.array(["$1 to \\x $2", "b", "c"])[codes]
    found = evaluate(ELMClassifier(10).fit(X, labels), X, labels)
    plot.plot_roc(found, ax=ax)
    assert len(ax.lines) == 3
    assert plot.plot_roc(found, pos_label="b", ax=ax).pos_label == "b"
    shares = plot.plot_confusion(found, normalize=True, ax=ax).confusion_matrix
    np.testing.assert_allclose(shares, found["confusion_matrix"] / 30)
    ax.figure.draw_without_rendering()
    with pytest.raises(ValueError, match="no probabilities"):
        plot.plot_calibration(found)
    with pytest.raises(ValueError, match="has no curve"):
        plot.plot_roc(found, pos_label="z")
    with pytest.raises(ValueError, match="for a classifier"):
        plot.plot_confusion({"r2": 1.0})
    with pytest.raises(TypeError, match=r"evaluate\(model, X, y\)"):
        plot.plot_roc(LRTELMClassifier())


def test_the_largest_importances_are_drawn_from_the_top_down(ax):
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(100, 3)), columns=["a", "$\\b$", "c"]
    )
    model = LRTELMClassifier(20, hidden="learned", scaling="standard", C1=1, random_state=0)
    plot.ImportancesDisplay.from_estimator(
        model.fit(frame, frame.iloc[:, 1] > 0), max_features=2, ax=ax
    )
    ax.figure.draw_without_rendering()
    assert ax.get_yticklabels()[0].get_text() == "$\\b$"
    assert [bar.get_width() for bar in ax.patches] == sorted(model.feature_importances_)[:0:-1]
    del model.feature_importances_  # as in a model from an earlier release
    with pytest.raises(ValueError, match="no importances"):
        plot.ImportancesDisplay.from_estimator(model)


SHARES = pd.DataFrame({"a": [0.1, 0], "$b$": [-0.4, 0.3], "c": [0.02, 0], "baseline": 0.5})
CELLS = pd.DataFrame({"c": [1.0, np.nan], "$b$": ["p", "q"], "a": [5, 1]})


def test_an_explanations_steps_lead_from_the_baseline_to_the_answer(ax):
    plot.plot_explanation(SHARES.iloc[0], CELLS.iloc[0], max_features=2, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$b$ = p", "a = 5", "1 more"]
    steps = [(bar.get_x(), bar.get_width()) for bar in ax.patches]
    np.testing.assert_allclose(steps, [(0.62, -0.4), (0.52, 0.1), (0.5, 0.02)])
    with pytest.raises(ValueError, match="one row"):
        plot.plot_explanation(SHARES)


def test_explanations_get_a_dot_each_that_is_red_for_a_high_value(ax):
    plot.plot_explanations(SHARES, CELLS, ax=ax)
    assert [dots.get_offsets()[0, 0] for dots in ax.collections] == [-0.4, 0.1, 0.02]
    red, _, blue, _ = ax.collections[1].get_facecolors()[0]
    assert red > blue
    with pytest.raises(ValueError, match="2 rows that were explained"):
        plot.plot_explanations(SHARES, CELLS[:1], ax=ax)
