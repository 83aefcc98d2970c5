"""The promises that every model keeps. A model joins with a subclass that names it:

class TestKMeans(TableContract):
    model = KMeans(3, random_state=0)
"""

import os
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info, threadpool_limits

from tests.contract_inputs import InputContract, takes_gaps
from tests.contract_routes import RouteContract
from tests.probes import in_a_fork, interrupted_thrice, needs_linux, new_threads, peak_bytes
from untaught._base import progress
from untaught._runtime import tuning


@contextmanager
def threads(count):
    """Allow exactly `count` OpenMP threads, even more than there are cores."""
    with (
        mock.patch.dict(os.environ, OMP_NUM_THREADS=str(count)),
        threadpool_limits(count, user_api="openmp"),
    ):
        yield


def blobs(n_samples, n_features=4, n_groups=3, seed=0):
    """Well-separated groups on a grid of 1/64, so that adding an offset rounds nothing."""
    rng = np.random.default_rng(seed)
    centers = 6 * rng.standard_normal((n_groups, n_features))
    X = centers[np.arange(n_samples) % n_groups] + rng.standard_normal((n_samples, n_features))
    return np.round(X * 64) / 64


class Contract:
    """What holds for any model."""

    model = None  # unfitted and seeded
    n_small = 120
    n_large = 30_000  # enough for a fit to use several threads
    n_huge = 2_000_000  # enough for a few copies of the data to break the memory promise
    threaded = True  # False for a model whose fit has no use for a second thread
    exact_across_threads = True  # False where threaded BLAS or LAPACK takes part

    def data(self, n):
        """The arguments of `fit`, for n rows, sequences or points."""
        raise NotImplementedError

    def answer(self, model, data):
        """An array that depends on all that the model learned."""
        raise NotImplementedError

    def long_fit(self):
        """A model and its data, whose fit would take minutes."""
        raise NotImplementedError

    def huge_fit(self):
        """A model that stops early, and `n_huge` rows for it."""
        model = clone(self.model)
        limits = {"max_iter": 2, "max_epochs": 1, "n_init": 1}
        model.set_params(**{name: limits[name] for name in limits.keys() & model.get_params()})
        return model, self.data(self.n_huge)

    def threaded_answer(self, data, count):
        """The answer on `count` threads, which even a small pass is allowed, and must use."""
        with threads(count), mock.patch.object(tuning, "WORK_PER_THREAD", 2**12):
            with new_threads() as started:
                model = clone(self.model).fit(*data)
            assert bool(started) == (self.threaded and count > 1)
            return self.answer(model, data)

    def fitted_answer(self, data, model=None):
        return self.answer(clone(self.model if model is None else model).fit(*data), data)

    @pytest.fixture
    def small(self):
        return self.data(self.n_small)

    @pytest.fixture
    def fitted(self, small):
        return clone(self.model).fit(*small)

    def test_every_parameter_has_a_default(self):
        assert type(self.model)().get_params().keys() == self.model.get_params().keys()

    def test_fit_returns_the_model_and_keeps_its_parameters(self, small):
        model = clone(self.model)
        assert model.fit(*small) is model
        assert repr(model) == repr(self.model)

    def test_use_before_fit_is_refused(self, small):
        with pytest.raises(NotFittedError):
            self.answer(clone(self.model), small)

    @needs_linux
    def test_one_seed_gives_one_result_on_any_number_of_threads(self):
        data = self.data(self.n_large)
        answers = [self.threaded_answer(data, count) for count in (1, 2, 3)]
        for other in answers[1:]:
            if self.exact_across_threads:
                assert_array_equal(other, answers[0])
            else:
                assert_allclose(other, answers[0], rtol=1e-9, atol=1e-9)

    def test_a_second_fit_forgets_the_first(self, small):
        model = clone(self.model).fit(*self.data(self.n_small + 30)).fit(*small)
        assert_array_equal(self.answer(model, small), self.fitted_answer(small))

    def test_pickles(self, fitted, small):
        copy = pickle.loads(pickle.dumps(fitted))
        assert_array_equal(self.answer(copy, small), self.answer(fitted, small))

    def test_input_is_not_modified(self, small):
        before = pickle.dumps(small)
        self.fitted_answer(small)
        assert pickle.dumps(small) == before

    def test_each_bad_parameter_is_named(self, small):
        for name in self.model.get_params(deep=False):
            with pytest.raises((TypeError, ValueError), match=rf"\b{name}\b"):
                clone(self.model).set_params(**{name: "nonsense"}).fit(*small)

    def test_a_failed_fit_leaves_the_model_as_it_was(self, fitted, small):
        before = pickle.dumps(fitted)
        with pytest.raises(ValueError):
            fitted.fit(*(part[:0] for part in small))
        assert pickle.dumps(fitted) == before

    @needs_linux
    def test_ctrl_c_stops_a_fit_and_leaves_the_model_as_it_was(self):
        model, data = self.long_fit()
        before = dict(vars(model))
        with pytest.raises(KeyboardInterrupt), interrupted_thrice():
            model.fit(*data)
        assert vars(model).keys() == before.keys()

    def test_many_python_threads_can_share_a_fitted_model(self, fitted, small):
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(lambda _: self.answer(fitted, small), range(16)))
        for answer in answers:
            assert_array_equal(answer, self.answer(fitted, small))

    @needs_linux
    def test_a_fit_in_a_forked_child_finishes(self):
        data = self.data(self.n_large)
        expected = self.threaded_answer(data, 2)
        assert_allclose(in_a_fork(lambda: self.threaded_answer(data, 2)), expected, atol=1e-9)

    def test_no_global_state_changes(self, small):
        def state():
            subnormals_work = np.float32(1e-38) / np.float32(64) > 0
            legacy = np.random.get_state()[1].tolist()  # noqa: NPY002
            pools = [pool["num_threads"] for pool in threadpool_info()]
            return subnormals_work, legacy, np.geterr(), pools

        before = state()
        self.fitted_answer(small)
        assert state() == before

    @needs_linux
    @pytest.mark.memory
    @pytest.mark.filterwarnings("ignore::UserWarning")  # the fit is cut short
    def test_memory_stays_in_proportion(self):
        model, data = self.huge_fit()
        assert in_a_fork(lambda: peak_bytes(lambda: model.fit(*data))) < 512e6

    def test_a_summary_prints_in_any_encoding(self, fitted):
        assert getattr(fitted, "summary", fitted.__repr__)().isascii()

    def test_progress_shows_when_asked_and_never_in_a_log(self, small, capsys, monkeypatch):
        monkeypatch.setattr(progress, "PATIENCE", 0)
        clone(self.model).fit(*small)
        assert capsys.readouterr() == ("", "")
        if "verbose" in self.model.get_params():
            clone(self.model).set_params(verbose=True).fit(*small)
            assert type(self.model).__name__ in capsys.readouterr().err


