# Rows out of an array that is stored by columns, as a DataFrame's values are.
from cython cimport floating

from untaught._kernels.rows cimport transpose, unpack_rows
from untaught._kernels.simd cimport FLOAT_LANES, batch, lanes_of, load, prefetch


cdef inline Py_ssize_t rows_in_cache(Py_ssize_t row_bytes) noexcept nogil:
    """How many rows to turn at once: a multiple of 64 that stays in a core's cache."""
    return max(2 ** 12 // row_bytes, 1) * 64


cdef inline void turn_band(const floating* columns, Py_ssize_t column_step, Py_ssize_t count,
                           Py_ssize_t ahead, floating* rows, Py_ssize_t n_features) noexcept nogil:
    """A vector's worth of columns. The processor cannot foresee those that lie `ahead`."""
    cdef batch[floating] square[FLOAT_LANES]
    cdef Py_ssize_t lanes = lanes_of(rows), v, top, i
    for v in range((count + lanes - 1) // lanes):
        top = min(v * lanes, count - lanes)
        for i in range(lanes):
            square[i] = load(columns + i * column_step + top)
            prefetch(columns + i * column_step + top + ahead)
        transpose(square, rows)
        for i in range(lanes):
            square[i].store(rows + (top + i) * n_features)


cdef inline void turn_few(int n_features, const floating* columns, Py_ssize_t column_step,
                          Py_ssize_t count, floating* rows) noexcept nogil:
    """For a constant `n_features` the compiler turns this loop into shuffles."""
    cdef Py_ssize_t i, j
    for i in range(count):
        for j in range(n_features):
            rows[i * n_features + j] = columns[j * column_step + i]


cdef inline void turn_columns(const floating* columns, Py_ssize_t column_step, Py_ssize_t count,
                              Py_ssize_t n_features, floating* rows) noexcept nogil:
    """rows[i * n_features + j] = columns[j * column_step + i], for `count` rows."""
    cdef Py_ssize_t lanes = lanes_of(rows), band, left
    if min(count, n_features) >= lanes:
        for band in range((n_features + lanes - 1) // lanes):
            left = min(band * lanes, n_features - lanes)  # the last band overlaps the one before
            turn_band(columns + left * column_step, column_step, count,
                      lanes * column_step if left + lanes < n_features else
                      count - left * column_step, rows + left, n_features)
    elif n_features == 2:
        turn_few(2, columns, column_step, count, rows)
    elif n_features == 3:
        turn_few(3, columns, column_step, count, rows)
    elif n_features == 4:
        turn_few(4, columns, column_step, count, rows)
    else:
        unpack_rows(columns, column_step, count, n_features, rows, n_features)
