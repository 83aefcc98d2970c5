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
from untaught._kernels.neural.team cimport Product, is_shared
from untaught._kernels.neural.dense cimport LONE_VECTORS
from untaught._kernels.neural.packs cimport (
    PACK, Pack, Plan, matrix_start, running_at, states_of, transpose_start, write_steps,
)
from untaught._kernels.simd cimport batch, lanes_of, load, round_up

cdef enum:
    CACHE_BYTES = 32768
    NEAR_BYTES = 1 << 19  # weights that stay in the second-level cache from step to step


cdef inline void affine(
    Product multiply, Py_ssize_t n_rows, const floating* inputs, Py_ssize_t input_row,
    Py_ssize_t n_inputs, const floating* matrix, Py_ssize_t matrix_row, Py_ssize_t width,
    floating* out, Py_ssize_t out_row,
) noexcept nogil:
    """out = inputs W + b."""
    multiply(n_rows, width, n_inputs, inputs, input_row, 1, matrix + matrix_row, matrix_row,
             matrix, 0, out, out_row)


cdef inline void add_affine_gradient(
    Product multiply, Py_ssize_t n_rows, const floating* inputs, Py_ssize_t input_row,
    Py_ssize_t n_inputs, floating* gradient, Py_ssize_t matrix_row, Py_ssize_t width,
    const floating* deltas, Py_ssize_t delta_row,
) noexcept nogil:
    cdef floating one = 1
    multiply(1, width, n_rows, &one, 0, 0, deltas, delta_row, gradient, 0, gradient, 0)
    multiply(n_inputs, width, n_rows, inputs, 1, input_row, deltas, delta_row,
             gradient + matrix_row, matrix_row, gradient + matrix_row, matrix_row)


cdef inline void gates_forward(
    const Plan* plan, Py_ssize_t n_rows, floating* gates, const floating* q, floating* h,
    Py_ssize_t back,
) noexcept nogil:
    """One step, whose previous states are `back` before `h`.

    Gated cells take two passes: in one, the chain of dependent divisions would be too long.
    """
    cdef Py_ssize_t lanes = lanes_of(h), apart = plan.padded, c = plan.memories - plan.states
    cdef Py_ssize_t gate_row = plan.gate_row, state_row = plan.state_row, i, v, g, s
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
    const Plan* plan, Py_ssize_t n_rows, const floating* gates, const floating* h, Py_ssize_t back,
    const floating* upstream, floating* dh, floating* dc, floating* deltas,
) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(h), apart = plan.padded, c = plan.memories - plan.states
    cdef Py_ssize_t gate_row = plan.gate_row, state_row = plan.state_row, i, v, g, s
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


cdef inline void project_state(
    Product multiply, const Plan* plan, Py_ssize_t n_rows, const floating* h,
    const floating* matrix, floating* q, bint reverse,
) noexcept nogil:
    """q = h W_hh + b_hh. For a lone sequence the time goes into reading W_hh, so its steps sweep
    the columns to and fro, each starting with those that the last one left in cache."""
    cdef bint sweeps = n_rows == 1 and plan.n_hidden * plan.width * sizeof(floating) > CACHE_BYTES
    cdef Py_ssize_t panel = plan.width, n_panels = 1, p, left
    if sweeps and not is_shared(1, plan.width, plan.n_hidden):
        panel = LONE_VECTORS * lanes_of(h)
        if plan.n_hidden * panel * sizeof(floating) > CACHE_BYTES:
            panel //= 2
        n_panels = (plan.width + panel - 1) // panel
    for p in range(n_panels):
        left = (n_panels - 1 - p if reverse else p) * panel
        affine(multiply, n_rows, h, plan.state_row, plan.n_hidden, matrix + left, plan.weight_row,
               min(panel, plan.width - left), q + left, plan.gate_row)


cdef inline void layer_forward(
    Product multiply, const Plan* plan, const Pack* pack, Py_ssize_t layer,
    const floating* weights, floating* tape, floating* scratch,
) noexcept nogil:
    cdef const floating* inputs = tape + states_of(plan, layer - 1) if layer else tape
    cdef Py_ssize_t input_row = plan.state_row if layer else plan.input_row
    cdef floating* gates = tape + plan.gates + layer * plan.layer_size
    cdef floating* states = tape + states_of(plan, layer)
    cdef floating* q = scratch + plan.deltas
    cdef Py_ssize_t n_inputs = plan.n_hidden if layer else plan.n_inputs, projected = 0, ahead, t
    # Inputs are multiplied ahead: enough to fill the tiles, or many if W_ih would displace W_hh.
    cdef bint near = (n_inputs + plan.n_hidden) * plan.width * sizeof(floating) <= NEAR_BYTES
    for t in range(pack.n_steps):
        if projected < pack.offsets[t + 1]:
            ahead = min(<int>PACK if near else plan.run_rows,
                        pack.offsets[pack.n_steps] - projected)
            affine(multiply, ahead, inputs + projected * input_row, input_row, n_inputs,
                   weights + matrix_start(plan, 2 * layer), plan.weight_row, plan.width,
                   gates + projected * plan.gate_row, plan.gate_row)
            projected += ahead
        project_state(multiply, plan, running_at(pack, t),
                      states + pack.offsets[t - 1] * plan.state_row,
                      weights + matrix_start(plan, 2 * layer + 1), q, t % 2)
        gates_forward(plan, running_at(pack, t), gates + pack.offsets[t] * plan.gate_row, q,
                      states + pack.offsets[t] * plan.state_row,
                      running_at(pack, t - 1) * plan.state_row)


