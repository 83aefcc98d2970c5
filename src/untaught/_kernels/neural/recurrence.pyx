"""Stacked recurrent layers: the backend's two passes, and a network with a linear read-out.

cells.pxd has the equations, packs.pxd the memory layout and unroll.pxd the time loop. Sequence e
is rows starts[e] to starts[e] + lengths[e] of X, so that windows can overlap without copies.
"""
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memset
from libcpp.vector cimport vector

from untaught._kernels.common.units cimport inverse_of, standard
from untaught._kernels.interrupt cimport Interrupt, finish, interrupted, listen
from untaught._kernels.neural.dense cimport LONE_VECTORS, product, transpose_into
from untaught._kernels.neural.embedding cimport add_embedding_gradient, embed
from untaught._kernels.neural.losses cimport (
    CROSS_ENTROPY, SQUARED_ERROR, cross_entropy, pinball, squared_error,
)
from untaught._kernels.neural.objective cimport (
    Objective, Shard, as_capsule, flush_subnormals, restore_subnormals,
)
from untaught._kernels.neural.packs cimport (
    PACK, Layer, Pack, Plan, carry_states, clear_states, copy_steps, kept_state, last_row, layer_at,
    n_kept, next_stretch, open_pack, plan_in, read_row, read_steps, write_row, write_steps,
)
from untaught._kernels.neural.pooling cimport pool, spread
from untaught._kernels.neural.team cimport (
    Job, Product, Team, dismiss, is_shared, leads, new_teams, share_out,
)
from untaught._kernels.neural.unroll cimport (
    add_affine_gradient, affine, layer_backward, layer_forward, pass_back,
)
from untaught._kernels.simd cimport FLOAT_LANES, any_lane, batch, lanes_of, load

cdef enum:
    CACHE_BYTES = 32768

cdef extern from * nogil:
    """
    static thread_local bool leftwards = false;
    """
    bint leftwards  # the direction of this thread's latest sweep in `multiply`


def encode(Plan plan, vector[Layer] layers):
    """A plan and its table of layers, from dictionaries of their fields, as bytes."""
    return (<char*>&plan)[:sizeof(Plan)] + (<char*>layers.data())[:layers.size() * sizeof(Layer)]


cdef void multiply(
    Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t depth,
    const floating* a, Py_ssize_t a_row, Py_ssize_t a_step, const floating* b, Py_ssize_t b_row,
    const floating* start, Py_ssize_t start_row, floating* out, Py_ssize_t out_row,
) noexcept nogil:
    """For a lone row the time goes into reading b. So its columns are swept to and fro, and each
    step starts with those that the last one left in cache."""
    global leftwards
    cdef Py_ssize_t panel = width, n_panels = 1, column_bytes = depth * sizeof(floating), p, left
    if is_shared(n_rows, width, depth):
        share_out(Job(product_for(a), sizeof(floating), n_rows, width, depth, a, a_row, a_step,
                      <const char*>b, b_row, <const char*>start, start_row, <char*>out, out_row))
        return
    if n_rows == 1 and width * column_bytes > CACHE_BYTES:
        panel = LONE_VECTORS * lanes_of(b)
        if panel * column_bytes > CACHE_BYTES:
            panel //= 2
        n_panels, leftwards = (width + panel - 1) // panel, not leftwards
    for p in range(n_panels):
        left = (n_panels - 1 - p if n_panels > 1 and leftwards else p) * panel
        product(n_rows, min(panel, width - left), depth, a, a_row, a_step, b + left, b_row,
                start + left if start else start, start_row, out + left, out_row)


cdef inline Product product_for(const floating* like) noexcept nogil:
    return <Product>multiply[floating]


cdef void stack_forward(
    const Plan* plan, const Pack* pack, const floating* weights, const floating* X,
    floating* tape, floating* scratch,
) noexcept nogil:
    """If X is NULL, the inputs are on the tape already."""
    cdef const Layer* layer
    cdef Py_ssize_t k
    if X:
        read_steps(pack, X, plan.n_inputs, tape, plan.input_row)
    if plan.embedding_size:
        embed(plan, pack.offsets[pack.n_steps], weights, tape)
    for k in range(plan.n_layers):
        layer = layer_at(plan, k)
        if layer.reverse:
            copy_steps(pack, True, layer.from_input.n_inputs, tape + layer.source, layer.input_row,
                       tape + layer.inputs, layer.input_row, False)
        layer_forward(product_for(X), plan, pack, layer, weights, tape, scratch)
        if layer.joined:
            copy_steps(pack, layer.reverse, plan.n_hidden, tape + layer.states, plan.state_row,
                       tape + layer.joined, plan.code_row, False)
        if layer.codes:
            pool(plan, pack, tape + layer.states, scratch + layer.codes)


cdef void stack_backward(
    const Plan* plan, const Pack* pack, const floating* transposes, const floating* tape,
    floating* scratch, floating* gradient,
) noexcept nogil:
    """Start from the plan's `upstream`. A layer whose `downstream` is 0 passes nothing on."""
    cdef const Layer* layer
    cdef const floating* upstream
    cdef floating* downstream
    cdef Py_ssize_t k
    for k in range(plan.n_layers - 1, -1, -1):
        layer = layer_at(plan, k)
        upstream, downstream = scratch + layer.upstream, <floating*>NULL
        if layer.codes:
            upstream = spread(plan, pack, tape + layer.states, scratch + layer.codes, upstream,
                              scratch)
        elif layer.joined:
            copy_steps(pack, layer.reverse, plan.n_hidden, upstream, plan.code_row,
                       scratch + plan.own_upstream, plan.state_row, True)
            upstream = scratch + plan.own_upstream
        if layer.downstream:
            downstream = scratch + (plan.own_downstream if layer.reverse else layer.downstream)
        layer_backward(product_for(tape), plan, pack, layer, transposes, tape, scratch, upstream,
                       downstream, plan.n_directions == 2 and not layer.reverse, gradient)
        if layer.reverse and downstream:
            copy_steps(pack, True, layer.from_input.n_inputs, downstream, layer.input_row,
                       scratch + layer.downstream, layer.input_row, True)
    if plan.embedding_size:
        add_embedding_gradient(plan, pack.offsets[pack.n_steps], tape, scratch, gradient)


cdef inline floating* on_cache_line(floating* memory) noexcept nogil:
    """The caller's buffers have a line to spare."""
    return <floating*>((<uintptr_t>memory + 63) // 64 * 64)


cdef void open_sequences(
    Pack* pack, const int64_t* sequences, Py_ssize_t n_sequences, Py_ssize_t first,
    Py_ssize_t pack_size, void* scratch,
) noexcept nogil:
    open_pack(pack, sequences + first, min(pack_size, n_sequences - first),
              sequences + n_sequences, sequences + 2 * n_sequences, scratch)


include "passes.pxi"
include "prediction.pxi"
include "learning.pxi"
