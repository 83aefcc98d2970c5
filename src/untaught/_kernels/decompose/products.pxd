# The two products of packed blocks, on the register tile:
#
#     add_outer_products   out[i, j] += sum over r of a[r, i] * b[r, j]      into float64
#     apply_matrix         out[i, r] += sum over j of matrix[i, j] * block[j, r]
#
# Both hold one panel of vectors in the first-level cache while the scalars stream past it, and
# fetch the next block a little at a time, so that reading memory and arithmetic overlap.
from cython cimport floating

from untaught._kernels.decompose.blocks cimport STRIDE, Lookahead, Window, fetch, pieces
from untaught._kernels.simd cimport add_to_doubles, batch, lanes_of, load
from untaught._kernels.tile cimport SCALARS, VECTORS, multiply_add


cdef inline void outer_tile(
    int vectors, Py_ssize_t depth, const floating* a, Py_ssize_t a_row, Py_ssize_t a_step,
    const floating* b, Py_ssize_t b_step, double* out, Py_ssize_t out_row,
) noexcept nogil:
    cdef batch[floating] sums[SCALARS * VECTORS]
    cdef int s, v
    for s in range(SCALARS * vectors):
        sums[s] = batch[floating](0)
    multiply_add(SCALARS, vectors, depth, a, a_row, a_step, b, b_step, sums)
    for s in range(SCALARS):
        for v in range(vectors):
            add_to_doubles(sums[s * vectors + v], b, out + s * out_row + v * lanes_of(b))


cdef inline void add_outer_products(
    Py_ssize_t depth, const floating* a, Py_ssize_t a_row, Py_ssize_t a_step, Py_ssize_t n_a,
    const floating* b, Py_ssize_t b_step, Py_ssize_t n_b, bint lower,
    double* out, Py_ssize_t out_row, Lookahead* ahead,
) noexcept nogil:
    """Fill whole tiles: all of them, or only those that touch the `lower` triangle."""
    cdef Py_ssize_t lanes = lanes_of(b), width = VECTORS * lanes, panel, group, i, j, vectors
    cdef Py_ssize_t n_panels = pieces(n_b, width), n_groups = pieces(n_a, SCALARS)
    cdef Py_ssize_t n_tiles = n_groups * (n_panels + 1) // 2 if lower else n_groups * n_panels
    cdef Py_ssize_t share = pieces(max(ahead[0].n_runs, ahead[1].n_runs), n_tiles)
    cdef const floating* scalars
    cdef double* corner
    for panel in range(n_panels):
        j = panel * width
        for group in range(j // SCALARS if lower else 0, n_groups):
            fetch(ahead, share)
            fetch(ahead + 1, share)
            i = group * SCALARS
            vectors = pieces((min(i + SCALARS, n_b) if lower else n_b) - j, lanes)
            scalars, corner = a + i * a_row, out + i * out_row + j
            if vectors >= VECTORS:
                outer_tile(VECTORS, depth, scalars, a_row, a_step, b + j, b_step, corner, out_row)
            elif vectors == 1:
                outer_tile(1, depth, scalars, a_row, a_step, b + j, b_step, corner, out_row)
            elif vectors == 2:
                outer_tile(2, depth, scalars, a_row, a_step, b + j, b_step, corner, out_row)
            else:
                outer_tile(VECTORS - 1, depth, scalars, a_row, a_step, b + j, b_step, corner,
                           out_row)


cdef inline void matrix_tile(
    int scalars, int vectors, const floating[:, :] matrix, Window at, Py_ssize_t i,
    const floating* block, floating* out,
) noexcept nogil:
    cdef batch[floating] sums[SCALARS * VECTORS]
    cdef Py_ssize_t size = sizeof(floating)
    cdef floating* place
    cdef int s, v
    for s in range(scalars * vectors):
        sums[s] = batch[floating](0)
    multiply_add(scalars, vectors, at.n_columns, &matrix[at.top + i, at.left],
                 matrix.strides[0] // size, matrix.strides[1] // size, block, STRIDE, sums)
    for s in range(scalars):
        for v in range(vectors):
            place = out + (i + s) * STRIDE + v * lanes_of(block)
            if at.left > 0:
                sums[s * vectors + v] = sums[s * vectors + v] + load(place)
            sums[s * vectors + v].store(place)


cdef inline void matrix_panel(
    int vectors, const floating[:, :] matrix, Window at, const floating* block, floating* out,
    Lookahead* ahead, Py_ssize_t share,
) noexcept nogil:
    cdef Py_ssize_t group, i
    for group in range(at.n_rows // SCALARS):
        fetch(ahead, share)
        matrix_tile(SCALARS, vectors, matrix, at, group * SCALARS, block, out)
    for i in range(at.n_rows // SCALARS * SCALARS, at.n_rows):
        fetch(ahead, share)
        matrix_tile(1, vectors, matrix, at, i, block, out)


cdef inline void apply_matrix(
    const floating[:, :] matrix, Window at, const floating* block, Py_ssize_t count, floating* out,
    Lookahead* ahead,
) noexcept nogil:
    """Apply a window of the matrix to `count` lanes. A window at its left edge overwrites `out`."""
    cdef Py_ssize_t lanes = lanes_of(block), n_vectors = pieces(count, lanes), v
    cdef Py_ssize_t n_tiles = (at.n_rows // SCALARS + at.n_rows % SCALARS) * (n_vectors // VECTORS)
    cdef Py_ssize_t share = ahead.n_runs // max(n_tiles, 1) + 1
    for v in range(n_vectors // VECTORS):
        matrix_panel(VECTORS, matrix, at, block + v * VECTORS * lanes, out + v * VECTORS * lanes,
                     ahead, share)
    for v in range(n_vectors // VECTORS * VECTORS, n_vectors):
        matrix_panel(1, matrix, at, block + v * lanes, out + v * lanes, ahead, share)
