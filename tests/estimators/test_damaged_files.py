"""A file that was changed is refused when it is loaded, or else predicts without harm."""

import io
import json
import re
import subprocess
import sys
import warnings
import zipfile
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest

from dask_twelm import LRTELMClassifier, load
from tests.release.cases import FINAL, default
from tests.release.inputs import UNSEEN, raw, two_targets
from tests.release.record import LAST_OF_0_2


def with_words(X):
    words = np.array(["red", "green", "blue", "wet", "dry", "old", "new"])
    places = np.floor([1.5 * X[:, 0] + X[:, 1], 3 * X[:, 2], 3 * X[:, 3]]).astype(int).T % 7
    return raw(X).assign(note=[" ".join(words[at]) for at in places])


OLD_KINDS = ["LRTELMClassifier", "sparse-laplace", "messy-regressor", "cells", "cells-two-targets"]
_WHOLE = {"trees": True, "text_features": ["note"], "cell_rows": 128, "n_partitions": 1}
NEW_KINDS = [
    default("LocalLRTELMClassifier", **_WHOLE).on(features=with_words),
    default("LocalLRTELMRegressor", hidden="learned", cell_rows=64).on(labels=two_targets),
]

ARRAY_CHANGES = [
    lambda a: a[: len(a) // 2],
    lambda a: a[..., :-1],
    lambda a: a[..., :1],
    lambda a: np.concatenate([a, a]),
    lambda a: np.concatenate([a, a], axis=-1),
    lambda a: a.ravel(),
    lambda a: a[None],
    lambda a: a[::-1],
    lambda a: a * 0,
    lambda a: a + 1,
    lambda a: -1 - a,
    lambda a: a.astype(np.int64) + 2**40,
    lambda a: a * np.nan,
]
OTHER_VALUES = [None, -1, 0, 1, 10**15, 0.5, "text", [], {"tuple": []}, {"array": "header"}]


def contents(path):
    with np.load(path) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("header").item()), arrays


def write(path, header, arrays):
    with open(path, "wb") as file:
        np.savez(file, header=json.dumps(header), **arrays)
    return path


def places(node, path=()):
    """The path to each value in JSON; of a list, only to the first and the last."""
    yield path
    items = [(0, node[0]), (-1, node[-1])] if isinstance(node, list) and node else ()
    for key, item in node.items() if isinstance(node, dict) else items:
        yield from places(item, (*path, key))


def mutants(header, arrays, count):
    rng, paths = np.random.default_rng(0), list(places(header["fitted"], ("fitted",)))
    # Indices are what compiled code trusts, so they are changed more often.
    names = [name for name, a in arrays.items() for _ in range(4 if a.dtype.kind == "i" else 1)]
    for _ in range(count):
        name, change = rng.choice(names), rng.integers(len(ARRAY_CHANGES))
        if arrays[name].ndim and arrays[name].dtype.kind in "if":
            yield f"{name} {change}", header, arrays | {name: ARRAY_CHANGES[change](arrays[name])}
        copy, (*path, key) = json.loads(json.dumps(header)), paths[rng.integers(len(paths))]
        value = reduce(getitem, path, copy)[key] = OTHER_VALUES[rng.integers(len(OTHER_VALUES))]
        yield f"{path} {key} = {value}", copy, arrays


def refusal(function, *arguments):
    """The message of a ValueError, or else None."""
    try:
        function(*arguments)
    except ValueError as error:
        return str(error)


def fuzz(source, X, folder, count):
    """Gives how many mutants were refused. The last line that it prints names a failing change."""
    n_refused = 0
    for change, header, arrays in mutants(*contents(source), count):
        print(source.name, change, flush=True)
        path = write(folder / "mutant", header, arrays)
        if message := refusal(load, path):
            assert "is damaged" in message
            n_refused += 1
        elif message := refusal(load(path).predict, X):
            # It is a sound model of other columns, or one with another rule for gaps.
            assert re.search("of X|feature names|X contains", message), message
    return n_refused


def fuzz_each_kind(folder, count):
    warnings.simplefilter("ignore")
    for name in OLD_KINDS:
        X = FINAL[name].data(UNSEEN)[0][:40]
        assert fuzz(LAST_OF_0_2 / "models" / f"{name}.twelm", X, folder, count) > count / 2
    for case in NEW_KINDS:
        model = case.fit()
        assert model.corrector_ or model.forest_
        model.save(folder / "today")
        assert fuzz(folder / "today", case.data(UNSEEN)[0][:40], folder, 3 * count) > count


