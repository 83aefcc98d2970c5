# The backend's two passes, which keep every step of every pack on a tape.
#
# Uses packs.pxd and team.pxd, and `stack_forward` and `stack_backward` of recurrence.pyx.


def forward(bytes encoded, const floating[::1] weights, const floating[::1] X,
            const int64_t[:, ::1] sequences, Py_ssize_t pack_size, floating[:, :, ::1] states,
            floating[::1] outputs, floating[:, ::1] tapes, floating[:, ::1] scratches,
            Py_ssize_t team_size):
    """Run packs of sequences, given as rows of numbers, starts and lengths, on a tape each.

    `states` goes in as the initial ones and comes out as the final ones.
    """
    cdef Py_ssize_t n_packs = tapes.shape[0], task, p
    cdef const Plan* plan = plan_in(encoded)
    cdef vector[char] room
    cdef Team* teams = new_teams(room, n_packs, team_size)
    for task in prange(n_packs * team_size, nogil=True, schedule="dynamic",
                       num_threads=scratches.shape[0]):
        p = task % n_packs
        if leads(teams, p, task // n_packs, NULL):
            forward_pack(plan, &weights[0], &X[0], &sequences[0, 0], sequences.shape[1],
                         p * pack_size, pack_size, &states[0, 0, 0], &outputs[0], &tapes[p, 0],
                         on_cache_line(&scratches[threadid(), 0]))
            dismiss()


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
    write_steps(&pack, tape + plan.outputs, plan.code_row, plan.n_directions * size, outputs)
    for k in range(n_kept(plan)):
        for i in range(pack.count):
            write_row(kept_state(plan, tape, k) + last_row(&pack, i) * plan.state_row, size,
                      states + (k * n_sequences + pack.examples[i]) * size)


def backward(bytes encoded, const floating[::1] transposes, const floating[::1] grad_outputs,
             const int64_t[:, ::1] sequences, Py_ssize_t pack_size, const floating[:, ::1] tapes,
             floating[::1] grad_inputs, floating[:, ::1] gradients, floating[:, ::1] scratches,
             Py_ssize_t team_size):
    """Sum the weights' gradient from pack p into row p % n of `gradients`, which has n rows."""
    cdef Py_ssize_t n_shards = gradients.shape[0], task, shard, p
    cdef const Plan* plan = plan_in(encoded)
    cdef vector[char] room
    cdef Team* teams = new_teams(room, n_shards, team_size)
    for task in prange(n_shards * team_size, nogil=True, schedule="dynamic",
                       num_threads=scratches.shape[0]):
        shard = p = task % n_shards
        if leads(teams, shard, task // n_shards, NULL):
            memset(&gradients[shard, 0], 0, gradients.shape[1] * sizeof(floating))
            while p < tapes.shape[0]:
                backward_pack(plan, &transposes[0], &grad_outputs[0], &sequences[0, 0],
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
    read_steps(&pack, grad_outputs, plan.n_directions * plan.n_hidden, scratch + plan.upstream,
               plan.code_row)
    stack_backward(plan, &pack, transposes, tape, scratch, gradient)
    write_steps(&pack, scratch + layer_at(plan, 0).downstream, plan.input_row, plan.n_inputs,
                grad_inputs)
    restore_subnormals(mode)
