import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from bench.baseline import kmeans as twin
from tests.contract import threads
from untaught import backend
from untaught._tables.rows import Block
from untaught.cluster.kmeans import nearest
from untaught.cluster.kmeans.distances import distances_to
from untaught.cluster.kmeans.passes import sums_about

RTOL = {np.float32: 2e-6, np.float64: 1e-13}


def force_route(monkeypatch, route):
    monkeypatch.setattr(nearest, "choose_route", lambda *shape: route)


@pytest.fixture(params=["exact", "floats", "boxes", "bytes", "7-bit"])
def route(request, monkeypatch):
    force_route(monkeypatch, request.param)
    return request.param


def assert_assigns_exactly(X, centers):
    squares = cdist(X.astype(float), centers.astype(float), "sqeuclidean")
    labels, found = backend.assign(X, centers)
    assert_array_equal(labels, squares.argmin(axis=1))
    assert_allclose(found, squares.min(axis=1), rtol=RTOL[X.dtype.type])
    assert found.dtype == X.dtype


def test_assign_agrees_with_its_twin_at_every_remainder(isa, dtype, route, rng):
    sizes = [(n, 5, 7) for n in range(1, 70)] + [(70, d, 5) for d in [*range(1, 70), 129, 300]]
    for n, d, k in sizes + [(70, 9, k) for k in range(1, 70)] + [(20_011, 18, 33)]:
        X, centers = rng.standard_normal((n, d)).astype(dtype), rng.standard_normal((k, d))
        labels, squares = twin.assign(X.astype(float), centers)
        found = backend.assign(X, centers)
        assert_array_equal(found[0], labels)
        assert_allclose(found[1], squares, rtol=RTOL[dtype])


def test_a_table_stored_by_columns_gives_the_same_bits(isa, dtype, route, rng):
    sizes = [(n, 17) for n in range(1, 36)] + [(70, d) for d in range(1, 36)]
    for n, d in [*sizes, (50_001, 3), (9001, 70), (300, 1100)]:
        X, centers = rng.standard_normal((n, d)).astype(dtype), rng.standard_normal((7, d))
        labels, squares = backend.assign(X, centers)
        columns = np.asfortranarray(X)
        assert_array_equal(backend.assign(columns, centers), (labels, squares))
        if route == "exact":
            means = backend.update_centers(X, labels, 7)[0]
            assert_array_equal(backend.update_centers(columns, labels, 7)[0], means)
            assert_array_equal(*(distances_to(table, means) for table in (X, columns)))


def test_cluster_sums_agree_with_their_twins(isa, dtype, route, rng):
    X, weights = rng.standard_normal((9001, 5)).astype(dtype), rng.random(9001)
    centers = X[:30].astype(float)
    labels, squares = twin.assign(X.astype(float), centers)
    means, totals = twin.update_centers(X.astype(float), labels, 30, weights)
    hits, offsets, spreads, _ = sums_about(Block(X, weights), centers)
    assert_allclose(hits, totals)
    assert_allclose(centers + offsets / hits[:, None], means)
    assert_allclose(spreads.sum(axis=1), np.bincount(labels, weights * squares))


@pytest.mark.parametrize("level", [1e2, 1e4, 1e6])
def test_groups_far_apart_with_fine_structure(isa, dtype, route, rng, level):
    X = (rng.standard_normal((3000, 3)) + level * rng.integers(-1, 2, (3000, 1))).astype(dtype)
    assert_assigns_exactly(X, X[:50] + rng.standard_normal((50, 3)))


@pytest.mark.parametrize("far", [1, 1e4, 1e25])
def test_many_centres_of_which_a_few_are_distant(isa, dtype, route, rng, far):
    centers = rng.standard_normal((700, 9))
    centers[[5, 690]] *= far
    X = np.vstack([rng.standard_normal((150, 9)), centers[600:]]).astype(dtype)
    assert_assigns_exactly(X, np.vstack([centers, centers[:100]]).astype(dtype))


def test_the_lowest_index_wins_a_tie(isa, dtype, route, rng):
    X = rng.integers(3, size=(500, 6)).astype(dtype)
    assert_assigns_exactly(X, np.concatenate([X[:20], X[:20]]))


@pytest.mark.parametrize("n_features", [1, 3, 40, 200])
def test_rows_a_hair_from_a_boundary(isa, dtype, route, rng, n_features):
    centers = (rng.standard_normal((12, n_features)) + 50).astype(dtype)
    a, b = centers[rng.integers(12, size=(2, 2000))].astype(float)
    hair = rng.choice([-1, 1], (2000, 1)) * 10 ** rng.uniform(-11, -2, (2000, 1))
    X = (a + (0.5 + hair) * (b - a)).astype(dtype)
    labels = backend.assign(X, centers)[0]
    squares = cdist(X.astype(float), centers.astype(float), "sqeuclidean")
    assert_allclose(squares[np.arange(2000), labels], squares.min(axis=1), rtol=1e-14)


