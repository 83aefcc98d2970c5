# Tables of very few columns, which would leave most of a square (see blocks.pxd) idle. Their rows
# always lie across the lanes:
#
#     block[j * STRIDE + r] = row r of column j, standardised, and zeros up to a whole vector
#
# The compiler turns a loop over a constant number of interleaved columns into shuffles.
from cython cimport floating

from untaught._kernels.decompose.blocks cimport STRIDE, pieces
from untaught._kernels.simd cimport batch, fma, lanes_of, load, load_first, reduce_add

cdef enum:
    NARROW = 4  # columns


cdef inline void weave(
    bint packing, int n_columns, floating* rows, Py_ssize_t count, floating* block,
) noexcept nogil:
    cdef Py_ssize_t r
    cdef int j
    for r in range(count):
        for j in range(n_columns):
            if packing:
                block[j * STRIDE + r] = rows[r * n_columns + j]
            else:
                rows[r * n_columns + j] = block[j * STRIDE + r]


cdef inline void copy_narrow(
    bint packing, Py_ssize_t n_columns, floating* rows, Py_ssize_t count, floating* block,
) noexcept nogil:
    """Copy contiguous rows into a block, or else out of it."""
    if n_columns == 1:
        weave(packing, 1, rows, count, block)
    elif n_columns == 2:
        weave(packing, 2, rows, count, block)
    elif n_columns == 3:
        weave(packing, 3, rows, count, block)
    else:
        weave(packing, 4, rows, count, block)


cdef inline void pack_narrow(
    const floating* rows, Py_ssize_t row_bytes, Py_ssize_t column_bytes, Py_ssize_t count,
    const floating[:, ::1] terms, floating* block,
) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(block), size = sizeof(floating), j, v, r
    cdef Py_ssize_t n_columns = terms.shape[1], step = column_bytes // size
    cdef batch[floating] center, weight, remainder
    if row_bytes == n_columns * size and (n_columns == 1 or step == 1):
        copy_narrow(True, n_columns, <floating*>rows, count, block)
    else:
        for j in range(n_columns):
            if row_bytes == size:
                weave(True, 1, <floating*>rows + j * step, count, block + j * STRIDE)
            for r in range(0 if row_bytes == size else count):
                block[j * STRIDE + r] = rows[r * (row_bytes // size) + j * step]
    for j in range(n_columns):
        center, weight = batch[floating](terms[0, j]), batch[floating](terms[1, j])
        remainder = batch[floating](terms[2, j])
        for v in range(pieces(count, lanes)):
            fma(load(block + v * lanes) - center, weight, remainder).store(block + v * lanes)
        if count % lanes:
            v = count // lanes
            load_first(block + v * lanes, count % lanes).store(block + v * lanes)
        block += <Py_ssize_t>STRIDE


cdef inline double dot_lanes(const floating* a, const floating* b, Py_ssize_t count) noexcept nogil:
    """The sum of a * b, or of a if b is NULL, in whole vectors."""
    cdef Py_ssize_t lanes = lanes_of(a), v
    cdef batch[floating] total = batch[floating](0)
    for v in range(pieces(count, lanes)):
        total = fma(load(a + v * lanes), load(b + v * lanes) if b else batch[floating](1), total)
    return reduce_add(total)
