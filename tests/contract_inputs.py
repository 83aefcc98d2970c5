"""The promises about sparse tables, gaps and categories."""

import pickle
from unittest import mock

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import get_tags

from tests.contract_routes import lowered_thresholds, uneven_chunks
from untaught._runtime import tuning
from untaught._tables.arrays import as_matrix


def disordered(X):
    """CSR with 64-bit indices, in which each row has each entry twice, halved and backwards."""
    table = sparse.csr_array(np.hstack([X[:, ::-1], X[:, ::-1]]) / 2)
    table.indices = X.shape[1] - 1 - table.indices.astype(np.int64) % X.shape[1]
    return sparse.csr_array((table.data, table.indices, table.indptr.astype(np.int64)), X.shape)


SPARSE_FORMS = {
    "csr_matrix": sparse.csr_matrix,
    "csc_array": sparse.csc_array,
    "coo_array": sparse.coo_array,
    "lil_matrix": sparse.lil_matrix,
    "disordered": disordered,
}


def labelled(X):
    return pd.DataFrame(X).add_prefix("c")


GAPPY_FORMS = {
    "masked": lambda X: np.ma.masked_array(np.nan_to_num(X), np.isnan(X)),
    "pandas": labelled,
    "pandas nullable": lambda X: labelled(X).astype("Float64"),
    "polars": lambda X: pl.from_pandas(labelled(X)),
    "Arrow": lambda X: pa.table(labelled(X)),
}


def takes_gaps(model):
    return get_tags(model).input_tags.allow_nan


