import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from bench.baseline import quantizer as twin
from tests.contract import TableContract, blobs, threads
from untaught import KMeans, VectorQuantizer
from untaught._runtime import tuning


class TestVectorQuantizer(TableContract):
    model = VectorQuantizer(3, random_state=0)
    failing_checks = {
        "check_sample_weight_equivalence_on_dense_data": "shuffled rows draw other starts",
    }

    def long_fit(self):
        return VectorQuantizer(4000, n_subspaces=500, tol=0), (blobs(8000, 500),)


class TestRotatedQuantizer(TestVectorQuantizer):
    model = VectorQuantizer(3, n_subspaces=2, rotate=True, random_state=0)


@pytest.mark.parametrize(("n_features", "n_subspaces"), [(7, 1), (7, 3), (7, 7), (61, 3), (210, 2)])
def test_each_subspace_gets_its_nearest_word(isa, dtype, n_features, n_subspaces):
    X = blobs(1500, n_features, 20).astype(dtype) + np.linspace(0, 1, 1500, dtype=dtype)[:, None]
    model = VectorQuantizer(100, n_subspaces=n_subspaces, random_state=0).fit(X)
    codes, edges = model.transform(X), model.subspace_edges_
    assert_array_equal(codes, twin.encode(X, model.codebook_, edges))
    decoded = model.inverse_transform(codes)
    assert decoded.dtype == dtype
    assert_array_equal(decoded, twin.decode(codes, model.codebook_, edges))
    assert_array_equal(model.transform(decoded), codes)
    distortion = np.square(X - decoded).sum(axis=1).mean()
    assert_allclose([model.distortion_, model.distortion(X), -model.score(X)], distortion, 1e-5)
    assert model.compression_ratio_ == X.nbytes / codes.nbytes


@pytest.mark.parametrize(("n_codes", "code_type"), [(1, "u1"), (256, "u1"), (257, "u2")])
def test_codes_take_the_smallest_type(rng, n_codes, code_type):
    codes = VectorQuantizer(n_codes).fit_transform(rng.random((300, 2)))
    assert (codes.dtype, codes.max()) == (code_type, n_codes - 1)


def test_constant_columns_are_coded_exactly(rng):
    X = np.column_stack([rng.integers(4, size=500), np.full(500, 0.1)])
    model = VectorQuantizer(8, n_subspaces=2).fit(X)
    assert_array_equal(model.inverse_transform(model.transform(X)), X)
    assert "distortion 0" in model.summary()


def test_a_sample_does_nearly_as_well_as_all_the_rows_and_keeps_heavy_ones():
    X, weights = blobs(100_000, 4, 8), np.ones(100_000)
    X[777], weights[777] = 40, 50_000
    model = VectorQuantizer(9, random_state=0).fit(X, sample_weight=weights)
    full = KMeans(9, refine=True, random_state=0).fit(X, sample_weight=weights)
    assert model.distortion(X, weights) < 1.01 * full.inertia_ / weights.sum()


@pytest.mark.parametrize(
    ("codes", "cause"),
    [
        ([[0, 4]], "is 4 at row 0, column 1"),
        ([[-1, 0]], "is -1 at"),
        ([[0.5, 0]], "0.5"),
        ([[0]], "2 codes"),
    ],
)
def test_bad_codes_are_refused(iris, codes, cause):
    with pytest.raises(ValueError, match=cause):
        VectorQuantizer(4, n_subspaces=2).fit(iris).inverse_transform(codes)


@pytest.mark.parametrize("options", [{"n_codes": 151}, {"n_codes": 2, "n_subspaces": 5}])
def test_too_little_data_is_refused(iris, options):
    with pytest.raises(ValueError, match=f"should be >= {list(options)[-1]}"):
        VectorQuantizer(**options).fit(iris)


def with_words(words, n_subspaces):
    model = VectorQuantizer(1, n_subspaces=n_subspaces).fit(np.zeros_like(words))
    model.codebook_ = words
    return model


@pytest.mark.parametrize(
    ("scale", "offset", "far"),
    [(1, 0, 0), (1, 20_000, 0), (1e-25, 0, 0), (1, 0, 1e9), (1, 0, 1e30)],
)
def test_codes_are_exact_for_any_rows_and_words(isa, dtype, rng, scale, offset, far):
    for n_samples in (1, 2, 7, 16, 17, 33, 70):
        X, words = (
            (rng.integers(-3, 4, (n, 11)) + rng.normal(0, 1e-6, (n, 11)) * (n_samples % 2)) * scale
            + offset
            for n in (n_samples, 41 - n_samples % 41)
        )
        words[0, 0] += far
        model = with_words(words.astype(dtype), 3)
        for rows in X, X.astype(np.float32):
            expected = twin.encode(rows, model.codebook_, model.subspace_edges_)
            assert_array_equal(model.transform(rows), expected)


