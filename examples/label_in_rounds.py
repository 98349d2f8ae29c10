"""Label text in rounds from its sentence embeddings, and plot accuracy against the labels spent.

Without a file, the embeddings are synthetic. For your own texts, any sentence encoder will do:

    X = SentenceTransformer("all-MiniLM-L6-v2").encode(texts)
    np.savez("embeddings.npz", X=X, y=intents)

The known classes play the part of the person who labels.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import train_test_split

from dask_twelm import LapLRTELMClassifier, nearest_neighbors, rows_to_label


def stand_in(n_rows=3000, n_intents=8, n_dimensions=48):
    """Unit vectors. Each intent has six phrasings, of which some are rare."""
    rng = np.random.default_rng(0)
    intents = rng.normal(size=(n_intents, 1, n_dimensions))
    phrasings = 0.4 * intents + rng.normal(size=(n_intents, 6, n_dimensions))
    y, phrasing = rng.integers(n_intents, size=n_rows), (6 * rng.random(n_rows) ** 2).astype(int)
    X = phrasings[y, phrasing] + rng.normal(size=(n_rows, n_dimensions))
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


def at_random(model, X, n, *, y, random_state):
    return np.random.default_rng(random_state).permutation(np.flatnonzero(y == -1))[:n]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("embeddings", nargs="?", help="an .npz file with the arrays X and y")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--n-hidden", type=int, default=1000)
    parser.add_argument("--output", default="labelling.png")
    options = parser.parse_args()
    X, names = map(np.load(options.embeddings).get, "Xy") if options.embeddings else stand_in()
    classes, truth = np.unique(names, return_inverse=True)
    X, X_test, truth, y_test = train_test_split(X, truth, stratify=truth, random_state=0)

    # The rows do not change from round to round, so their graph is built once.
    graph = nearest_neighbors(X, 10, metric="cosine", random_state=0)
    figure, ax = plt.subplots(layout="constrained")
    for choose, name in [(at_random, "random rows"), (rows_to_label, "rows_to_label")]:
        y = np.full(len(truth), -1)  # -1 marks an unlabelled row
        for k in range(len(classes)):
            y[np.flatnonzero(truth == k)[:3]] = k
        model = LapLRTELMClassifier(
            options.n_hidden, metric="cosine", unlabeled=-1, warm_start=True, random_state=0
        )
        points = []
        for done in range(options.rounds + 1):
            if done:
                rows = choose(model, X, 2 * len(classes), y=y, random_state=done)
                y[rows] = truth[rows]
            model.fit(X, y, graph=graph)
            points.append((np.count_nonzero(y != -1), model.score(X_test, y_test)))
            print(f"{name}: {points[-1][0]} labels, test accuracy {points[-1][1]:.3f}")
        ax.plot(*zip(*points, strict=True), marker="o", label=name)
    ax.set(xlabel="labels", ylabel="test accuracy")
    ax.legend()
    figure.savefig(options.output)


if __name__ == "__main__":
    main()
