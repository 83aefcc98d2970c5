import signal
import threading
import tracemalloc
from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn import decomposition
from sklearn.model_selection import GridSearchCV

from tests.contract import TableContract, blobs
from untaught import PCA, sklearn
from untaught._runtime import tuning
from untaught.decompose import _lanczos, _routes, _solvers

ACCURACY = {np.float32: 2e-4, np.float64: 1e-7}  # of every variance, however small


class TestPCA(TableContract):
    model = PCA(2)
    exact_across_threads = False

    def long_fit(self):
        return PCA(), (np.zeros((500_000, 2000), np.float32),)  # unwritten pages take no memory

    def in_unit_scale(self, answer, scale):
        return answer / scale


class TestScaledWhitenedPCA(TableContract):
    model = PCA(scale=True, whiten=True)
    exact_across_threads = False
    test_ctrl_c_stops_a_fit_and_leaves_the_model_as_it_was = None


def by_svd(X, scale=False):
    Z = X.astype(np.float64) - X[0]
    Z -= Z.mean(axis=0)
    _, values, vectors = np.linalg.svd(Z / Z.std(axis=0, ddof=1) if scale else Z, False)
    return values**2 / (len(X) - 1), vectors


def exact_variances(X):
    """Eigenvalues of the covariance by Cholesky's LR iteration, in 120 digits."""
    with localcontext(prec=120):
        Z = np.vectorize(Decimal)(X.astype(np.float64)[:, np.argsort(-X.std(axis=0))])
        Z -= Z.sum(axis=0) / len(Z)
        C = Z.T @ Z / (len(Z) - 1)
        for _ in range(30):
            R = np.zeros_like(C)
            for j in range(len(C)):
                R[j, j:] = C[j, j:] / C[j, j].sqrt()
                C = C - np.outer(R[j], R[j])
            C = R @ R.T
        return C.diagonal().astype(float)


def with_spectrum(rng, shape, deviations):
    left = np.linalg.qr(rng.standard_normal((shape[0], len(deviations))))[0]
    right = np.linalg.qr(rng.standard_normal((shape[1], len(deviations))))[0]
    return left * deviations @ right.T * np.sqrt(shape[0])


def assert_orthonormal(vectors, tolerance=1e-8):
    assert_allclose(vectors @ vectors.T, np.eye(len(vectors)), atol=tolerance)


@pytest.mark.parametrize("scale", [False, True])
def test_equals_prcomp_on_iris(iris, iris_r, scale):
    r = iris_r["prcomp_scaled" if scale else "prcomp_unscaled"]
    pca = PCA(scale=scale).fit(iris)
    flips = np.sign(np.diag(pca.components_ @ r["rotation"]))
    assert_allclose(np.sqrt(pca.explained_variance_), r["sdev"], rtol=1e-12)
    assert_allclose(pca.explained_variance_ratio_, r["proportion"], rtol=1e-12)
    assert_allclose(pca.components_.T * flips, r["rotation"], atol=1e-12)
    assert_allclose(pca.transform(iris[:3]) * flips, r["first_3_scores"], atol=1e-12)
    assert_allclose(pca.mean_, r["center"])
    assert_allclose(pca.scale_, r["scale"] or 1)
    key = "scaled_in_original_units" if scale else "unscaled"
    error = PCA(2, scale=scale).fit(iris).reconstruction_error(iris).mean()
    assert error == pytest.approx(iris_r[f"rank2_reconstruction_mse_{key}"], rel=1e-12)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    ("shape", "count", "route"),
    [
        ((3000, 40), None, "by_columns"),
        ((3000, 300), 5, "by_columns"),
        ((60, 900), None, "by_rows"),
        ((100, 900), 3, "by_rows"),
        ((700, 500), 3, "by_lanczos"),
        ((500, 700), 3, "by_lanczos"),
    ],
)
def test_each_route_equals_the_svd(rng, dtype, monkeypatch, shape, count, route, scale):
    X = with_spectrum(rng, shape, 0.9 ** np.arange(40)) + 0.01 * rng.standard_normal(shape)
    X = (X + 5).astype(dtype)
    for other in {"by_columns", "by_rows", "by_lanczos", "by_root", "by_strips"} - {route}:
        monkeypatch.delattr(_routes.Routes, other)
    pca = PCA(count, scale=scale).fit(X)
    variances, vectors = by_svd(X, scale)
    kept = min(pca.n_components_, len(X) - 1)
    assert_allclose(pca.explained_variance_[:kept], variances[:kept], rtol=ACCURACY[dtype])
    assert_allclose(pca.explained_variance_ratio_[0], variances[0] / variances.sum(), rtol=1e-5)
    overlap = np.abs(pca.components_[:3] @ vectors[:3].T)
    assert_allclose(overlap, np.eye(3), atol=10 * ACCURACY[dtype])
    assert_orthonormal(pca.components_, ACCURACY[dtype])


