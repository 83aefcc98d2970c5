"""The promise that no route changes an answer: shards, blocks, screens, samples and suppliers."""

from contextlib import contextmanager
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from untaught._runtime import tuning

CHOICES = {
    "metric": ("euclidean", "cosine"),
    "covariance_type": ("full", "tied", "diag", "spherical"),
}
LARGE = 1024  # a constant of this size or more is an amount of work, bytes or rows


@contextmanager
def lowered_thresholds(rng):
    """Divide each large constant by a random power of two, so that small data counts as large."""
    lowered = {
        name: type(value)(max(value // 2 ** int(rng.integers(8, 14)), 64))
        for name, value in sorted(vars(tuning).items())
        if name.isupper() and isinstance(value, int | float) and value >= LARGE
    }
    with mock.patch.multiple(tuning, **lowered):
        yield


def uneven_chunks(n_samples, rng):
    """One block has most of the rows, and the others have a few, one and none."""
    small = [0, 1, int(rng.integers(2, 64)), n_samples // 16]
    return tuple(rng.permutation([*small, n_samples - sum(small)]).tolist())


def variants(model):
    """The model with each of its metrics or covariance types."""
    names = sorted(CHOICES.keys() & model.get_params(deep=False).keys())
    return [clone(model).set_params(**{n: c}) for n in names for c in CHOICES[n]] or [model]


def in_any_order(answer):
    """An answer without the numbering of its clusters, which another start may change."""
    answer = np.asarray(answer)
    if answer.ndim == 2:
        return np.sort(answer, axis=1)
    _, firsts, labels = np.unique(answer, return_index=True, return_inverse=True)
    return firsts[labels]


class RouteContract:
    """A mixin for the contract of a model of tables."""

    route_sizes = (500, 6000, 18_000)  # on each side of the sizes at which fits begin to sample
    route_tolerance = 1e-6  # of the largest answer

    def assert_same_model(self, found, expected, data):
        if "max_epochs" in self.model.get_params():  # the order of the rows steers training
            return assert_allclose(found.score(*data), expected.score(*data), rtol=0.5)
        theirs, ours = (in_any_order(self.answer(model, data)) for model in (expected, found))
        assert_allclose(ours, theirs, rtol=0, atol=self.route_tolerance * np.abs(theirs).max())

    @pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
    @pytest.mark.parametrize("case", range(3))
    def test_every_route_converges_to_the_same_answer(self, case, tmp_path):
        rng = np.random.default_rng(case)
        size = self.route_sizes[case % len(self.route_sizes)]
        data = (X,) = self.data(size + int(rng.integers(100)))
        np.save(tmp_path / "X.npy", X)
        file = np.load(tmp_path / "X.npy", mmap_mode="r")
        for model in variants(self.model):
            expected = clone(model).fit(X)
            assert np.max(getattr(expected, "n_iter_", 0)) <= getattr(model, "max_iter", np.inf)
            assert getattr(expected, "converged_", True)
            for table in X, file:
                with lowered_thresholds(rng):
                    self.assert_same_model(clone(model).fit(table), expected, data)
            chunked = da.from_array(X, (uneven_chunks(len(X), rng), -1), name=False)
            with mock.patch.object(tuning, "WORK_PER_THREAD", 2**12):  # shards in one block only
                self.assert_same_model(clone(model).fit(chunked), expected, data)
