import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from tests.contract_inputs import disordered
from untaught._runtime import tuning
from untaught._tables.arrays import as_matrix
from untaught._tables.suppliers import read_rows

X = np.array([[0, 1, 2], [0, 0, 0], [3, 0, 4], [0, 5, 0], [6, 0, 0.0]])


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil", None])
def test_every_format_becomes_canonical(form):
    table = sparse.coo_matrix(X.astype(int)).asformat(form) if form else disordered(X)
    found = as_matrix(table, sparse=True)
    assert type(found) is sparse.csr_array and found.dtype == np.float64
    assert found.has_canonical_format and found.indices.dtype == found.indptr.dtype
    assert_array_equal(found.toarray(), X)


@pytest.mark.parametrize("lengths", [range(70), [3, 5000], [0, 0, 2]])
@pytest.mark.parametrize("repeats", [False, True])
def test_unsorted_rows_of_any_length_are_sorted(isa, dtype, rng, lengths, repeats):
    columns = np.concatenate([rng.permutation(5000)[:n] for n in lengths]).astype(np.int32)
    columns[-2:] = 7 if repeats else np.sort(columns[-2:])[::-1]
    ends = np.cumsum([0, *lengths], dtype=np.int32)
    table = sparse.csr_array((rng.random(len(columns), dtype), columns.copy(), ends))
    found = as_matrix(table, sparse=True)
    assert found.has_canonical_format
    assert_array_equal(found.toarray(), table.toarray())
    assert_array_equal(table.indices, columns)


def test_a_canonical_table_is_not_copied():
    table = sparse.csr_array(X.astype(np.float32))
    assert np.shares_memory(as_matrix(table, sparse=True).data, table.data)


@pytest.mark.parametrize("wanted", [True, False])
def test_an_index_out_of_range_is_refused(wanted):
    table = sparse.csr_array(X)
    table.indices[-1] = 3
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        as_matrix(table, sparse=wanted)


@pytest.mark.parametrize("on_dask", [True, False])
def test_sparse_blocks_serve_every_request(on_dask, monkeypatch):
    monkeypatch.setattr(tuning, "BLOCK_BYTES", 48)
    monkeypatch.setattr(tuning, "WIDE_FACTOR", 1)
    table = (
        da.from_array(X, (3, 3)).map_blocks(sparse.coo_matrix) if on_dask else sparse.csr_array(X)
    )
    rows = read_rows(table, [1, 1, 0, 2, 3], sparse=True).in_blocks().present()
    assert rows.sparse and all(rows.each(lambda block: block.sparse))
    assert_array_equal(rows.take(np.r_[3, 0, 2]).values.toarray(), X[[4, 0, 3]])
    assert_array_equal(rows.columns(slice(1, 3)).toarray(), X[[0, 1, 3, 4], 1:])
    assert max(rows.dense().each(lambda block: len(block.values))) <= 2
    assert_array_equal(rows.dense().gathered().values, X[[0, 1, 3, 4]])
    assert rows.dense().gathered().weights.tolist() == [1, 1, 2, 3]


@pytest.mark.parametrize("on_dask", [True, False])
def test_a_large_table_is_never_dense_at_once(on_dask, monkeypatch):
    monkeypatch.setattr(tuning, "BLOCK_BYTES", 2**18)
    table = sparse.eye_array(5000, format="csr")
    if on_dask:
        table = da.from_array(table, -1, asarray=False, fancy=False)
    tracemalloc.start()
    try:
        (total,) = read_rows(table).add_up(lambda block: (block.values.sum(),))
        assert total == 5000 and tracemalloc.get_traced_memory()[1] < 8 * 5000**2 / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["u1", "i1", "f2"])
def test_narrow_numbers_stay_as_they_are_stored(dtype):
    table, wide = X.astype(dtype), np.float32 if dtype == "f2" else np.float64
    assert as_matrix(table, narrow=True) is table
    for form in table, da.from_array(table, 2):
        rows = read_rows(form, narrow=True)
        assert (rows.dtype, rows.take(np.r_[4, 1]).values.dtype) == (wide, dtype)
        assert_array_equal(rows.astype(wide).gathered().values, X.astype(wide), strict=True)


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
def test_a_bad_half_precision_cell_is_located(bad):
    with pytest.raises(ValueError, match="row 3, column 1"):
        read_rows(np.where(X == 5, bad, -X).astype("f2"), narrow=True)
