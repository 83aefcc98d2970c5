"""The sums of distances behind the silhouette, for rows that are sorted by cluster.

    own[i] += sum over j in the cluster of i of w[j] d(i, j)
    nearest[i] = min over the other clusters C of (sum over j in C of w[j] d(i, j)) / total[C]

A tile of rows i lies across the lanes, and sweeps over the rows j. If all its rows are in one
cluster, it sweeps only from itself on and gives each later row its half of the pair:

    mirror[j] += sum over i of w[i] d(i, j)

Distances come from differences, so no offset spoils them.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid

from untaught._kernels.rows cimport pack_rows
from untaught._kernels.simd cimport FLOAT_LANES, batch, fma, lanes_of, load, reduce_add, sqrt
from untaught._kernels.tile cimport SCALARS, VECTORS, add_squared_differences

cdef enum:
    WIDEST = VECTORS * FLOAT_LANES
    STRETCH = 64  # distances that are summed in the rows' type, before float64 takes over

TILE_ROWS = WIDEST


cdef inline void add_rows(
    int scalars, const floating* tile, const floating* tile_weights, const floating* X,
    Py_ssize_t n_features, const floating* weights, Py_ssize_t j, bint squared,
    batch[floating]* sums, double* mirror,
) noexcept nogil:
    """Add the distances from the tile to `scalars` rows from row j on."""
    cdef batch[floating] squares[SCALARS * VECTORS]
    cdef batch[floating] distance, across
    cdef int lanes = lanes_of(X), s, v
    for s in range(scalars * VECTORS):
        squares[s] = batch[floating](0)
    add_squared_differences(scalars, VECTORS, n_features, X + j * n_features, n_features, 1,
                            tile, VECTORS * lanes, squares)
    for s in range(scalars):
        across = batch[floating](0)
        for v in range(VECTORS):
            distance = squares[s * VECTORS + v] if squared else sqrt(squares[s * VECTORS + v])
            sums[v] = fma(distance, batch[floating](weights[j + s]), sums[v])
            across = fma(distance, load(tile_weights + v * lanes), across)
        if mirror != NULL:
            mirror[j + s] += reduce_add(across)


cdef void add_span(
    const floating* tile, const floating* tile_weights, const floating* X, Py_ssize_t n_features,
    const floating* weights, Py_ssize_t j, Py_ssize_t stop, bint squared,
    double* totals, double* mirror,
) noexcept nogil:
    """totals[i] += the weighted distances from the tile's row i to rows j, ..., stop - 1."""
    cdef batch[floating] sums[VECTORS]
    cdef floating spilled[WIDEST]
    cdef Py_ssize_t lanes = lanes_of(X), end, v, i
    while j < stop:
        end = min(j + STRETCH, stop)
        for v in range(VECTORS):
            sums[v] = batch[floating](0)
        while j + SCALARS <= end:
            add_rows(SCALARS, tile, tile_weights, X, n_features, weights, j, squared, sums, mirror)
            j += SCALARS
        while j < end:
            add_rows(1, tile, tile_weights, X, n_features, weights, j, squared, sums, mirror)
            j += 1
        for v in range(VECTORS):
            sums[v].store(spilled + v * lanes)
        for i in range(VECTORS * lanes):
            totals[i] += spilled[i]


cdef void sweep_tile(
    const floating[:, ::1] X, const floating* weights, const Py_ssize_t[::1] bounds,
    const double* cluster_weights, Py_ssize_t start, Py_ssize_t count, bint squared,
    floating* tile, double* own, double* nearest, double* mirror,
) noexcept nogil:
    cdef Py_ssize_t n_features = X.shape[1], width = VECTORS * lanes_of(tile), c, i, j
    cdef floating tile_weights[WIDEST]
    cdef double totals[WIDEST]
    cdef double inverse
    pack_rows(&X[start, 0], count, n_features, tile + n_features * WIDEST, 1, tile, width)
    for i in range(width):
        tile_weights[i] = weights[start + i] if i < count else 0
    for c in range(bounds.shape[0] - 1):
        j = bounds[c]
        for i in range(width):
            totals[i] = 0
        if mirror != NULL and c == 0:
            j = start + count
            add_span(tile, &tile_weights[0], &X[0, 0], n_features, weights, start, j, squared,
                     totals, NULL)
        add_span(tile, &tile_weights[0], &X[0, 0], n_features, weights, j, bounds[c + 1], squared,
                 totals, mirror)
        inverse = 1 / cluster_weights[c]
        for i in range(count):
            if bounds[c] <= start + i < bounds[c + 1]:
                own[start + i] += totals[i]
            else:
                nearest[start + i] = min(nearest[start + i], totals[i] * inverse)


def sweep(
    const floating[:, ::1] X, const floating[::1] weights, const Py_ssize_t[::1] bounds,
    const double[::1] cluster_weights, Py_ssize_t start, Py_ssize_t stop, bint squared,
    floating[:, ::1] scratch, double[::1] own, double[::1] nearest, double[:, ::1] mirrors,
    Py_ssize_t n_shards,
):
    """Sweep rows start, ..., stop - 1 over the clusters that begin at `bounds`.

    With `mirrors`, one for each shard, those rows must all be in the first of these clusters.
    Each thread's scratch holds a tile of TILE_ROWS rows, then a row of zeros.
    """
    cdef Py_ssize_t width = VECTORS * lanes_of(&X[0, 0]), shard, first
    cdef bint mirrored = mirrors is not None
    cdef int n_threads = scratch.shape[0]
    for shard in prange(n_shards, nogil=True, schedule="dynamic", num_threads=n_threads):
        first = start + shard * width
        while first < stop:
            sweep_tile(X, &weights[0], bounds, &cluster_weights[0], first, min(width, stop - first),
                       squared, &scratch[threadid(), 0], &own[0], &nearest[0],
                       &mirrors[shard, 0] if mirrored else <double*>NULL)
            first = first + n_shards * width
