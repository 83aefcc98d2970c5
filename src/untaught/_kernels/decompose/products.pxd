# The two products of packed blocks, on the register tile:
#
#     add_outer_products   out[i, j] += sum over r of a[r, i] * b[r, j]      into float64
#     apply_matrix         out[i, r] += sum over j of matrix[i, j] * block[j, r]
#
# Both hold one panel of vectors in the first-level cache while the scalars stream past it, and
# fetch the next block a little at a time, so that reading memory and arithmetic overlap. The second
# is the layers' `product`. The first adds to float64 from registers, which `product` cannot do.
from cython cimport floating

from untaught._kernels.decompose.blocks cimport STRIDE, Lookahead, Window, fetch, pieces
from untaught._kernels.neural.dense cimport product
from untaught._kernels.simd cimport FLOAT_LANES, add_to_doubles, batch, lanes_of, round_up
from untaught._kernels.tile cimport SCALARS, VECTORS, multiply_add

cdef enum:
    BAND = 6  # rows of the matrix between two fetches: one tile of `product`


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


cdef inline void apply_matrix(
    const floating[:, :] matrix, Window at, const floating* block, Py_ssize_t count, floating* out,
    Lookahead* ahead,
) noexcept nogil:
    """Apply a window of the matrix to `count` lanes. A window at its left edge overwrites `out`.

    Each window is summed apart and then added, which keeps the rounding of long rows small.
    """
    cdef floating sums[BAND * VECTORS * FLOAT_LANES]
    cdef Py_ssize_t lanes = lanes_of(block), panel = VECTORS * lanes, size = sizeof(floating)
    cdef Py_ssize_t n_bands = pieces(at.n_rows, BAND), n_tiles = n_bands * pieces(count, panel)
    cdef Py_ssize_t share = pieces(ahead.n_runs, n_tiles), tile, top, left, n_rows, width, i, j
    cdef floating* corner
    for tile in range(n_tiles):
        top, left = tile % n_bands * BAND, tile // n_bands * panel
        n_rows, width = min(BAND, at.n_rows - top), round_up(min(panel, count - left), lanes)
        corner = out + top * STRIDE + left
        fetch(ahead, share)
        product(n_rows, width, at.n_columns, &matrix[at.top + top, at.left],
                matrix.strides[0] // size, matrix.strides[1] // size, block + left, STRIDE,
                <floating*>NULL, 0, &sums[0] if at.left else corner, panel if at.left else STRIDE)
        for i in range(n_rows if at.left else 0):
            for j in range(width):
                corner[i * STRIDE + j] += sums[i * panel + j]
