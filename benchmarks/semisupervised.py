"""Semi-supervised benchmarks; docs/semi-supervised.md holds their figures.

python -m benchmarks.semisupervised mnist      few labels, against LabelSpreading and graphlearning
python -m benchmarks.semisupervised graph      recall and time against pynndescent
python -m benchmarks.semisupervised cap        accuracy and time against max_unlabeled
python -m benchmarks.semisupervised sets       defaults against the labels alone, on many sets
python -m benchmarks.semisupervised text       sentence embeddings, against linear models
python -m benchmarks.semisupervised large      synthetic rows from Zarr, on two workers of 2 GB
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from . import datasets, semisupervised_large, semisupervised_mnist, semisupervised_sets

BENCHMARKS = {
    "mnist": semisupervised_mnist.against_peers,
    "graph": semisupervised_mnist.graph_alone,
    "cap": semisupervised_mnist.against_cap,
    "sets": semisupervised_sets.run,
    "text": semisupervised_sets.text,
    "large": semisupervised_large.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--data", metavar="FOLDER", help="a folder of .npz files; else fetched")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these methods, or data sets")
    parser.add_argument("--draws", type=int, default=5, help="draws of labels")
    parser.add_argument("--labels", type=int, nargs="+", metavar="N", help="labels a class")
    parser.add_argument("--quick", action="store_true", help="a small version, to see that it runs")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000_000], help="for large")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="for large: your own cluster")
    parser.add_argument("--scratch", metavar="FOLDER", help="for large: where the store goes")
    parser.add_argument("--json", metavar="PATH", help="write the results here too")
    options = parser.parse_args()

    results = []
    for result in BENCHMARKS[options.benchmark](options):
        if options.quick:
            result = {k: v for k, v in result.items() if k not in ("at_least", "at_most")}
        shown = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in result.items()}
        print("  ".join(f"{name}={value}" for name, value in shown.items()), flush=True)
        results.append(result)
    if options.json:
        Path(options.json).write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    try:
        main()
    except datasets.Unavailable as error:
        sys.exit(f"error: {error}")
