"""Record what a release does, in a folder beside this file that is named for its version.

Unpack the release's package somewhere, and from the root of this repository put it first:

    mkdir ../release && git archive HEAD dask_twelm | tar -x -C ../release
    PYTHONPATH=../release:. python -P -m tests.release.generate

A release stores the models of its `cases.ADDED`, checkpoints of `cases.CHECKPOINTED_BY`,
a graph and a store. The first, commit 37b9d07, also recorded its fits in golden.json.

A record is made once, by the release itself. If a test of it fails, mend the code.
"""

import json
import pickle
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning

import dask_twelm
from tests.release import cases, inputs

HERE = Path(__file__).resolve().parent


def stored_models(folder, added):
    (folder / "models").mkdir()
    for name, case in added.items():
        model = case.fit()
        (folder / "models" / f"{name}.pickle").write_bytes(pickle.dumps(model, protocol=5))
        model.save(folder / "models" / f"{name}.twelm")
        record = {
            "outputs": case.outputs(model),
            "parameters": list(model.get_params(deep=False)),
            "attributes": [a for a in dir(model) if is_fitted_attribute(model, a)],
        }
        if hasattr(model, "partial_fit"):
            record["partial_fit"] = case.outputs(model.partial_fit(*case.data(inputs.SECOND_BATCH)))
        yield name, record


def is_fitted_attribute(model, name):
    return name.endswith("_") and not name.startswith("_") and hasattr(model, name)


def checkpoints(folder):
    for name, case in cases.CHECKPOINTED_BY[dask_twelm.__version__].items():
        path, early = folder / "checkpoints" / name, {} if "cells" in name else {"max_iter": 2}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            stopped = case.fit(case.model(checkpoint=path, **early))
        with tempfile.TemporaryDirectory() as scratch:
            finished = case.fit(case.model(checkpoint=shutil.copytree(path, Path(scratch, name))))
        before, after = (getattr(model, "global_model_", model) for model in (stopped, finished))
        record = {"objective_when_stopped": before.history_[-1]["objective"], "coef": after.coef_}
        yield name, record | {"C1": after.C1_, "outputs": case.outputs(finished)}


def graph(folder):
    X, y = inputs.table(inputs.FIRST_BATCH)
    found = inputs.neighbors(X)["graph"]
    (folder / "graph.pickle").write_bytes(pickle.dumps(found, protocol=5))
    with tempfile.TemporaryDirectory() as scratch:
        found.save(Path(scratch, "graph"))
        dask_twelm.write_zarr(
            Path(scratch, "store"), inputs.named(X), inputs.text(y), chunk_rows=40
        )
        for name in ("graph", "store"):
            shutil.make_archive(folder / name, "zip", Path(scratch, name))
    yield "term", dask_twelm.graph_term(X, np.tanh, found)


def listed(array):
    return (array.astype(float).round(10) if array.dtype.kind == "f" else array).tolist()


def write(path, records):
    """JSON, with a line for each record."""
    lines = [f'"{k}": {json.dumps(v, default=listed, separators=(",", ":"))}' for k, v in records]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    if Path(dask_twelm.__file__).resolve().parents[1] == HERE.parents[1]:
        raise SystemExit(f"This is the working copy, not a release.\n\n{__doc__}")
    folder = HERE / dask_twelm.__version__
    folder.mkdir()
    write(folder / "dependencies.json", [("scikit-learn", sklearn.__version__)])
    write(folder / "models.json", stored_models(folder, cases.ADDED[dask_twelm.__version__]))
    write(folder / "checkpoints.json", checkpoints(folder))
    write(folder / "graph.json", graph(folder))


if __name__ == "__main__":
    main()
