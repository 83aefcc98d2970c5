"""A matrix applied to every row, between two changes of units (see blocks.pxd).

    y = matrix @ standardised(x)

    project   out[r, i] = y[i] * out_terms[3, i] + out_terms[0, i]
    misfit    out[r] = mean over i of ((standardised(target[r])[i] - y[i]) * out_terms[3, i])²

The input and the target come transposed, so that rows lie across the lanes. Both functions return
whether all results are finite; they are not if any input is a NaN or an infinity.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid

from untaught._kernels.decompose.blocks cimport (
    BLOCK, STRIDE, Lookahead, Window, look_at, pack_block, pieces,
)
from untaught._kernels.decompose.narrow cimport NARROW, copy_narrow, pack_narrow
from untaught._kernels.decompose.products cimport apply_matrix
from untaught._kernels.rows cimport shard_start, unpack_rows
from untaught._kernels.simd cimport add_to_doubles, any_lane, batch, fma, lanes_of, load

cdef enum:
    OUTPUTS = 2 * BLOCK  # computed from one packing of the input

SCRATCH = (<int>BLOCK + <int>OUTPUTS) * STRIDE  # values for each thread


cdef void pack_lanes(
    const floating[:, :] XT, Window at, const floating[:, ::1] terms, floating* block,
) noexcept nogil:
    if XT.shape[0] <= NARROW:
        pack_narrow(&XT[0, at.left], XT.strides[1], XT.strides[0], at.n_columns, terms, block)
    else:
        pack_block(XT, at, True, terms, block, STRIDE, <floating*>NULL)


cdef inline Window chunk_at(
    const floating[:, :] XT, Py_ssize_t top, Py_ssize_t first, Py_ssize_t stop,
) noexcept nogil:
    return Window(top, min(BLOCK, XT.shape[0] - top), first, min(BLOCK, stop - first))


cdef inline void compute_outputs(
    const floating[:, :] XT, const floating[:, ::1] terms, const floating[:, :] matrix,
    Py_ssize_t output, Py_ssize_t n_outputs, Py_ssize_t first, Py_ssize_t stop,
    floating* y, floating* block,
) noexcept nogil:
    """y[i * STRIDE + r], for one block of rows and `n_outputs` rows of the matrix."""
    cdef Py_ssize_t chunk, top
    cdef Lookahead ahead
    cdef Window at
    for chunk in range(pieces(XT.shape[0], BLOCK)):
        top = chunk * BLOCK
        at = chunk_at(XT, top, first, stop)
        pack_lanes(XT, at, terms, block)
        if top + BLOCK < XT.shape[0]:
            ahead = look_at(XT, chunk_at(XT, top + BLOCK, first, stop))
        else:
            ahead = look_at(XT, chunk_at(XT, 0, first + BLOCK, stop))
        apply_matrix(matrix, Window(output, n_outputs, top, at.n_rows), block, at.n_columns, y,
                     &ahead)


cdef bint restore_units(
    floating* y, Py_ssize_t count, floating scale, floating center,
) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(y), v
    cdef batch[floating] x, seen = batch[floating](0)
    for v in range(pieces(count, lanes)):
        x = fma(load(y + v * lanes), batch[floating](scale), batch[floating](center))
        x.store(y + v * lanes)
        seen = seen | (x - x)
    return not any_lane(seen != seen)


cdef bint project_shard(
    const floating[:, :] XT, const floating[:, ::1] terms, const floating[:, :] matrix,
    const floating[:, ::1] out_terms, Py_ssize_t start, Py_ssize_t stop, floating* y,
    floating[:, ::1] out,
) noexcept nogil:
    cdef Py_ssize_t block, first, count, group, output, n_outputs, i
    cdef bint finite = True
    for block in range(pieces(stop - start, BLOCK)):
        first = start + block * BLOCK
        count = min(BLOCK, stop - first)
        for group in range(pieces(matrix.shape[0], OUTPUTS)):
            output = group * OUTPUTS
            n_outputs = min(OUTPUTS, matrix.shape[0] - output)
            compute_outputs(XT, terms, matrix, output, n_outputs, first, stop, y,
                            y + <int>OUTPUTS * STRIDE)
            for i in range(n_outputs):
                finite &= restore_units(y + i * STRIDE, count, out_terms[3, output + i],
                                        out_terms[0, output + i])
            if out.shape[1] <= NARROW:
                copy_narrow(False, n_outputs, &out[first, 0], count, y)
            else:
                unpack_rows(y, STRIDE, count, n_outputs, &out[first, output], out.shape[1])
    return finite


def project(
    const floating[:, :] XT, const floating[:, ::1] terms, const floating[:, :] matrix,
    const floating[:, ::1] out_terms, Py_ssize_t n_shards, floating[:, ::1] scratch,
    floating[:, ::1] out,
):
    cdef Py_ssize_t n_samples = out.shape[0], shard, n_bad = 0
    cdef int n_threads = scratch.shape[0]
    for shard in prange(n_shards, nogil=True, schedule="dynamic", num_threads=n_threads):
        n_bad += not project_shard(
            XT, terms, matrix, out_terms, shard_start(shard, n_shards, n_samples),
            shard_start(shard + 1, n_shards, n_samples), &scratch[threadid(), 0], out)
    return n_bad == 0


cdef void add_squared_misses(
    const floating* target, const floating* y, const floating* scales, Window at, double* totals,
) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(y), v, i
    cdef batch[floating] miss, total
    for v in range(pieces(at.n_columns, lanes)):
        total = batch[floating](0)
        for i in range(at.n_rows):
            miss = load(target + i * STRIDE + v * lanes) - load(y + i * STRIDE + v * lanes)
            miss = miss * batch[floating](scales[i])
            total = fma(miss, miss, total)
        add_to_doubles(total, y, totals + v * lanes)


cdef bint misfit_block(
    const floating[:, :] XT, const floating[:, ::1] terms, const floating[:, :] matrix,
    const floating[:, :] targetT, const floating[:, ::1] out_terms, Py_ssize_t first,
    Py_ssize_t stop, floating* y, floating* out,
) noexcept nogil:
    cdef floating* block = y + <int>OUTPUTS * STRIDE
    cdef double totals[BLOCK]
    cdef Py_ssize_t group, output, r
    cdef bint finite = True
    cdef Window at
    for r in range(BLOCK):
        totals[r] = 0
    for group in range(pieces(matrix.shape[0], BLOCK)):
        output = group * BLOCK
        at = chunk_at(targetT, output, first, stop)
        compute_outputs(XT, terms, matrix, output, at.n_rows, first, stop, y, block)
        pack_lanes(targetT, at, out_terms, block)
        add_squared_misses(block, y, &out_terms[3, output], at, &totals[0])
    for r in range(min(BLOCK, stop - first)):
        out[r] = <floating>(totals[r] / matrix.shape[0])
        finite &= out[r] - out[r] == 0
    return finite


def misfit(
    const floating[:, :] XT, const floating[:, ::1] terms, const floating[:, :] matrix,
    const floating[:, :] targetT, const floating[:, ::1] out_terms, floating[:, ::1] scratch,
    floating[::1] out,
):
    cdef Py_ssize_t n_samples = out.shape[0], block, n_bad = 0
    cdef int n_threads = scratch.shape[0]
    for block in prange(pieces(n_samples, BLOCK), nogil=True, schedule="guided",
                        num_threads=n_threads):
        n_bad += not misfit_block(XT, terms, matrix, targetT, out_terms, block * BLOCK, n_samples,
                                  &scratch[threadid(), 0], &out[block * BLOCK])
    return n_bad == 0
