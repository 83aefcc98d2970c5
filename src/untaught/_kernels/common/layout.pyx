"""Passes over input: whether it is finite, where its gaps are, and columns turned into rows."""
from cython cimport floating
from cython.parallel cimport prange
from libc.math cimport INFINITY

from untaught._kernels.common.columns cimport rows_in_cache, turn_columns
from untaught._kernels.rows cimport shard_start
from untaught._kernels.simd cimport any_lane, batch, lanes_of, load, load_first


cdef bint span_is_finite(const floating* values, Py_ssize_t count) noexcept nogil:
    """x - x is 0 for a finite x and NaN otherwise, and a NaN survives a bitwise or."""
    cdef Py_ssize_t lanes = lanes_of(values), whole = count // lanes, v
    cdef batch[floating] x = load_first(values + whole * lanes, count % lanes)
    cdef batch[floating] seen = x - x
    for v in range(whole):
        x = load(values + v * lanes)
        seen = seen | (x - x)
    return not any_lane(seen != seen)


def all_finite(const floating[::1] values, int n_threads):
    cdef Py_ssize_t n_values = values.shape[0], shard, start, stop, n_bad = 0
    for shard in prange(n_threads, nogil=True, num_threads=n_threads):
        start = shard_start(shard, n_threads, n_values)
        stop = shard_start(shard + 1, n_threads, n_values)
        if start < stop:
            n_bad += not span_is_finite(&values[start], stop - start)
    return n_bad == 0


def columns_to_rows(const floating[:, ::1] columns, floating[:, ::1] rows, int n_threads):
    """rows = columns.T, which NumPy copies several times more slowly."""
    cdef Py_ssize_t n_samples = rows.shape[0], n_features = rows.shape[1], block, start
    cdef Py_ssize_t size = rows_in_cache(n_features * sizeof(floating))
    for block in prange((n_samples + size - 1) // size, nogil=True, num_threads=n_threads):
        start = block * size
        turn_columns(&columns[0, start], n_samples, min(size, n_samples - start), n_features,
                     &rows[start, 0])


cdef Py_ssize_t count_in_rows(const floating* X, Py_ssize_t n_samples, Py_ssize_t n_features,
                              Py_ssize_t* by_row, Py_ssize_t* by_column) noexcept nogil:
    """The compiler vectorises the inner loop, which most rows of most tables skip."""
    cdef Py_ssize_t i, j, count, n_infinite = 0
    cdef const floating* row
    for i in range(n_samples):
        row, count = X + i * n_features, 0
        if not span_is_finite(row, n_features):
            for j in range(n_features):
                count += row[j] != row[j]
                by_column[j] += row[j] != row[j]
                n_infinite += (row[j] == INFINITY) | (row[j] == -INFINITY)
        by_row[i] = count
    return n_infinite


def count_gaps(const floating[:, ::1] X, Py_ssize_t[::1] by_row, Py_ssize_t[:, ::1] by_column):
    """Count the NaNs in each row, and for each thread in each column. Return the infinities."""
    cdef Py_ssize_t n_samples = X.shape[0], shard, start, stop, n_infinite = 0
    cdef int n_threads = by_column.shape[0]
    for shard in prange(n_threads, nogil=True, num_threads=n_threads):
        start = shard_start(shard, n_threads, n_samples)
        stop = shard_start(shard + 1, n_threads, n_samples)
        if start < stop:
            n_infinite += count_in_rows(&X[start, 0], stop - start, X.shape[1], &by_row[start],
                                        &by_column[shard, 0])
    return n_infinite
