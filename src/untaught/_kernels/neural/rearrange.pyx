"""A recurrent network's weights between PyTorch's layout, that of packs.pxd, and its transpose.

PyTorch's matrices are (gates × units, inputs). They come in lists, numbered as in packs.pxd.
"""
from cython cimport floating
from libc.string cimport memcpy

from untaught._kernels.neural.cells cimport GRU
from untaught._kernels.neural.dense cimport transpose_into
from untaught._kernels.neural.packs cimport Plan, matrix_start, stride_of, transpose_start


cdef void transposed(
    Py_ssize_t n_rows, Py_ssize_t n_columns, const floating* matrix, Py_ssize_t matrix_row,
    floating* out, Py_ssize_t out_row,
) noexcept nogil:
    transpose_into(n_rows, n_columns, matrix, matrix_row, out, out_row)


cdef void move_gates(
    const Plan* plan, Py_ssize_t m, floating* flat, floating* weight, floating* bias, bint packing,
) noexcept nogil:
    """Copy one matrix and its biases into `flat`, or out of it."""
    cdef bint is_read_out = m == 2 * plan.n_layers
    cdef Py_ssize_t n_gates = 1 if is_read_out else plan.width // plan.padded
    cdef Py_ssize_t n_units = plan.n_outputs if is_read_out else plan.n_hidden
    cdef Py_ssize_t n_inputs = plan.n_hidden if m else plan.n_inputs, row = stride_of(plan, m), g
    cdef Py_ssize_t turn = plan.cell == GRU and m % 2 == 0  # its W_ih is stored as n, r, z
    cdef floating* gate
    for g in range(n_gates):
        gate = flat + matrix_start(plan, m) + (g + turn) % n_gates * plan.padded
        if packing:
            memcpy(gate, bias, n_units * sizeof(floating))
            transposed(n_units, n_inputs, weight, n_inputs, gate + row, row)
        else:
            memcpy(bias, gate, n_units * sizeof(floating))
            transposed(n_inputs, n_units, gate + row, row, weight, n_inputs)
        weight += n_units * n_inputs
        bias += n_units


def move(Plan plan, const floating[::1] flat, list arrays, bint packing):
    """Fill `flat` from `arrays`, each matrix followed by its biases; or else fill those from it."""
    cdef const floating[:, ::1] weight
    cdef const floating[::1] bias
    cdef Py_ssize_t m
    for m in range(len(arrays) // 2):
        weight, bias = arrays[2 * m], arrays[2 * m + 1]
        with nogil:
            move_gates(&plan, m, <floating*>&flat[0], <floating*>&weight[0, 0],
                       <floating*>&bias[0], packing)


def transpose(Plan plan, const floating[::1] flat, floating[::1] out):
    """The layers' matrices, transposed and without their biases."""
    cdef Py_ssize_t m
    with nogil:
        for m in range(2 * plan.n_layers):
            transposed(plan.n_hidden if m else plan.n_inputs, plan.width,
                       &flat[matrix_start(&plan, m) + plan.weight_row], plan.weight_row,
                       &out[transpose_start(&plan, m)], plan.state_row if m else plan.input_row)
