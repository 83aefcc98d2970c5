"""Sparse rows, gaps and narrow numbers in k-means."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from bench.baseline import kmeans as twin
from tests.contract import blobs
from untaught import KMeans, backend
from untaught._runtime import tuning
from untaught.cluster.kmeans import _solver, nearest

INITS = ["k-means++", "random", "random-partition", "hierarchical"]
METRICS = ["euclidean", "cosine"]


def with_gaps(X, share, seed=0):
    missing = np.random.default_rng(seed).random(X.shape) < share
    missing[:, 0] &= ~missing[:, 1:].all(axis=1)
    return np.where(missing, np.nan, X)


@pytest.fixture
def documents(rng, monkeypatch):
    """Counts of terms in six topics, which stay sparse however few they are."""
    monkeypatch.setattr(tuning, "DENSE_BYTES", 0)
    rates = rng.gamma(0.05, 4, (6, 300))
    return rng.poisson(rates[np.arange(600) % 6]) * rng.uniform(0.9, 1.1, (600, 300))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("init", "dtype"), [*((init, "f8") for init in [*INITS, "given"]), ("given", "f4")]
)
def test_sparse_rows_follow_the_dense_ones(documents, dtype, metric, init, rng):
    X, weights = documents.astype(dtype), rng.integers(4, size=len(documents))
    start = np.vstack([X[:7], X[:1]]) if init == "given" else init  # the last cluster starts empty
    model = KMeans(8, init=start, metric=metric, n_init=2, refine=False, random_state=0)
    expected = clone(model).fit(X, sample_weight=weights)
    table, close = sparse.csr_array(X), {"rtol": 1e4 * np.finfo(dtype).eps, "atol": 1e-5}
    model.fit(table, sample_weight=weights)
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.predict(table), model.labels_)
    assert model.n_iter_ == expected.n_iter_
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, **close)
    assert_allclose(model.cluster_inertia_, expected.cluster_inertia_, **close)
    assert_allclose(model.transform(table), expected.transform(X), rtol=1e-3, atol=1e-3)
    assert_allclose(model.score(table), expected.score(X), **close)


@pytest.mark.parametrize("metric", METRICS)
def test_the_default_finds_the_topics_of_sparse_rows(documents, metric):
    model = KMeans(6, init="random", metric=metric, random_state=0).fit(sparse.csr_array(documents))
    assert adjusted_rand_score(model.labels_, np.arange(600) % 6) == 1


@pytest.mark.parametrize(("n_clusters", "size"), [(6, 100), (60, 10)])
def test_sparse_batches_follow_the_dense_ones(documents, n_clusters, size):
    models = [KMeans(n_clusters, init=documents[:n_clusters], refine=False) for _ in range(2)]
    for batch in np.split(documents, len(documents) // size):
        dense, found = models[0].partial_fit(batch), models[1].partial_fit(sparse.csr_array(batch))
        assert_array_equal(found.labels_, dense.labels_)
    assert_allclose(found.cluster_centers_, dense.cluster_centers_, atol=1e-12)


def test_a_sorted_stream_of_sparse_rows_is_regrouped(documents):
    model, table = KMeans(6, random_state=0), sparse.csr_array(documents)
    for topic in range(6):
        model.partial_fit(table[topic::6])
    assert adjusted_rand_score(model.predict(table), np.arange(600) % 6) > 0.95


def test_the_backend_takes_sparse_rows(documents):
    table = sparse.coo_matrix(documents)
    labels, squares = backend.assign(documents, documents[:9])
    assert_allclose(backend.assign(table, documents[:9]), (labels, squares), atol=1e-9)
    expected = backend.update_centers(documents, labels, 10)
    for found, wanted in zip(backend.update_centers(table, labels, 10), expected, strict=True):
        assert_allclose(found, wanted, atol=1e-12)


@pytest.mark.parametrize(("n", "d", "k", "share"), [(20_000, 5, 7, 0.03), (900, 37, 30, 0.5)])
def test_gaps_follow_the_twin(isa, dtype, rng, n, d, k, share):
    complete, weights = (blobs(n, d, 5) + 300).astype(dtype), rng.random(n) + 0.1
    X, centers = with_gaps(complete, share), complete[:k] + rng.normal(0, 0.1, (k, d)).astype(dtype)
    model = KMeans(k, init=centers, max_iter=6, tol=0).fit(X, sample_weight=weights)
    for _ in range(6):
        labels = twin.distances_over_known(X, centers).argmin(axis=1)
        centers = twin.means_of_known(X, labels, centers, weights).astype(dtype)
    distances = twin.distances_over_known(X, centers)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_array_equal(model.predict(X), model.labels_)
    assert_allclose(model.cluster_centers_, centers, rtol=8 * np.finfo(dtype).eps)
    assert_allclose(model.transform(X), distances, rtol=1e-5, atol=1e-5)
    assert_allclose(model.inertia_, weights @ distances.min(axis=1) ** 2, rtol=1e-5)
    assert_allclose(model.score(X, sample_weight=weights), -model.inertia_)
    assert_allclose(model.impute(X), np.where(np.isnan(X), centers[model.labels_], X), rtol=1e-6)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("init", INITS)
def test_groups_are_found_through_gaps(metric, init, rng):
    truth = np.arange(18_000) % 5
    X = 8 * np.eye(5).repeat(4, axis=1)[truth] + rng.standard_normal((18_000, 20))
    gappy = with_gaps(X, 0.2)
    model = KMeans(5, init=init, metric=metric, random_state=0).fit(gappy)
    assert adjusted_rand_score(model.labels_, truth) > 0.99
    assert np.sqrt(np.mean((model.impute(gappy) - X)[np.isnan(gappy)] ** 2)) < 1.15


def test_a_column_that_a_cluster_never_has_keeps_a_sensible_value():
    X = np.array([[0, np.nan], [1, np.nan], [50, 1000], [51, 1002]])
    assert_allclose(KMeans(2, random_state=0).fit(X).impute(X)[:2, 1], 1001)


def test_a_remote_centre_wins_where_a_gap_hides_its_remoteness(rng):
    X, model = rng.standard_normal((200, 3)), KMeans(5)
    model.cluster_centers_ = centers = np.vstack([X[:4] + 9, [1e25, 0, 0]])
    X[::3, 0] = np.nan
    assert_array_equal(model.predict(X), twin.distances_over_known(X, centers).argmin(axis=1))


def test_a_row_with_no_values_joins_the_largest_cluster(iris):
    model, blank = KMeans(3, random_state=0).fit(iris), np.full((1, 4), np.nan)
    assert model.predict(blank) == model.cluster_sizes_.argmax()
    assert np.isnan(model.transform(blank)).all()
    assert model.score(blank) == 0
    assert_allclose(model.impute(blank), [iris.mean(axis=0)])


@pytest.mark.parametrize("size", [5, 3000])
def test_batches_with_gaps_give_the_means_of_the_known_cells(size):
    complete = blobs(3000, 12) + 50 * (np.arange(3000) % 3)[:, None]
    X, model = with_gaps(complete, 0.2), KMeans(3, init=complete[:3], refine=False)
    for batch in np.split(X, len(X) // size):
        model.partial_fit(batch)
    means = np.nanmean(X.reshape(-1, 3, 12), axis=0)
    standard_error = 800**-0.5  # small batches weigh the known cells a little unequally
    assert_allclose(model.cluster_centers_, means, atol=standard_error if size < len(X) else 1e-12)
    assert model.n_missing_ == np.isnan(X).sum()


@pytest.mark.parametrize("route", ["exact", "floats", "boxes", "bytes"])
@pytest.mark.parametrize("kind", [np.uint8, np.int8, np.float16])
def test_narrow_numbers_give_the_bits_of_floats(isa, kind, route, rng, monkeypatch):
    for module in _solver, nearest:
        monkeypatch.setattr(module, "choose_route", lambda *shape: route)
    for n_features in 1, 3, 7, 16, 21, 70:
        X = rng.standard_normal((300, n_features)) * 10 ** rng.uniform(-6, 3, n_features)
        X = X.astype(kind) if kind == np.float16 else rng.integers(256, size=X.shape).astype(kind)
        wide = X.astype(np.float32 if kind == np.float16 else float)
        found, expected = (KMeans(9, init=wide[:9], tol=0).fit(table) for table in (X, wide))
        assert_array_equal(found.cluster_centers_, expected.cluster_centers_, strict=True)
        assert_array_equal(found.predict(X), expected.labels_)
        assert_array_equal(
            backend.assign(X, wide[:9])[1], backend.assign(wide, wide[:9])[1], strict=True
        )


@pytest.mark.parametrize("kind", [np.uint8, np.float16])
def test_narrow_numbers_are_not_copied_wide(kind, rng):
    X = rng.integers(100, size=(120_000, 64), dtype=np.uint8).astype(kind, copy=False)
    tracemalloc.start()
    KMeans(3, max_iter=2, tol=0, random_state=0).fit(X).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.size
