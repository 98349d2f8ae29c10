"""However the data arrives, the model is the one that a clean NumPy array gives."""

import itertools
import pickle
import shutil
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dask_twelm import LRTELMClassifier, read_zarr, write_zarr
from tests.oracles import blobs

# Small integers, which every container holds exactly. Rows are sorted by class, the last class is
# rare, and there are enough of them to be cut into several parts.
N = 2400
_rng = np.random.default_rng(0)
Y = np.repeat([0, 1, 2], [1200, 1170, 30])
X = (_rng.integers(0, 9, (N, 5)) + 2 * np.eye(3, 5)[Y]) * (_rng.random((N, 5)) < 0.7)
X[:, 4] = 3
WEIGHTS = _rng.uniform(0.5, 2, N)
NAMES = list("abcde")
FRAME = pd.DataFrame(X, columns=NAMES)
TEXT = np.array(["ash", "birch", "oak"])


def fit(X, y, **arguments):
    settings = {"hidden": "gaussian", "scaling": "standard", "C1": 1.0, "tol": 1e-10}
    return LRTELMClassifier(20, random_state=0, **settings).fit(X, y, **arguments)


@pytest.fixture(scope="module")
def clean():
    return fit(X, Y)


def assert_same(model, clean, features):
    assert_allclose(model.coef_, clean.coef_, atol=1e-4)
    (scores,) = dask.compute(model.decision_function(features))
    assert_allclose(scores, clean.decision_function(X), atol=1e-4)


def lazy(array, rows=500):
    return da.from_array(array, chunks=(rows, *array.shape[1:]))


def filtered(array):
    """The same rows behind a mask: chunks of unknown size, the first of them empty."""
    padded = np.concatenate([array[:700], array])
    return lazy(padded)[lazy(np.arange(len(padded)) >= 700)]


def memory_map(folder, array=X):
    np.save(folder / "X.npy", array)
    return np.load(folder / "X.npy", mmap_mode="r")


def parquet(folder, frame):
    for part, start in enumerate(range(0, N, 700)):
        frame[start : start + 700].to_parquet(folder / f"{part}.parquet")
    return dd.read_parquet(folder)


def foreign_store(folder, zarr_format, **layout):
    return zarr.create_array(folder / "s", data=X, zarr_format=zarr_format, **layout)


def zipped(folder):
    write_zarr(folder / "s", X, chunk_rows=700)
    return read_zarr(shutil.make_archive(folder / "s", "zip", folder / "s"))[0]


def packed(folder):
    encoding = {"X": {"dtype": "int16", "scale_factor": 0.25, "add_offset": 100, "_FillValue": -1}}
    xr.Dataset({"X": (("r", "c"), X)}).to_zarr(folder / "s", encoding=encoding, consolidated=False)
    return read_zarr(folder / "s")[0]


FEATURES = {
    "one chunk": lambda _: lazy(X, N),
    "empty chunks": lambda _: da.from_array(X, chunks=((0, 1000, 0, 0, 1400, 0), 5)),
    "column chunks": lambda _: da.from_array(X, chunks=(900, 2)),
    "unknown chunks": lambda _: filtered(X),
    "sparse": lambda _: sparse.csc_matrix(X),
    "sparse chunks": lambda _: da.from_array(X, chunks=(900, 2)).map_blocks(sparse.csr_matrix),
    "uint8": lambda _: X.astype(np.uint8),
    "float16": lambda _: X.astype(np.float16),
    "big-endian": lambda _: lazy(X.astype(">f4")),
    "fortran": lambda _: np.asfortranarray(X),
    "list": lambda _: X.tolist(),
    "memmap": memory_map,
    "pandas": lambda _: FRAME.astype({"a": "Int32", "b": "Float32"}),
    "dask frame": lambda _: dd.from_pandas(FRAME, npartitions=7),
    "embeddings": lambda folder: parquet(folder, pd.DataFrame({"e": list(X)}))["e"],
    "xarray": lambda _: xr.DataArray(X).chunk(dim_0=700, dim_1=2),
    "zarr 2": lambda folder: foreign_store(folder, 2, chunks=(1000, 1)),
    "shards": lambda folder: foreign_store(folder, 3, chunks=(100, 2), shards=(800, 4)),
    "zip": zipped,
    "packed by xarray": packed,
}