@pytest.mark.parametrize("far", [1e4, 1e9, 1e17, 1e25, 1e60])
def test_distant_rows_and_centres_spoil_nothing(isa, route, rng, far):
    X = rng.standard_normal((300, 20))
    X[[77, 201]] *= far
    assert_assigns_exactly(X, X[[*range(10, 50), 77]])


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 2.0**-100), ("f4", 2.0**100), ("f8", 2.0**-900), ("f8", 2.0**750)]
)
def test_labels_hold_where_squares_leave_the_range(isa, route, rng, dtype, scale):
    X = rng.standard_normal((100, 5)).astype(dtype)
    expected = twin.assign(X.astype(float), X[:9].astype(float))[0]
    assert_array_equal(nearest.nearest_centers(X * scale, X[:9] * scale), expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_row_is_located(isa, dtype, route, rng, bad):
    for row in (0, 61, 99):
        X = rng.standard_normal((100, 5)).astype(dtype)
        X[row, 3] = bad
        with pytest.raises(ValueError, match=f"row {row}, column 3"):
            backend.assign(X, np.eye(5))
        with pytest.raises(ValueError, match=f"row {row}, column 3"):
            backend.update_centers(X, np.arange(100) % 3, 3)
        with pytest.raises(ValueError, match=f"row {row}, column 3"):
            distances_to(X, np.eye(5, dtype=dtype))


def test_distances_that_overflow_are_refused():
    with pytest.raises(ValueError, match="overflow float32"):
        backend.assign(np.float32([[3e30]]), [[0.0]])


@given(st.integers(0, 2**32), st.integers(1, 150), st.integers(1, 150), st.integers(1, 90))
def test_assign_is_exact_on_columns_of_any_scale(seed, n, d, k):
    rng = np.random.default_rng(seed)
    points = rng.standard_t(2, (n + k, d)) * 10 ** rng.uniform(-3, 3, d) + 10 ** rng.uniform(
        0, 5, d
    )
    assert_assigns_exactly(points[:n], points[n:])


@pytest.mark.parametrize("weighted", [False, True])
def test_update_centers_agrees_with_its_twin(isa, dtype, rng, weighted):
    for n, d, k in [(50, d, 4) for d in range(1, 36)] + [
        (1, 2, 3),
        (60_001, 7, 5),
        (3000, 300, 400),
    ]:
        X, labels = rng.standard_normal((n, d)).astype(dtype), rng.integers(k, size=n)
        weights = rng.integers(3, size=n) + (np.arange(n) == 0) if weighted else None
        centers, totals = backend.update_centers(X, labels, k + 1, weights)
        expected = twin.update_centers(X.astype(float), labels, k + 1, weights)
        assert_allclose(centers, expected[0], rtol=RTOL[dtype], atol=1e-14)
        assert_array_equal(totals, expected[1])
        assert centers.dtype == dtype


@pytest.mark.parametrize("shape", [(100_000, 7, 5), (6000, 300, 400)])
def test_update_centers_gives_the_same_bits_on_any_number_of_threads(rng, shape):
    X, labels = rng.standard_normal(shape[:2]), rng.integers(shape[2], size=shape[0])
    with threads(1):
        expected = backend.update_centers(X, labels, shape[2])[0]
    with threads(3):
        assert_array_equal(backend.update_centers(X, labels, shape[2])[0], expected)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [([0, 2], "row 1 has 2"), ([-1, 0], "row 0 has -1"), ([0], "shape"), ([0.5, 1], "integers")],
)
def test_bad_labels_are_refused(labels, cause):
    with pytest.raises((TypeError, ValueError), match=f"labels.*{cause}"):
        backend.update_centers([[1], [2]], labels, 2)


def test_centres_of_another_width_are_refused():
    with pytest.raises(ValueError, match="2 columns, but centers has 3"):
        backend.assign(np.eye(2), np.eye(3))


def test_distances_agree_with_their_twin_at_every_remainder(isa, dtype, rng):
    sizes = [(n, 3, 5) for n in range(1, 70)] + [(9, d, 2) for d in range(1, 36)]
    for n, d, k in sizes + [(20, 4, k) for k in range(1, 70)] + [(20_011, 18, 133)]:
        X, centers = (rng.standard_normal((size, d)).astype(dtype) for size in (n, k))
        found = distances_to(X, centers)
        assert_allclose(found, twin.distances(X.astype(float), centers.astype(float)), atol=1e-5)
        assert_allclose(found, cdist(X, centers), rtol=RTOL[dtype])


def test_distances_to_rows_far_beyond_the_centres():
    assert distances_to(np.float32([[2**100]]), np.float32([[1]])) == 2**100


def test_the_backend_imports_nothing_heavy():
    script = (
        "import sys; from untaught import backend; backend.assign([[1]], [[2]]);"
        "print({'sklearn', 'scipy', 'pandas', 'joblib', 'tqdm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
