# The time loop of one layer over one pack (see packs.pxd), forwards and backwards.
#
# Lanes run across hidden units, and sequences are the rows of each product. Backwards, a run of
# steps first gets its deltas, one step at a time; then, while they are in cache, single products
# turn them into that run's share of the gradients of the weights and of the inputs.
from cython cimport floating
from libc.string cimport memset

from untaught._kernels.neural.cells cimport (
    ELMAN, GRU, elman_backward, elman_forward, gru_backward, gru_forward, gru_open, lstm_backward,
    lstm_forward, lstm_open,
)
from untaught._kernels.neural.packs cimport PACK, Layer, Matrix, Pack, Plan, running_at
from untaught._kernels.neural.team cimport Product
from untaught._kernels.simd cimport batch, lanes_of, load, round_up

cdef enum:
    NEAR_BYTES = 1 << 19  # weights that stay in the second-level cache from step to step


cdef inline void affine(
    Product multiply, Py_ssize_t n_rows, const floating* inputs, Py_ssize_t input_row,
    const Matrix* matrix, const floating* weights, floating* out, Py_ssize_t out_row,
) noexcept nogil:
    """out = inputs W + b."""
    weights += matrix.start
    multiply(n_rows, matrix.width, matrix.n_inputs, inputs, input_row, 1, weights + matrix.row,
             matrix.row, weights, 0, out, out_row)


cdef inline void add_affine_gradient(
    Product multiply, Py_ssize_t n_rows, const floating* inputs, Py_ssize_t input_row,
    const Matrix* matrix, floating* gradient, const floating* deltas, Py_ssize_t delta_row,
) noexcept nogil:
    cdef floating one = 1
    gradient += matrix.start
    multiply(1, matrix.width, n_rows, &one, 0, 0, deltas, delta_row, gradient, 0, gradient, 0)
    multiply(matrix.n_inputs, matrix.width, n_rows, inputs, 1, input_row, deltas, delta_row,
             gradient + matrix.row, matrix.row, gradient + matrix.row, matrix.row)


cdef inline void pass_back(
    Product multiply, Py_ssize_t n_rows, const floating* deltas, Py_ssize_t delta_row,
    const Matrix* matrix, const floating* transposes, bint adding, floating* out,
) noexcept nogil:
    """out = deltas Wᵀ, or += that. Gates that are much padded go one by one, which skips that."""
    cdef bint by_gate = matrix.n_gates == 1 or 8 * matrix.n_units < 7 * matrix.padded
    cdef Py_ssize_t row = matrix.transposed_row, g
    for g in range(matrix.n_gates if by_gate else 1):
        multiply(n_rows, round_up(matrix.n_inputs, 16), matrix.n_units if by_gate else matrix.width,
                 deltas + g * matrix.padded, delta_row, 1,
                 transposes + matrix.transposed + g * matrix.padded * row, row,
                 out if g or adding else <floating*>NULL, row, out, row)


