"""Sparse tables give the answers of dense ones, by every route."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from bench.baseline import decompose as twin
from tests.contract import threads
from untaught import PCA
from untaught._runtime.scratch import in_lines
from untaught._tables.rows import Block
from untaught.decompose._sparse import multiply
from untaught.decompose.reducer import Reducer

ACCURACY = {np.float32: 2e-4, np.float64: 1e-7}


def documents(rng, shape, n_terms=8):
    """Counts of terms with Zipf's frequencies. Some rows and columns are empty."""
    rows = np.repeat(np.arange(3, shape[0]), n_terms)
    columns = (shape[1] - 3) * rng.random(len(rows)) ** 2
    return sparse.csr_array((rng.random(len(rows)) + 0.5, (rows, columns.astype(int))), shape)


def assert_same(found, expected, X, tolerance):
    assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=tolerance)
    assert_allclose(
        found.explained_variance_ratio_, expected.explained_variance_ratio_, rtol=tolerance
    )
    assert found.rank_ == expected.rank_
    codes = expected.transform(X.toarray())[:, :2]
    assert_allclose(found.transform(X)[:, :2], codes, atol=300 * tolerance * np.abs(codes).max())


@pytest.fixture
def never_dense(monkeypatch):
    monkeypatch.delattr(Block, "dense")


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("stored", [np.float32, np.float64])
def test_the_product_equals_its_twin_at_every_width(rng, dtype, stored, index_type):
    X = documents(rng, (70, 40)).astype(stored)
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    for width in range(1, 150):
        matrix, start = rng.random((40, width), dtype), rng.random(width, dtype)
        found = multiply(X, *(in_lines(part, matrix.dtype) for part in (matrix, start)))
        expected = twin.sparse_product(X, matrix, start)
        assert_allclose(
            found[:, :width],
            expected,
            rtol=50 * np.finfo(expected.dtype if dtype == stored else dtype).eps,
        )


@pytest.mark.usefixtures("never_dense")
@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}, {"center": False}])
@pytest.mark.parametrize(
    ("shape", "wanted"),
    [((900, 600), 5), ((550, 900), 12), ((900, 600), 0.1), ((900, 300), 40), ((60, 900), 0.5)],
)
def test_each_route_equals_the_dense_fit(rng, dtype, shape, wanted, options):
    X = documents(rng, shape).astype(dtype)
    expected = PCA(wanted, **options).fit(X.toarray().astype(np.float64))
    assert_same(PCA(wanted, **options).fit(X), expected, X, ACCURACY[dtype])


@pytest.mark.usefixtures("never_dense")
@pytest.mark.parametrize("shape", [(900, 600), (550, 900), (900, 300)])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 2e4), (np.float64, 1.7e12)])
def test_columns_with_large_offsets_keep_their_digits(rng, dtype, offset, shape):
    X = documents(rng, shape).toarray()
    X[:, 5], X[:, 9] = offset + rng.integers(-2, 3, len(X)), offset / 3
    X = sparse.csr_array(X.astype(dtype))
    assert_same(PCA(5).fit(X), PCA(5).fit(X.toarray().astype(np.float64)), X, ACCURACY[dtype])


@pytest.mark.parametrize("shape", [(900, 600), (550, 900)])
def test_one_enormous_column_hides_no_other(rng, dtype, shape):
    X = documents(rng, shape).toarray()
    X[:, 5] = 1e8 * rng.random(len(X))
    X = sparse.csr_array(X.astype(dtype))
    assert_same(PCA(5).fit(X), PCA(5).fit(X.toarray().astype(np.float64)), X, ACCURACY[dtype])


def test_every_copy_of_a_repeated_variance_is_found(dtype):
    levels = np.repeat(np.arange(640), np.where(np.arange(640) < 30, 20, 2))
    X = sparse.eye_array(640, format="csr", dtype=dtype)[levels]
    expected = PCA(35).fit(X.toarray().astype(np.float64)).explained_variance_
    assert_allclose(PCA(35).fit(X).explained_variance_, expected, rtol=ACCURACY[dtype])


@pytest.mark.parametrize("n_samples", [560, 1400])
def test_more_components_than_the_rank(rng, dtype, n_samples):
    X = sparse.csr_array(np.tile(np.repeat(np.eye(4, dtype=dtype), 150, 1), (n_samples // 4, 1)))
    pca = PCA(6).fit(X)
    assert pca.rank_ == 3
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(6), atol=1e-5)
    assert PCA(2).fit(sparse.csr_array((n_samples, 600), dtype=dtype)).rank_ == 0


def test_it_equals_arpack_on_dask_and_on_any_threads(rng):
    X, results = documents(rng, (6000, 700), 30), []
    for count in 1, 3:
        with threads(count):
            results.append(PCA(4).fit(X))
    assert_array_equal(results[0].components_, results[1].components_)
    assert_allclose(results[0].explained_variance_, twin.sparse_pca(X, 4)[0])
    blocks = da.from_array(X.toarray(), ((1, 5000, 0, 999), -1)).map_blocks(sparse.csr_array)
    assert_same(PCA(4).fit(blocks), results[0], X, 1e-7)


@pytest.mark.parametrize("options", [{}, {"whiten": True, "center": False}, {"scale": True}])
def test_errors_and_likelihoods_are_those_of_the_dense_rows(rng, dtype, options, monkeypatch):
    X = documents(rng, (200, 90)).astype(dtype)
    pca = PCA(4, **options).fit(X)
    if "scale" not in options:
        monkeypatch.setattr(Reducer, "_of_sparse", None)
    for method in pca.reconstruction_error, pca.score_samples:
        expected = method(X.toarray())
        assert_allclose(method(X), expected, atol=ACCURACY[dtype] * np.abs(expected).max())
