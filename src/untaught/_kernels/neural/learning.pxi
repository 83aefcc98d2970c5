# The loss of such a model and its gradient, as the trainer asks for them (see objective.pxd).
#
# Uses losses.pxd, packs.pxd and team.pxd, the two passes of recurrence.pyx, and prediction.pxi.


cdef struct Part:  # rows of one matrix, which one thread updates at a time
    int64_t start, size  # among the weights
    int64_t first, n_rows, n_columns, row  # the block of them that has a transposed copy
    int64_t transposed, transposed_row


cdef struct Training:  # a model that is learning
    Model model
    const float* X
    const int64_t* starts
    const int64_t* lengths
    const float* targets  # a row for each row of X, or for each sequence; or a class number
    bint classes
    float scale  # of the loss
    Py_ssize_t taped, pack_size, shard_size, n_weights
    const Part* parts
    float* transposes
    float* gradients  # a row for each shard
    float* memory  # a tape and scratch for each thread
    Team* teams  # one for each shard


cdef inline float row_loss(const Training* training, float* scores, int64_t target) noexcept nogil:
    cdef Py_ssize_t size = training.model.plan.read_out.n_units
    if training.classes:
        return cross_entropy(scores, <Py_ssize_t>training.targets[target], size, training.scale)
    return squared_error(scores, training.targets + target * size, size, training.scale)


cdef double pack_loss(const Training* training, const Pack* pack, float* scores) noexcept nogil:
    cdef Py_ssize_t output_row = training.model.plan.read_out.row, i, t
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
    const Training* training, const int64_t* examples, Py_ssize_t count, float* tape,
    float* gradient, Interrupt* interrupt,
) noexcept nogil:
    """Only the last `taped` steps count. Any before them just set the state."""
    cdef const Model* model = &training.model
    cdef const Plan* plan = model.plan
    cdef float* scratch = tape + plan.tape_size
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
                            &plan.read_out, gradient, scratch + plan.scores, plan.read_out.row)
        pass_back(product_for(tape), n_scored(model, &pack), scratch + plan.scores,
                  plan.read_out.row, &plan.read_out, training.transposes, False,
                  scratch + (top_layer(plan).upstream if model.every_step else plan.state_gradient))
        stack_backward(plan, &pack, training.transposes, tape, scratch, model.every_step, gradient)
    return loss


cdef double propagate(void* network, const Shard* shard) noexcept nogil:
    cdef const Training* training = <Training*>network
    cdef const Plan* plan = training.model.plan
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
                           min(training.pack_size, shard.count - first), tape, gradient,
                           shard.interrupt)
        first += training.pack_size
    dismiss()
    return loss


cdef void gather(void* network, Py_ssize_t part, Py_ssize_t count, float* out) noexcept nogil:
    """Add up the shards' gradients, in order."""
    cdef const Training* training = <Training*>network
    cdef Py_ssize_t n_shards = (count + training.shard_size - 1) // training.shard_size, v, shard
    cdef const float* first = training.gradients + training.parts[part].start
    cdef batch[float] total
    for v in range(training.parts[part].size // FLOAT_LANES):
        total = load(first + v * FLOAT_LANES)
        for shard in range(1, n_shards):
            total = total + load(first + shard * training.n_weights + v * FLOAT_LANES)
        total.store(out + v * FLOAT_LANES)


cdef void refresh(void* network, Py_ssize_t number) noexcept nogil:
    cdef const Training* training = <Training*>network
    cdef Part part = training.parts[number]
    transpose_into(part.n_rows, part.n_columns, training.model.weights + part.first, part.row,
                   training.transposes + part.transposed, part.transposed_row)


cdef class Learner:
    """A network and its training data, for the trainer. `Training` explains the arguments."""

    cdef Training training
    cdef Objective hooks
    cdef vector[char] room
    cdef object arrays  # keeps alive what `training` points to

    def __init__(self, bytes plan, const float[::1] weights, const float[:, ::1] X,
                 const int64_t[:, ::1] sequences, const float[:, ::1] targets, *, bint every_step,
                 bint classes, float scale, Py_ssize_t taped, Py_ssize_t pack_size,
                 Py_ssize_t shard_size, const int64_t[:, ::1] parts, float[::1] transposes,
                 float[:, ::1] gradients, float[:, ::1] memory, Py_ssize_t team_size):
        self.arrays = plan, weights, X, sequences, targets, parts, transposes, gradients, memory
        self.training = Training(
            Model(plan_in(plan), &weights[0], every_step), &X[0, 0], &sequences[1, 0],
            &sequences[2, 0], &targets[0, 0], classes, scale, taped, pack_size, shard_size,
            weights.shape[0], <const Part*>&parts[0, 0], &transposes[0], &gradients[0, 0],
            &memory[0, 0], new_teams(self.room, gradients.shape[0], team_size),
        )
        self.hooks = Objective(&self.training, propagate, gather, refresh)

    def objective(self):
        return as_capsule(&self.hooks)
