# Squared distances from a tile of wide rows to centres:
#
#     out[c, i] = sum over j of ((X[i, j] - centers[c, j]) factors[c, j])²
#
# Unless `factored`, which is a constant, the factors are 1 and are not read. The lanes run across
# columns, so rows are read where they are and need no scratch.
from cython cimport floating

from untaught._kernels.simd cimport batch, fma, lanes_of, reduce_add
from untaught._kernels.soft.deviations cimport TILE, load_part
from untaught._kernels.tile cimport SCALARS, VECTORS

cdef enum:
    WIDE = 96  # columns: from here on, adding up lanes costs less than transposing rows


cdef inline void add_squares(
    bint factored, int size, const floating** rows, const floating* centers,
    const floating* factors, Py_ssize_t n_features, Py_ssize_t j, Py_ssize_t n_left,
    batch[floating]* sums,
) noexcept nogil:
    cdef batch[floating] z
    cdef int s, v
    for s in range(size):
        for v in range(VECTORS):
            z = load_part(rows[v] + j, n_left) - load_part(centers + s * n_features + j, n_left)
            if factored:
                z = z * load_part(factors + s * n_features + j, n_left)
            sums[s * VECTORS + v] = fma(z, z, sums[s * VECTORS + v])


cdef inline void measure_group(
    bint factored, int size, const floating** rows, const floating* centers,
    const floating* factors, Py_ssize_t n_features, floating* out,
) noexcept nogil:
    cdef batch[floating] sums[SCALARS * VECTORS]
    cdef Py_ssize_t lanes = lanes_of(out), rest = n_features % lanes, vector
    cdef int s, v
    for s in range(size * VECTORS):
        sums[s] = batch[floating](0)
    for vector in range(n_features // lanes):
        add_squares(factored, size, rows, centers, factors, n_features, vector * lanes,
                    lanes, sums)
    if rest:
        add_squares(factored, size, rows, centers, factors, n_features, n_features - rest,
                    rest, sums)
    for s in range(size):
        for v in range(VECTORS):
            out[s * TILE + v] = reduce_add(sums[s * VECTORS + v])


cdef inline void measure_wide(
    bint factored, const floating* X, Py_ssize_t count, Py_ssize_t n_features,
    const floating* centers, const floating* factors, Py_ssize_t n_centers, floating* out,
) noexcept nogil:
    """The last row is repeated up to a whole vector."""
    cdef const floating* rows[VECTORS]
    cdef Py_ssize_t band, c, i, v
    for band in range((count + VECTORS - 1) // VECTORS):
        i, c = band * VECTORS, 0
        for v in range(VECTORS):
            rows[v] = X + min(i + v, count - 1) * n_features
        while c + SCALARS <= n_centers:
            measure_group(factored, SCALARS, rows, centers + c * n_features,
                          factors + c * n_features, n_features, out + c * TILE + i)
            c += SCALARS
        while c < n_centers:
            measure_group(factored, 1, rows, centers + c * n_features,
                          factors + c * n_features, n_features, out + c * TILE + i)
            c += 1
    for c in range(n_centers):
        for i in range(count, TILE):
            out[c * TILE + i] = out[c * TILE + count - 1]
