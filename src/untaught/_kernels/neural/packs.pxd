# Where the numbers of a recurrent network lie. `neural/recurrent/layout.py` decides every position,
# and the kernels only follow its plan: a header, and then a table of layers.
#
# Packs. One thread takes up to PACK sequences through time together, longest first, so that those
# still running at a step are the first few. Sequence i's step t is row offsets[t] + i of every
# buffer, and padding is never computed. The initial states are the rows of step -1.
# Long sequences go through in stretches, unless the network is bidirectional.
from cython cimport floating
from libc.stdint cimport int64_t
from libc.string cimport memset

from untaught._kernels.neural.cells cimport LSTM
from untaught._kernels.simd cimport lanes_of, load, load_first, store_first

cdef enum:
    PACK = 16


cdef struct Matrix:  # a row of biases, then a row for each input; gates lie side by side, padded
    Py_ssize_t n_inputs, n_gates, n_units, padded, width  # the last two: of one gate, and of all
    Py_ssize_t turn  # PyTorch's gate g is gate g + turn here, cyclically
    Py_ssize_t start, row  # among the weights
    Py_ssize_t transposed, transposed_row  # among the transposed copies, which have no biases


cdef struct Layer:  # one direction of one level
    Matrix from_input, from_state
    Py_ssize_t inputs, input_row, gates, states, memories  # on the tape
    Py_ssize_t reverse, source  # a reverse layer's inputs are those at `source`, last step first
    Py_ssize_t joined  # where on the tape its states go beside the other direction's, or 0
    Py_ssize_t codes  # where in the scratch memory they are pooled, or 0
    Py_ssize_t upstream, downstream  # likewise, the gradients of those and of its inputs


cdef enum:
    UNPOOLED, LAST, MEAN, MAX


cdef struct Plan:
    Py_ssize_t cell, pooling, n_layers, n_directions, n_hidden
    Py_ssize_t n_inputs, n_numbers  # the other inputs are tokens
    Py_ssize_t embedding_size, embedding_row  # the embedding comes first among the weights
    Matrix read_out  # it may have no units
    Py_ssize_t input_row, state_row, gate_row, code_row  # strides; the last for both directions
    Py_ssize_t capacity, run_rows  # rows on the tape, and of deltas
    Py_ssize_t outputs, tape_size  # the top level's, at every step. The tape starts with the inputs
    # Positions in the scratch memory, which starts with the offsets.
    Py_ssize_t deltas, state_gradient, memory_gradient, own_upstream, own_downstream
    Py_ssize_t codes, upstream, scores, scratch_size


cdef struct Pack:
    Py_ssize_t count, n_steps
    int64_t examples[PACK]
    int64_t first[PACK]  # the row of the caller's data at which the present stretch starts
    int64_t lengths[PACK]  # of that stretch
    int64_t left[PACK]  # steps after it
    int64_t whole[PACK]  # all steps
    int64_t* offsets


cdef inline const Plan* plan_in(bytes encoded) except NULL:
    return <const Plan*><const char*>encoded


cdef inline const Layer* layer_at(const Plan* plan, Py_ssize_t number) noexcept nogil:
    return <const Layer*>(plan + 1) + number


cdef inline void open_pack(
    Pack* pack, const int64_t* examples, Py_ssize_t count, const int64_t* starts,
    const int64_t* lengths, void* scratch,
) noexcept nogil:
    """Line up the sequences, longest first, before their first step."""
    cdef Py_ssize_t i, place
    for i in range(count):
        place = i
        while place and lengths[pack.examples[place - 1]] < lengths[examples[i]]:
            pack.examples[place] = pack.examples[place - 1]
            place -= 1
        pack.examples[place] = examples[i]
    for i in range(count):
        pack.first[i], pack.left[i] = starts[pack.examples[i]], lengths[pack.examples[i]]
        pack.lengths[i], pack.whole[i] = 0, pack.left[i]
    pack.count, pack.offsets = count, <int64_t*>scratch + 1


cdef inline void next_stretch(Pack* pack, int64_t most, int64_t spared) noexcept nogil:
    """Move on to each sequence's next `most` steps, short of its last `spared`."""
    cdef Py_ssize_t running = pack.count, i, t
    for i in range(pack.count):
        pack.first[i] += pack.lengths[i]
        pack.lengths[i] = max(0, min(most, pack.left[i] - spared))
        pack.left[i] -= pack.lengths[i]
    pack.n_steps = pack.lengths[0]
    (pack.offsets - 1)[0], pack.offsets[0] = -pack.count, 0
    for t in range(pack.n_steps):
        while pack.lengths[running - 1] <= t:
            running -= 1
        pack.offsets[t + 1] = pack.offsets[t] + running


