import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from benchmarks.paper import __main__ as command
from benchmarks.paper import folds, images, methods, published, report, shapes, timing
from benchmarks.paper.methods import Grid, Method
from benchmarks.paper.trials import Ledger, OutOfTime, Study, best_and_chosen
from tests.oracles import blobs

TINY = Grid(
    C=(1.0,),
    n_hidden=(10,),
    kernel_C=(1.0,),
    sigma=(1.0,),
    spectra_sigma=(1.0,),
    n_centers=10,
    semi_C=(1.0,),
    graph_share=(0.01,),
    semi_n_hidden=(10,),
    image_n_hidden=(10,),
    n_draws=1,
)
LOGISTIC = Method("logistic", LogisticRegression, [{"C": 1e-3}, {"C": 10.0}])


@pytest.fixture
def study(tmp_path):
    return Study(Ledger(tmp_path / "trials.jsonl"), TINY, tmp_path, tmp_path)


def test_the_best_grid_point_is_that_of_a_grid_search(study):
    X, y = blobs(120, spread=0.6)
    X[::9, 0] = np.nan
    cut = folds.Folds(X, y)
    peer = GridSearchCV(
        make_pipeline(SimpleImputer(), MinMaxScaler(), LogisticRegression()),
        {"logisticregression__C": [1e-3, 10]},
        cv=[(split.labeled, split.scored["test"]) for split in cut.outer],
    )
    assert cut.evaluate(study, LOGISTIC)[0] == pytest.approx(100 * peer.fit(X, y).best_score_)


@pytest.mark.parametrize("share", [1.0, 0.3])
def test_a_fold_chooses_its_settings_from_labels_that_it_may_train_on(share):
    cut = folds.Folds(*blobs(200), share)
    tested = np.concatenate([split.scored["test"] for split in cut.outer])
    assert sorted(tested) == list(range(200))
    for fold, outer in enumerate(cut.outer):
        assert len(outer.labeled) == round(180 * share)
        assert not set(outer.scored["test"]) & {*outer.labeled, *outer.unlabeled}
        inner = [split for split in cut.inner if str(fold) in split.scored]
        assert len(inner) == 2
        for split in inner:
            validation = set(split.scored[str(fold)])
            assert validation | set(split.labeled) == set(outer.labeled)
            assert not validation & set(split.labeled)
            assert set(split.unlabeled) <= set(outer.unlabeled)


def test_only_the_optimistic_figure_looks_at_the_test_scores():
    test, validation = np.array([[90, 90], [60, 70]]), np.array([[1, 5], [2, 5]])
    assert best_and_chosen(test, validation) == (90, (60 + 80) / 2)


def test_a_run_resumes_after_a_torn_line_but_not_on_other_data(study):
    X, y = blobs(60)
    path, first = study.out / "trials.jsonl", folds.Folds(X, y).evaluate(study, LOGISTIC)
    path.write_text(path.read_text() + '["half a li')
    no_time = replace(study, ledger=Ledger(path, seconds=-1))
    assert folds.Folds(X, y).evaluate(no_time, LOGISTIC) == first
    with pytest.raises(OutOfTime):
        folds.Folds(X + 1, y).evaluate(no_time, LOGISTIC)


def test_image_splits_have_the_sizes_of_table_7(study):
    np.savez(study.data / "uspst.npz", X=np.zeros((2007, 1)), y=np.arange(2007) % 10)
    (split,) = images.splits_of(study, "uspst")
    parts = [split.labeled, *split.scored.values()]
    assert [len(part) for part in parts] == [50, 1405, 50, 502]
    assert not any(set(a) & set(b) for a, b in combinations(parts, 2))
    assert np.bincount(split.labeled % 10).tolist() == [5] * 10
    np.testing.assert_array_equal(split.y, np.arange(2007) % 10 >= 5)


def test_rank_tests_give_the_papers_own_ranks_and_critical_difference(tmp_path):
    table = {name: {m: (a, a) for m, a in row.items()} for name, row in published.TABLE_4.items()}
    text = report.rank_tests(table, list(table["pima"]), "LRTELM", tmp_path / "ranks.png")
    assert "| 4.06 | 3.67 | 3.06 | 3.00 | 1.22 |" in text
    assert "is 2.03" in text
    assert (tmp_path / "ranks.png").stat().st_size > 0


@pytest.mark.slow
def test_every_experiment_reports_and_takes_a_variant(tmp_path, monkeypatch):
    for name, n_rows in [("australian", 60), ("nir_seed", 40), ("g50c", 240)]:
        np.savez(tmp_path / name, **dict(zip("Xy", blobs(n_rows, spread=2), strict=True)))
    monkeypatch.setitem(methods.GRIDS, "thin", TINY)
    monkeypatch.setattr(folds, "N_FOLDS", 2)
    monkeypatch.setattr(folds, "_LEFT_OUT", [])
    monkeypatch.setattr(shapes, "_WIDTH", 10)
    monkeypatch.setattr(shapes, "_C3_EXPONENTS", (0, 3))
    monkeypatch.setattr(timing, "_WIDTHS", {"australian": 10})
    sets = ["australian", "nir_seed", "g50c", "two_moons", "crossing_lines"]
    arguments = ["--data", str(tmp_path), "--out", str(tmp_path), "--sets", *sets]
    arguments += ["--estimator", "sklearn.linear_model:LogisticRegression"]
    assert command.main([*arguments, "--seconds", "0"]) == command.UNFINISHED
    assert command.main(arguments) == 0
    reports = {name: (tmp_path / f"{name}.md").read_text() for name in command.EXPERIMENTS}
    assert all("core-minutes" in text for text in reports.values())
    assert all("LogisticRegression" in reports[f"table-{n}"] for n in (3, 4, 5, 6, 8))
    assert float(re.search(r"\| 91\.3 / ([\d.]+) /", reports["table-4"])[1]) > 90
    assert len(list((tmp_path / "figures").glob("*.png"))) == 3