cdef inline void gates_forward(
    const Plan* plan, const Layer* layer, Py_ssize_t n_rows, floating* gates, const floating* q,
    floating* h, Py_ssize_t back,
) noexcept nogil:
    """One step, whose previous states are `back` before `h`.

    Gated cells take two passes: in one, the chain of dependent divisions would be too long.
    """
    cdef Py_ssize_t lanes = lanes_of(h), apart = layer.from_state.padded, i, v, g, s
    cdef Py_ssize_t c = layer.memories - layer.states
    cdef Py_ssize_t gate_row = plan.gate_row, state_row = plan.state_row
    cdef int cell = plan.cell
    for i in range(0 if cell == ELMAN else n_rows):
        for v in range(apart // lanes):
            g = i * gate_row + v * lanes
            if cell == GRU:
                gru_open(gates + g, q + g, apart)
            else:
                lstm_open(gates + g, q + g, apart)
    for i in range(n_rows):
        for v in range(apart // lanes):
            g, s = i * gate_row + v * lanes, i * state_row + v * lanes
            if cell == ELMAN:
                elman_forward(gates + g, q + g, h + s)
            elif cell == GRU:
                gru_forward(gates + g, apart, h + s - back, h + s)
            else:
                lstm_forward(gates + g, apart, h + c + s - back, h + c + s, h + s)


cdef inline void gates_backward(
    const Plan* plan, const Layer* layer, Py_ssize_t n_rows, const floating* gates,
    const floating* h, Py_ssize_t back, const floating* upstream, floating* dh, floating* dc,
    floating* deltas,
) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(h), apart = layer.from_state.padded, i, v, g, s
    cdef Py_ssize_t c = layer.memories - layer.states
    cdef Py_ssize_t gate_row = plan.gate_row, state_row = plan.state_row
    cdef int cell = plan.cell
    cdef batch[floating] total
    for i in range(n_rows):
        for v in range(apart // lanes):
            g, s = i * gate_row + v * lanes, i * state_row + v * lanes
            total = load(dh + s) + load(upstream + s) if upstream else load(dh + s)
            if cell == ELMAN:
                elman_backward(h + s, total, deltas + g)
            elif cell == GRU:
                gru_backward(gates + g, apart, h + s - back, total, deltas + g, dh + s)
            else:
                lstm_backward(gates + g, apart, h + c + s - back, h + c + s, total, deltas + g,
                              dc + s)


cdef inline void layer_forward(
    Product multiply, const Plan* plan, const Pack* pack, const Layer* layer,
    const floating* weights, floating* tape, floating* scratch,
) noexcept nogil:
    cdef floating* gates = tape + layer.gates
    cdef floating* states = tape + layer.states
    cdef floating* q = scratch + plan.deltas
    cdef Py_ssize_t depth = layer.from_input.n_inputs + plan.n_hidden, projected = 0, ahead, t
    # Inputs are multiplied ahead: enough to fill the tiles, or many if W_ih would displace W_hh.
    cdef bint near = depth * layer.from_input.width * sizeof(floating) <= NEAR_BYTES
    for t in range(pack.n_steps):
        if projected < pack.offsets[t + 1]:
            ahead = min(<int>PACK if near else plan.run_rows,
                        pack.offsets[pack.n_steps] - projected)
            affine(multiply, ahead, tape + layer.inputs + projected * layer.input_row,
                   layer.input_row, &layer.from_input, weights, gates + projected * plan.gate_row,
                   plan.gate_row)
            projected += ahead
        affine(multiply, running_at(pack, t), states + pack.offsets[t - 1] * plan.state_row,
               plan.state_row, &layer.from_state, weights, q, plan.gate_row)
        gates_forward(plan, layer, running_at(pack, t), gates + pack.offsets[t] * plan.gate_row, q,
                      states + pack.offsets[t] * plan.state_row,
                      running_at(pack, t - 1) * plan.state_row)


cdef inline Py_ssize_t run_start(
    const Plan* plan, const Pack* pack, Py_ssize_t stop,
) noexcept nogil:
    """Go back while the deltas fit, and the previous states of the steps lie in one piece."""
    cdef Py_ssize_t start = stop - 1
    while (start and running_at(pack, start - 2) == running_at(pack, start - 1)
           and pack.offsets[stop] - pack.offsets[start - 1] <= plan.run_rows):
        start -= 1
    return start


cdef inline void layer_backward(
    Product multiply, const Plan* plan, const Pack* pack, const Layer* layer,
    const floating* transposes, const floating* tape, floating* scratch,
    const floating* upstream, floating* downstream, bint adding, floating* gradient,
) noexcept nogil:
    """Add to `gradient`, and write or add the inputs' gradient to `downstream` unless it is NULL.

    `upstream` is the gradient of every step's output. If it is NULL, only the last steps have
    one, which the caller has put in the scratch memory's `state_gradient`.
    """
    cdef const floating* states = tape + layer.states
    cdef floating* deltas = scratch + plan.deltas
    cdef floating* q_deltas = deltas + (layer.from_state.padded if plan.cell == GRU else 0)
    cdef floating* dh = scratch + plan.state_gradient
    cdef floating* dc = scratch + plan.memory_gradient
    cdef Py_ssize_t state_row = plan.state_row, gate_row = plan.gate_row
    cdef Py_ssize_t stop = pack.n_steps, start, top, n_rows, row, t
    memset(dc, 0, pack.count * state_row * sizeof(floating))
    if upstream:
        memset(dh, 0, pack.count * state_row * sizeof(floating))
    while stop:
        start = run_start(plan, pack, stop)
        top, n_rows = pack.offsets[start], pack.offsets[stop] - pack.offsets[start]
        for t in range(stop - 1, start - 1, -1):
            row = pack.offsets[t]
            gates_backward(plan, layer, running_at(pack, t), tape + layer.gates + row * gate_row,
                           states + row * state_row, running_at(pack, t - 1) * state_row,
                           upstream + row * state_row if upstream else upstream, dh, dc,
                           deltas + (row - top) * gate_row)
            if t:
                pass_back(multiply, running_at(pack, t), q_deltas + (row - top) * gate_row,
                          gate_row, &layer.from_state, transposes, plan.cell == GRU, dh)
        add_affine_gradient(multiply, n_rows, states + pack.offsets[start - 1] * state_row,
                            state_row, &layer.from_state, gradient, q_deltas, gate_row)
        add_affine_gradient(multiply, n_rows, tape + layer.inputs + top * layer.input_row,
                            layer.input_row, &layer.from_input, gradient, deltas, gate_row)
        if downstream:
            pass_back(multiply, n_rows, deltas, gate_row, &layer.from_input, transposes, adding,
                      downstream + top * layer.input_row)
        stop = start