@pytest.mark.parametrize("shape", [(900, 700), (700, 900)])
def test_a_flat_spectrum_is_accurate_too(rng, dtype, shape):
    X = rng.standard_normal(shape).astype(dtype)
    assert_allclose(PCA(4).fit(X).explained_variance_, by_svd(X)[0][:4], rtol=ACCURACY[dtype])


@pytest.mark.parametrize("shape", [(5000, 12), (40, 600), (600, 500)])
@pytest.mark.parametrize("count", [None, 9])
def test_small_variances_along_slanted_directions(rng, dtype, shape, count):
    orders = 5 if dtype == np.float32 else 8
    X = with_spectrum(rng, shape, np.logspace(0, -orders, 9)).astype(dtype)
    pca = PCA(count).fit(X)
    assert_allclose(pca.explained_variance_[:9], by_svd(X)[0][:9], rtol=ACCURACY[dtype])
    assert pca.rank_ == 9
    assert_orthonormal(pca.components_, ACCURACY[dtype])


@pytest.mark.parametrize("exponents", [(0, -4, 4, 2), (-12, 12, 0, 6, -6), (-15, 0, 15)])
@pytest.mark.parametrize("batches", [0, 3])
def test_small_variances_among_columns_of_very_different_scale(rng, dtype, exponents, batches):
    size = len(exponents)
    X = rng.standard_normal((200, size)) @ rng.standard_normal((size, size))
    X = np.tile(X * 10.0 ** np.array(exponents), (200, 1)).astype(dtype)
    pca = PCA(whiten=True) if batches else PCA(whiten=True).fit(X)
    for batch in np.array_split(X, batches) if batches else []:
        pca.partial_fit(batch)
    expected = exact_variances(X[:200]) * 199 * 200 / (len(X) - 1)
    assert_allclose(pca.explained_variance_, expected, rtol=ACCURACY[dtype])
    assert_allclose(np.cov(pca.transform(X).T), np.eye(size), atol=10 * ACCURACY[dtype])


def test_a_variance_that_cancels_is_checked_though_many_are_smaller(rng):
    X = rng.standard_normal((2000, 22)) * 1.6e-3
    X[:, :2] = 1.5 * X[:, :2] + rng.standard_normal((2000, 1))
    X = X.astype(np.float32)
    assert_allclose(PCA().fit(X).explained_variance_, by_svd(X)[0], rtol=ACCURACY[np.float32])


@pytest.mark.parametrize("n_features", [50, 700])
def test_a_wide_table_with_one_enormous_column(rng, monkeypatch, n_features):
    monkeypatch.setattr(tuning, "QR_STRIP_VALUES", 0)
    X = rng.standard_normal((12, n_features))
    lead = X[:, 7] - X[:, 7].mean()
    rest = X - np.outer(lead, lead @ X / (lead @ lead))
    X[:, 7] *= 1e20
    pca = PCA().fit(X)
    assert_allclose(pca.explained_variance_[1:11], by_svd(rest)[0][:10], rtol=1e-9)
    assert_orthonormal(pca.components_)


