# A stack under a linear read-out, and its predictions from data in the user's own units.
#
# Uses packs.pxd, team.pxd and units.pxd, and `stack_forward` of recurrence.pyx.


cdef inline Py_ssize_t n_scored(const Plan* plan, const Pack* pack) noexcept nogil:
    return pack.count if plan.pooling else pack.offsets[pack.n_steps]


cdef const float* read_out(
    const Plan* plan, const Pack* pack, const float* weights, const float* tape, float* scratch,
) noexcept nogil:
    """Fill the scratch memory's `scores`. Returns the codes that they were read from."""
    cdef const float* codes = tape + plan.outputs
    if plan.pooling:
        codes = scratch + plan.codes
    affine(product_for(tape), n_scored(plan, pack), codes, plan.code_row, &plan.read_out, weights,
           scratch + plan.scores, plan.read_out.row)
    return codes


cdef struct Request:  # for predictions
    const Plan* plan
    const float* weights
    const double* means
    const double* inverses  # of the scales
    const int64_t* sequences
    Py_ssize_t n_sequences
    float* out
    Interrupt* interrupt


def predict(bytes encoded, const float[::1] weights, const floating[:, ::1] X,
            const double[::1] means, const double[::1] scales, const int64_t[:, ::1] sequences,
            Py_ssize_t pack_size, float[:, ::1] out, float[:, ::1] memory, Py_ssize_t team_size):
    """Write the scores of the sequences, and return whether their steps were finite.

    They are standardised and run in stretches that stay in cache. A network without a read-out
    writes their codes.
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
        plan, &weights[0], &means[0], inverses.data(), &sequences[0, 0],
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
    cdef Py_ssize_t size = request.plan.n_inputs, i, t, j
    cdef const floating* values
    cdef float* row
    cdef int faults = 0
    for i in range(pack.count):
        for t in range(pack.lengths[i]):
            values = X + (pack.first[i] + t) * size
            row = tape + (pack.offsets[t] + i) * request.plan.input_row
            for j in range(size):
                faults |= values[j] - values[j] != 0
                row[j] = standard(values[j], request.means[j], request.inverses[j])
    return not faults


cdef bint predict_pack(
    const Request* request, const floating* X, Py_ssize_t first, Py_ssize_t pack_size, float* tape,
) noexcept nogil:
    cdef const Plan* plan = request.plan
    cdef float* scratch = tape + plan.tape_size
    cdef Pack pack
    cdef Py_ssize_t size = plan.read_out.n_units, row, i
    cdef const float* results
    cdef bint finite = True
    cdef unsigned mode = flush_subnormals()
    open_sequences(&pack, request.sequences, request.n_sequences, first, pack_size, scratch)
    clear_states(plan, &pack, tape)
    while pack.left[0] and not interrupted(request.interrupt):
        next_stretch(&pack, plan.capacity // pack.count, 0)
        finite &= read_standardised(request, &pack, X, tape)
        stack_forward(plan, &pack, request.weights, <float*>NULL, tape, scratch)
        if not plan.pooling:
            read_out(plan, &pack, request.weights, tape, scratch)
            write_steps(&pack, scratch + plan.scores, plan.read_out.row, size, request.out)
        carry_states(plan, &pack, tape)
    if plan.pooling and not pack.left[0]:
        if size:
            read_out(plan, &pack, request.weights, tape, scratch)
            results, row = scratch + plan.scores, plan.read_out.row
        else:
            results, row = scratch + plan.codes, plan.code_row
            size = plan.n_directions * plan.n_hidden
        for i in range(pack.count):
            write_row(results + i * row, size, request.out + pack.examples[i] * size)
    restore_subnormals(mode)
    return finite