@pytest.mark.parametrize("n_codes", [3, 256, 300])
def test_search_agrees_with_its_twin(isa, dtype, rng, n_codes):
    words = (rng.standard_normal((n_codes, 10)) + 1000).astype(dtype)
    model = with_words(words, 4)
    for n_queries, n_samples, n_neighbors in (1, 1, 1), (2, 9, 9), (17, 203, 5), (37, 1000, 40):
        queries = rng.standard_normal((n_queries, 10)) + 1000
        codes = rng.integers(n_codes, size=(n_samples, 4))
        squares, rows = model.search(queries, codes, n_neighbors)
        expected = twin.search(queries, codes, words, model.subspace_edges_, n_neighbors)
        assert_allclose(squares, expected[0], rtol=1e-13)
        assert_array_equal(rows, expected[1])


@pytest.mark.parametrize("scale", [1, 1e-100, 1e100])
@pytest.mark.parametrize("n_queries", [1, 20])
def test_search_tells_apart_what_float32_cannot(isa, rng, scale, n_queries):
    words = scale * (1 + 1e-9 * rng.standard_normal((50, 4)))
    queries, codes = scale * rng.random((n_queries, 4)), rng.integers(50, size=(300, 2))
    expected = twin.search(queries, codes, words, [0, 2, 4], 7)
    assert_array_equal(with_words(words, 2).search(queries, codes, 7)[1], expected[1])


def test_search_is_the_same_from_any_supplier_in_any_blocks(rng, tmp_path, monkeypatch):
    model = with_words(rng.standard_normal((6, 6)), 3)
    queries, codes = rng.standard_normal((20, 6)), rng.integers(6, size=(5000, 3), dtype=np.uint8)
    expected = model.search(queries, codes, 30)
    np.save(tmp_path / "codes.npy", codes)
    mapped = np.load(tmp_path / "codes.npy", mmap_mode="r")
    monkeypatch.setattr(tuning, "BLOCK_BYTES", 3 * 2499)
    monkeypatch.setattr(tuning, "WORK_PER_THREAD", 100)
    for supplied in mapped, da.from_array(codes, 700), pd.DataFrame(codes), codes.tolist():
        with threads(3):
            assert_array_equal(model.search(queries, supplied, 30), expected)
    codes[4000, 1] = 6
    with pytest.raises(ValueError, match="6 at row 4000, column 1"):
        model.search(queries, codes)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"n_neighbors": 3}, "more than the 2 rows"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"queries": [[0, np.nan]]}, "NaN"),
        ({"queries": [[0, 1e300]]}, "overflow"),
        ({"queries": [[0]]}, "expecting 2"),
    ],
)
def test_a_bad_search_is_refused(changes, cause):
    arguments = {"queries": [[0, 0]], "codes": [0, 1], "n_neighbors": 1} | changes
    with pytest.raises(ValueError, match=cause):
        with_words(np.eye(2), 1).search(**arguments)


def test_a_rotation_lowers_the_distortion_of_correlated_columns(rng):
    X = rng.standard_normal((3000, 4)) @ rng.standard_normal((4, 14)) + 1e6
    X += 0.01 * rng.standard_normal(X.shape)
    plain, model = (
        VectorQuantizer(16, n_subspaces=4, rotate=rotate, random_state=0).fit(X[:2000])
        for rotate in (False, True)
    )
    assert model.distortion(X[2000:]) < plain.distortion(X[2000:]) / 3
    assert_allclose(model.rotation_ @ model.rotation_.T, np.eye(14), atol=1e-12)
    codes = model.transform(X)
    rotated = (X - model.mean_) @ model.rotation_
    assert_array_equal(codes, twin.encode(rotated, model.codebook_, model.subspace_edges_))
    decoded = model.inverse_transform(codes)
    assert_allclose(model.distortion_, np.square(X - decoded)[:2000].sum(axis=1).mean(), 1e-6)
    expected = np.sort(cdist(X[:9], decoded, "sqeuclidean"))[:, :5]
    assert_allclose(model.search(X[:9], codes)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("rotate", [False, True])
def test_the_codes_of_one_subspace_are_clusters(iris, rotate):
    model = VectorQuantizer(rotate=rotate, random_state=0).with_clusters(3).fit(iris)
    assert_array_equal(model.predict(iris), cdist(iris, model.cluster_centers_).argmin(axis=1))
    model = VectorQuantizer(3, n_subspaces=2).fit(iris)
    assert not hasattr(model, "predict") and not hasattr(model, "cluster_centers_")
