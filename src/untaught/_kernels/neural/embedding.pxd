# The first entry of a network that reads tokens. A step is some numbers and then some tokens'
# positions in one table, and each of those is replaced by that row of the table.
from cython cimport floating

from untaught._kernels.neural.packs cimport Layer, Plan, layer_at, write_row


cdef inline void embed(
    const Plan* plan, Py_ssize_t n_rows, const floating* weights, floating* tape,
) noexcept nogil:
    cdef const Layer* layer = layer_at(plan, 0)
    cdef Py_ssize_t size = plan.embedding_size, i, j
    cdef const floating* step
    cdef floating* out
    for i in range(n_rows):
        step, out = tape + i * plan.input_row, tape + layer.inputs + i * layer.input_row
        write_row(step, plan.n_numbers, out)
        for j in range(plan.n_inputs - plan.n_numbers):
            write_row(weights + row_of(plan, step, j), size, out + plan.n_numbers + j * size)


cdef inline void add_embedding_gradient(
    const Plan* plan, Py_ssize_t n_rows, const floating* tape, const floating* scratch,
    floating* gradient,
) noexcept nogil:
    cdef const Layer* layer = layer_at(plan, 0)
    cdef Py_ssize_t size = plan.embedding_size, i, j, k
    cdef const floating* deltas
    cdef floating* sums
    for i in range(n_rows):
        for j in range(plan.n_inputs - plan.n_numbers):
            deltas = scratch + layer.downstream + i * layer.input_row + plan.n_numbers + j * size
            sums = gradient + row_of(plan, tape + i * plan.input_row, j)
            for k in range(size):
                sums[k] += deltas[k]


cdef inline Py_ssize_t row_of(const Plan* plan, const floating* step, Py_ssize_t j) noexcept nogil:
    """Among the weights, for a step's token j."""
    return <Py_ssize_t>step[plan.n_numbers + j] * plan.embedding_row
