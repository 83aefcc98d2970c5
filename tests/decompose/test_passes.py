"""Each kernel against its twin: every instruction set, type, layout and remainder."""

from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.baseline import decompose as twin
from tests.contract import threads
from untaught._kernels.decompose import projections
from untaught._tables.units import Units
from untaught.decompose import sums as passes
from untaught.decompose.affine import Affine, NotFiniteError

TOLERANCE = {np.float32: 3e-6, np.float64: 1e-13}  # of the largest entry
SHAPES = [(n, n * 7 % 71 + 1) for n in range(1, 72)] + [(300, 257), (131, 600), (9001, 35)]
NARROW = [(n, n_columns) for n in (1, 2, 3, 4, 604, 4515) for n_columns in (1, 2, 3, 4)]

pytestmark = pytest.mark.usefixtures("isa")


@pytest.fixture(params=["C", "F"])
def tables(request, rng, dtype):
    """Tables far from the origin, each with centres that its type cannot hold, and scales."""

    def table(shape):
        center, scale = 1000 + rng.random(shape[1]), 0.5 + rng.random(shape[1])
        X = np.array(center + rng.standard_normal(shape), dtype, order=request.param)
        return X, center, scale

    return map(table, SHAPES + NARROW)


def assert_close(result, expected, dtype, floor=1):
    assert_allclose(
        result, expected, rtol=0, atol=TOLERANCE[dtype] * (np.abs(expected).max() + floor)
    )


@pytest.mark.parametrize("name", ["scatter_sums", "square_sums"])
def test_sums_of_columns(tables, dtype, name):
    for X, center, scale in tables:
        results = getattr(passes, name)(X, Units(X.shape[1], center, scale))
        for result, expected in zip(results, getattr(twin, name)(X, center, scale), strict=True):
            # The sums of a few columns may all cancel by chance, far below their usual size.
            assert_close(result, expected, dtype, len(X) ** 0.5 if X.shape in NARROW else 1)


def test_column_ranges(tables):
    for X, _, _ in tables:
        assert_array_equal(passes.column_ranges(X), [X.min(axis=0), X.max(axis=0)])


def test_gram_matrix(tables, dtype):
    for X, center, scale in tables:
        gram = passes.gram_matrix(X[:300], Units(X.shape[1], center, scale))
        assert_close(gram, twin.gram_matrix(X[:300], center, scale), dtype)


def test_weighted_sums(tables, dtype, rng):
    for X, center, scale in islice(tables, len(SHAPES)):
        weights = rng.standard_normal((len(X), len(X) % 301)).astype(dtype)
        sums = passes.weighted_sums(weights, X, Units(X.shape[1], center, scale))
        assert_close(sums, twin.weighted_sums(weights, X, center, scale), dtype)


def test_project_and_misfit(tables, dtype, rng):
    for X, center, scale in tables:
        size = len(X) % 301 or 1
        matrix = rng.standard_normal((X.shape[1], size)).astype(dtype).T
        matrix = matrix if size % 2 else matrix.copy()
        target = rng.random(size), 0.5 + rng.random(size)
        affine = Affine(Units(X.shape[1], center, scale), matrix, Units(size, *target))
        assert_close(affine.apply(X), twin.project(X, center, scale, matrix, *target), dtype)
        truth = rng.standard_normal((len(X), size)).astype(dtype)
        errors = affine.misfit(X, truth, target[1], np.empty(len(X), dtype))
        assert_close(errors, twin.misfit(truth, X, center, scale, matrix, *target), dtype)


@pytest.mark.parametrize("fun", ["logcosh", "exp", "cube"])
def test_contrast_sums(dtype, rng, fun):
    for shape in SHAPES + NARROW:
        Z = rng.standard_normal(shape).astype(dtype)
        unmixing = np.linalg.qr(rng.standard_normal((shape[1],) * 2))[0]
        results = passes.contrast_sums(passes.contrast_passes(*shape, dtype), Z, unmixing, fun)
        for result, expected in zip(results, twin.contrast_sums(Z, unmixing, fun), strict=True):
            assert_close(result, expected, dtype, floor=np.sqrt(len(Z)))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("size", [3, 5])
def test_a_projection_notices_every_bad_cell_even_with_a_weight_of_zero(dtype, bad, size):
    affine = Affine(Units(size), np.zeros((2, size)), Units(2))
    for cell in range(19 * size):
        X = np.ones((19, size), dtype)
        X.flat[cell] = bad
        with pytest.raises(NotFiniteError):
            affine.apply(X)


@pytest.mark.parametrize("shape", [(9000, 270), (200_001, 3)])
def test_sums_have_the_same_bits_on_any_threads_and_layout(rng, dtype, shape):
    X = rng.standard_normal(shape).astype(dtype)
    results = []
    for count, order in [(1, "C"), (2, "F"), (3, "C")]:
        with threads(count):
            sums = passes.scatter_sums(np.array(X, order=order), Units(shape[1]))
        results.append(np.vstack(sums))
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


def test_the_update_of_rank_one(rng):
    for size in range(8, 80, 8):
        (vectors, source), operands = rng.random((2, 40, size)), rng.random((3, size))
        rows, lengths, new = np.arange(1, 40, 3), np.zeros((2, 40)), vectors.copy()
        projections.update(new, source, rows, *operands, lengths, 2)
        vectors[rows], expected = twin.rank_one_update(vectors[rows], source[rows], *operands)
        assert_allclose(new, vectors)
        assert_allclose(lengths[:, rows], expected)