cdef inline Py_ssize_t running_at(const Pack* pack, Py_ssize_t t) noexcept nogil:
    return pack.offsets[t + 1] - pack.offsets[t]


cdef inline Py_ssize_t last_row(const Pack* pack, Py_ssize_t i) noexcept nogil:
    return pack.offsets[pack.lengths[i] - 1] + i


cdef inline void read_row(const floating* values, Py_ssize_t size, floating* row) noexcept nogil:
    """Copy into a row of whole vectors. Up to `round_up(size, 16)`, the rest becomes zero."""
    cdef Py_ssize_t lanes = lanes_of(row), at = 0
    while at + lanes <= size:
        load(values + at).store(row + at)
        at += lanes
    while at < size or at % 16:
        load_first(values + at, max(0, size - at)).store(row + at)
        at += lanes


cdef inline void write_row(const floating* row, Py_ssize_t size, floating* values) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(row), at = 0
    while at + lanes <= size:
        load(row + at).store(values + at)
        at += lanes
    if at < size:
        store_first(values + at, size - at, load(row + at))


cdef inline void read_steps(
    const Pack* pack, const floating* values, Py_ssize_t size, floating* rows, Py_ssize_t stride,
) noexcept nogil:
    """The stretch's steps, from the caller's order into the pack's."""
    cdef Py_ssize_t i, t
    for i in range(pack.count):
        for t in range(pack.lengths[i]):
            read_row(values + (pack.first[i] + t) * size, size,
                     rows + (pack.offsets[t] + i) * stride)


cdef inline void write_steps(
    const Pack* pack, const floating* rows, Py_ssize_t stride, Py_ssize_t size, floating* values,
) noexcept nogil:
    """The stretch's steps, back into the caller's order."""
    cdef Py_ssize_t i, t
    for i in range(pack.count):
        for t in range(pack.lengths[i]):
            write_row(rows + (pack.offsets[t] + i) * stride, size,
                      values + (pack.first[i] + t) * size)


cdef inline void copy_steps(
    const Pack* pack, bint reverse, Py_ssize_t size, const floating* rows, Py_ssize_t stride,
    floating* out, Py_ssize_t out_stride, bint pad,
) noexcept nogil:
    """From one buffer to another, perhaps with each sequence's last step first."""
    cdef Py_ssize_t i, t
    cdef const floating* row
    for t in range(pack.n_steps):
        for i in range(running_at(pack, t)):
            row = rows + (pack.offsets[pack.lengths[i] - 1 - t if reverse else t] + i) * stride
            if pad:
                read_row(row, size, out + (pack.offsets[t] + i) * out_stride)
            else:
                write_row(row, size, out + (pack.offsets[t] + i) * out_stride)


cdef inline Py_ssize_t n_kept(const Plan* plan) noexcept nogil:
    """The states that pass from step to step: each layer's h, then in an LSTM each layer's c."""
    return plan.n_layers * (2 if plan.cell == LSTM else 1)


cdef inline floating* kept_state(const Plan* plan, floating* tape, Py_ssize_t k) noexcept nogil:
    cdef const Layer* layer = layer_at(plan, k % plan.n_layers)
    return tape + (layer.states if k < plan.n_layers else layer.memories)


cdef inline void clear_states(const Plan* plan, const Pack* pack, floating* tape) noexcept nogil:
    cdef Py_ssize_t size = pack.count * plan.state_row, k
    for k in range(n_kept(plan)):
        memset(kept_state(plan, tape, k) - size, 0, size * sizeof(floating))


cdef inline void carry_states(const Plan* plan, const Pack* pack, floating* tape) noexcept nogil:
    """Make the states at the end of this stretch the initial ones of the next."""
    cdef Py_ssize_t k, i
    cdef floating* states
    for k in range(n_kept(plan)):
        states = kept_state(plan, tape, k)
        for i in range(pack.count):
            if pack.lengths[i]:
                read_row(states + last_row(pack, i) * plan.state_row, plan.n_hidden,
                         states + (i - pack.count) * plan.state_row)
