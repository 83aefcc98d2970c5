"""An update of rank one to some rows of a matrix, and their new lengths, in one pass.

    vectors[i] += (source[i] · a) b
    lengths[0, i] = sum of vectors[i]²        lengths[1, i] = sum of weights * vectors[i]²

`source` may be `vectors`. All is float64, and rows are padded with zeros to whole vectors.
"""
from cython.parallel cimport prange

from untaught._kernels.simd cimport DOUBLE_LANES, batch, fma, load, reduce_add

ctypedef batch[double] vector


cdef void update_row(
    double* row, const double* source, const double* a, const double* b, const double* weights,
    Py_ssize_t size, double* plain, double* weighted,
) noexcept nogil:
    cdef vector even = vector(0), odd = even, squares = even, others = even, factor, x
    cdef Py_ssize_t v, j
    for v in range(size // DOUBLE_LANES):
        j = v * DOUBLE_LANES
        even, odd = odd, fma(load(source + j), load(a + j), even)
    factor = vector(reduce_add(even + odd))
    for v in range(size // DOUBLE_LANES):
        j = v * DOUBLE_LANES
        x = fma(factor, load(b + j), load(row + j))
        x.store(row + j)
        x = x * x
        squares, others = squares + x, x * load(weights + j) + others
    plain[0], weighted[0] = reduce_add(squares), reduce_add(others)


def update(
    double[:, ::1] vectors, const double[:, ::1] source, const Py_ssize_t[::1] rows,
    const double[::1] a, const double[::1] b, const double[::1] weights, double[:, ::1] lengths,
    int n_threads,
):
    cdef Py_ssize_t i
    for i in prange(rows.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        update_row(&vectors[rows[i], 0], &source[rows[i], 0], &a[0], &b[0], &weights[0],
                   a.shape[0], &lengths[0, rows[i]], &lengths[1, rows[i]])
