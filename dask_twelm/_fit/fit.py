"""The fit of every estimator."""

from __future__ import annotations

from .._local.fit import correct_in_cells, for_global_planes
from .._search.search import search_design
from .._semisupervised.graph import Graph
from .._semisupervised.spreading import spread_labels
from .calibration import calibrate
from .design import choose_design
from .layer_choice import choose_layer
from .reading import open_rows, read_tables, runner_for
from .relabeling import relabel
from .result import FitResult, GraphResult
from .spec import FitSpec, TrainingSet
from .stretches import group_by_time
from .surveyed import take_survey


def fit(spec: FitSpec, training_set: TrainingSet) -> FitResult:
    """Fit the model that `spec` describes. Neither argument is changed."""
    tables = read_tables(spec, training_set)
    with runner_for(spec, tables) as runner:
        # Nothing is read yet: `rows` only knows how each task will get its block.
        rows = open_rows(runner, spec, tables, training_set)
        rows = group_by_time(spec, rows, tables[0])
        rows = rows.map(training_set.select) if training_set.select else rows
        # The first pass gives the columns' moments, the labels' counts and a bounded sample.
        # Text, timestamps and gaps get an encoding here, so later steps see plain numbers.
        data = take_survey(spec, rows, tables)
        # Labels become class codes, and unlabelled rows are set apart.
        data, targets = relabel(spec, data)
        # A semi-supervised fit may give its unlabelled rows pseudo-labels, and a layer for those.
        spread = spread_labels(spec, data, targets, training_set.graph)
        if spread is None:
            # Whatever is "auto" about the scaling and the layer is tried out on the sample.
            layer, C1 = choose_layer(spec, data, targets)
            graph = Graph.of(spec, data, layer, training_set.graph)
        else:
            targets, layer, C1, graph = spread

        # The penalty is C1·I + C3·HᵀLH. The CV classes try out a grid of them.
        if spec.search:
            design = search_design(spec, spec.search, data, targets, layer, graph)
        else:
            design = choose_design(spec, targets.for_choices(), layer, C1, graph)
        fitted_to = for_global_planes(spec, data, targets, layer) if spec.cells else targets
        # The solver makes its passes, and held-out rows then give probabilities or intervals.
        solved = design.method.solve(spec, data, fitted_to, design)
        calibration = calibrate(spec, targets, solved, runner.progress)
        # The local models go on: one regroup of the rows, and a small fit in every cell.
        local = correct_in_cells(spec, data, targets, solved) if spec.cells else None

    penalty, recall = design.penalty, design.graph_recall
    found = GraphResult(penalty.C3, recall, data.n_unlabeled, data.markers, spread is not None)
    coef, intercept = targets.coefficients(solved.coef, solved.layer.n_hidden)
    return FitResult(
        layer=solved.layer,
        coef=coef,
        intercept=intercept,
        loss=solved.to_calibrate[0].loss if solved.to_calibrate else None,
        C1=penalty.C1,
        n_passes=data.rows.source.passes,
        classes=targets.classes,
        history=solved.history,
        equations=solved.equations,
        calibration=calibration,
        graph=found if graph else None,
        search=design.search,
        local=local,
    )
