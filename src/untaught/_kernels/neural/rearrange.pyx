"""A recurrent network's weights between PyTorch's layout, that of packs.pxd, and its transpose.

PyTorch's matrices are (gates × units, inputs). They come in lists, numbered as in packs.pxd.
"""
from cython cimport floating
from cython.parallel cimport prange
from libc.string cimport memcpy, memset

from untaught._kernels.neural.cells cimport GRU
from untaught._kernels.neural.dense cimport transpose_into
from untaught._kernels.neural.packs cimport Plan, matrix_start, stride_of, transpose_start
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
    const Plan* plan, Py_ssize_t m, Py_ssize_t top, floating* flat, Py_ssize_t n_shards,
    Py_ssize_t apart, floating* weight, floating* bias, bint packing,
) noexcept nogil:
    """The rows of matrix m for a band of inputs, and with the first band its biases."""
    cdef bint is_read_out = m == 2 * plan.n_layers, finite = True
    cdef Py_ssize_t n_gates = 1 if is_read_out else plan.width // plan.padded
    cdef Py_ssize_t n_units = plan.n_outputs if is_read_out else plan.n_hidden
    cdef Py_ssize_t n_inputs = plan.n_hidden if m else plan.n_inputs, row = stride_of(plan, m), g
    cdef Py_ssize_t n_rows = min(<int>BAND, n_inputs - top), size = (n_rows + (top == 0)) * row
    cdef Py_ssize_t turn = plan.cell == GRU and m % 2 == 0  # its W_ih is stored as n, r, z
    cdef floating* band = flat + matrix_start(plan, m) + (top + 1 if top else 0) * row
    cdef floating* gate
    if packing:
        memset(band, 0, size * sizeof(floating))
    else:
        finite = add_shards(band, size, n_shards, apart)
    for g in range(n_gates):
        gate = flat + matrix_start(plan, m) + (g + turn) % n_gates * plan.padded
        if top == 0:
            memcpy(gate if packing else bias, bias if packing else gate, n_units * sizeof(floating))
        if packing:
            transposed(n_units, n_rows, weight + top, n_inputs, gate + (1 + top) * row, row)
        else:
            transposed(n_rows, n_units, gate + (1 + top) * row, row, weight + top, n_inputs)
        weight += n_units * n_inputs
        bias += n_units
    return add_shards(band, size, 1, 0) if packing else finite


def move(Plan plan, const floating[:, ::1] flat, list arrays, bint packing, int n_threads):
    """Fill the one row of `flat` from `arrays`, each matrix followed by its biases; or else fill
    those from the sum of its rows, which replaces the first. Returns whether all is finite."""
    cdef const floating[:, ::1] weight
    cdef const floating[::1] bias
    cdef Py_ssize_t m, top, n_faults = 0
    for m in range(len(arrays) // 2):
        weight, bias = arrays[2 * m], arrays[2 * m + 1]
        for top in prange(0, weight.shape[1], BAND, nogil=True, num_threads=n_threads):
            n_faults += not move_band(&plan, m, top, <floating*>&flat[0, 0], flat.shape[0],
                                      flat.shape[1], <floating*>&weight[0, 0], <floating*>&bias[0],
                                      packing)
    return n_faults == 0


def transpose(Plan plan, const floating[::1] flat, floating[::1] out, int n_threads):
    """The layers' matrices, transposed and without their biases."""
    cdef Py_ssize_t n_bands = (plan.width + BAND - 1) // BAND, task, m, top, n_rows, row
    cdef floating* band
    for task in prange(2 * plan.n_layers * n_bands, nogil=True, schedule="dynamic",
                       num_threads=n_threads):
        m, top = task // n_bands, task % n_bands * BAND
        n_rows, row = min(<int>BAND, plan.width - top), plan.state_row if m else plan.input_row
        band = &out[transpose_start(&plan, m) + top * row]
        memset(band, 0, n_rows * row * sizeof(floating))
        transposed(plan.n_hidden if m else plan.n_inputs, n_rows,
                   &flat[matrix_start(&plan, m) + plan.weight_row + top], plan.weight_row, band,
                   row)
