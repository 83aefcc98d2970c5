import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.contract import blobs
from untaught import KMeans

X = blobs(3000)


def stream(model, table, n_batches):
    for batch in np.array_split(table, n_batches):
        model.partial_fit(batch)
    return model


@pytest.mark.parametrize("n_batches", [1, 10, 1500])
def test_centres_are_running_means(n_batches):
    model = stream(KMeans(3, init=X[:3], refine=False), X, n_batches)
    groups = X.reshape(-1, 3, 4)
    assert_allclose(model.cluster_centers_, groups.mean(axis=0), atol=1e-12)
    assert_allclose(model.cluster_inertia_, 1000 * groups.var(axis=0).sum(axis=1))
    assert model.cluster_sizes_.tolist() == [1000] * 3


ONE_PASS = pytest.mark.xfail(reason="one pass ends 9% above the full fit's inertia", strict=True)


@pytest.mark.parametrize("metric", ["euclidean", pytest.param("cosine", marks=ONE_PASS)])
def test_a_sorted_stream_ends_as_well_as_a_full_fit(metric, dtype):
    table = X[np.argsort(np.arange(len(X)) % 3, kind="stable")].astype(dtype)
    model = stream(KMeans(3, metric=metric, random_state=0), table, 30)
    assert model.score(table) > 1.02 * KMeans(3, metric=metric, random_state=0).fit(table).score(
        table
    )
    assert model.cluster_centers_.dtype == dtype
    assert_array_equal(model.labels_, model.predict(table[-100:]))


def test_weights_count_as_copies(rng):
    weights = rng.integers(3, size=len(X))
    weighted = KMeans(3, init=X[:3]).partial_fit(X, sample_weight=weights)
    copied = KMeans(3, init=X[:3]).partial_fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.cluster_centers_, copied.cluster_centers_)


def test_a_batch_that_does_not_match_is_refused():
    model = KMeans(3, random_state=0).partial_fit(X)
    with pytest.raises(ValueError, match="features"):
        model.partial_fit(X[:, :2])
    with pytest.raises(ValueError, match="n_clusters"):
        model.set_params(n_clusters=4).partial_fit(X)