def test_the_accurate_route_never_copies_a_wide_table(rng, monkeypatch):
    monkeypatch.setattr(tuning, "QR_STRIP_VALUES", 0)
    X = with_spectrum(rng, (40, 50_000), np.logspace(0, -8, 9))
    X[:, 5] = 1
    tracemalloc.start()
    pca = PCA(9).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes
    assert_allclose(pca.explained_variance_, by_svd(X)[0][:9], rtol=1e-7)
    assert_orthonormal(pca.components_)


def test_lanczos_on_a_large_matrix_of_products_equals_lapack(rng, monkeypatch):
    root = rng.standard_normal((60, 1100)) * 0.8 ** np.arange(60)[:, None]
    monkeypatch.delattr(_solvers.lapack, "dsyevr")
    values, vectors = _lanczos.top_pairs(root.T @ root, 5, 1e-7)
    _, expected, axes = np.linalg.svd(root, full_matrices=False)
    assert_allclose(values, expected[:5] ** 2, rtol=1e-12)
    assert_allclose(np.abs(vectors @ axes[:5].T), np.eye(5), atol=1e-6)


def test_ctrl_c_does_not_wait_for_a_long_factorisation(iris, monkeypatch):
    released, finished = threading.Event(), []

    def slow(matrix):
        signal.raise_signal(signal.SIGINT)
        finished.append(released.wait(30))

    monkeypatch.setattr(tuning, "LAPACK_LONG_WORK", 0)
    monkeypatch.setattr(tuning, "EIGEN_LARGE", 0)
    monkeypatch.setattr(np.linalg, "eigh", slow)
    with pytest.raises(KeyboardInterrupt):
        PCA().fit(iris)
    assert not finished
    released.set()


def test_transform_follows_components_that_were_flipped(iris):
    pca = PCA(2).fit(iris)
    codes = pca.transform(iris)
    pca.components_ = -pca.components_
    assert_array_equal(pca.transform(iris), -codes)
    for form in (list, pd.DataFrame):
        pca.components_ = form(pca.components_.tolist())
        assert_array_equal(pca.transform(iris), -codes)
    for value, cause in (
        (np.full((2, 4), np.nan), "contains NaN"),
        (np.eye(1, 4), "must have shape"),
    ):
        pca.components_ = value
        with pytest.raises(ValueError, match=f"components_ {cause}"):
            pca.transform(iris)


def test_attributes_that_are_edited_in_place_are_honoured_or_refused(iris):
    pca = PCA(2).fit(iris)
    codes = pca.transform(iris)
    pca.mean_ += 100
    pca.scale_[:] = 2
    pca.components_[1] *= -1
    assert_allclose(pca.transform(iris + 100), codes * [0.5, -0.5], atol=1e-12)
    assert_allclose(pca.inverse_transform([[0, 0]])[0], iris.mean(axis=0) + 100)
    with pytest.raises(ValueError, match="read-only"):
        pca.explained_variance_[0] = 1
    unfitted = PCA(2)
    unfitted.components_ = np.eye(2, 4)
    with pytest.raises(ValueError, match="before you assign components_"):
        unfitted.transform(iris)


@pytest.mark.parametrize("n_features", [3, 40, 300])
def test_sums_add_up_across_blocks_of_any_sizes(dtype, n_features):
    da = pytest.importorskip("dask.array")
    X = blobs(5000, n_features).astype(dtype)
    blocks = da.from_array(X, ((1, 4500, 2, 0, 497), -1))
    expected = PCA(3).fit(X).explained_variance_
    assert_allclose(PCA(3).fit(blocks).explained_variance_, expected, rtol=ACCURACY[dtype])


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e5), (np.float64, 1.7e9)])
@pytest.mark.parametrize("copies", [10, 100_000])
def test_offsets_do_not_spoil_variances(dtype, offset, copies):
    X = (np.tile([[6, 8], [-6, -8], [4, -3], [-4, 3]], (copies, 1)) + offset).astype(dtype)
    pca = PCA().fit(X)
    assert_allclose(pca.explained_variance_, np.array([200, 50]) * copies / (len(X) - 1), rtol=1e-6)
    assert_allclose(PCA(1).fit(X).reconstruction_error(X[:4]), [0, 0, 12.5, 12.5], atol=1e-5)


