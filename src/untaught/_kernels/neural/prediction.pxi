# A stack under a linear read-out, and its predictions from data in the user's own units.
#
# Uses packs.pxd, team.pxd and units.pxd, and `stack_forward` of recurrence.pyx.


cdef struct Model:  # a stack with a read-out
    const Plan* plan
    const float* weights
    bint every_step  # has an output, rather than only the last


cdef inline Py_ssize_t n_scored(const Model* model, const Pack* pack) noexcept nogil:
    return pack.offsets[pack.n_steps] if model.every_step else pack.count


cdef const float* read_out(
    const Model* model, const Pack* pack, const float* tape, float* scratch,
) noexcept nogil:
    """Fill the scratch memory's `scores`. Returns the states that they were read from."""
    cdef const Plan* plan = model.plan
    cdef const float* states = tape + top_layer(plan).states
    cdef Py_ssize_t i
    if not model.every_step:
        for i in range(pack.count):
            read_row(states + last_row(pack, i) * plan.state_row, plan.n_hidden,
                     scratch + plan.codes + i * plan.state_row)
        states = scratch + plan.codes
    affine(product_for(tape), n_scored(model, pack), states, plan.state_row, &plan.read_out,
           model.weights, scratch + plan.scores, plan.read_out.row)
    return states


cdef struct Request:  # for predictions
    Model model
    const double* means
    const double* inverses  # of the scales
    const int64_t* sequences
    Py_ssize_t n_sequences
    float* out
    Interrupt* interrupt


def predict(bytes encoded, const float[::1] weights, const floating[:, ::1] X,
            const double[::1] means, const double[::1] scales, const int64_t[:, ::1] sequences,
            Py_ssize_t pack_size, bint every_step, float[:, ::1] out, float[:, ::1] memory,
            Py_ssize_t team_size):
    """Write the scores of the sequences, and return whether their steps were finite.

    They are standardised and run in stretches that stay in cache.
    """
    cdef const Plan* plan = plan_in(encoded)
    cdef vector[double] inverses = vector[double](plan.n_inputs)
    cdef Py_ssize_t n_packs = (sequences.shape[1] + pack_size - 1) // pack_size, task, p
    cdef Py_ssize_t n_faults = 0
    cdef vector[char] room
    cdef Team* teams = new_teams(room, n_packs, team_size)
    cdef Interrupt interrupt
    for p in range(plan.n_inputs):
        inverses[p] = inverse_of(scales[p])
    cdef Request request = Request(
        Model(plan, &weights[0], every_step), &means[0], inverses.data(), &sequences[0, 0],
        sequences.shape[1], &out[0, 0], &interrupt,
    )
    notes = listen(&interrupt, None)
    if n_packs * team_size == 1:
        with nogil:
            n_faults = not predict_pack(&request, &X[0, 0], 0, pack_size,
                                        on_cache_line(&memory[0, 0]))
    else:
        for task in prange(n_packs * team_size, nogil=True, schedule="dynamic",
                           num_threads=memory.shape[0]):
            p = task % n_packs * pack_size
            if leads(teams, task % n_packs, task // n_packs, &interrupt):
                n_faults += not predict_pack(&request, &X[0, 0], p, pack_size,
                                             on_cache_line(&memory[threadid(), 0]))
                dismiss()
    finish(&interrupt, notes)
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
    cdef const Plan* plan = model.plan
    cdef float* scratch = tape + plan.tape_size
    cdef Pack pack
    cdef Py_ssize_t size = plan.read_out.n_units, i
    cdef bint finite = True
    cdef unsigned mode = flush_subnormals()
    open_sequences(&pack, request.sequences, request.n_sequences, first, pack_size, scratch)
    clear_states(plan, &pack, tape)
    while pack.left[0] and not interrupted(request.interrupt):
        next_stretch(&pack, plan.capacity // pack.count, 0)
        finite &= read_standardised(request, &pack, X, tape)
        stack_forward(plan, &pack, model.weights, <float*>NULL, tape, scratch)
        if model.every_step:
            read_out(model, &pack, tape, scratch)
            write_steps(&pack, scratch + plan.scores, plan.read_out.row, size, request.out)
        carry_states(plan, &pack, tape)
    if not (model.every_step or pack.left[0]):
        read_out(model, &pack, tape, scratch)
        for i in range(pack.count):
            write_row(scratch + plan.scores + i * plan.read_out.row, size,
                      request.out + pack.examples[i] * size)
    restore_subnormals(mode)
    return finite
