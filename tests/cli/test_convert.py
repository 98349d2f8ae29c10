import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dask_twelm import read_zarr
from tests.cli.samples import FRAME, SPECIES, X


@pytest.mark.parametrize(
    "source",
    [
        "iris.npz",
        "X.npy --labels y.npy",
        "iris.parquet --labels species --drop note",
        "'iris*.csv' --labels species --features a --features b --features c --features d",
    ],
)
def test_convert_reads_each_format(run, source):
    np.savez("iris.npz", X=X, y=SPECIES.astype("S"))
    np.save("X.npy", X)
    np.save("y.npy", SPECIES)
    FRAME.to_parquet("iris.parquet")
    FRAME[:70].to_csv("iris1.csv", index=False)
    FRAME[70:].to_csv("iris2.csv", index=False)
    result = run(f"convert {source} out.zarr --chunk-rows 64")
    assert result == {"store": "out.zarr", "rows": 150, "features": 4, "labeled": True}
    features, labels = read_zarr("out.zarr")
    assert features.chunksize == (64, 4)
    assert_array_equal(features, X)
    assert labels.compute().tolist() == SPECIES.tolist()


def test_convert_is_not_misled_by_the_first_rows_of_a_csv_file(run, tmp_path):
    (tmp_path / "1.csv").write_text("a,y\n1,0\n2,1\n")
    (tmp_path / "2.csv").write_text("a,y\n2.5,\n,1\n")
    run("convert '*.csv' out.zarr --labels y")
    features, labels = read_zarr("out.zarr")
    assert_array_equal(features[:, 0], [1, 2, 2.5, np.nan])
    assert_array_equal(labels, [0, 1, np.nan, 1])
    assert run("info out.zarr")["feature_names"] == ["a"]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (["None", "Mild", ""], ["None", "Mild", None]),
        (["01", "1", "2"], ["01", "1", "2"]),
        (["1", "-2", "3"], [1, -2, 3]),
        (["1.5", "NA", ""], [1.5, np.nan, np.nan]),
        ([""] * 70_000 + ["yes"], [None] * 70_000 + ["yes"]),
    ],
    ids=["words", "codes", "integers", "gaps", "late"],
)
def test_csv_labels_keep_their_meaning(run, written, read):
    pd.DataFrame({"a": 1, "kind": written}).to_csv("rows.TSV", sep="\t", index=False)
    run("convert rows.TSV out.zarr --labels kind")
    labels = read_zarr("out.zarr")[1].compute()
    assert_array_equal(labels, read)
    assert labels.dtype.kind == "i" or read != [1, -2, 3]
