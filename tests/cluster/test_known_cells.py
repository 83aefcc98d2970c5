"""Fuzzy clusters and maps use the known cells of rows with gaps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.baseline import known_cells as twin
from tests.contract import blobs
from untaught import FuzzyCMeans, SelfOrganizingMap


def with_gaps(X, rng, share=0.3):
    missing = rng.random(X.shape) < share
    missing[np.arange(len(X)), rng.integers(X.shape[1], size=len(X))] = False
    return np.where(missing, np.nan, X)


@pytest.mark.filterwarnings("ignore:.*merged")
@pytest.mark.parametrize("m", [1.5, 2])
def test_fuzzy_clusters_agree_with_their_twin(isa, dtype, rng, m):
    tolerance = 1e-4 if dtype == np.float32 else 1e-10
    for n_samples, n_features, n_clusters in (17, 2, 1), (65, 7, 3), (130, 100, 6), (9000, 16, 9):
        X = with_gaps(rng.standard_normal((n_samples, n_features)), rng).astype(dtype)
        start = rng.standard_normal((n_clusters, n_features)).astype(dtype)
        exact, weights = X.astype(float), rng.uniform(0.1, 2, n_samples)
        model = FuzzyCMeans(n_clusters, m=m, init=start, max_iter=1, tol=0).fit(X, None, weights)
        centers = model.cluster_centers_.astype(float)
        assert_allclose(centers, twin.fuzzy_step(exact, weights, start, m), atol=tolerance)
        memberships = twin.fuzzy_memberships(exact, centers, m)
        assert_allclose(model.predict_proba(X), memberships, atol=tolerance)
        objective = weights @ (memberships**m * twin.squares(exact, centers)).sum(axis=1)
        assert_allclose([model.objective_, -model.score(X, None, weights)], objective, tolerance)


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_a_map_agrees_with_its_twin(isa, rng, topology):
    X, weights = with_gaps(blobs(500, 5), rng, 0.15), rng.random(500)
    centers, options = blobs(12, 5), {"sigma": 1, "final_sigma": 1, "max_iter": 3, "tol": 0}
    model = SelfOrganizingMap((3, 4), topology=topology, init=centers, **options)
    model.fit(X, sample_weight=weights)
    for _ in range(3):
        centers = twin.map_epoch(X, weights, centers, model.unit_coordinates_, 1)
    assert_allclose(model.cluster_centers_, centers)
    distances = np.sqrt(twin.squares(X, centers))
    assert_allclose(model.transform(X), distances)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_allclose(model.quantization_error(X), distances.min(axis=1).mean())


def test_centres_are_not_drawn_to_the_column_means(rng):
    truth = np.array([[0.0, 0, 0], [10, 10, 10]])
    X = with_gaps(truth.repeat(500, axis=0) + rng.standard_normal((1000, 3)), rng, 0.6)
    for model in FuzzyCMeans(2, random_state=0), SelfOrganizingMap((1, 2), final_sigma=0.2):
        assert_allclose(np.sort(model.fit(X).cluster_centers_, axis=0), truth, atol=0.2)


def test_a_row_with_no_values_gets_the_answer_without_evidence(rng):
    X = with_gaps(np.repeat([[0.0, 0], [9, 9]], [10, 30], axis=0) + rng.random((40, 2)), rng)
    padded = np.vstack([X, blank := [[np.nan, np.nan]]])
    fuzzy, som = FuzzyCMeans(2, init=[[0, 0], [9, 9]]), SelfOrganizingMap((1, 2))
    assert_allclose(fuzzy.fit(padded).predict_proba(blank), [[0.25, 0.75]])
    assert np.isnan(som.fit(padded).transform(blank)).all()
    assert sorted(som.hits_.ravel()) == [10, 30]
    for model in fuzzy, som:
        assert model.labels_[-1] == model.labels_[-2] == model.predict(blank)[0]
        assert model.cluster_scores(padded) == pytest.approx(model.cluster_scores(X))
        with pytest.raises(ValueError, match="no row with"):
            model.score(blank)
