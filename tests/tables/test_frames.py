import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray
from numpy.testing import assert_array_equal

from tests.contract import blobs, named
from untaught._tables import frames
from untaught._tables.arrays import as_matrix
from untaught._tables.levels import column_kinds, read_table
from untaught._tables.suppliers import count_rows, rows_at

X = blobs(30)
NAMED = {"pandas": named(X), "polars": pl.from_pandas(named(X)), "Arrow": pa.table(named(X))}
NAMED["xarray"] = xarray.DataArray(named(X))
OTHERS = {
    "list": X.tolist(),
    "sparse": scipy.sparse.coo_array(X),
    "Dask": da.from_array(X, 7)[da.ones(30, dtype=bool, chunks=7)],
    "Dask frame": dd.from_pandas(named(X), npartitions=4),
    "chunked xarray": NAMED["xarray"].chunk(7),
}
MIXED = pd.DataFrame(
    {
        "number": [1.5, None],
        "text": ["a", None],
        "flag": [True, False],
        "code": pd.Categorical(["x", "y"]),
        "when": pd.to_datetime(["2020", "2021"]),
    }
)


@pytest.mark.parametrize("table", (NAMED | OTHERS).values(), ids=NAMED | OTHERS)
def test_rows_of_any_table_are_counted_and_picked(table):
    picked = rows_at(table, np.array([29, 3, 17, 3]))
    assert count_rows(table) == 30
    assert frames.column_names(picked) == frames.column_names(table)
    assert_array_equal(
        as_matrix(picked.toarray() if frames.is_sparse(picked) else picked), X[[29, 3, 17, 3]]
    )
    assert column_kinds(table) == ["number"] * 4


@pytest.mark.parametrize("table", NAMED.values(), ids=NAMED)
def test_a_table_comes_back_in_its_own_kind(table):
    expected = X.copy()
    expected[[2, 5], 1] = 7, 8
    for found in (
        frames.like(table, expected),
        frames.filled(table, {1: (np.r_[2, 5], np.r_[7.0, 8])}),
    ):
        assert type(found) is type(table)
        assert frames.column_names(found) == frames.column_names(table)
        assert_array_equal(as_matrix(found), expected)
    assert_array_equal(as_matrix(table), X)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.table, pd.DataFrame.to_numpy])
def test_mixed_columns_read_alike_in_every_library(form):
    assert column_kinds(form(MIXED)) == ["number", "category", "category", "category", "time"]
    found = [column.levels() for column in read_table(form(MIXED))]
    assert found[:4] == [[1.5], ["a"], [False, True], ["x", "y"]]


def test_a_lazy_series_keeps_its_times():
    y = pd.Series([1.0, 2], pd.date_range("2020", periods=2, freq="MS"))
    for lazy in dd.from_pandas(y, npartitions=2), xarray.DataArray(y).chunk():
        assert frames.in_memory(lazy).index.equals(y.index)
