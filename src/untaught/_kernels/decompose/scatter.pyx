"""Sums over the rows of standardised matrices (see blocks.pxd), in one pass and with no copy.

    cross_products   out[i, j] = sum over r of A[r, i] * B[r, j];  out[-1, j] = sum of B[r, j]
    column_squares   out[0, j] = sum over r of X[r, j]²;           out[1, j] = sum of X[r, j]

A task is one shard of the rows and one strip of each matrix's columns, so no two tasks share a sum.
`out` has a zeroed layer for each shard, padded to whole tiles; the total ends up in the first.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid

from untaught._kernels.decompose.blocks cimport (
    BLOCK, LINE, STRIDE, Lookahead, Window, fetch, look_at, pack_block, pieces,
)
from untaught._kernels.decompose.narrow cimport NARROW, dot_lanes, pack_narrow
from untaught._kernels.decompose.products cimport add_outer_products
from untaught._kernels.rows cimport shard_start
from untaught._kernels.simd cimport add_to_doubles, batch, fma, lanes_of, load

cdef enum:
    STRIP = 256  # columns: two packed strips and their sums fit the second-level cache
    PACKED = BLOCK * (STRIP + 16)

STRIP_COLUMNS = STRIP
SCRATCH = 2 * PACKED  # values for each thread


cdef inline Py_ssize_t stride_for(Py_ssize_t n_columns, const floating* like) noexcept nogil:
    """An odd number of cache lines, which spreads a block's rows over all the cache's sets."""
    return (pieces(n_columns * sizeof(floating), LINE) | 1) * (LINE // sizeof(floating))


cdef inline Window strip_at(
    const floating[:, :] X, Py_ssize_t strip, Py_ssize_t top, Py_ssize_t stop,
) noexcept nogil:
    return Window(top, min(BLOCK, stop - top), strip * STRIP,
                  min(STRIP, X.shape[1] - strip * STRIP))


cdef void pack_strip(
    const floating[:, :] X, Window at, bint by_row, const floating[:, ::1] terms, floating* block,
    double* sums,
) noexcept nogil:
    """Pack a window, and add its columns' sums to `sums` unless that is NULL."""
    cdef floating totals[STRIP]
    cdef Py_ssize_t stride = stride_for(at.n_columns, block), j
    if by_row:
        pack_block(X, at, True, terms, block, stride, <floating*>NULL)
        return
    for j in range(min(stride, STRIP)):
        totals[j] = 0
    pack_block(X, at, False, terms, block, stride, &totals[0])
    for j in range(at.n_columns if sums != NULL else 0):
        sums[at.left + j] += totals[j]


cdef void multiply_strips(
    const floating[:, :] A, const floating[:, ::1] a_terms, Py_ssize_t a_strip,
    const floating[:, :] B, const floating[:, ::1] b_terms, Py_ssize_t b_strip,
    bint symmetric, bint by_row, Py_ssize_t top, Py_ssize_t stop,
    floating* scratch, double[:, :, ::1] out, Py_ssize_t shard,
) noexcept nogil:
    cdef bint diagonal = symmetric and a_strip == b_strip
    cdef bint sums_columns = diagonal if symmetric else a_strip == 0
    cdef double* sums = &out[shard, out.shape[1] - 1, 0] if sums_columns else NULL
    cdef floating* a = scratch if diagonal else scratch + <Py_ssize_t>PACKED
    cdef Lookahead[2] ahead
    cdef Window a_at, b_at
    while top < stop:
        a_at, b_at = strip_at(A, a_strip, top, stop), strip_at(B, b_strip, top, stop)
        pack_strip(B, b_at, by_row, b_terms, scratch, sums)
        if not diagonal:
            pack_strip(A, a_at, by_row, a_terms, a, <double*>NULL)
        top += BLOCK
        ahead[0] = look_at(B, strip_at(B, b_strip, top, stop))
        ahead[1] = look_at(A, strip_at(A, a_strip, top, top if diagonal else stop))
        add_outer_products(b_at.n_rows, a, 1, stride_for(a_at.n_columns, a), a_at.n_columns,
                           scratch, stride_for(b_at.n_columns, a), b_at.n_columns, diagonal,
                           &out[shard, a_at.left, b_at.left], out.shape[2], ahead)


cdef void multiply_narrow(
    const floating[:, :] X, const floating[:, ::1] terms, Py_ssize_t top, Py_ssize_t stop,
    floating* block, double[:, :, ::1] out, Py_ssize_t shard,
) noexcept nogil:
    cdef Py_ssize_t count, i, j
    while top < stop:
        count = min(BLOCK, stop - top)
        pack_narrow(&X[top, 0], X.strides[0], X.strides[1], count, terms, block)
        for i in range(X.shape[1]):
            out[shard, out.shape[1] - 1, i] += dot_lanes(block + i * STRIDE, <floating*>NULL, count)
            for j in range(i + 1):
                out[shard, i, j] += dot_lanes(block + i * STRIDE, block + j * STRIDE, count)
        top += BLOCK