@pytest.mark.parametrize("n_samples", [50, 40_000])
@pytest.mark.parametrize("offset", [0, 20_000])
@pytest.mark.parametrize("scale", [False, True])
def test_whitening_a_column_that_is_the_sum_of_two_others(rng, dtype, n_samples, offset, scale):
    X = (rng.standard_normal((n_samples, 4)) + offset).astype(dtype)
    X[:, 2] = X[:, 0] + X[:, 1]
    pca = PCA(whiten=True, scale=scale).fit(X)
    codes = pca.transform(X)
    assert pca.rank_ == 3
    assert_allclose(np.cov(codes.T), np.diag([1, 1, 1, 0]), atol=1e-4)
    assert_array_equal(codes[:, 3], 0)
    assert_allclose(pca.inverse_transform(codes), X, atol=1e-2 if offset else 1e-5)


def test_signs_do_not_depend_on_the_order_of_rows(rng, dtype):
    X = (rng.standard_normal((70_000, 2)) @ [[1, -3], [0.5, 2]]).astype(dtype)
    for n_samples in [50] * 20 + [len(X)] * 3:
        components = PCA(scale=True).fit(rng.permutation(X[:n_samples])).components_
        assert_array_equal(np.sign(components), [[1, -1], [1, 1]])


@pytest.mark.parametrize("n_samples", [6, 100_000])
def test_scaling_tells_a_constant_column_from_a_tiny_one(dtype, n_samples):
    X = np.tile([[0.1, 1e-13], [0.1, -1e-13]], (n_samples // 2, 1)).astype(dtype)
    pca = PCA(scale=True).fit(X)
    assert_allclose(pca.explained_variance_, [1, 0])
    assert_array_equal(pca.components_, [[0, 1], [1, 0]])
    assert_allclose(pca.scale_, [1, 1e-13 * np.sqrt(n_samples / (n_samples - 1))], rtol=1e-6)


def test_scaling_does_not_blow_up_a_column_that_differs_only_by_rounding(rng):
    X = np.column_stack([np.tile([0.3, 0.1 + 0.2], 10), rng.random(20)])
    assert_allclose(PCA(scale=True).fit(X).explained_variance_, [1, 0])


def test_three_unit_vectors_in_six_dimensions(dtype):
    X = np.eye(3, 6, dtype=dtype)
    pca = PCA(whiten=True).fit(X)
    assert pca.rank_ == 2
    assert_allclose(pca.explained_variance_, [0.5, 0.5, 0], rtol=1e-6)
    assert_allclose(pca.transform(X).var(axis=0, ddof=1), [1, 1, 0], rtol=1e-6)
    assert_orthonormal(pca.components_, 1e-6)


@pytest.mark.parametrize("wanted", [None, 2, 0.5])
def test_identical_rows(wanted):
    X = np.full((5, 3), 42.5)
    pca = PCA(wanted, whiten=True, scale=True).fit(X)
    assert pca.rank_ == 0
    assert_array_equal(pca.explained_variance_ratio_, 0)
    assert_array_equal(pca.inverse_transform(pca.transform(X)), X)


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_float32_whose_squares_do_not_fit_float32(factor):
    X = blobs(30_000).astype(np.float32)
    codes = PCA(scale=True).fit_transform(X * np.float32(factor))
    assert_allclose(codes, PCA(scale=True).fit_transform(X), atol=1e-4)
    variances = PCA().fit(X * np.float32(factor)).explained_variance_
    assert_allclose(variances / factor**2, by_svd(X)[0], rtol=1e-5)


@pytest.mark.parametrize("factor", [1e-170, 1e170])
def test_variances_that_float64_cannot_hold_are_refused(factor):
    with pytest.raises(ValueError, match="rescale"):
        PCA().fit(blobs(50) * factor)


@pytest.mark.parametrize(("share", "count"), [(0.5, 1), (0.95, 2), (0.98, 3), (0.999, 4)])
def test_a_share_of_the_variance(iris, share, count):
    assert PCA(share).fit(iris).n_components_ == count


@pytest.mark.parametrize("wanted", [0, -1, 5, 1.0, 2.0, 0.0, np.nan, True])
def test_impossible_numbers_of_components(iris, wanted):
    with pytest.raises((TypeError, ValueError), match="n_components"):
        PCA(wanted).fit(iris)


@given(st.integers(2, 12), st.integers(1, 12), st.booleans(), st.booleans(), st.integers(0, 999))
def test_all_components_give_back_any_small_table(n_samples, n_features, scale, whiten, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, (n_samples, n_features)) * 10.0 ** rng.integers(-3, 3, n_features)
    pca = PCA(scale=scale, whiten=whiten).fit(X)
    assert_orthonormal(pca.components_)
    assert pca.rank_ == np.linalg.matrix_rank(1.0 * (X[0] != X))
    assert_allclose(pca.inverse_transform(pca.transform(X)), X, atol=1e-8)


def test_the_type_of_the_rows_decides_the_type_of_the_codes(iris):
    single = (iris + 20_000).astype(np.float32)
    expected = PCA(2).fit_transform(single.astype(np.float64))
    for fitted, given_type in [(np.float32, np.float64), (np.float64, np.float32)]:
        codes = PCA(2).fit(single.astype(fitted)).transform(single.astype(given_type))
        assert codes.dtype == given_type
        assert_allclose(codes, expected, atol=1e-5)


@pytest.mark.parametrize("n_features", [5, 90])
@pytest.mark.parametrize("scale", [False, True])
@given(cuts=st.sets(st.integers(1, 59), max_size=6), begin_with_fit=st.booleans())
def test_partial_fit_equals_the_full_fit(n_features, scale, cuts, begin_with_fit):
    X = blobs(60, n_features) + 1.7e9
    first, *rest = np.split(X, sorted(cuts))
    pca = PCA(3, scale=scale)
    (pca.fit if begin_with_fit and len(first) > n_features else pca.partial_fit)(first)
    for batch in rest:
        pca.partial_fit(batch)
    full = PCA(3, scale=scale).fit(X)
    assert pca.n_samples_ == 60
    for name in ("explained_variance_", "explained_variance_ratio_", "components_", "scale_"):
        assert_allclose(getattr(pca, name), getattr(full, name), rtol=1e-10, atol=1e-10)
    assert_allclose(pca.mean_, full.mean_, rtol=1e-15)


def test_partial_fit_keeps_the_model_when_a_batch_is_bad(iris):
    pca = PCA(2).partial_fit(iris)
    with pytest.raises(ValueError, match=r"NaN.*row 0, column 1"):
        pca.partial_fit([[1, np.nan, 1, 1]])
    assert pca.partial_fit(iris).n_samples_ == 300


def test_partial_fit_refuses_to_go_on_from_leading_components_alone(rng):
    X = rng.random((10, 50))
    with pytest.raises(ValueError, match="from the first rows"):
        PCA(2).fit(X).partial_fit(X)


def test_summary_names_loadings_and_a_drowning_column(iris):
    table = pd.DataFrame(iris * [1, 1000, 1, 1], columns=["a", "grams", "c", "d"])
    text = PCA(2).fit(table).summary()
    assert "'grams' holds 100.0% of the variance" in text
    assert ["grams", "1"] in [line.split()[:2] for line in text.splitlines()]
    scaled = PCA(2, scale=True).fit(table).summary()
    assert "Note" not in scaled
    assert "cumulative share    0.72962  0.95813" in scaled


def test_summary_of_many_columns_leads_with_the_weightiest(rng):
    X = rng.standard_normal((80, 50))
    X[:, 44] *= 5
    assert PCA().fit(X).summary().split("Loadings")[1].splitlines()[1].startswith("x44")


@pytest.mark.parametrize(("kind", "shape"), [(PCA, (300, 6)), (sklearn.PCA, (20, 60))])
@pytest.mark.parametrize("count", [2, 6])
def test_the_likelihood_and_its_covariance_are_scikit_learns(rng, kind, shape, count):
    X, new = rng.standard_normal((2, *shape)) @ rng.standard_normal((shape[1],) * 2) + 7
    theirs = decomposition.PCA(count, svd_solver="full").fit(X)
    for ours in kind(count).fit(X), kind(count, whiten=True, random_state=0).fit(X):
        assert_allclose(ours.score_samples(new), theirs.score_samples(new))
        assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-9)
        assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-8)
    scaled = PCA(count, scale=True).fit(X)
    density = multivariate_normal(scaled.mean_, scaled.get_covariance())
    assert scaled.score(new) == pytest.approx(density.logpdf(new).mean())


