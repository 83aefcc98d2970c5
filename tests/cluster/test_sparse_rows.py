"""The sparse kernels give the answers of the dense table."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from bench.baseline import sparse_kmeans as twin
from tests.contract import threads
from untaught._runtime import tuning
from untaught.cluster.kmeans import sparse_rows


def table(rng, n_samples, n_features, dtype=np.float64, density=0.2):
    X = rng.standard_normal((n_samples, n_features)).astype(dtype)
    X[rng.random(X.shape) > density] = 0
    X[1] = 0
    return X


def sparse(X, index=np.int32):
    values = csr_array(X)
    values.indices, values.indptr = values.indices.astype(index), values.indptr.astype(index)
    return values


def dense_sums(X, weights, centers, labels):
    members = (labels == np.arange(len(centers))[:, None]) * weights
    gaps = X - centers[labels]
    return members.sum(axis=1), members @ gaps, members @ gaps**2


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_agrees_with_its_twin_for_any_number_of_centres(isa, dtype, rng, index):
    for n_clusters in [*range(1, 35), 47, 48, 49, 64, 65, 81, 113, 128, 129, 200]:
        X = table(rng, 40, 1100 if n_clusters % 16 == 1 else n_clusters % 19 + 1, dtype)
        values, centers = sparse(X, index), rng.standard_normal((n_clusters, X.shape[1]))
        expected, squares = twin.squared_distances(sparse(X.astype(float)), centers), np.empty(40)
        labels = sparse_rows.nearest_centers(values, centers, squares)
        assert_array_equal(labels, expected.argmin(axis=1))
        assert_array_equal(sparse_rows.nearest_centers(values, centers), labels)
        assert_allclose(squares, expected.min(axis=1), atol=1e-11)
        distances = sparse_rows.distances_to(values, centers)
        assert distances.dtype == dtype
        assert_allclose(distances, cdist(X, centers), rtol=20 * np.finfo(dtype).eps)

        weights = rng.random(40)
        means, totals = sparse_rows.update_centers(values, labels, n_clusters, weights)
        expected = twin.update_centers(values, labels, n_clusters, weights)
        assert_allclose(np.column_stack([means, totals]), np.column_stack(expected), atol=1e-13)
        found = sparse_rows.cluster_sums(values, weights, centers)
        for sums, wanted in zip(found, dense_sums(X, weights, centers, labels), strict=True):
            assert_allclose(sums, wanted, atol=1e-12)


@pytest.mark.parametrize("share", [1, 0.95, 0.1])
@pytest.mark.parametrize(("scale", "offset"), [(1, 1.7e9), (1e-150, 0), (1e100, 0), (1e-12, 1e-3)])
def test_units_and_a_columns_offset_cost_no_digits(isa, rng, share, scale, offset):
    X = table(rng, 300, 30) * scale
    X[:, [3, 20]] += offset * (rng.random((300, 1)) < share)
    values, centers = sparse(X), X[:20] + 0.1 * scale * rng.standard_normal((20, 30))
    expected, squares = cdist(X, centers), np.empty(300)
    labels = sparse_rows.nearest_centers(values, centers, squares)
    assert_array_equal(labels, expected.argmin(axis=1))
    assert_allclose(np.sqrt(squares), expected.min(axis=1), rtol=1e-10)
    assert_allclose(sparse_rows.distances_to(values, centers), expected, rtol=1e-10)
    found = sparse_rows.cluster_sums(values, None, centers)[2]
    assert_allclose(found, dense_sums(X, 1, centers, labels)[2], rtol=1e-10)


def test_the_lowest_centre_wins_a_tie_and_a_row_is_exactly_on_its_copy(isa, dtype, rng):
    counts = rng.poisson(0.1, (500, 40)).astype(dtype)
    labels = sparse_rows.nearest_centers(sparse(counts), counts[:37])
    assert_array_equal(labels, cdist(counts, counts[:37], "sqeuclidean").argmin(axis=1))
    X = table(rng, 50, 2000, dtype)
    assert_array_equal(sparse_rows.distances_to(sparse(X), X).diagonal(), 0)


def test_near_ties_are_decided_in_float64(isa, rng):
    X = table(rng, 200, 50)
    centers = X.mean(axis=0) + 1e-9 * rng.standard_normal((20, 50))
    assert_array_equal(sparse_rows.nearest_centers(sparse(X), centers), cdist(X, centers).argmin(1))


def test_a_huge_value_is_followed_or_refused(isa):
    centers = np.array([[0, 0], [10, 0], [0, 1e30]])
    values = sparse(np.array([[1, 0], [9, 0], [0, 9e29]]))
    assert sparse_rows.nearest_centers(values, centers).tolist() == [0, 1, 2]
    for function in sparse_rows.nearest_centers, sparse_rows.distances_to:
        with pytest.raises(ValueError, match="overflow"):
            function(values * 1e200, centers)


def test_a_table_without_entries(rng):
    values, centers = csr_array((3, 4)), np.eye(4)[:2] * [[2], [1]]
    assert sparse_rows.cluster_sums(values, None, centers)[0].tolist() == [0, 3]
    assert sparse_rows.directions(values).nnz == 0
    assert_array_equal(sparse_rows.greedy_seeder(values, None, 2)(rng), np.zeros((2, 4)))


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_directions_leave_empty_rows_empty(isa, dtype, rng, scale):
    X = table(rng, 30, 20, dtype)
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    units = sparse_rows.directions(sparse(X * dtype(scale)))
    assert units.dtype == dtype
    assert_allclose(units.toarray(), X / np.where(lengths, lengths, 1), atol=1e-6)


def test_running_sums_keep_up_on_any_number_of_threads(isa, rng, monkeypatch):
    monkeypatch.setattr(tuning, "WORK_PER_THREAD", 100)
    monkeypatch.setattr(tuning, "WORK_PER_BLOCK", 100)
    X, weights = table(rng, 700, 600, density=0.03), rng.random(700)
    X[:, 7] += 1e6
    values, answers = sparse(X), []
    for count in (1, 3):
        steps, centers = sparse_rows.BlockSteps(values, 9), X[:9].copy()
        for step in range(6):
            with threads(count):
                labels, totals, offsets, squares = steps.step(
                    values, weights, centers, 2, step == 4
                )
            expected = dense_sums(X, weights, centers, labels)
            assert_allclose(totals, expected[0])
            assert_allclose(offsets, 2 * expected[1], atol=1e-6)
            assert (squares is not None) == (step in (0, 4))
            centers = centers + offsets / (2 * totals[:, None])
        answers.append(centers)
    assert_array_equal(*answers)


def test_seeds_find_every_group_and_follow_the_weights(rng):
    groups = np.arange(600) % 12
    X = 30 * np.eye(500)[40 * groups] + table(rng, 600, 500, density=0.01)
    assert len(set(sparse_rows.greedy_seeder(sparse(X), None, 12)(rng).argmax(axis=1))) == 12
    seeds = sparse_rows.greedy_seeder(sparse(X), np.where(groups < 2, 1, 1e-12), 5)(rng)
    assert set(seeds.argmax(axis=1)) == {0, 40}


def test_memory_follows_the_entries(rng):
    columns = np.sort(rng.integers(2000, size=(5000, 5)) + 2000 * np.arange(5)).ravel()
    values = csr_array((rng.random(25_000), columns, 5 * np.arange(5001)), (5000, 10_000))
    tracemalloc.start()
    centers = sparse_rows.greedy_seeder(values, None, 4)(rng)
    sparse_rows.cluster_sums(values, None, centers)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6  # a hundredth of the dense table