def test_a_changed_file_is_refused_or_harmless(tmp_path):
    """In a process of its own, which a missed index may crash, or a missed loop hang."""
    command = [sys.executable, "-m", __name__, tmp_path, "20"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, cwd=root)
    assert done.returncode == 0, done.stdout[-300:] + done.stderr[-3000:]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("grid.codes", lambda a: a[:10]),
        ("grid.codes", lambda a: a[:, :-1]),
        ("partitions.1.coef", lambda a: a[:-1]),
        ("partitions.1.units", lambda a: np.r_[a[:-1], 10**9]),
        ("partitions.1.planes", lambda a: np.r_[a[:-1], 3]),
        ("partitions.1.cells", lambda a: a + np.array([1, 0, 0])),
        ("partitions.1.tree.children", lambda a: np.vstack([a[:-1], [0, 0]])),
        ("partitions.1.tree.children", lambda a: np.vstack([a[:-1], [-1, -len(a) - 2]])),
    ],
)
def test_an_index_that_few_rows_would_reach_is_checked(name, change, tmp_path):
    header, arrays = contents(LAST_OF_0_2 / "models" / "cells.twelm")
    arrays[f"corrector_.cells.{name}"] = change(arrays[f"corrector_.cells.{name}"])
    with pytest.raises(ValueError, match="is damaged"):
        load(write(tmp_path / "model", header, arrays))


@pytest.fixture(scope="module")
def table_model(tmp_path_factory):
    X, path = np.random.default_rng(0).normal(size=(600, 4)), tmp_path_factory.mktemp("m") / "model"
    LRTELMClassifier(20, hidden="learned", random_state=0).fit(raw(X), X[:, 0] > 0).save(path)
    return path


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("hidden_layer_", "layer", "feature_names", "objects", 0), 0.5),
        (("hidden_layer_", "layer", "encoding", "encoding", "kinds", "tuple", 0), "colour"),
        (("novelty_", "novelty", "time"), 0.5),
        (("hidden_layer_.units.columns",), np.nan),
        (("novelty_.space.columns",), np.nan),
    ],
)
def test_a_value_that_only_some_tables_would_reach_is_checked(place, value, table_model, tmp_path):
    header, arrays = contents(table_model)
    if (key := place[-1]) in arrays:
        arrays[key] = arrays[key] * value
    else:
        reduce(getitem, place[:-1], header["fitted"])[key] = value
    with pytest.raises(ValueError, match="is damaged"):
        load(write(tmp_path / "model", header, arrays))


@pytest.mark.parametrize("shape", [(10**15, 2), (10**15, 0), (-1, -1)])
def test_a_declared_size_is_checked_before_it_is_allocated(shape, tmp_path):
    declared = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        declared, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    path = write(tmp_path / "model", *contents(LAST_OF_0_2 / "models" / "cells.twelm"))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more.npy", declared.getvalue())
    with pytest.raises(ValueError, match="is damaged"):
        load(path)


def test_a_small_file_cannot_unpack_to_a_large_one(tmp_path):
    header, arrays = contents(LAST_OF_0_2 / "models" / "cells.twelm")
    np.savez_compressed(
        tmp_path / "model", header=json.dumps(header), more=np.zeros(10**6), **arrays
    )
    with pytest.raises(ValueError, match="is damaged"):
        load(tmp_path / "model.npz")


def test_a_generator_s_position_is_checked(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 2))
    model = LRTELMClassifier(3, hidden="gaussian", random_state=np.random.RandomState(0))
    model.fit(X, X[:, 0] > 0).save(tmp_path / "model")
    header, arrays = contents(tmp_path / "model")
    header["params"]["random_state"]["random_state"]["tuple"][2] = 10**9
    with pytest.raises(ValueError, match="is damaged"):
        load(write(tmp_path / "model", header, arrays))


def test_a_checkpoint_whose_grams_are_too_short_is_refused(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = LRTELMClassifier(5, hidden="gaussian", checkpoint=tmp_path).fit(X, X[:, 0] > 0)
    header, arrays = contents(tmp_path / "planes.npz")
    write(tmp_path / "planes.npz", header, {k: a[:10] for k, a in arrays.items()})
    with pytest.raises(ValueError, match="checkpoint is damaged"):
        model.fit(X, X[:, 0] > 0)


if __name__ == "__main__":
    fuzz_each_kind(Path(sys.argv[1]), int(sys.argv[2]))
