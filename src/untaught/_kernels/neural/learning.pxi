# The loss of such a model and its gradient, as the trainer asks for them (see objective.pxd).


cdef struct Training:  # a model that is learning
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
    Team* teams  # one for each shard


cdef inline float row_loss(const Training* training, float* scores, int64_t target) noexcept nogil:
    cdef Py_ssize_t size = training.model.plan.n_outputs
    if training.classes:
        return cross_entropy(scores, <Py_ssize_t>training.targets[target], size, training.scale)
    return squared_error(scores, training.targets + target * size, size, training.scale)


cdef double pack_loss(const Training* training, const Pack* pack, float* scores) noexcept nogil:
    cdef Py_ssize_t output_row = training.model.plan.output_row, i, t
    cdef double loss = 0
    for i in range(pack.count):
        if training.model.every_step:
            for t in range(pack.lengths[i]):
                loss += row_loss(training, scores + (pack.offsets[t] + i) * output_row,
                                 pack.first[i] + t)
        else:
            loss += row_loss(training, scores + i * output_row, pack.examples[i])
    return loss * training.scale


cdef double learn_pack(
    const Training* training, const int64_t* examples, Py_ssize_t count, float* tape, float* gradient,
    Interrupt* interrupt,
) noexcept nogil:
    """Only the last `taped` steps count. Any before them just set the state."""
    cdef const Model* model = &training.model
    cdef const Plan* plan = &model.plan
    cdef float* scratch = tape + plan.tape_size
    cdef Py_ssize_t top = 2 * plan.n_layers
    cdef Pack pack
    open_pack(&pack, examples, count, training.starts, training.lengths, scratch)
    clear_states(plan, &pack, tape)
    while pack.left[0] > training.taped:
        if interrupted(interrupt):
            return 0
        next_stretch(&pack, min(training.taped, <int>PACK), training.taped)
        stack_forward(plan, &pack, model.weights, training.X, tape, scratch)
        carry_states(plan, &pack, tape)
    next_stretch(&pack, training.taped, 0)
    stack_forward(plan, &pack, model.weights, training.X, tape, scratch)
    cdef const float* states = read_out(model, &pack, tape, scratch)
    cdef double loss = pack_loss(training, &pack, scratch + plan.scores)
    if gradient:
        add_affine_gradient(product_for(tape), n_scored(model, &pack), states, plan.state_row,
                            plan.n_hidden, gradient + matrix_start(plan, top), plan.output_row,
                            round_up(plan.n_outputs, FLOAT_LANES), scratch + plan.scores,
                            plan.output_row)
        multiply(n_scored(model, &pack), plan.padded, plan.n_outputs, scratch + plan.scores,
                 plan.output_row, 1, training.transposes + transpose_start(plan, top),
                 plan.state_row, <float*>NULL, 0,
                 scratch + (plan.upstream if model.every_step else plan.state_gradient),
                 plan.state_row)
        stack_backward(plan, &pack, training.transposes, tape, scratch, model.every_step,
                       <float*>NULL, gradient)
    return loss


cdef double propagate(void* network, const Shard* shard) noexcept nogil:
    cdef const Training* training = <Training*>network
    cdef const Plan* plan = &training.model.plan
    cdef float* tape = training.memory + shard.thread * (plan.tape_size + plan.scratch_size)
    cdef float* gradient = NULL
    cdef Py_ssize_t first = 0
    cdef double loss = 0
    if not leads(training.teams, shard.index, shard.worker, shard.interrupt):
        return 0
    if shard.learning:
        gradient = training.gradients + shard.index * training.n_weights
        memset(gradient, 0, training.n_weights * sizeof(float))
    while first < shard.count and not interrupted(shard.interrupt):
        loss += learn_pack(training, shard.examples + first,
                           min(training.pack_size, shard.count - first), tape, gradient, shard.interrupt)
        first += training.pack_size
    dismiss()
    return loss


cdef void gather(void* network, Py_ssize_t part, Py_ssize_t count, float* out) noexcept nogil:
    """Add up the shards' gradients, in order."""
    cdef const Training* training = <Training*>network
    cdef const int64_t* place = training.parts + 3 * part
    cdef Py_ssize_t stride = stride_of(&training.model.plan, place[0]), v, shard
    cdef Py_ssize_t n_shards = (count + training.shard_size - 1) // training.shard_size
    cdef const float* first = (
        training.gradients + matrix_start(&training.model.plan, place[0]) + place[1] * stride
    )
    cdef batch[float] total
    for v in range(place[2] * stride // FLOAT_LANES):
        total = load(first + v * FLOAT_LANES)
        for shard in range(1, n_shards):
            total = total + load(first + shard * training.n_weights + v * FLOAT_LANES)
        total.store(out + v * FLOAT_LANES)


cdef void refresh(void* network, Py_ssize_t part) noexcept nogil:
    """Transpose a part's rows, but for biases and the first matrix: X needs no gradient."""
    cdef const Training* training = <Training*>network
    cdef const Plan* plan = &training.model.plan
    cdef const int64_t* place = training.parts + 3 * part
    cdef Py_ssize_t m = place[0], top = max(1, place[1]), stride = stride_of(plan, m)
    if m:
        transpose_into(place[1] + place[2] - top,
                       plan.n_outputs if m == 2 * plan.n_layers else plan.width,
                       training.model.weights + matrix_start(plan, m) + top * stride, stride,
                       training.transposes + transpose_start(plan, m) + top - 1, plan.state_row)


cdef class Learner:
    """A network and its training data, for the trainer. `Training` explains the arguments."""

    cdef Training training
    cdef Objective hooks
    cdef vector[char] room
    cdef object arrays  # keeps alive what `training` points to

    def __init__(self, Plan plan, const float[::1] weights, const float[:, ::1] X,
                 const int64_t[:, ::1] sequences, const float[:, ::1] targets, *, bint every_step,
                 bint classes, float scale, Py_ssize_t taped, Py_ssize_t pack_size,
                 Py_ssize_t shard_size, const int64_t[:, ::1] parts, float[::1] transposes,
                 float[:, ::1] gradients, float[:, ::1] memory, Py_ssize_t team_size):
        self.arrays = weights, X, sequences, targets, parts, transposes, gradients, memory
        self.training = Training(
            model_of(plan, &weights[0], every_step), &X[0, 0], &sequences[1, 0], &sequences[2, 0],
            &targets[0, 0], classes, scale, taped, pack_size, shard_size, weights.shape[0],
            &parts[0, 0], &transposes[0], &gradients[0, 0], &memory[0, 0],
            new_teams(self.room, gradients.shape[0], team_size),
        )
        self.hooks = Objective(&self.training, propagate, gather, refresh)

    def objective(self):
        return as_capsule(&self.hooks)