@pytest.mark.parametrize("kind", FEATURES)
def test_any_features_give_the_same_model(kind, clean, tmp_path):
    features = FEATURES[kind](tmp_path)
    assert_same(fit(features, Y), clean, features)


@pytest.mark.parametrize(
    "kind", ["unknown chunks", "sparse chunks", "memmap", "embeddings", "shards", "zip"]
)
def test_a_cluster_gives_the_same_model(kind, clean, tmp_path, client):
    features = FEATURES[kind](tmp_path)
    assert_same(fit(features, dd.from_array(Y, chunksize=900)), clean, features)


@pytest.mark.parametrize("kind", ["unknown chunks", "sparse", "uint8", "dask frame"])
def test_automatic_choices_do_not_depend_on_the_container(kind, tmp_path):
    features = FEATURES[kind](tmp_path)
    model, clean = (LRTELMClassifier(20, tol=1e-10, random_state=0) for _ in range(2))
    assert_same(model.fit(features, lazy(Y)), clean.fit(X, Y), features)


def test_five_thousand_chunks_give_the_same_model():
    many, labels = np.tile(X, (3, 1))[:5000], np.tile(Y, 3)[:5000]
    assert_allclose(fit(lazy(many, 1), labels).coef_, fit(many, labels).coef_, atol=1e-4)


def test_a_store_on_s3_gives_the_same_model_and_the_model_no_secret(
    clean, bucket, s3_options, tmp_path
):
    write_zarr(f"{bucket}/s", X, TEXT[Y], chunk_rows=1200, storage_options=s3_options)
    features, labels = read_zarr(f"{bucket}/s", storage_options=s3_options)
    model = fit(features, labels)
    assert_same(model, clean, features)
    assert s3_options["secret"].encode() not in pickle.dumps(model)