cdef inline void pass_back(
    Product multiply, const Plan* plan, Py_ssize_t n_rows, const floating* deltas,
    const floating* transpose, Py_ssize_t size, const floating* start, floating* out,
    Py_ssize_t row,
) noexcept nogil:
    """out = start + deltas Wᵀ. Gates that are much padded go one by one, which skips that."""
    cdef bint by_gate = 8 * plan.n_hidden < 7 * plan.padded
    cdef Py_ssize_t g
    for g in range(plan.width // plan.padded if by_gate else 1):
        multiply(n_rows, round_up(size, 16), plan.n_hidden if by_gate else plan.width,
                 deltas + g * plan.padded, plan.gate_row, 1, transpose + g * plan.padded * row, row,
                 <const floating*>out if g else start, row, out, row)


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
    Product multiply, const Plan* plan, const Pack* pack, Py_ssize_t layer,
    const floating* transposes, const floating* tape, floating* scratch,
    const floating* upstream, floating* downstream, floating* gradient,
) noexcept nogil:
    """Add to `gradient`, and write the inputs' gradient to `downstream` unless that is NULL.
    The first layer's goes there in the caller's order.

    `upstream` is the gradient of every step's output. If it is NULL, only the last steps have
    one, which the caller has put in the scratch memory's `state_gradient`.
    """
    cdef const floating* inputs = tape + states_of(plan, layer - 1) if layer else tape
    cdef Py_ssize_t input_row = plan.state_row if layer else plan.input_row
    cdef Py_ssize_t n_inputs = plan.n_hidden if layer else plan.n_inputs
    cdef const floating* gates = tape + plan.gates + layer * plan.layer_size
    cdef const floating* states = tape + states_of(plan, layer)
    cdef floating* deltas = scratch + plan.deltas
    cdef floating* dh = scratch + plan.state_gradient
    cdef floating* dc = scratch + plan.memory_gradient
    cdef Py_ssize_t state_row = plan.state_row, gate_row = plan.gate_row
    cdef Py_ssize_t q = plan.padded if plan.cell == GRU else 0  # where its deltas start
    cdef Py_ssize_t stop = pack.n_steps, start, top, n_rows, row, t
    memset(dc, 0, pack.count * state_row * sizeof(floating))
    if upstream:
        memset(dh, 0, pack.count * state_row * sizeof(floating))
    while stop:
        start = run_start(plan, pack, stop)
        top, n_rows = pack.offsets[start], pack.offsets[stop] - pack.offsets[start]
        for t in range(stop - 1, start - 1, -1):
            row = pack.offsets[t]
            gates_backward(plan, running_at(pack, t), gates + row * gate_row,
                           states + row * state_row, running_at(pack, t - 1) * state_row,
                           upstream + row * state_row if upstream else upstream, dh, dc,
                           deltas + (row - top) * gate_row)
            if t:
                pass_back(multiply, plan, running_at(pack, t), deltas + (row - top) * gate_row + q,
                          transposes + transpose_start(plan, 2 * layer + 1), plan.n_hidden,
                          dh if plan.cell == GRU else <floating*>NULL, dh, state_row)
        add_affine_gradient(multiply, n_rows, states + pack.offsets[start - 1] * state_row,
                            state_row, plan.n_hidden, gradient + matrix_start(plan, 2 * layer + 1),
                            plan.weight_row, plan.width, deltas + q, gate_row)
        add_affine_gradient(multiply, n_rows, inputs + top * input_row, input_row, n_inputs,
                            gradient + matrix_start(plan, 2 * layer), plan.weight_row, plan.width,
                            deltas, gate_row)
        if downstream:
            pass_back(multiply, plan, n_rows, deltas, transposes + transpose_start(plan, 2 * layer),
                      n_inputs, <floating*>NULL,
                      downstream + top * input_row if layer else scratch + plan.scores, input_row)
            if layer == 0:
                write_steps(pack, start, stop, scratch + plan.scores, input_row, n_inputs,
                            downstream)
        stop = start
