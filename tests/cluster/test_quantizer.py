import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.baseline import kmeans as twin
from tests.contract import TableContract, blobs
from untaught import KMeans, VectorQuantizer


class TestVectorQuantizer(TableContract):
    model = VectorQuantizer(3, random_state=0)
    failing_checks = {
        "check_sample_weight_equivalence_on_dense_data": "shuffled rows draw other starts",
    }

    def long_fit(self):
        return VectorQuantizer(4000, n_subspaces=500, tol=0), (blobs(20_000, 1000),)


@pytest.mark.parametrize(("n_features", "n_subspaces"), [(7, 1), (7, 3), (7, 7), (210, 2)])
def test_each_subspace_gets_its_nearest_word(isa, dtype, n_features, n_subspaces):
    X = blobs(1500, n_features, 20).astype(dtype) + np.linspace(0, 1, 1500, dtype=dtype)[:, None]
    model = VectorQuantizer(100, n_subspaces=n_subspaces, random_state=0).fit(X)
    codes, edges = model.transform(X), model.subspace_edges_
    for s in range(n_subspaces):
        part, words = (a[:, edges[s] : edges[s + 1]].astype(float) for a in (X, model.codebook_))
        assert_array_equal(codes[:, s], twin.assign(part, words)[0])
    decoded = model.inverse_transform(codes)
    assert decoded.dtype == dtype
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