class InputContract:
    """A mixin for the contract of a model of tables. Its `allow_nan` tag says if it takes gaps."""

    def fit(self, X):
        return clone(self.model).fit(X)

    @pytest.fixture
    def thin(self):
        """Zeros in the place of small values, and an empty row."""
        (X,) = self.data(300)
        X = np.where(np.abs(X) < 3, 0, X)
        X[5] = 0
        return X

    @pytest.fixture
    def gappy(self):
        if not takes_gaps(self.model):
            pytest.skip("it takes no gaps")
        (X,) = self.data(300)
        missing = np.random.default_rng(0).random(X.shape) < 0.1
        missing[:, 0] &= ~missing[:, 1]
        return np.where(missing, np.nan, X)

    @pytest.mark.parametrize("form", SPARSE_FORMS)
    def test_a_sparse_table_gives_the_answer_of_the_dense_one(self, thin, form):
        table = SPARSE_FORMS[form](thin)
        before = pickle.dumps(table)
        model = self.fit(table)
        self.assert_same_model(model, self.fit(thin), (thin,))
        expected = self.answer(model, (thin,))
        assert_allclose(self.answer(model, (table,)), expected, atol=1e-6 * np.abs(expected).max())
        assert pickle.dumps(table) == before

    def test_a_large_sparse_table_in_memory_and_on_dask(self, thin):
        expected, rng = self.fit(thin), np.random.default_rng(0)
        chunked = da.from_array(thin, (uneven_chunks(len(thin), rng), -1), name=False)
        small = {"DENSE_BYTES": 0, "KEPT_BYTES": 0, "BLOCK_BYTES": 2000, "WIDE_FACTOR": 1}
        for table in sparse.csr_array(thin), chunked.map_blocks(sparse.csr_array):
            with mock.patch.multiple(tuning, **small):
                model = self.fit(table)
                answer = np.asarray(self.answer(model, (table,)))
            self.assert_same_model(model, expected, (thin,))
            assert_allclose(answer, self.answer(model, (thin,)), atol=1e-6 * np.abs(answer).max())

    def test_an_infinity_in_a_sparse_table_is_located(self, thin):
        thin[7, 2] = np.inf
        with pytest.raises(ValueError, match="infinity at row 7, column 2"):
            self.fit(sparse.csc_array(thin))

    @pytest.mark.parametrize("given", ["table.csv", {"a": [1, 2, 3]}, map(list, np.eye(3))])
    def test_what_is_not_a_table_yet_is_named(self, given):
        with pytest.raises(ValueError, match=f"X is a {type(given).__name__}, .* convert it"):
            self.fit(given)

    def test_categories_are_refused_with_a_pointer_to_mixture(self, small):
        table = labelled(small[0])
        codes = pd.Categorical(np.arange(len(table)) % 3)
        for column in codes, "a":
            with pytest.raises(ValueError, match=r"'c1'.*Mixture"):
                self.fit(table.assign(c1=column))
        ordered, plain = table.assign(c1=codes.as_ordered()), table.assign(c1=codes.codes)
        assert_array_equal(self.fitted_answer((ordered,)), self.fitted_answer((plain,)))

    @pytest.mark.parametrize("form", GAPPY_FORMS)
    def test_every_kind_of_gap_gives_the_same_answer(self, gappy, form):
        expected = self.fitted_answer((gappy,))
        assert np.isfinite(expected).all()
        assert_allclose(self.fitted_answer((GAPPY_FORMS[form](gappy),)), expected, atol=1e-9)

    def test_gaps_in_a_file_and_on_dask(self, gappy, tmp_path):
        expected, rng = self.fit(gappy), np.random.default_rng(0)
        np.save(tmp_path / "X.npy", gappy)
        with lowered_thresholds(rng):
            found = self.fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
        self.assert_same_model(found, expected, (gappy,))
        chunked = da.from_array(gappy, (uneven_chunks(len(gappy), rng), -1), name=False)
        self.assert_same_model(self.fit(chunked), expected, (gappy,))

    def test_a_complete_row_has_its_answer_among_rows_with_gaps(self, gappy):
        (X,) = self.data(len(gappy))
        model, complete = self.fit(X), ~np.isnan(gappy).any(axis=1)
        answer = self.answer(model, (gappy,))
        assert np.isfinite(answer).all()
        assert_allclose(answer[complete], self.answer(model, (X,))[complete], atol=1e-6)

    def test_a_row_with_no_values_has_no_effect(self, gappy):
        model = self.fit(table := np.insert(gappy, [0, 50], np.nan, axis=0))
        self.assert_same_model(model, self.fit(gappy), (gappy,))
        assert len(self.answer(model, (table,))) == len(table)

    def test_an_infinity_and_a_column_with_no_values_are_errors(self, gappy):
        with pytest.raises(ValueError, match="'c1', 'c3'"):
            self.fit(labelled(gappy).assign(c1=np.nan, c3=np.nan))
        model = self.fit(labelled(gappy))
        gappy[200, 2] = -np.inf
        for call in self.fit, lambda table: self.answer(model, (table,)):
            with pytest.raises(ValueError, match="infinity at row 200, column 'c2'"):
                call(labelled(gappy))

    def test_a_summary_counts_the_missing_cells(self, gappy):
        model = self.fit(gappy)
        assert model.n_missing_ == np.isnan(gappy).sum()
        if hasattr(model, "summary"):
            assert f"{model.n_missing_} cells" in model.summary()
        assert model.fit(*self.data(self.n_small)).n_missing_ == 0

    @pytest.mark.parametrize("form", [np.array, da.from_array, *GAPPY_FORMS.values()])
    def test_impute_fills_a_copy_of_the_same_kind(self, gappy, form):
        if not hasattr(self.model, "impute"):
            pytest.skip("it does not impute")
        table, missing, (truth,) = form(gappy), np.isnan(gappy), self.data(len(gappy))
        filled = self.fit(table).impute(table)
        assert type(filled) is type(table)
        assert_array_equal(
            as_matrix(np.asarray(table) if form is da.from_array else table, gaps=True), gappy
        )
        cells = np.asarray(filled, float)
        assert_array_equal(cells[~missing], gappy[~missing])
        means = np.where(missing, np.nanmean(gappy, axis=0), gappy)
        assert np.square(cells - truth).sum() < np.square(means - truth).sum()
