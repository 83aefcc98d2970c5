from unittest import mock

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray
from numpy.testing import assert_array_equal
from scipy import sparse

from bench.baseline import tables as twin
from tests.contract import threads
from untaught._runtime import tuning
from untaught._tables import gaps
from untaught._tables.arrays import as_matrix
from untaught._tables.suppliers import read_rows

NAN = np.nan
X = np.array([[1, 2], [NAN, 3], [NAN, NAN], [4, 5], [6, NAN]])
FILLED = np.nan_to_num(X, nan=0.5)


def halves(rows):
    assert np.isnan(rows).any(axis=1).all() and rows.flags.c_contiguous
    return np.full_like(rows, 0.5)


@pytest.mark.parametrize("order", "CF")
def test_gaps_are_counted_as_by_the_twin(isa, dtype, order, rng):
    for shape in [(9, d) for d in range(1, 36)] + [(200_001, 5)]:
        values = np.where(rng.random(shape) < 0.1, NAN, 1).astype(dtype, order)
        with threads(3):
            counts = gaps.count_gaps(values)
        for found, expected in zip(counts, twin.count_gaps(values), strict=True):
            assert_array_equal(found, expected)
        values[7, -1] = -np.inf
        with pytest.raises(ValueError, match=f"infinity at row 7, column {shape[1] - 1}"):
            gaps.count_gaps(values)


@pytest.mark.parametrize("form", [np.array, sparse.coo_array, lambda X: da.from_array(X, 2)])
def test_gaps_are_counted_and_rows_without_values_left_out(form):
    with mock.patch.multiple(tuning, DENSE_BYTES=0, KEPT_BYTES=0, BLOCK_BYTES=32, WIDE_FACTOR=1):
        rows = read_rows(form(X), [1, 2, 3, 4, 0], gaps=True, sparse=True)
        assert rows.missing.tolist() == [2, 1]
        known = gaps.without_empty(rows.present())
        assert all(known.each(lambda block: block.missing is not None))
        assert_array_equal(known.take(np.r_[2, 1]).values, X[[3, 1]])
        assert (known.total_weight, gaps.without_empty(rows).n_samples) == (7, 4)


def test_results_of_both_paths_come_in_order():
    found = gaps.by_completeness(X, lambda rows: rows[:, 0], lambda rows: -np.isnan(rows).sum(1))
    assert found.tolist() == [1, -1, -2, 4, -1]


FRAME = pd.DataFrame(X, list("vwxyz"), ["a", "b"]).astype({"a": "Int64", "b": "float32"})


@pytest.mark.parametrize(
    "table",
    [
        X.astype(np.float32),
        sparse.csc_matrix(X),
        sparse.coo_array(X),
        FRAME,
        pl.from_pandas(FRAME),
        pa.Table.from_pandas(FRAME, preserve_index=False),
        dd.from_pandas(FRAME, chunksize=1),
        xarray.DataArray(pd.DataFrame(X)),
        xarray.DataArray(pd.DataFrame(X)).chunk(2),
    ],
    ids=type,
)
def test_a_filled_copy_is_of_the_same_kind(table):
    filled = gaps.imputed(table, halves)
    assert type(filled) is type(table)
    assert_array_equal(as_matrix(filled), FILLED)
    assert_array_equal(as_matrix(table, gaps=True), X)


def test_a_filled_frame_keeps_its_index_and_the_types_that_can_hold_the_result():
    filled = gaps.imputed(FRAME.assign(c=7, d=True), halves)
    assert filled.index.equals(FRAME.index)
    assert filled.dtypes.tolist() == ["float64", "float32", "int64", "bool"]
