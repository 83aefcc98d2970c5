# The matrix product of every layer, forwards and backwards:
#
#     out[i, :] = start[i, :] + sum over j of a[i, j] * b[j, :]
#
# Lanes run across the columns of b, start and out, whose width is whole vectors. a is read one
# scalar at a time, by any strides. With weights W stored as (inputs, padded outputs):
#
#     outputs          a = X         b = W          start = the bias, with a stride of 0
#     input gradient   a = deltas    b = W.T        (a copy: see `transpose_into`)
#     weight gradient  a = X.T       b = deltas     (X with its two strides swapped)
#
# `product` unrolls into many tiles: call it from one plain `cdef` function in each kernel.
from cython cimport floating

from untaught._kernels.rows cimport unpack_rows
from untaught._kernels.simd cimport batch, lanes_of, load, prefetch
from untaught._kernels.tile cimport VECTORS, multiply_add

cdef enum:
    MOST_SUMS = 24
    LONE_VECTORS = 8  # a single row needs so many sums under way to keep two adders busy
    DEPTH_BLOCK = 160  # so many rows of a panel of b stay in the first-level cache
    FAR_ROW = 256  # sums with longer rows may be out of cache, so a tile fetches the next one's


cdef inline void product_tile(
    int scalars, int vectors, Py_ssize_t depth,
    const floating* a, Py_ssize_t a_row, Py_ssize_t a_step, const floating* b, Py_ssize_t b_row,
    const floating* start, Py_ssize_t start_row, floating* out, Py_ssize_t out_row,
) noexcept nogil:
    cdef batch[floating] sums[MOST_SUMS]
    cdef int s, v
    for s in range(scalars):
        for v in range(vectors):
            if start:
                sums[s * vectors + v] = load(start + s * start_row + v * lanes_of(b))
            else:
                sums[s * vectors + v] = batch[floating](0)
    if scalars > 4 and start_row >= FAR_ROW and depth >= 32:
        for s in range(scalars, 2 * scalars):
            for v in range(vectors):
                prefetch(start + s * start_row + v * lanes_of(b))
    multiply_add(scalars, vectors, depth, a, a_row, a_step, b, b_row, sums)
    for s in range(scalars):
        for v in range(vectors):
            sums[s * vectors + v].store(out + s * out_row + v * lanes_of(b))


cdef inline void product_panel(
    int tallest, int vectors, Py_ssize_t n_rows, Py_ssize_t depth,
    const floating* a, Py_ssize_t a_row, Py_ssize_t a_step, const floating* b, Py_ssize_t b_row,
    const floating* start, Py_ssize_t start_row, floating* out, Py_ssize_t out_row,
) noexcept nogil:
    """All rows of `vectors` columns of vectors, in tiles of `tallest`, 4, 2 and 1 rows."""
    cdef Py_ssize_t done
    while n_rows > 0:
        if n_rows == tallest or n_rows >= tallest + 3:  # a short last tile would wait on itself
            done = tallest
            product_tile(tallest, vectors, depth, a, a_row, a_step, b, b_row,
                         start, start_row, out, out_row)
        elif n_rows >= 4:
            done = 4
            product_tile(4, vectors, depth, a, a_row, a_step, b, b_row,
                         start, start_row, out, out_row)
        elif n_rows >= 2:
            done = 2
            product_tile(2, vectors, depth, a, a_row, a_step, b, b_row,
                         start, start_row, out, out_row)
        else:
            done = 1
            product_tile(1, vectors, depth, a, a_row, a_step, b, b_row,
                         start, start_row, out, out_row)
        n_rows -= done
        a += done * a_row
        out += done * out_row
        if start:
            start += done * start_row


cdef inline void product(
    Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t depth,
    const floating* a, Py_ssize_t a_row, Py_ssize_t a_step, const floating* b, Py_ssize_t b_row,
    const floating* start, Py_ssize_t start_row, floating* out, Py_ssize_t out_row,
) noexcept nogil:
    """out = start + a b. `start` may be NULL for zeros, or `out` itself."""
    cdef Py_ssize_t lanes = lanes_of(b), part, left
    cdef const floating* first
    while True:
        part = depth if depth <= DEPTH_BLOCK else min(depth // 2, DEPTH_BLOCK * 4 // 5)
        left = 0
        while left < width:
            first = start + left if start else start
            if n_rows == 1 and width - left >= LONE_VECTORS * lanes:
                product_tile(1, LONE_VECTORS, part, a, a_row, a_step, b + left, b_row,
                             first, start_row, out + left, out_row)
                left += LONE_VECTORS * lanes
            elif width - left >= VECTORS * lanes:
                product_panel(6, VECTORS, n_rows, part, a, a_row, a_step, b + left, b_row,
                              first, start_row, out + left, out_row)
                left += VECTORS * lanes
            elif VECTORS > 2 and width - left >= 2 * lanes:
                product_panel(8, 2, n_rows, part, a, a_row, a_step, b + left, b_row,
                              first, start_row, out + left, out_row)
                left += 2 * lanes
            else:
                product_panel(8, 1, n_rows, part, a, a_row, a_step, b + left, b_row,
                              first, start_row, out + left, out_row)
                left += lanes
        depth -= part
        if depth == 0:
            return
        a += part * a_step
        b += part * b_row
        start, start_row = out, out_row


cdef inline void transpose_into(
    Py_ssize_t n_rows, Py_ssize_t n_columns, const floating* matrix, Py_ssize_t matrix_row,
    floating* out, Py_ssize_t out_row,
) noexcept nogil:
    """out[j, i] = matrix[i, j]. The rest of `out` is left as it is."""
    unpack_rows(matrix, matrix_row, n_columns, n_rows, out, out_row)
