import numpy as np
import pytest
from sklearn import metrics

import untaught
from bench.baseline import silhouette as twin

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
