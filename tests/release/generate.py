"""Record what a release does, in a folder beside this file that is named for its version.

Unpack the release somewhere, and from the root of this repository put its package first:

    mkdir ../release && git archive HEAD | tar -x -C ../release
    PYTHONPATH=../release:. python -P -m tests.release.generate

Every release records its interface. The first, which is commit 37b9d07 and has its package under
src, also recorded its fits and all that it stored. Each later one stores its `cases.ADDED`.

A record is made once, by the release itself. If a test of it fails, mend the code.
"""

import inspect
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
import dask_twelm.plot
from tests.release import cases, interface

HERE = Path(__file__).resolve().parent


def stored_models(folder, to_pickle, to_save):
    (folder / "models").mkdir()
    for name, case in to_pickle.items():
        model = case.fit()
        pickled = pickle.dumps(model, protocol=5)
        (folder / "models" / f"{name}.pickle").write_bytes(pickled)
        if name in to_save:
            model.save(folder / "models" / f"{name}.twelm")
        record = {
            "outputs": case.outputs(model),
            "parameters": list(model.get_params(deep=False)),
            "attributes": [a for a in dir(model) if is_fitted_attribute(model, a)],
        }
        assert getattr(model, "corrector_", True), f"{name} dropped its cells"
        if "warm_start" in record["parameters"] and name in cases.PICKLED:
            record["warm_start"] = case.outputs(case.warm_started(pickle.loads(pickled)))
        if hasattr(model, "partial_fit"):
            record["partial_fit"] = case.outputs(model.partial_fit(*case.data(cases.SECOND_BATCH)))
        yield name, record


def is_fitted_attribute(model, name):
    return name.endswith("_") and not name.startswith("_") and hasattr(model, name)


def checkpoints(folder):
    for name, case in cases.CHECKPOINTED.items():
        path = folder / "checkpoints" / name
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            stopped = case.fit(case.model(checkpoint=path, max_iter=2))
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(path, Path(scratch, name))
            finished = case.fit(case.model(checkpoint=copy))
        first, last = (step["objective"] for step in stopped.history_)
        assert stopped.history_[-1]["gap"] > stopped.tol, f"{name} was not stopped midway"
        assert last < 0.999 * first, f"{name} could not be told from a new start"
        yield name, {"objective_when_stopped": last, "outputs": case.outputs(finished)}


def graph(folder):
    X, _ = cases.table(cases.FIRST_BATCH)
    found = cases.neighbors(X)["graph"]
    (folder / "graph.pickle").write_bytes(pickle.dumps(found, protocol=5))
    yield "term", dask_twelm.graph_term(X, np.tanh, found)


def public_names():
    for prefix, module in {"": dask_twelm, "plot.": dask_twelm.plot}.items():
        for name in module.__all__:
            value = getattr(module, name)
            # A graph is made by `nearest_neighbors` or `load`, never by calling its class.
            yield prefix + name, None if name == "NeighborGraph" else interface.parameters(value)
            for member in dir(value) if inspect.isclass(value) else ():
                method = getattr(value, member)
                if callable(method) and not member.startswith("_"):
                    own = method.__module__.startswith("dask_twelm")
                    yield f"{prefix}{name}.{member}", interface.parameters(method) if own else None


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
    write(folder / "names.json", public_names())
    write(folder / "commands.json", interface.command_line().items())
    if dask_twelm.__version__ != "0.1.0":
        added = cases.ADDED[dask_twelm.__version__]
        write(folder / "models.json", stored_models(folder, added, added))
        return
    write(folder / "models.json", stored_models(folder, cases.PICKLED, cases.SAVED))
    write(folder / "checkpoints.json", checkpoints(folder))
    write(folder / "graph.json", graph(folder))
    write(folder / "golden.json", ((k, c.outputs(c.fit())) for k, c in cases.GOLDEN.items()))


if __name__ == "__main__":
    main()
