# Blocks of a matrix that is stored by rows or by columns, standardised as they are packed:
#
#     block[i * stride + j] = (X[top + i, left + j] - terms[0, t]) * terms[1, t] + terms[2, t]
#
# where t is the entry's column of X or, `by_row`, its row. The last term holds the digits of the
# centre that the first has no room for. A kernel that wants rows across the lanes packs X.T.
from cython cimport floating

from untaught._kernels.rows cimport transpose
from untaught._kernels.simd cimport FLOAT_LANES, batch, fma, lanes_of, load, load_first

cdef extern from * nogil:
    void prefetch_to "__builtin_prefetch" (const void*, int for_writing, int nearness)

cdef enum:
    LINE = 64  # bytes in a cache line
    BLOCK = 128  # the terms in one float32 sum, and the side of a block
    STRIDE = BLOCK + 16  # with a power of two, a block's rows would share a few cache sets


cdef struct Window:
    Py_ssize_t top, n_rows, left, n_columns


cdef struct Lookahead:  # the runs of memory that are packed next, fetched during the arithmetic
    const char* run
    Py_ssize_t n_runs, run_bytes, step


cdef inline Py_ssize_t pieces(Py_ssize_t size, Py_ssize_t piece) noexcept nogil:
    return (size + piece - 1) // piece


cdef inline bint stored_by_rows(const floating[:, :] X) noexcept nogil:
    return X.strides[1] == sizeof(floating)


cdef inline void load_part(
    const floating* values, Py_ssize_t count, batch[floating]* out,
) noexcept nogil:
    out[0] = load(values) if count == lanes_of(values) else load_first(values, count)


cdef inline void load_square(
    const floating* corner, Py_ssize_t step, Py_ssize_t n_runs, Py_ssize_t length,
    batch[floating]* square,
) noexcept nogil:
    cdef int i
    for i in range(lanes_of(corner)):
        load_part(corner + min(i, n_runs - 1) * step, length, square + i)


cdef inline void pack_square(
    bint by_rows, const floating* corner, Py_ssize_t step, Py_ssize_t n_rows, Py_ssize_t n_columns,
    bint by_row, const floating* terms, Py_ssize_t n_terms,
    floating* block, Py_ssize_t stride, floating* totals,
) noexcept nogil:
    cdef batch[floating] square[FLOAT_LANES]
    cdef batch[floating] term[3]
    cdef batch[floating] total = batch[floating](0)
    cdef int i, t
    if by_rows:
        load_square(corner, step, n_rows, n_columns, square)
    else:
        load_square(corner, step, n_columns, n_rows, square)
        transpose(square, corner)
    for t in range(0 if by_row else 3):
        load_part(terms + t * n_terms, n_columns, term + t)
    for i in range(lanes_of(corner)):
        if i < n_rows:
            for t in range(3 if by_row else 0):
                term[t] = batch[floating](terms[t * n_terms + i])
            square[i] = fma(square[i] - term[0], term[1], term[2])
            square[i].store(block + i * stride)
            total = total + square[i]
    if totals != NULL:
        (load(totals) + total).store(totals)


cdef inline void pack_window(
    bint by_rows, const floating[:, :] X, Window at, bint by_row, const floating[:, ::1] terms,
    floating* block, Py_ssize_t stride, floating* totals,
) noexcept nogil:
    """Visit the squares in the order of memory. Whole ones get code without masks."""
    cdef Py_ssize_t lanes = lanes_of(block), n_terms = terms.shape[1], outer, inner, i, j
    cdef Py_ssize_t step = X.strides[0 if by_rows else 1] // <Py_ssize_t>sizeof(floating)
    cdef const floating* corner
    cdef const floating* term
    cdef floating* total
    for outer in range(pieces(at.n_rows if by_rows else at.n_columns, lanes)):
        for inner in range(pieces(at.n_columns if by_rows else at.n_rows, lanes)):
            i, j = lanes * (outer if by_rows else inner), lanes * (inner if by_rows else outer)
            corner = &X[at.top + i, at.left + j]
            term = &terms[0, at.top + i if by_row else at.left + j]
            total = totals + j if totals != NULL else NULL
            if i + lanes <= at.n_rows and j + lanes <= at.n_columns:
                pack_square(by_rows, corner, step, lanes, lanes, by_row, term, n_terms,
                            block + i * stride + j, stride, total)
            else:
                pack_square(by_rows, corner, step, min(lanes, at.n_rows - i),
                            min(lanes, at.n_columns - j), by_row, term, n_terms,
                            block + i * stride + j, stride, total)


cdef inline void pack_block(
    const floating[:, :] X, Window at, bint by_row, const floating[:, ::1] terms,
    floating* block, Py_ssize_t stride, floating* totals,
) noexcept nogil:
    """Pack a window, in whole vectors, and add its columns' sums to `totals` unless it is NULL."""
    if stored_by_rows(X):
        pack_window(True, X, at, by_row, terms, block, stride, totals)
    else:
        pack_window(False, X, at, by_row, terms, block, stride, totals)


cdef inline Lookahead look_at(const floating[:, :] X, Window at) noexcept nogil:
    if at.n_rows <= 0 or at.n_columns <= 0:
        return Lookahead(NULL, 0, 0, 0)
    cdef const char* corner = <const char*>&X[at.top, at.left]
    cdef Lookahead ahead = (
        Lookahead(corner, at.n_rows, at.n_columns * sizeof(floating), X.strides[0])
        if stored_by_rows(X) else
        Lookahead(corner, at.n_columns, at.n_rows * sizeof(floating), X.strides[1])
    )
    if ahead.run_bytes == ahead.step:
        return Lookahead(corner, ahead.n_runs * ahead.step // LINE, 1, LINE)
    ahead.run_bytes += LINE - 1  # a run may start anywhere in a line
    return ahead


cdef inline void fetch(Lookahead* ahead, Py_ssize_t n_runs) noexcept nogil:
    cdef Py_ssize_t _run, line
    n_runs = min(n_runs, ahead.n_runs)
    for _run in range(n_runs):
        for line in range(pieces(ahead.run_bytes, LINE)):
            prefetch_to(ahead.run + line * LINE, 0, 2)  # the second-level cache
        ahead.run += ahead.step
    ahead.n_runs -= n_runs
