# A sequence's code, from the states h of one layer at all its steps, and the way back:
#
#     last   code = the last h      mean   code = the mean of h      max   code = the largest h
#
# each unit by itself. Row i of `codes` belongs to sequence i of a pack (see packs.pxd).
from cython cimport floating

from untaught._kernels.neural.packs cimport LAST, MEAN, Pack, Plan, last_row, read_row, write_row
from untaught._kernels.simd cimport (
    batch, fma, lanes_of, load, load_first, maximum, select, store_first,
)


cdef inline void pool(
    const Plan* plan, const Pack* pack, const floating* states, floating* codes,
) noexcept nogil:
    """Take in the steps of the present stretch."""
    cdef Py_ssize_t lanes = lanes_of(states), i, t, v, at, n
    cdef batch[floating] code, h, share
    cdef floating* row
    for i in range(pack.count):
        row = codes + i * plan.code_row
        if pack.lengths[i] and plan.pooling == LAST:
            write_row(states + last_row(pack, i) * plan.state_row, plan.n_hidden, row)
        elif pack.lengths[i]:
            share = batch[floating](1.0 / pack.whole[i])
            for v in range((plan.n_hidden + lanes - 1) // lanes):
                at, n = v * lanes, min(lanes, plan.n_hidden - v * lanes)
                if pack.lengths[i] + pack.left[i] < pack.whole[i]:
                    code = load_first(row + at, n)
                else:
                    code = batch[floating](0 if plan.pooling == MEAN else -1)
                for t in range(pack.lengths[i]):
                    h = load(states + (pack.offsets[t] + i) * plan.state_row + at)
                    code = fma(h, share, code) if plan.pooling == MEAN else maximum(h, code)
                store_first(row + at, n, code)


cdef inline const floating* spread(
    const Plan* plan, const Pack* pack, const floating* states, const floating* codes,
    const floating* gradients, floating* scratch,
) noexcept nogil:
    """From the codes' gradients to the `upstream` of `layer_backward`. Ties go to the first."""
    cdef Py_ssize_t lanes = lanes_of(states), i, t, v, at, n, row
    cdef batch[floating] code, gradient, part, zero = batch[floating](0)
    cdef floating* upstream = scratch + plan.own_upstream
    for i in range(pack.count):
        if plan.pooling == LAST:
            read_row(gradients + i * plan.code_row, plan.n_hidden,
                     scratch + plan.state_gradient + i * plan.state_row)
            continue
        for v in range(plan.state_row // lanes):
            at, n = v * lanes, max(0, min(lanes, plan.n_hidden - v * lanes))
            code = load_first(codes + i * plan.code_row + at, n)
            gradient = load_first(gradients + i * plan.code_row + at, n)
            part = gradient * batch[floating](1.0 / pack.whole[i])
            for t in range(pack.lengths[i]):
                row = (pack.offsets[t] + i) * plan.state_row + at
                if plan.pooling != MEAN:
                    part = select(load(states + row) == code, gradient, zero)
                    gradient = gradient - part
                part.store(upstream + row)
    return <floating*>NULL if plan.pooling == LAST else upstream
