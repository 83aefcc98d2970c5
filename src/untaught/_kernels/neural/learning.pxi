# The loss of such a model and its gradient, as the trainer asks for them (see objective.pxd).
#
# Uses losses.pxd, packs.pxd and team.pxd, the two passes of recurrence.pyx, and prediction.pxi.


cdef struct Part:  # rows of one matrix, which one thread updates at a time
    int64_t start, size  # among the weights
    int64_t first, n_rows, n_columns, row  # the block of them that has a transposed copy
    int64_t transposed, transposed_row


cdef struct Training:  # a network that is learning, and its data
    const Plan* plan
    const float* weights
    const float* X
    const int64_t* starts
    const int64_t* lengths
    const float* targets  # a row for each row of X, or for each sequence; or a class number
    const float* importance  # of each target, or NULL
    int loss
    const float* levels  # of the pinball loss: the scores are a row of targets for each
    Py_ssize_t n_targets
    float scale  # of the loss
    Py_ssize_t taped, pack_size, shard_size, n_weights
    const Part* parts
    float* transposes
    float* gradients  # a row for each shard
    float* memory  # a tape and scratch for each thread
    Team* teams  # one for each shard


cdef inline float row_loss(const Training* training, float* scores, int64_t target) noexcept nogil:
    cdef Py_ssize_t n_scores = training.plan.read_out.n_units, size = training.n_targets, k
    cdef const float* targets = training.targets + target * size
    cdef float scale = training.scale * (training.importance[target] if training.importance else 1)
    cdef float total = 0
    if training.loss == CROSS_ENTROPY:
        return scale * cross_entropy(scores, <Py_ssize_t>targets[0], n_scores, scale)
    if training.loss == SQUARED_ERROR:
        return scale * squared_error(scores, targets, size, scale)
    for k in range(n_scores // size):
        total += pinball(scores + k * size, targets, size, training.levels[k], scale)
    return scale * total


cdef double pack_loss(const Training* training, const Pack* pack, float* scores) noexcept nogil:
    cdef Py_ssize_t output_row = training.plan.read_out.row, i, t
    cdef double loss = 0
    for i in range(pack.count):
        if not training.plan.pooling:
            for t in range(pack.lengths[i]):
                loss += row_loss(training, scores + (pack.offsets[t] + i) * output_row,
                                 pack.first[i] + t)
        else:
            loss += row_loss(training, scores + i * output_row, pack.examples[i])
    return loss


cdef double learn_pack(
    const Training* training, const int64_t* examples, Py_ssize_t count, float* tape,
    float* gradient, Interrupt* interrupt,
) noexcept nogil:
    """Only the last `taped` steps count. Any before them just set the state."""
    cdef const Plan* plan = training.plan
    cdef float* scratch = tape + plan.tape_size
    cdef Pack pack
    open_pack(&pack, examples, count, training.starts, training.lengths, scratch)
    clear_states(plan, &pack, tape)
    while pack.left[0] > training.taped:
        if interrupted(interrupt):
            return 0
        next_stretch(&pack, min(training.taped, <int>PACK), training.taped)
        stack_forward(plan, &pack, training.weights, training.X, tape, scratch)
        carry_states(plan, &pack, tape)
    next_stretch(&pack, training.taped, 0)
    stack_forward(plan, &pack, training.weights, training.X, tape, scratch)
    cdef const float* codes = read_out(plan, &pack, training.weights, tape, scratch)
    cdef double loss = pack_loss(training, &pack, scratch + plan.scores)
    if gradient:
        add_affine_gradient(product_for(tape), n_scored(plan, &pack), codes, plan.code_row,
                            &plan.read_out, gradient, scratch + plan.scores, plan.read_out.row)
        pass_back(product_for(tape), n_scored(plan, &pack), scratch + plan.scores,
                  plan.read_out.row, &plan.read_out, training.transposes, False,
                  scratch + plan.upstream)
        stack_backward(plan, &pack, training.transposes, tape, scratch, gradient)
    return loss


cdef double propagate(void* network, const Shard* shard) noexcept nogil:
    cdef const Training* training = <Training*>network
    cdef const Plan* plan = training.plan
    cdef float* tape = training.memory + shard.thread * (plan.tape_size + plan.scratch_size)
    cdef float* gradient = NULL
    cdef Py_ssize_t first = 0, dense = layer_at(plan, 0).from_input.start
    cdef double loss = 0
    if not leads(training.teams, shard.index, shard.worker, shard.interrupt):
        return 0
    if shard.learning:
        gradient = training.gradients + shard.index * training.n_weights
        memset(gradient + dense, 0, (training.n_weights - dense) * sizeof(float))
    while first < shard.count and not interrupted(shard.interrupt):
        loss += learn_pack(training, shard.examples + first,
                           min(training.pack_size, shard.count - first), tape, gradient,
                           shard.interrupt)
        first += training.pack_size
    dismiss()
    return loss


cdef void gather(void* network, Py_ssize_t part, Py_ssize_t count, float* out) noexcept nogil:
    """Add up the shards' gradients, in order, and clear the few rows of the embedding's in use."""
    cdef const Training* training = <Training*>network
    cdef Py_ssize_t n_shards = (count + training.shard_size - 1) // training.shard_size, v, shard
    cdef Part own = training.parts[part]
    cdef bint sparse = own.start < layer_at(training.plan, 0).from_input.start
    cdef batch[float] total, term, zero = batch[float](0)
    cdef float* place
    for v in range(own.size // FLOAT_LANES):
        total = zero
        for shard in range(n_shards):
            place = training.gradients + shard * training.n_weights + own.start + v * FLOAT_LANES
            term = load(place)
            total = total + term
            if sparse and any_lane(term != zero):
                zero.store(place)
        total.store(out + v * FLOAT_LANES)


cdef void refresh(void* network, Py_ssize_t number) noexcept nogil:
    cdef const Training* training = <Training*>network
    cdef Part part = training.parts[number]
    transpose_into(part.n_rows, part.n_columns, training.weights + part.first, part.row,
                   training.transposes + part.transposed, part.transposed_row)


cdef const float* first_of(const float[::1] values):
    if values is None:
        return NULL
    return &values[0]


cdef class Learner:
    """A network and its training data, for the trainer. `Training` explains the arguments."""

    cdef Training training
    cdef Objective hooks
    cdef vector[char] room
    cdef object arrays  # keeps alive what `training` points to

    def __init__(self, bytes plan, const float[::1] weights, const float[:, ::1] X,
                 const int64_t[:, ::1] sequences, const float[:, ::1] targets, *,
                 const float[::1] importance, int loss, const float[::1] levels, float scale,
                 Py_ssize_t taped, Py_ssize_t pack_size,
                 Py_ssize_t shard_size, const int64_t[:, ::1] parts, float[::1] transposes,
                 float[:, ::1] gradients, float[:, ::1] memory, Py_ssize_t team_size):
        self.arrays = plan, weights, X, sequences, targets, importance, levels
        self.arrays += parts, transposes, gradients, memory
        self.training = Training(
            plan_in(plan), &weights[0], &X[0, 0], &sequences[1, 0], &sequences[2, 0],
            &targets[0, 0], first_of(importance), loss, first_of(levels), targets.shape[1], scale,
            taped, pack_size, shard_size, weights.shape[0], <const Part*>&parts[0, 0],
            &transposes[0], &gradients[0, 0], &memory[0, 0],
            new_teams(self.room, gradients.shape[0], team_size),
        )
        self.hooks = Objective(&self.training, propagate, gather, refresh)

    def objective(self):
        return as_capsule(&self.hooks)
