from functools import partial

import numpy as np
import pytest
from sklearn import metrics

import untaught
from bench import data, texts
from bench.baseline import silhouette as twin
from bench.conftest import by

shapes = pytest.mark.parametrize(
    ("n_samples", "n_features", "n_clusters", "dtype"),
    [
        (20_000, 16, 10, "float64"),
        (10_000, 16, 10, "float32"),
        (10_000, 2, 500, "float64"),
        (5_000, 384, 8, "float32"),
        (150, 4, 3, "float64"),
    ],
)


@pytest.fixture
def run(measure, n_samples, n_features, n_clusters, dtype):
    rng = np.random.default_rng(0)
    labels = rng.integers(n_clusters, size=n_samples)
    centers = 2 * rng.standard_normal((n_clusters, n_features))
    X = (centers[labels] + rng.standard_normal((n_samples, n_features))).astype(dtype)
    job = f"Silhouette, {n_samples:,} × {n_features}, k {n_clusters}, {dtype}"
    return lambda samples: measure(job, lambda: samples(X, labels), np.mean)


@shapes
@pytest.mark.by("untaught")
def test_silhouette(run):
    run(untaught.silhouette_samples)


@shapes
@pytest.mark.by("NumPy")
def test_silhouette_twin(run):
    run(twin.silhouette_samples)


@shapes
@pytest.mark.by("scikit-learn")
def test_silhouette_scikit_learn(run):
    run(metrics.silhouette_samples)


def with_gaps():
    X = data.table(5000)
    return np.where(np.random.default_rng(0).random(X.shape) < 0.03, np.nan, X)


KINDS = {
    "manhattan": (lambda: data.table(5000), "manhattan"),
    "cosine": (lambda: data.embeddings(5000, 384), "cosine"),
    "precomputed": (lambda: metrics.pairwise_distances(data.table(5000)), "precomputed"),
    "3% gaps": (with_gaps, "euclidean"),
    "TF-IDF": (lambda: texts.documents(5000), "euclidean"),
    "TF-IDF, cosine": (lambda: texts.documents(5000), "cosine"),
}


@by("untaught", "scikit-learn")
@pytest.mark.parametrize("kind", KINDS)
def test_other_tables_and_metrics(measure, kind, library):
    (load, metric), labels = KINDS[kind], np.random.default_rng(0).integers(10, size=5000)
    X, score = load(), (untaught if library == "untaught" else metrics).silhouette_score
    if kind == "3% gaps" and library == "scikit-learn":
        distances = metrics.pairwise.nan_euclidean_distances
        call = lambda: score(distances(X), labels, metric="precomputed")  # noqa: E731
    else:
        call = partial(score, X, labels, metric=metric)
    measure(f"Silhouette, {kind}, 5,000 × {X.shape[1]:,}, k 10", call, float)
