import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray
from numpy.testing import assert_array_equal

from untaught._runtime.scratch import aligned_empty
from untaught._tables.arrays import as_floats, as_matrix, as_weights, check_finite
from untaught._tables.errors import CellError, counting_from


def test_column_major_input_is_transposed_at_every_remainder(isa, dtype, rng):
    for shape in [(n, d) for n in (2, 15, 64, 65, 131) for d in range(2, 36)] + [(70_001, 5)]:
        X = rng.standard_normal(shape).astype(dtype)
        rows = as_matrix(np.asfortranarray(X))
        assert rows.flags.c_contiguous
        assert_array_equal(rows, X, strict=True)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_value_is_found_wherever_it_is(isa, dtype, bad):
    for size, rows in [(n, range(n)) for n in range(1, 36)] + [
        (1_000_003, [0, 600_000, 1_000_002])
    ]:
        values = np.full(size, np.finfo(dtype).max, dtype)
        check_finite(values, "y")
        for row in rows:
            values[row] = bad
            with pytest.raises(ValueError, match=f"y contains .* at row {row}\\."):
                check_finite(values, "y")
            values[row] = 1


@pytest.mark.parametrize(
    "table",
    [
        [[1, 2.5], [None, 4]],
        [["1", " 2.5"], [np.nan, Decimal(4)]],
        np.ma.masked_array([[1, 2.5], [3, 4]], [[0, 0], [1, 0]]),
        pd.DataFrame({"a": pd.array([1, None], "Int8"), "b": [2.5, 4]}),
        pd.DataFrame({"a": [True, pd.NA], "b": ["2.5", "4"]}),
        pd.DataFrame({"a": pd.Categorical([1, None]), "b": [2.5, 4]}),
        pl.DataFrame({"a": [1, None], "b": [2.5, 4]}),
        pa.table({"a": [1, None], "b": [2.5, 4]}),
        pa.record_batch({"a": [True, None], "b": pa.array([2.5, 4]).dictionary_encode()}),
        pl.DataFrame({"a": [True, None], "b": ["2.5", "4"]}),
    ],
)
def test_every_kind_of_gap_becomes_nan(table):
    assert_array_equal(as_floats(table, "X"), [[1, 2.5], [np.nan, 4]])


@pytest.mark.parametrize("n_rows", [4, 400])
@pytest.mark.parametrize("other", ["int64", "category", "Sparse[int64]", "float32"])
def test_a_gap_in_whole_categories_becomes_nan(n_rows, other):
    table = pd.DataFrame({"a": pd.Categorical([1, None] * (n_rows // 2)), "b": 2})
    assert_array_equal(as_floats(table.astype({"b": other}), "X")[:2], [[1, 2], [np.nan, 2]])


@pytest.mark.parametrize("n_rows", [4, 400])
def test_the_float_type_of_a_table_does_not_depend_on_its_length(n_rows):
    ones = np.ones(n_rows, np.float32)
    assert as_floats(pd.DataFrame({"a": ones, "b": pd.Categorical(ones)}), "X").dtype == np.float32


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_column_of_dates_is_refused_by_name(frame):
    with pytest.raises(TypeError, match="'when'"):
        as_matrix(frame({"x": [1.0], "when": np.array(["2020-01-01"], "datetime64[ms]")}))


def test_ragged_rows_are_refused():
    with pytest.raises(ValueError, match="same length"):
        as_matrix([[1, 2], [3]])


def test_an_array_too_large_for_memory_is_refused_at_once():
    with pytest.raises(ValueError, match="GB of memory"):
        as_matrix(np.broadcast_to(1.0, (10**9, 10**5)))


@pytest.mark.parametrize(
    ("weights", "cause"),
    [([1, -1], "negative at row 1"), ([0, 0], "zero"), ([1], "shape"), ([1, np.nan], "NaN")],
)
def test_bad_weights_are_refused(weights, cause):
    with pytest.raises(ValueError, match=f"sample_weight.*{cause}"):
        as_weights(weights, 2)


def test_aligned_arrays_start_on_a_cache_line():
    assert all(aligned_empty((n, 3), np.float32).ctypes.data % 64 == 0 for n in range(1, 40))


FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]


@pytest.mark.parametrize("frame", FRAMES)
def test_every_column_that_is_not_of_numbers_is_named_at_once(frame):
    when = np.array(["2020-01-01", "2020-01-02"], "M8[ns]")
    columns = {"x": [1, 2], "a": ["1", "b"], "when": when, "b": ["c", "d"], "void": [np.nan] * 2}
    pattern = r"'b' at row 1, column 'a'.*text in the columns 'a', 'b'.*'when'.*value in.*'void'"
    with pytest.raises(CellError, match=pattern) as caught:
        as_matrix(frame(columns))
    assert (caught.value.row, caught.value.column) == (1, "a")


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        (pd.read_csv(io.StringIO("a;b\n1,5;2\n")), "sep=';'"),
        (pd.DataFrame({"sales": ["1,502.51"]}), "its separators named"),
        (pd.read_csv(io.StringIO("a,b,\n1,2,\n3,4,\n")), "value in the column 'Unnamed: 2'"),
        (pd.Series([1.0, 2]), r"to_frame\(\)"),
        (pl.Series([1.0, 2]), r"to_frame\(\)"),
        (pl.LazyFrame({"a": [1.0]}), r"collect\(\)"),
        (xarray.Dataset({"a": ("row", [1.0])}), r"to_dataframe\(\)"),
        (np.array([[1, np.datetime64("2020")]], object), "date"),
    ],
)
def test_an_error_says_what_to_do(table, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        as_matrix(table)


def test_a_tensor_of_a_type_that_numpy_lacks():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[1.5, 2]], dtype=torch.bfloat16, requires_grad=True)
    assert_array_equal(as_matrix(tensor), np.float32([[1.5, 2]]), strict=True)


def test_a_cell_error_travels_with_its_place():
    with pytest.raises(CellError) as caught, counting_from(100):
        as_matrix([[0, 1], [2, np.inf]])
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.row, copy.column, str(copy)) == (
        101,
        1,
        "X contains infinity at row 101, column 1.",
    )
