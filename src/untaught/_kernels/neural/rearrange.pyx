"""A recurrent network's weights between PyTorch's layout, that of packs.pxd, and its transpose.

PyTorch's matrices are (gates × units, inputs). Each `Matrix` comes as a dictionary.
"""
from cython cimport floating
from cython.parallel cimport prange
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector

from untaught._kernels.neural.dense cimport transpose_into
from untaught._kernels.neural.packs cimport Matrix
from untaught._kernels.simd cimport all_lanes, batch, lanes_of, load

cdef enum:
    BAND = 32  # rows that one thread clears or adds up, moves and checks while they are in cache


cdef void transposed(
    Py_ssize_t n_rows, Py_ssize_t n_columns, const floating* matrix, Py_ssize_t matrix_row,
    floating* out, Py_ssize_t out_row,
) noexcept nogil:
    transpose_into(n_rows, n_columns, matrix, matrix_row, out, out_row)


cdef bint add_shards(
    floating* first, Py_ssize_t size, Py_ssize_t n_shards, Py_ssize_t apart,
) noexcept nogil:
    """Add the other shards to the first, in order. Returns whether the sums are finite."""
    cdef batch[floating] total, zero = batch[floating](0), probe = zero
    cdef Py_ssize_t lanes = lanes_of(first), v, shard
    for v in range(size // lanes):
        total = load(first + v * lanes)
        if n_shards > 1:
            for shard in range(1, n_shards):
                total = total + load(first + shard * apart + v * lanes)
            total.store(first + v * lanes)
        probe = probe | (total * zero)
    return all_lanes(probe == zero)


cdef bint move_band(
    const Matrix* matrix, Py_ssize_t top, floating* flat, Py_ssize_t n_shards, Py_ssize_t apart,
    floating* weight, floating* bias, bint flattening,
) noexcept nogil:
    """A matrix's rows for a band of inputs, and with the first band its biases."""
    cdef Py_ssize_t n_units = matrix.n_units, n_inputs = matrix.n_inputs, row = matrix.row, g
    cdef Py_ssize_t n_rows = min(<int>BAND, n_inputs - top), size = (n_rows + (top == 0)) * row
    cdef floating* band = flat + matrix.start + (top + 1 if top else 0) * row
    cdef floating* gate
    cdef bint finite = True
    if flattening:
        memset(band, 0, size * sizeof(floating))
    else:
        finite = add_shards(band, size, n_shards, apart)
    for g in range(matrix.n_gates):
        gate = flat + matrix.start + (g + matrix.turn) % matrix.n_gates * matrix.padded
        if top == 0:
            memcpy(gate if flattening else bias, bias if flattening else gate,
                   n_units * sizeof(floating))
        if flattening:
            transposed(n_units, n_rows, weight + top, n_inputs, gate + (1 + top) * row, row)
        else:
            transposed(n_rows, n_units, gate + (1 + top) * row, row, weight + top, n_inputs)
        weight += n_units * n_inputs
        bias += n_units
    return add_shards(band, size, 1, 0) if flattening else finite


def move(vector[Matrix] matrices, const floating[:, ::1] flat, list arrays, bint flattening,
         int n_threads):
    """Fill the one row of `flat` from `arrays`, each matrix followed by its biases; or else fill
    those from the sum of its rows, which replaces the first. Returns whether all is finite."""
    cdef const floating[:, ::1] weight
    cdef const floating[::1] bias
    cdef Py_ssize_t m, top, n_faults = 0
    for m in range(len(arrays) // 2):
        weight, bias = arrays[2 * m], arrays[2 * m + 1]
        for top in prange(0, weight.shape[1], BAND, nogil=True, num_threads=n_threads):
            n_faults += not move_band(&matrices[m], top, <floating*>&flat[0, 0], flat.shape[0],
                                      flat.shape[1], <floating*>&weight[0, 0], <floating*>&bias[0],
                                      flattening)
    return n_faults == 0


def transpose(vector[Matrix] matrices, const floating[::1] flat, floating[::1] out, int n_threads):
    """Matrices of one width, transposed and without their biases."""
    cdef Py_ssize_t n_bands = (matrices[0].width + BAND - 1) // BAND, task, top, n_rows
    cdef const Matrix* matrix
    cdef floating* band
    for task in prange(<Py_ssize_t>matrices.size() * n_bands, nogil=True, schedule="dynamic",
                       num_threads=n_threads):
        matrix, top = &matrices[task // n_bands], task % n_bands * BAND
        n_rows = min(<int>BAND, matrix.width - top)
        band = &out[matrix.transposed + top * matrix.transposed_row]
        memset(band, 0, n_rows * matrix.transposed_row * sizeof(floating))
        transposed(matrix.n_inputs, n_rows, &flat[matrix.start + matrix.row + top], matrix.row,
                   band, matrix.transposed_row)
