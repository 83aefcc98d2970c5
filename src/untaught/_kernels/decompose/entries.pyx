"""Passes over a CSR table, whose time follows its stored entries.

    multiply      out[i, :] = start + sum over the entries (i, j, x) of x * matrix[j, :]
    column_sums   out[j] += the count, sum and sum of squares of x - origin[j] over the entries

Lanes run across the columns of `matrix`, whose rows are padded to whole vectors. Each row of the
result belongs to one thread, so there are no partial sums. The product with a table's transpose is
the product with a transposed copy.
"""
from cython cimport floating
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from untaught._kernels.rows cimport stored
from untaught._kernels.simd cimport batch, fma, lanes_of, load, prefetch, store_first

ctypedef fused index:
    int32_t
    int64_t

cdef enum:
    PANEL = 8  # vectors of sums in registers
    AHEAD = 24  # entries: a short row of the matrix is fetched so long before its use


cdef inline void multiply_panel(
    int vectors, const stored* data, const index* columns, Py_ssize_t first, Py_ssize_t stop,
    Py_ssize_t last_entry, const floating* matrix, Py_ssize_t stride, const floating* start,
    floating* out, Py_ssize_t n_left,
) noexcept nogil:
    cdef batch[floating] sums[PANEL]
    cdef Py_ssize_t lanes = lanes_of(out), entry
    cdef const floating* row
    cdef int v
    for v in range(vectors):
        sums[v] = batch[floating](0)
    for entry in range(first, stop):
        if vectors <= 2:
            prefetch(matrix + columns[min(entry + <int>AHEAD, last_entry)] * stride)
        row = matrix + columns[entry] * stride
        for v in range(vectors):
            sums[v] = fma(batch[floating](<floating>data[entry]), load(row + v * lanes), sums[v])
    for v in range(vectors):
        store_first(out + v * lanes, min(lanes, n_left - v * lanes),
                    sums[v] + load(start + v * lanes))


cdef void multiply_row(
    const stored* data, const index* columns, Py_ssize_t first, Py_ssize_t stop,
    Py_ssize_t last_entry, const floating* matrix, Py_ssize_t stride, const floating* start,
    floating* out, Py_ssize_t width,
) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(out), done = 0, left
    while done < width:
        left = width - done
        if left > (PANEL - 1) * lanes:
            multiply_panel(PANEL, data, columns, first, stop, last_entry, matrix + done, stride,
                           start + done, out + done, left)
            done += PANEL * lanes
        elif left > 3 * lanes:
            multiply_panel(4, data, columns, first, stop, last_entry, matrix + done, stride,
                           start + done, out + done, left)
            done += 4 * lanes
        elif left > lanes:
            multiply_panel(2, data, columns, first, stop, last_entry, matrix + done, stride,
                           start + done, out + done, left)
            done += 2 * lanes
        else:
            multiply_panel(1, data, columns, first, stop, last_entry, matrix + done, stride,
                           start + done, out + done, left)
            done += lanes


def multiply(
    const stored[::1] data, const index[::1] indices, const index[::1] indptr,
    const floating[:, ::1] matrix, const floating[::1] start, floating[:, ::1] out, int n_threads,
):
    cdef Py_ssize_t n_samples = out.shape[0], last_entry = indptr[n_samples] - 1, i
    cdef const stored* values = &data[0] if last_entry >= 0 else NULL
    cdef const index* columns = &indices[0] if last_entry >= 0 else NULL
    cdef int chunk = n_samples // (64 * n_threads) + 1
    for i in prange(n_samples, nogil=True, schedule="dynamic", chunksize=chunk,
                    num_threads=n_threads):
        multiply_row(values, columns, indptr[i], indptr[i + 1], last_entry, &matrix[0, 0],
                     matrix.shape[1], &start[0], &out[i, 0], out.shape[1])


def column_sums(
    const stored[::1] data, const index[::1] indices, const double[::1] origin, double[:, ::1] out,
):
    cdef Py_ssize_t entry, j
    cdef double x
    with nogil:
        for entry in range(data.shape[0]):
            j = indices[entry]
            x = data[entry] - origin[j]
            out[j, 0], out[j, 1], out[j, 2] = out[j, 0] + 1, out[j, 1] + x, out[j, 2] + x * x
