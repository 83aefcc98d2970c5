import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from bench.baseline import som as twin
from tests.contract import TableContract, blobs
from untaught import SelfOrganizingMap

TOPOLOGIES = ["rectangular", "hexagonal"]


class TestSelfOrganizingMap(TableContract):
    model = SelfOrganizingMap((3, 4), random_state=0)

    def in_unit_scale(self, answer, scale):
        return answer / scale

    def long_fit(self):
        return SelfOrganizingMap(max_iter=10**7), self.data(20_000)


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("shape", [(5, 4), (4, 7), (1, 6), (6, 1), (1, 1)])
def test_follows_its_twin(isa, rng, topology, shape):
    X, weights = blobs(5000, 5), rng.random(5000)
    start = X[: np.prod(shape)]
    model = SelfOrganizingMap(shape, topology=topology, init=start, sigma=2, max_iter=8, tol=0)
    model.fit(X, sample_weight=weights)
    sigmas = [*np.geomspace(2, model.final_sigma, 7), model.final_sigma]
    places = model.unit_coordinates_
    assert_allclose(
        model.cluster_centers_, twin.train(X, start, places, sigmas, weights), atol=1e-9
    )
    assert_array_equal(model.labels_, model.predict(X))
    assert_allclose(model.hits_.ravel(), np.bincount(model.labels_, weights, len(start)))
    if len(start) > 1:
        errors = [model.quantization_error(X), model.topographic_error(X)]
        assert_allclose(errors, twin.errors(X, model.cluster_centers_, places))


@pytest.mark.parametrize("shape", [(3, 4), (4, 3)])
def test_a_hexagonal_map_of_twelve_has_23_pairs_of_neighbours(iris, shape):
    assert len(SelfOrganizingMap(shape, topology="hexagonal").fit(iris).neighbors_) == 23


@pytest.mark.parametrize(("topology", "reach"), [("rectangular", 1.5), ("hexagonal", 1.01)])
def test_neighbours_and_u_matrix_on_every_small_grid(iris, topology, reach):
    for shape in np.argwhere(np.ones((4, 4))) + 1:
        model = SelfOrganizingMap(tuple(shape), topology=topology, max_iter=2).fit(iris)
        apart = cdist(model.unit_coordinates_, model.unit_coordinates_)
        touching = (apart > 0) & (apart < reach)
        assert_array_equal(model.neighbors_, np.argwhere(np.triu(touching)))
        gaps = cdist(model.cluster_centers_, model.cluster_centers_) * touching
        expected = gaps.sum(axis=1) / np.maximum(touching.sum(axis=1), 1)
        assert_allclose(model.u_matrix_, expected.reshape(shape))


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_a_sheet_is_unfolded_with_its_long_side_along_the_grids(rng, topology):
    sheet = rng.random((6000, 2)) * [3, 1]
    X = np.column_stack([sheet, np.sin(sheet[:, 0])])
    model = SelfOrganizingMap((15, 5), topology=topology).fit(X)
    rows, columns = model.grid_positions(X).T
    assert abs(np.corrcoef(rows, sheet[:, 0])[0, 1]) > 0.98
    assert abs(np.corrcoef(columns, sheet[:, 1])[0, 1]) > 0.95
    assert model.topographic_error(X) < 0.02


def test_weights_count_as_repeated_rows(rng):
    X, counts = blobs(200), rng.integers(4, size=200)
    weighted = SelfOrganizingMap((4, 5)).fit(X, sample_weight=counts)
    repeated = SelfOrganizingMap((4, 5)).fit(X.repeat(counts, axis=0))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert_array_equal(weighted.hits_, repeated.hits_)
    for error in (weighted.quantization_error, weighted.topographic_error):
        assert_allclose(error(X, counts), error(X.repeat(counts, axis=0)))


@pytest.mark.parametrize("init", ["pca", "random"])
@pytest.mark.parametrize("X", [[[3.0, 4.0]], [[3.0, 4.0]] * 9, [[0.0], [1.0]]])
def test_more_units_than_distinct_rows(X, init):
    model = SelfOrganizingMap((40, 40), init=init, random_state=0).fit(X)
    assert np.isfinite(model.cluster_centers_).all()
    assert model.quantization_error(X) < 1e-9
    assert "1600 units" in model.summary()


@pytest.mark.parametrize(
    ("shape", "cause"), [(5, "pair"), ((0, 3), "at least 1"), ((1, 10**7), "at most 32768")]
)
def test_bad_shapes_are_refused(iris, shape, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        SelfOrganizingMap(shape).fit(iris)