LABELS = {
    "unknown chunks": (lambda: filtered(Y), [0, 1, 2]),
    "column": (lambda: lazy(Y[:, None], 333), [0, 1, 2]),
    "big-endian": (lambda: Y.astype(">i2"), [0, 1, 2]),
    "nullable": (lambda: dd.from_pandas(pd.Series(Y, dtype="Int8"), 3), [0, 1, 2]),
    "categories": (lambda: pd.Series(pd.Categorical(TEXT[Y], ["oak", "elm", *TEXT[:2]])), TEXT),
    "lazy categories": (lambda: dd.from_pandas(pd.Series(TEXT[Y]), 5).astype("category"), TEXT),
    "variable strings": (lambda: lazy(TEXT[Y].astype(np.dtypes.StringDType())), TEXT),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("kind", LABELS)
def test_any_labels_give_the_same_model(kind, clean):
    make, classes = LABELS[kind]
    model = fit(lazy(X, 700), make())
    assert_same(model, clean, X)
    assert model.predict(X).tolist() == np.array(classes)[clean.predict(X)].tolist()
    assert model.score(lazy(X), make()) == clean.score(X, Y)


def test_boolean_labels_stay_boolean():
    model = fit(X, pd.Series(Y > 0, dtype="boolean"))
    assert model.predict(X).dtype == bool
    assert_array_equal(model.predict(X), fit(X, np.minimum(Y, 1)).predict(X))


def test_features_labels_and_weights_may_be_chunked_differently():
    model = fit(lazy(X, 700), filtered(Y), sample_weight=dd.from_array(WEIGHTS, chunksize=130))
    assert_same(model, fit(X, Y, sample_weight=WEIGHTS), X)


def test_columns_of_one_filtered_frame_stay_aligned(tmp_path):
    frame = parquet(tmp_path, FRAME.assign(y=Y, w=WEIGHTS))
    frame, kept = frame[frame["a"] > 2], X[:, 0] > 2
    model = fit(frame[NAMES], frame["y"], sample_weight=frame["w"])
    assert_same(model, fit(X[kept], Y[kept], sample_weight=WEIGHTS[kept]), X)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_columns_near_a_billion_lose_nothing(dtype):
    model = LRTELMClassifier(20, hidden="gaussian", C1=1.0, dtype=dtype, random_state=0)
    expected = model.fit(X, Y).decision_function(X)
    assert_allclose(model.fit(lazy(X + 1e9), Y).decision_function(X + 1e9), expected, atol=0.02)


@pytest.mark.parametrize("source", ["pandas", "dask", "store"])
def test_feature_names_are_kept_and_matched(source, tmp_path):
    def wrap(frame):
        if source == "store":
            write_zarr(tmp_path / "s", frame, overwrite=True)
            return read_zarr(tmp_path / "s")[0]
        return frame if source == "pandas" else dd.from_pandas(frame, 3)

    model = fit(wrap(FRAME), Y)
    assert model.feature_names_in_.tolist() == NAMES
    assert_array_equal(model.predict(wrap(FRAME[NAMES[::-1]].assign(z=1))), model.predict(X))
    with pytest.raises(ValueError, match="missing:\n- a\n"):
        model.predict(wrap(FRAME[NAMES[1:]]))


def peak_bytes(function):
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=1):
            function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_memory_map_is_not_copied_into_memory(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", float, (200_000, 250))
    mapped[:N, :5] = X
    labels = np.resize(Y, len(mapped))
    assert peak_bytes(lambda: fit(mapped, labels).predict(mapped)) < 0.6 * mapped.nbytes


@pytest.mark.parametrize("chunked", [False, True])
def test_sparse_features_are_not_made_dense(chunked):
    wide = sparse.hstack([sparse.csr_array(X), sparse.eye_array(N, 50_000)], format="csr")
    features = da.from_array(wide, chunks=(N // 2, -1), asarray=False) if chunked else wide
    dense_bytes = 8 * N * 50_000
    assert peak_bytes(lambda: dask.compute(fit(features, Y).predict(features))) < dense_bytes / 5


@pytest.mark.parametrize("what", ["values", "order", "labels"])
def test_input_that_changes_between_passes_is_refused(what):
    passes = itertools.count()

    def change(block):
        return block + 1e-9 * next(passes) if what == "values" else np.roll(block, next(passes), 0)

    features, labels = lazy(X, N), lazy(Y, N)
    if what == "labels":
        labels = labels.map_blocks(change, meta=Y[:0], name="changing")
    else:
        features = features.map_blocks(change, meta=X[:0], name="changing")
    with pytest.raises(ValueError, match="changed between two passes"):
        fit(features, labels)


@pytest.mark.parametrize("method", ["disk", "p2p", "tasks"])
def test_labels_from_a_shuffled_frame_are_refused_as_arrays_too(client, method, tmp_path):
    frame = dd.from_pandas(pd.DataFrame({"a": np.arange(40.0), "y": np.arange(40) % 2}), 4)
    frame = frame.shuffle("a", shuffle_method=method)
    for labels in (frame["y"], frame["y"].values, frame[["y", "a"]].values):
        with pytest.raises(ValueError, match="persist"):
            write_zarr(tmp_path / "rows.zarr", frame[["a"]].values, labels)
    frame = frame.persist()
    write_zarr(tmp_path / "rows.zarr", frame[["a"]].values, frame["y"].values)
    rows, labels = (array.compute() for array in read_zarr(tmp_path / "rows.zarr"))
    np.testing.assert_array_equal(rows[:, 0] % 2, labels)


def test_a_small_array_takes_labels_that_a_cluster_holds(client):
    rows, labels = blobs(100)
    settings = {"n_hidden": 10, "random_state": 0}
    held = LRTELMClassifier(**settings).fit(rows, da.from_array(labels, chunks=30).persist())
    np.testing.assert_array_equal(held.coef_, LRTELMClassifier(**settings).fit(rows, labels).coef_)
