"""Train from CSV files with gaps, through dask.dataframe, and write predictions to Parquet.

For Parquet input, use `dd.read_parquet` in place of `dd.read_csv`.
"""

import argparse
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
from sklearn.datasets import load_breast_cancer

from dask_twelm import LRTELMClassifier


def write_csv_files(folder):
    """The Wisconsin breast cancer data in four files, with 2% of its values knocked out."""
    data = load_breast_cancer(as_frame=True)
    frame = data.data.mask(np.random.default_rng(0).random(data.data.shape) < 0.02)
    frame["diagnosis"] = data.target_names[data.target]
    frame["case"] = frame.index
    dd.from_pandas(frame, npartitions=4).to_csv(folder / "cases-*.csv", index=False)


def with_predictions(partition, model):
    features = partition[model.feature_names_in_]
    return partition[["case", "diagnosis"]].assign(predicted=model.predict(features))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-hidden", type=int, default=300)
    n_hidden = parser.parse_args().n_hidden

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_csv_files(folder)
        cases = dd.read_csv(folder / "cases-*.csv")
        features = cases.columns.drop(["case", "diagnosis"]).tolist()
        train, test = cases[cases["case"] % 4 != 0], cases[cases["case"] % 4 == 0]

        # Each pass parses the files again. For large ones, call write_zarr on the frame first.
        model = LRTELMClassifier(n_hidden, missing="mean", random_state=0)
        model.fit(train[features], train["diagnosis"])
        print(f"Test accuracy {model.score(test[features], test['diagnosis']):.3f}")

        # Predicting partition by partition keeps each prediction beside its case.
        columns = {"case": int, "diagnosis": str, "predicted": str}
        test.map_partitions(with_predictions, model, meta=columns).to_parquet(folder / "results")
        print(dd.read_parquet(folder / "results").head().to_string(index=False))


if __name__ == "__main__":
    main()