cdef void merge_row(double[:, :, ::1] out, Py_ssize_t i) noexcept nogil:
    cdef Py_ssize_t shard, j
    for shard in range(1, out.shape[0]):
        for j in range(out.shape[2]):
            out[0, i, j] += out[shard, i, j]


cdef void mirror(double[:, :, ::1] out, Py_ssize_t size) noexcept nogil:
    """Copy the lower triangle to the upper, eight columns at a time for the cache's sake."""
    cdef Py_ssize_t first, i, j
    for first in range(0, size, 8):
        for i in range(first + 1, size):
            for j in range(first, min(first + 8, i)):
                out[0, j, i] = out[0, i, j]


def cross_products(
    const floating[:, :] A, const floating[:, ::1] a_terms,
    const floating[:, :] B, const floating[:, ::1] b_terms, bint symmetric, bint by_row,
    floating[:, ::1] scratch, double[:, :, ::1] out,
):
    """`symmetric` says that A is B, and halves the work. `by_row` leaves out the columns' sums."""
    cdef Py_ssize_t n_a = pieces(A.shape[1], STRIP), n_b = pieces(B.shape[1], STRIP)
    cdef Py_ssize_t n_shards = out.shape[0], n_rows = B.shape[0], task, shard, a_strip, b_strip, i
    cdef Py_ssize_t top, stop
    cdef int n_threads = scratch.shape[0]
    with nogil:
        for task in prange(n_shards * n_a * n_b, schedule="dynamic", num_threads=n_threads):
            # The lowest strips come first, so that a triangle's half tasks fill the end.
            a_strip, b_strip = n_a - 1 - task // n_shards % n_a, task // n_shards // n_a
            shard = task % n_shards
            top = shard_start(shard, n_shards, n_rows)
            stop = shard_start(shard + 1, n_shards, n_rows)
            if symmetric and not by_row and B.shape[1] <= NARROW:
                multiply_narrow(B, b_terms, top, stop, &scratch[threadid(), 0], out, shard)
            elif b_strip <= a_strip or not symmetric:
                multiply_strips(A, a_terms, a_strip, B, b_terms, b_strip, symmetric, by_row, top,
                                stop, &scratch[threadid(), 0], out, shard)
        if n_shards > 1:
            for i in prange(out.shape[1], num_threads=n_threads, use_threads_if=n_b > 1):
                merge_row(out, i)
        if symmetric:
            mirror(out, A.shape[1])


cdef void square_strip(
    const floating[:, :] X, const floating[:, ::1] terms, Py_ssize_t strip,
    Py_ssize_t top, Py_ssize_t stop, floating* block, double* squares, double* sums,
) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(block), stride, n_vectors, share, v, i
    cdef batch[floating] x, even, odd
    cdef Lookahead ahead
    cdef Window at
    while top < stop:
        at = strip_at(X, strip, top, stop)
        pack_strip(X, at, False, terms, block, sums)
        top += BLOCK
        ahead = look_at(X, strip_at(X, strip, top, stop))
        stride, n_vectors = stride_for(at.n_columns, block), pieces(at.n_columns, lanes)
        share = ahead.n_runs // n_vectors + 1
        for v in range(n_vectors):
            fetch(&ahead, share)
            even = odd = batch[floating](0)
            for i in range(at.n_rows):
                x = load(block + i * stride + v * lanes)
                even, odd = odd, fma(x, x, even)
            add_to_doubles(even + odd, block, squares + at.left + v * lanes)


def column_squares(
    const floating[:, :] X, const floating[:, ::1] terms, floating[:, ::1] scratch,
    double[:, :, ::1] out,
):
    cdef Py_ssize_t n_shards = out.shape[0], n_rows = X.shape[0], task, shard
    cdef int n_threads = scratch.shape[0]
    with nogil:
        for task in prange(n_shards * pieces(X.shape[1], STRIP), schedule="dynamic",
                           num_threads=n_threads):
            shard = task % n_shards
            square_strip(X, terms, task // n_shards, shard_start(shard, n_shards, n_rows),
                         shard_start(shard + 1, n_shards, n_rows), &scratch[threadid(), 0],
                         &out[shard, 0, 0], &out[shard, 1, 0])
        merge_row(out, 0)
        merge_row(out, 1)


def widen_ranges(const floating[:, ::1] X, floating[::1] low, floating[::1] high):
    """Make `low` and `high` take in each column's values."""
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(X.shape[0]):
            for j in range(X.shape[1]):
                low[j], high[j] = min(low[j], X[i, j]), max(high[j], X[i, j])
