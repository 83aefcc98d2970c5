"""The solver for sparse rows in memory takes the steps of the dense one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from tests.contract import threads
from untaught._runtime import tuning
from untaught._tables.rows import Block
from untaught.cluster.kmeans._solver import Settings, open_solver
from untaught.cluster.kmeans._sparse_lloyd import SparseLloyd

PLAIN = Settings(False, False, False, False, 100, 1e-4, 0, lambda n_done: None)


def documents(rng, n_terms=700):
    X = np.zeros((400, n_terms))
    X[np.arange(400)[:, None], rng.integers(n_terms, size=(400, 8))] = rng.random((400, 8))
    X[:, :6] += rng.random((400, 6)) * (rng.random((400, 6)) < 0.7) + np.eye(6)[0] / 100
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def compare(X, start, settings, weights=None, tolerance=1e-12):
    """Returns the results, and whether the general solver was needed."""
    dense, opened = open_solver(Block(X, weights), start, settings), []
    sparse = SparseLloyd(Block(csr_array(X), weights), settings, lambda: opened.append(1) or dense)
    n_iter = sparse.run(start)[1]
    found = sparse.results()
    assert n_iter == dense.run(start)[1]
    for part, expected in zip(found, dense.results(), strict=True):
        assert_allclose(part, expected, rtol=tolerance, atol=tolerance)
    return found, bool(opened)


@pytest.mark.parametrize("spherical", [False, True])
@pytest.mark.parametrize("over_relaxed", [False, True])
@pytest.mark.parametrize("stop", [{"tol": 0}, {"tol": 3}, {"max_iter": 4}, {"max_iter": 0}])
def test_follows_the_dense_solver(isa, dtype, rng, spherical, over_relaxed, stop):
    rounds = dtype == np.float32
    settings = PLAIN._replace(spherical=spherical, over_relaxed=over_relaxed, rounds=rounds, **stop)
    for n_clusters, n_terms, weights in (3, 700, None), (11, 1500, rng.uniform(0.5, 2, 400)):
        X = documents(rng, n_terms).astype(dtype)
        start = X[:n_clusters].astype(float)
        assert not compare(X, start, settings, weights, 1e-5 if rounds else 1e-12)[1]


def test_a_column_that_a_cluster_lacks_is_exactly_zero_on_any_threads(rng, monkeypatch):
    monkeypatch.setattr(tuning, "WORK_PER_THREAD", 100)
    X, answers = documents(rng), []
    for count in (1, 3):
        with threads(count):
            (centers, labels, *_), _ = compare(X, X[:9], PLAIN)
        assert_array_equal(centers != 0, [X[labels == c].any(axis=0) for c in range(9)])
        answers.append(centers)
    assert_array_equal(*answers)


def test_a_start_may_use_columns_that_no_row_has(rng):
    X = documents(rng, 5000)
    assert not compare(X, X[:4] + 0.003 * rng.random((4, 5000)), PLAIN)[1]


def test_empty_clusters_and_offsets_are_left_to_the_general_solver(rng):
    X = documents(rng)
    assert compare(X, X[[0, 1, 1]], PLAIN)[1]
    X[:, 3] += 1e9
    assert compare(X, X[:3], PLAIN)[1]


def test_a_run_stops_once_a_step_gains_little(rng):
    X, outcomes = documents(rng), []
    for least_gain in (0, 1e-3):
        solver = SparseLloyd(Block(csr_array(X)), PLAIN._replace(least_gain=least_gain), list)
        outcomes.append((solver.run(X[:5])[1], solver.results()[3].sum()))
    (n_all, least), (n_iter, inertia) = outcomes
    assert n_iter < n_all and least < inertia < 1.02 * least