def unaligned(X):
    return np.ndarray(X.shape, X.dtype, b"\0" + X.tobytes(), offset=1)


def read_only(X):
    return np.ndarray(X.shape, X.dtype, X.tobytes())


def named(X):
    return pd.DataFrame(X, columns=[f"c{j}" for j in range(X.shape[1])])


FORMS = {
    "list": np.ndarray.tolist,
    "int64": lambda X: X.astype(np.int64),
    "object": lambda X: X.astype(object),
    "big-endian": lambda X: X.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "unaligned": unaligned,
    "read-only": read_only,
    "masked": np.ma.masked_array,
    "pandas": named,
    "pandas nullable": lambda X: named(X).astype({"c0": "Int64", "c1": "Float64"}),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "Arrow": lambda X: pa.table(named(X)),
    "xarray": xarray.DataArray,
}


NAMED_FORMS = {
    "pandas": lambda table: table,
    "NumPy's text": lambda table: table.set_axis(
        pd.Index(list(map(np.str_, table)), object), axis=1
    ),
    "polars": pl.from_pandas,
    "Arrow": pa.table,
    "Dask": lambda table: dd.from_pandas(table, npartitions=1),
    "xarray": xarray.DataArray,
    "chunked xarray": lambda table: xarray.DataArray(table).chunk(),
}


def check_as_scikit_learn_does(model, failing):
    failing = failing | {name.replace("dense", "sparse"): why for name, why in failing.items()}
    if hasattr(model, "predict_proba"):
        for kind in "array", "matrix":
            failing[f"check_estimator_sparse_{kind}"] = "it takes the model for a classifier"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_estimator(clone(model), expected_failed_checks=failing)


