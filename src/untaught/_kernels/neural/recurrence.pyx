"""Stacked recurrent layers: the backend's two passes, and a network with a linear read-out.

cells.pxd has the equations, packs.pxd the memory layout and unroll.pxd the time loop. Sequence e
is rows starts[e] to starts[e] + lengths[e] of X, so that windows can overlap without copies.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memset
from libcpp.vector cimport vector

from untaught._kernels.neural.alarm cimport Alarm, has_rung, raise_if_rung, set_alarm
from untaught._kernels.neural.crew cimport (
    Crew, Order, Product, dismiss, is_shared, leads, new_crews, share_out,
)
from untaught._kernels.neural.dense cimport product, transpose_into
from untaught._kernels.neural.losses cimport cross_entropy, squared_error
from untaught._kernels.neural.objective cimport (
    Objective, Shard, as_capsule, flush_subnormals, restore_subnormals,
)
from untaught._kernels.neural.packs cimport (
    PACK, Pack, Plan, carry_states, clear_states, kept_state, last_row, matrix_start, n_kept,
    next_stretch, open_pack, read_row, read_steps, states_of, stride_of, transpose_start,
    write_row, write_steps,
)
from untaught._kernels.neural.units cimport inverse_of, standard
from untaught._kernels.neural.unroll cimport (
    add_affine_gradient, affine, layer_backward, layer_forward,
)
from untaught._kernels.simd cimport FLOAT_LANES, batch, load, round_up


cdef void multiply(
    Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t depth,
    const floating* a, Py_ssize_t a_row, Py_ssize_t a_step, const floating* b, Py_ssize_t b_row,
    const floating* start, Py_ssize_t start_row, floating* out, Py_ssize_t out_row,
) noexcept nogil:
    if is_shared(n_rows, width, depth):
        share_out(Order(product_for(a), sizeof(floating), n_rows, width, depth, a, a_row, a_step,
                        <const char*>b, b_row, <const char*>start, start_row, <char*>out, out_row))
    else:
        product(n_rows, width, depth, a, a_row, a_step, b, b_row, start, start_row, out, out_row)


cdef inline Product product_for(const floating* like) noexcept nogil:
    return <Product>multiply[floating]


cdef void stack_forward(
    const Plan* plan, const Pack* pack, const floating* weights, const floating* X,
    floating* tape, floating* scratch,
) noexcept nogil:
    """If X is NULL, the inputs are on the tape already."""
    cdef Py_ssize_t layer
    if X:
        read_steps(pack, X, plan.n_inputs, tape, plan.input_row)
    for layer in range(plan.n_layers):
        layer_forward(product_for(X), plan, pack, layer, weights, tape, scratch)


cdef void stack_backward(
    const Plan* plan, const Pack* pack, const floating* transposes, const floating* tape,
    floating* scratch, bint every_step, floating* grad_inputs, floating* gradient,
) noexcept nogil:
    """Each layer replaces the scratch memory's `upstream` by the gradient of the one below."""
    cdef floating* upstream = scratch + plan.upstream
    cdef Py_ssize_t layer
    for layer in range(plan.n_layers - 1, -1, -1):
        layer_backward(product_for(tape), plan, pack, layer, transposes, tape, scratch,
                       upstream if every_step or layer < plan.n_layers - 1 else <floating*>NULL,
                       upstream if layer else grad_inputs, gradient)