def test_cross_validation_finds_the_rank_of_a_wide_table(rng):
    X = rng.standard_normal((60, 3)) @ rng.standard_normal((3, 200))
    X += rng.standard_normal(X.shape)
    best = GridSearchCV(PCA(), {"n_components": range(1, 9)}).fit(X).best_estimator_
    assert best.n_components == 3
    assert best.get_covariance().trace() == pytest.approx(X.var(axis=0, ddof=1).sum())


def test_cross_validation_and_the_evidence_find_the_rank(rng):
    X = with_spectrum(rng, (400, 12), [3, 2, 1]) + 0.3 * rng.standard_normal((400, 12))
    search = GridSearchCV(PCA(), {"n_components": range(1, 9)}, cv=3).fit(X)
    assert search.best_params_["n_components"] == PCA("mle").fit(X).n_components_ == 3
    assert PCA("mle").partial_fit(X[:2]).partial_fit(X[2:]).n_components_ == 3
    for n_samples in range(12, 40):
        theirs = decomposition.PCA("mle").fit(X[:n_samples]).n_components_
        assert PCA("mle").fit(X[:n_samples]).n_components_ == theirs or n_samples == 12
    with pytest.raises(ValueError, match="as many rows"):
        PCA("mle").fit(X[:5])


@pytest.mark.parametrize(("shape", "count"), [((300, 9), 9), ((9, 300), 9), ((700, 500), 3)])
@pytest.mark.parametrize("orders", [1, 6])
def test_without_centring_it_is_the_singular_value_decomposition(rng, shape, count, orders):
    X = np.abs(rng.standard_normal((shape[0], 1))) + with_spectrum(
        rng, shape, np.logspace(0, -orders, 9)
    )
    _, values, vectors = np.linalg.svd(X, full_matrices=False)
    streamed = PCA(count, center=False).partial_fit(X[:4]).partial_fit(X[4:])
    for pca in PCA(count, center=False).fit(X), streamed:
        assert_allclose(pca.singular_values_, values[:count], rtol=1e-7)
        assert_allclose(np.abs(pca.transform(X)[:, :2]), np.abs(X @ vectors[:2].T), atol=1e-5)
        assert_array_equal(pca.mean_, 0)


def test_a_narrow_lanczos_block_loses_no_copy_of_a_variance(rng):
    values = np.concatenate([np.full(12, 2.0), 0.8 ** np.arange(588)])
    axes = np.linalg.qr(rng.standard_normal((600, 600)))[0]
    assert_allclose(_lanczos.top_pairs(axes * values @ axes.T, 14, 1e-7)[0][:14], values[:14])