class TableContract(InputContract, RouteContract, Contract):
    """What also holds for a model of a table of numbers."""

    failing_checks = {}  # those of scikit-learn's checks that cannot apply, with the reasons
    unit_tolerance = 1e-4
    n_huge = 4_000_000

    def data(self, n):
        return (blobs(n),)

    def answer(self, model, data):
        for method in ("predict_proba", "transform", "predict"):
            if hasattr(model, method):
                return np.asarray(getattr(model, method)(data[0]))

    def in_unit_scale(self, answer, scale):
        """The answer for data that was multiplied by `scale`, as it would be without."""
        return answer

    @pytest.mark.parametrize("form", FORMS)
    def test_ordinary_input_gives_the_same_answer(self, form, small):
        X = small[0] * 64
        assert_array_equal(self.fitted_answer((FORMS[form](X),)), self.fitted_answer((X,)))

    @pytest.mark.parametrize(
        ("scale", "offset", "dtype"),
        [
            (1, 1.7e9, np.float64),
            (1, 20_000, np.float32),
            (1e12, 0, np.float64),
            (1e-12, 0, np.float64),
            (2.0**40, 0, np.float32),
            (2.0**-40, 0, np.float32),
        ],
    )
    def test_units_and_offsets_do_not_matter(self, small, scale, offset, dtype):
        expected = self.fitted_answer((small[0].astype(dtype),))
        answer = self.fitted_answer(((small[0] * scale + offset).astype(dtype),))
        # A fitted location in the data's type is itself rounded to the spacing at the offset.
        tolerance = self.unit_tolerance * np.abs(expected).max() + 2 * np.spacing(dtype(offset))
        assert_allclose(self.in_unit_scale(answer, scale), expected, rtol=0, atol=tolerance)

    def test_float32_stays_float32(self, small):
        answer = self.fitted_answer((small[0].astype(np.float32),))
        assert answer.dtype == np.float32 or answer.dtype.kind in "iu"

    @pytest.mark.parametrize(("cell", "word"), [(np.nan, "NaN"), (-np.inf, "inf"), ("?", r"\?")])
    def test_a_bad_cell_is_located(self, small, cell, word):
        if word == "NaN" and takes_gaps(self.model):
            pytest.skip("NaN is a gap")
        good = named(small[0])
        bad = good.astype({"c2": object}) if isinstance(cell, str) else good.copy()
        bad.loc[7, "c2"] = cell
        with pytest.raises(ValueError, match=f"{word}.*row 7, column 'c2'"):
            clone(self.model).fit(bad)
        with pytest.raises(ValueError, match=f"{word}.*row 7, column 'c2'"):
            self.answer(clone(self.model).fit(good), (bad,))

    @pytest.mark.parametrize("form", NAMED_FORMS)
    def test_column_names_are_kept_and_checked(self, small, form):
        table = named(small[0])
        model = clone(self.model).fit(NAMED_FORMS[form](table))
        assert model.feature_names_in_.tolist() == table.columns.tolist()
        assert_array_equal(
            self.answer(model, (NAMED_FORMS[form](table),)), self.answer(model, (table,))
        )
        with pytest.raises(ValueError, match="feature names"):
            self.answer(model, (NAMED_FORMS[form](table.iloc[:, ::-1]),))

    def test_columns_that_are_labelled_by_numbers(self, small):
        table = pd.DataFrame(small[0]).rename(columns=lambda j: 2019 + j)
        model = clone(self.model).fit(table)
        assert "x0" not in getattr(model, "summary", str)()
        assert_array_equal(self.answer(model, small), self.answer(model, (table,)))
        with pytest.raises(ValueError, match="another order"):
            self.answer(model, (table.iloc[:, ::-1],))

    def test_passes_scikit_learns_checks(self):
        check_as_scikit_learn_does(self.model, self.failing_checks)

    def test_works_in_a_pipeline_under_grid_search(self, small):
        table = named(small[0]).set_axis(np.arange(self.n_small) + 100)
        pipeline = make_pipeline(StandardScaler(), clone(self.model)).set_output(transform="pandas")
        grid = {"standardscaler__with_std": [True, False]}
        search = GridSearchCV(pipeline, grid, cv=2, scoring=lambda *_: 0, error_score="raise")
        best = search.fit(table).best_estimator_
        assert len(self.answer(best, (table,))) == len(table)
        if hasattr(best, "transform"):
            assert best.transform(table).index.equals(table.index)