cdef inline floating* on_cache_line(floating* memory) noexcept nogil:
    """The caller's buffers have a line to spare."""
    return <floating*>((<uintptr_t>memory + 63) // 64 * 64)


def forward(Plan plan, const floating[::1] weights, const floating[::1] X,
            const int64_t[:, ::1] sequences, Py_ssize_t pack_size, floating[:, :, ::1] states,
            floating[::1] outputs, floating[:, ::1] tapes, floating[:, ::1] scratches,
            Py_ssize_t crew_size):
    """Run packs of sequences, given as rows of numbers, starts and lengths, on a tape each.

    `states` goes in as the initial ones and comes out as the final ones.
    """
    cdef Py_ssize_t n_packs = tapes.shape[0], task, p
    cdef vector[char] room
    cdef Crew* crews = new_crews(room, n_packs, crew_size)
    for task in prange(n_packs * crew_size, nogil=True, schedule="dynamic",
                       num_threads=scratches.shape[0]):
        p = task % n_packs
        if leads(crews, p, task // n_packs, NULL):
            forward_pack(&plan, &weights[0], &X[0], &sequences[0, 0], sequences.shape[1],
                         p * pack_size, pack_size, &states[0, 0, 0], &outputs[0], &tapes[p, 0],
                         on_cache_line(&scratches[threadid(), 0]))
            dismiss()


cdef void open_sequences(
    Pack* pack, const int64_t* sequences, Py_ssize_t n_sequences, Py_ssize_t first,
    Py_ssize_t pack_size, void* scratch,
) noexcept nogil:
    open_pack(pack, sequences + first, min(pack_size, n_sequences - first),
              sequences + n_sequences, sequences + 2 * n_sequences, scratch)


cdef void forward_pack(
    const Plan* plan, const floating* weights, const floating* X, const int64_t* sequences,
    Py_ssize_t n_sequences, Py_ssize_t first, Py_ssize_t pack_size, floating* states,
    floating* outputs, floating* tape, floating* scratch,
) noexcept nogil:
    cdef Pack pack
    cdef Py_ssize_t size = plan.n_hidden, k, i
    open_sequences(&pack, sequences, n_sequences, first, pack_size, scratch)
    next_stretch(&pack, plan.capacity, 0)
    for k in range(n_kept(plan)):
        for i in range(pack.count):
            read_row(states + (k * n_sequences + pack.examples[i]) * size, size,
                     kept_state(plan, tape, k) + (i - pack.count) * plan.state_row)
    stack_forward(plan, &pack, weights, X, tape, scratch)
    write_steps(&pack, 0, pack.n_steps, tape + states_of(plan, plan.n_layers - 1), plan.state_row,
                size, outputs)
    for k in range(n_kept(plan)):
        for i in range(pack.count):
            write_row(kept_state(plan, tape, k) + last_row(&pack, i) * plan.state_row, size,
                      states + (k * n_sequences + pack.examples[i]) * size)


def backward(Plan plan, const floating[::1] transposes, const floating[::1] grad_outputs,
             const int64_t[:, ::1] sequences, Py_ssize_t pack_size, const floating[:, ::1] tapes,
             floating[::1] grad_inputs, floating[:, ::1] gradients, floating[:, ::1] scratches,
             Py_ssize_t crew_size):
    """Sum the weights' gradient from pack p into row p % n of `gradients`, which has n rows."""
    cdef Py_ssize_t n_shards = gradients.shape[0], task, shard, p
    cdef vector[char] room
    cdef Crew* crews = new_crews(room, n_shards, crew_size)
    for task in prange(n_shards * crew_size, nogil=True, schedule="dynamic",
                       num_threads=scratches.shape[0]):
        shard = p = task % n_shards
        if leads(crews, shard, task // n_shards, NULL):
            memset(&gradients[shard, 0], 0, gradients.shape[1] * sizeof(floating))
            while p < tapes.shape[0]:
                backward_pack(&plan, &transposes[0], &grad_outputs[0], &sequences[0, 0],
                              sequences.shape[1], p * pack_size, pack_size, &tapes[p, 0],
                              &grad_inputs[0], &gradients[shard, 0],
                              on_cache_line(&scratches[threadid(), 0]))
                p = p + n_shards
            dismiss()


cdef void backward_pack(
    const Plan* plan, const floating* transposes, const floating* grad_outputs,
    const int64_t* sequences, Py_ssize_t n_sequences, Py_ssize_t first, Py_ssize_t pack_size,
    const floating* tape, floating* grad_inputs, floating* gradient, floating* scratch,
) noexcept nogil:
    cdef Pack pack
    cdef unsigned mode = flush_subnormals()
    open_sequences(&pack, sequences, n_sequences, first, pack_size, scratch)
    next_stretch(&pack, plan.capacity, 0)
    read_steps(&pack, grad_outputs, plan.n_hidden, scratch + plan.upstream, plan.state_row)
    stack_backward(plan, &pack, transposes, tape, scratch, True, grad_inputs, gradient)
    restore_subnormals(mode)


cdef struct Model:  # a stack with a read-out
    Plan plan
    const float* weights
    bint every_step  # has an output, rather than only the last


cdef inline Model model_of(Plan plan, const float* weights, bint every_step) noexcept:
    cdef Model model
    model.plan, model.weights, model.every_step = plan, weights, every_step
    return model


cdef inline Py_ssize_t n_scored(const Model* model, const Pack* pack) noexcept nogil:
    return pack.offsets[pack.n_steps] if model.every_step else pack.count


cdef const float* read_out(
    const Model* model, const Pack* pack, const float* tape, float* scratch,
) noexcept nogil:
    """Fill the scratch memory's `scores`. Returns the states that they were read from."""
    cdef const Plan* plan = &model.plan
    cdef const float* states = tape + states_of(plan, plan.n_layers - 1)
    cdef Py_ssize_t i
    if not model.every_step:
        for i in range(pack.count):
            read_row(states + last_row(pack, i) * plan.state_row, plan.padded,
                     scratch + plan.finals + i * plan.state_row)
        states = scratch + plan.finals
    affine(product_for(tape), n_scored(model, pack), states, plan.state_row, plan.n_hidden,
           model.weights + matrix_start(plan, 2 * plan.n_layers), plan.output_row,
           round_up(plan.n_outputs, FLOAT_LANES), scratch + plan.scores, plan.output_row)
    return states


cdef struct Request:  # for predictions
    Model model
    const double* means
    const double* inverses  # of the scales
    const int64_t* sequences
    Py_ssize_t n_sequences
    float* out
    Alarm* alarm


def predict(Plan plan, const float[::1] weights, const floating[:, ::1] X, const double[::1] means,
            const double[::1] scales, const int64_t[:, ::1] sequences, Py_ssize_t first,
            Py_ssize_t stop, Py_ssize_t pack_size, bint every_step, float[:, ::1] out,
            float[:, ::1] memory, Py_ssize_t crew_size):
    """Write the scores of a range of sequences, and return whether their steps were finite.

    They are standardised and run in stretches that stay in cache.
    """
    cdef vector[double] inverses = vector[double](plan.n_inputs)
    cdef Py_ssize_t n_packs = (stop - first + pack_size - 1) // pack_size, task, p, n_faults = 0
    cdef vector[char] room
    cdef Crew* crews = new_crews(room, n_packs, crew_size)
    cdef Alarm alarm
    for p in range(plan.n_inputs):
        inverses[p] = inverse_of(scales[p])
    cdef Request request = Request(
        model_of(plan, &weights[0], every_step), &means[0], inverses.data(), &sequences[0, 0],
        sequences.shape[1], &out[0, 0], &alarm,
    )
    set_alarm(&alarm)
    if n_packs * crew_size == 1:
        with nogil:
            n_faults = not predict_pack(&request, &X[0, 0], first, stop - first,
                                        on_cache_line(&memory[0, 0]))
    else:
        for task in prange(n_packs * crew_size, nogil=True, schedule="dynamic",
                           num_threads=memory.shape[0]):
            p = first + task % n_packs * pack_size
            if leads(crews, task % n_packs, task // n_packs, &alarm):
                n_faults += not predict_pack(&request, &X[0, 0], p, min(pack_size, stop - p),
                                             on_cache_line(&memory[threadid(), 0]))
                dismiss()
    raise_if_rung(&alarm)
    return n_faults == 0


cdef inline bint read_standardised(
    const Request* request, const Pack* pack, const floating* X, float* tape,
) noexcept nogil:
    """Put the stretch's steps on the tape. Returns whether they were finite."""
    cdef Py_ssize_t size = request.model.plan.n_inputs, i, t, j
    cdef const floating* values
    cdef float* row
    cdef int faults = 0
    for i in range(pack.count):
        for t in range(pack.lengths[i]):
            values = X + (pack.first[i] + t) * size
            row = tape + (pack.offsets[t] + i) * request.model.plan.input_row
            for j in range(size):
                faults |= values[j] - values[j] != 0
                row[j] = standard(values[j], request.means[j], request.inverses[j])
    return not faults


cdef bint predict_pack(
    const Request* request, const floating* X, Py_ssize_t first, Py_ssize_t pack_size, float* tape,
) noexcept nogil:
    cdef const Model* model = &request.model
    cdef const Plan* plan = &model.plan
    cdef float* scratch = tape + plan.tape_size
    cdef Pack pack
    cdef Py_ssize_t i
    cdef bint finite = True
    cdef unsigned mode = flush_subnormals()
    open_sequences(&pack, request.sequences, request.n_sequences, first, pack_size, scratch)
    clear_states(plan, &pack, tape)
    while pack.left[0] and not has_rung(request.alarm):
        next_stretch(&pack, plan.capacity // pack.count, 0)
        finite &= read_standardised(request, &pack, X, tape)
        stack_forward(plan, &pack, model.weights, <float*>NULL, tape, scratch)
        if model.every_step:
            read_out(model, &pack, tape, scratch)
            write_steps(&pack, 0, pack.n_steps, scratch + plan.scores, plan.output_row,
                        plan.n_outputs, request.out)
        carry_states(plan, &pack, tape)
    if not (model.every_step or pack.left[0]):
        read_out(model, &pack, tape, scratch)
        for i in range(pack.count):
            write_row(scratch + plan.scores + i * plan.output_row, plan.n_outputs,
                      request.out + pack.examples[i] * plan.n_outputs)
    restore_subnormals(mode)
    return finite


cdef struct Lesson:  # a model that is learning
    Model model
    const float* X
    const int64_t* starts
    const int64_t* lengths
    const float* targets  # a row for each row of X, or for each sequence; or a class number
    bint classes
    float scale  # of the loss
    Py_ssize_t taped, pack_size, shard_size, n_weights
    const int64_t* parts  # for each: its matrix, first row and number of rows
    float* transposes
    float* gradients  # a row for each shard
    float* memory  # a tape and scratch for each thread
    Crew* crews  # one for each shard


cdef inline float row_loss(const Lesson* lesson, float* scores, int64_t target) noexcept nogil:
    cdef Py_ssize_t size = lesson.model.plan.n_outputs
    if lesson.classes:
        return cross_entropy(scores, <Py_ssize_t>lesson.targets[target], size, lesson.scale)
    return squared_error(scores, lesson.targets + target * size, size, lesson.scale)


cdef double pack_loss(const Lesson* lesson, const Pack* pack, float* scores) noexcept nogil:
    cdef Py_ssize_t output_row = lesson.model.plan.output_row, i, t
    cdef double loss = 0
    for i in range(pack.count):
        if lesson.model.every_step:
            for t in range(pack.lengths[i]):
                loss += row_loss(lesson, scores + (pack.offsets[t] + i) * output_row,
                                 pack.first[i] + t)
        else:
            loss += row_loss(lesson, scores + i * output_row, pack.examples[i])
    return loss * lesson.scale


cdef double learn_pack(
    const Lesson* lesson, const int64_t* examples, Py_ssize_t count, float* tape, float* gradient,
    Alarm* alarm,
) noexcept nogil:
    """Only the last `taped` steps count. Any before them just set the state."""
    cdef const Model* model = &lesson.model
    cdef const Plan* plan = &model.plan
    cdef float* scratch = tape + plan.tape_size
    cdef Py_ssize_t top = 2 * plan.n_layers
    cdef Pack pack
    open_pack(&pack, examples, count, lesson.starts, lesson.lengths, scratch)
    clear_states(plan, &pack, tape)
    while pack.left[0] > lesson.taped:
        if has_rung(alarm):
            return 0
        next_stretch(&pack, min(lesson.taped, <int>PACK), lesson.taped)
        stack_forward(plan, &pack, model.weights, lesson.X, tape, scratch)
        carry_states(plan, &pack, tape)
    next_stretch(&pack, lesson.taped, 0)
    stack_forward(plan, &pack, model.weights, lesson.X, tape, scratch)
    cdef const float* states = read_out(model, &pack, tape, scratch)
    cdef double loss = pack_loss(lesson, &pack, scratch + plan.scores)
    if gradient:
        add_affine_gradient(product_for(tape), n_scored(model, &pack), states, plan.state_row,
                            plan.n_hidden, gradient + matrix_start(plan, top), plan.output_row,
                            round_up(plan.n_outputs, FLOAT_LANES), scratch + plan.scores,
                            plan.output_row)
        multiply(n_scored(model, &pack), plan.padded, plan.n_outputs, scratch + plan.scores,
                 plan.output_row, 1, lesson.transposes + transpose_start(plan, top),
                 plan.state_row, <float*>NULL, 0,
                 scratch + (plan.upstream if model.every_step else plan.state_gradient),
                 plan.state_row)
        stack_backward(plan, &pack, lesson.transposes, tape, scratch, model.every_step,
                       <float*>NULL, gradient)
    return loss


cdef double propagate(void* network, const Shard* shard) noexcept nogil:
    cdef const Lesson* lesson = <Lesson*>network
    cdef const Plan* plan = &lesson.model.plan
    cdef float* tape = lesson.memory + shard.thread * (plan.tape_size + plan.scratch_size)
    cdef float* gradient = NULL
    cdef Py_ssize_t first = 0
    cdef double loss = 0
    if not leads(lesson.crews, shard.index, shard.seat, shard.alarm):
        return 0
    if shard.learning:
        gradient = lesson.gradients + shard.index * lesson.n_weights
        memset(gradient, 0, lesson.n_weights * sizeof(float))
    while first < shard.count and not has_rung(shard.alarm):
        loss += learn_pack(lesson, shard.examples + first,
                           min(lesson.pack_size, shard.count - first), tape, gradient, shard.alarm)
        first += lesson.pack_size
    dismiss()
    return loss


cdef void gather(void* network, Py_ssize_t part, Py_ssize_t count, float* out) noexcept nogil:
    """Add up the shards' gradients, in order."""
    cdef const Lesson* lesson = <Lesson*>network
    cdef const int64_t* place = lesson.parts + 3 * part
    cdef Py_ssize_t stride = stride_of(&lesson.model.plan, place[0]), v, shard
    cdef Py_ssize_t n_shards = (count + lesson.shard_size - 1) // lesson.shard_size
    cdef const float* first = (
        lesson.gradients + matrix_start(&lesson.model.plan, place[0]) + place[1] * stride
    )
    cdef batch[float] total
    for v in range(place[2] * stride // FLOAT_LANES):
        total = load(first + v * FLOAT_LANES)
        for shard in range(1, n_shards):
            total = total + load(first + shard * lesson.n_weights + v * FLOAT_LANES)
        total.store(out + v * FLOAT_LANES)


cdef void refresh(void* network, Py_ssize_t part) noexcept nogil:
    """Transpose a part's rows, but for biases and the first matrix: X needs no gradient."""
    cdef const Lesson* lesson = <Lesson*>network
    cdef const Plan* plan = &lesson.model.plan
    cdef const int64_t* place = lesson.parts + 3 * part
    cdef Py_ssize_t m = place[0], top = max(1, place[1]), stride = stride_of(plan, m)
    if m:
        transpose_into(place[1] + place[2] - top,
                       plan.n_outputs if m == 2 * plan.n_layers else plan.width,
                       lesson.model.weights + matrix_start(plan, m) + top * stride, stride,
                       lesson.transposes + transpose_start(plan, m) + top - 1, plan.state_row)


cdef class Learner:
    """A network and its training data, for the trainer. `Lesson` explains the arguments."""

    cdef Lesson lesson
    cdef Objective hooks
    cdef vector[char] room
    cdef object arrays  # keeps alive what `lesson` points to

    def __init__(self, Plan plan, const float[::1] weights, const float[:, ::1] X,
                 const int64_t[:, ::1] sequences, const float[:, ::1] targets, *, bint every_step,
                 bint classes, float scale, Py_ssize_t taped, Py_ssize_t pack_size,
                 Py_ssize_t shard_size, const int64_t[:, ::1] parts, float[::1] transposes,
                 float[:, ::1] gradients, float[:, ::1] memory, Py_ssize_t crew_size):
        self.arrays = weights, X, sequences, targets, parts, transposes, gradients, memory
        self.lesson = Lesson(
            model_of(plan, &weights[0], every_step), &X[0, 0], &sequences[1, 0], &sequences[2, 0],
            &targets[0, 0], classes, scale, taped, pack_size, shard_size, weights.shape[0],
            &parts[0, 0], &transposes[0], &gradients[0, 0], &memory[0, 0],
            new_crews(self.room, gradients.shape[0], crew_size),
        )
        self.hooks = Objective(&self.lesson, propagate, gather, refresh)

    def objective(self):
        return as_capsule(&self.hooks)
