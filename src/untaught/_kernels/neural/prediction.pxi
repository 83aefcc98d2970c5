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


cdef struct Request:  # for predictions. X and the results may each be float32 or float64
    const Plan* plan
    const float* weights
    const void* X
    const double* means
    const double* inverses  # of the scales
    const int64_t* sequences
    Py_ssize_t n_sequences, pack_size
    void* out
    const double* out_means
    const double* out_scales
    bint wide_X, wide_out
    Interrupt* interrupt


cdef void* address_of(array) except NULL:
    """Of a C-ordered array. Typed views of them all would add a sixth to a small prediction."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef void* address = view.buf
    PyBuffer_Release(&view)
    return address


def predict(bytes encoded, weights, X, units, sequences, out, out_units, Py_ssize_t pack_size,
            int n_threads, Py_ssize_t team_size):
    """Write the sequences' results, and return whether their steps were finite.

    They are standardised and run in stretches that stay in cache. A network without a read-out
    writes their codes. `Request` has the arrays' types.
    """
    cdef const Plan* plan = plan_in(encoded)
    cdef const double* scales = <double*>address_of(units.scale)
    cdef vector[double] inverses = vector[double](plan.n_inputs)
    cdef Py_ssize_t n_sequences = sequences.shape[1], n_faults = 0, task, p
    cdef Py_ssize_t n_packs = (n_sequences + pack_size - 1) // pack_size
    cdef Py_ssize_t size = plan.tape_size + plan.scratch_size + 16
    cdef vector[char] room
    cdef Team* teams = new_teams(room, n_packs, team_size)
    cdef Interrupt interrupt
    for p in range(plan.n_inputs):
        inverses[p] = inverse_of(scales[p])
    cdef Request request = Request(
        plan, <float*>address_of(weights), address_of(X), <double*>address_of(units.center),
        inverses.data(), <int64_t*>address_of(sequences), n_sequences, pack_size, address_of(out),
        <double*>address_of(out_units.center), <double*>address_of(out_units.scale),
        X.itemsize == 8, out.itemsize == 8, &interrupt,
    )
    buffer = PyByteArray_FromStringAndSize(NULL, n_threads * size * sizeof(float))
    cdef float* memory = on_cache_line(<float*>address_of(buffer))
    notes = listen(&interrupt, None)
    if n_packs * team_size == 1:
        with nogil:
            n_faults = not predict_pack(&request, 0, memory)
    else:
        for task in prange(n_packs * team_size, nogil=True, schedule="dynamic",
                           num_threads=n_threads):
            if leads(teams, task % n_packs, task // n_packs, &interrupt):
                n_faults += not predict_pack(&request, task * pack_size, memory + threadid() * size)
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


cdef inline void write_result(
    const Request* request, const float* scores, Py_ssize_t size, int64_t row,
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double value
    for j in range(size):
        value = scores[j] * request.out_scales[j] + request.out_means[j]
        if request.wide_out:
            (<double*>request.out)[row * size + j] = value
        else:
            (<float*>request.out)[row * size + j] = <float>value


cdef bint predict_pack(const Request* request, Py_ssize_t first, float* tape) noexcept nogil:
    cdef const Plan* plan = request.plan
    cdef float* scratch = tape + plan.tape_size
    cdef const float* results = scratch + plan.scores
    cdef Py_ssize_t size = plan.read_out.n_units, row = plan.read_out.row, i, t
    cdef Pack pack
    cdef bint finite = True
    cdef unsigned mode = flush_subnormals()
    open_sequences(&pack, request.sequences, request.n_sequences, first, request.pack_size, scratch)
    clear_states(plan, &pack, tape)
    while pack.left[0] and not interrupted(request.interrupt):
        next_stretch(&pack, plan.capacity // pack.count, 0)
        if request.wide_X:
            finite &= read_standardised(request, &pack, <const double*>request.X, tape)
        else:
            finite &= read_standardised(request, &pack, <const float*>request.X, tape)
        stack_forward(plan, &pack, request.weights, <float*>NULL, tape, scratch)
        if not plan.pooling:
            read_out(plan, &pack, request.weights, tape, scratch)
            for i in range(pack.count):
                for t in range(pack.lengths[i]):
                    write_result(request, results + (pack.offsets[t] + i) * row, size,
                                 pack.first[i] + t)
        carry_states(plan, &pack, tape)
    if plan.pooling and not pack.left[0]:
        if size:
            read_out(plan, &pack, request.weights, tape, scratch)
        else:
            results, row = scratch + plan.codes, plan.code_row
            size = plan.n_directions * plan.n_hidden
        for i in range(pack.count):
            write_result(request, results + i * row, size, pack.examples[i])
    restore_subnormals(mode)
    return finite
