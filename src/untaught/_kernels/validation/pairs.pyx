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

from untaught._kernels.measure cimport measure_strip
from untaught._kernels.rows cimport pack_rows
from untaught._kernels.simd cimport FLOAT_LANES, batch, fma, lanes_of, load, reduce_add
from untaught._kernels.tile cimport ABSOLUTE_DIFFERENCE, SQUARED_DIFFERENCE, VECTORS
from untaught._kernels.validation.metrics cimport EUCLIDEAN, MANHATTAN

cdef enum:
    WIDEST = VECTORS * FLOAT_LANES
    STRETCH = 64  # distances that are summed in the rows' type, before float64 takes over
    MERGED = 256  # rows whose mirrors one thread merges at a time


def scratch_size(Py_ssize_t n_features):
    """Each thread's scratch holds a tile of rows, a stretch of distances and a row of zeros."""
    return (n_features + STRETCH) * WIDEST + n_features


cdef inline void add_up(
    const floating* distances, Py_ssize_t count, const floating* tile_weights,
    const floating* weights, double* totals, double* mirror,
) noexcept nogil:
    cdef batch[floating] sums[VECTORS]
    cdef batch[floating] distance, across
    cdef floating spilled[WIDEST]
    cdef Py_ssize_t lanes = lanes_of(distances), v, i, j
    for v in range(VECTORS):
        sums[v] = batch[floating](0)
    for j in range(count):
        across = batch[floating](0)
        for v in range(VECTORS):
            distance = load(distances + (j * VECTORS + v) * lanes)
            sums[v] = fma(distance, batch[floating](weights[j]), sums[v])
            across = fma(distance, load(tile_weights + v * lanes), across)
        if mirror != NULL:
            mirror[j] += reduce_add(across)
    for v in range(VECTORS):
        sums[v].store(spilled + v * lanes)
    for i in range(VECTORS * lanes):
        totals[i] += spilled[i]


cdef void measure_stretch(
    floating* tile, const floating* rows, Py_ssize_t count, Py_ssize_t n_features, int metric,
) noexcept nogil:
    cdef Py_ssize_t width = VECTORS * lanes_of(tile)
    cdef floating* out = tile + n_features * WIDEST
    if metric == MANHATTAN:
        measure_strip(ABSOLUTE_DIFFERENCE, False, tile, width, rows, count, n_features, out, width)
    else:
        measure_strip(SQUARED_DIFFERENCE, metric == EUCLIDEAN, tile, width, rows, count, n_features,
                      out, width)


cdef void add_span(
    floating* tile, const floating* tile_weights, const floating[:, ::1] X,
    const floating* weights, Py_ssize_t start, Py_ssize_t stop, int metric,
    Py_ssize_t* stretch, double* totals, double* mirror,
) noexcept nogil:
    """totals[i] += the weighted distances from the tile's row i to rows start, ..., stop - 1.

    Measuring and adding are apart, since together they need more registers than AVX2 has. The
    measured rows begin at stretch[0] and run on into later spans, which may be short.
    """
    cdef Py_ssize_t n_features = X.shape[1], width = VECTORS * lanes_of(tile), count
    cdef floating* distances = tile + n_features * WIDEST
    while start < stop:
        if start >= stretch[0] + STRETCH:
            stretch[0] = start
            measure_stretch(tile, &X[start, 0], min(<Py_ssize_t>STRETCH, X.shape[0] - start),
                            n_features, metric)
        count = min(stretch[0] + STRETCH, stop) - start
        add_up(distances + (start - stretch[0]) * width, count, tile_weights, weights + start,
               totals, mirror + start if mirror != NULL else mirror)
        start += count


cdef void sweep_tile(
    const floating[:, ::1] X, const floating* weights, const Py_ssize_t[::1] bounds,
    const double* cluster_weights, Py_ssize_t start, Py_ssize_t count, int metric,
    floating* tile, double* own, double* nearest, double* mirror,
) noexcept nogil:
    cdef Py_ssize_t n_features = X.shape[1], width = VECTORS * lanes_of(tile), c, i, j
    cdef Py_ssize_t stretch = -STRETCH
    cdef floating tile_weights[WIDEST]
    cdef double totals[WIDEST]
    cdef double inverse
    cdef const floating* zeros = tile + (n_features + STRETCH) * WIDEST
    pack_rows(&X[start, 0], count, n_features, zeros, 1, tile, width)
    for i in range(width):
        tile_weights[i] = weights[start + i] if i < count else 0
    for c in range(bounds.shape[0] - 1):
        j = bounds[c]
        for i in range(width):
            totals[i] = 0
        if mirror != NULL and c == 0:
            j = start + count
            add_span(tile, &tile_weights[0], X, weights, start, j, metric, &stretch, totals, NULL)
        add_span(tile, &tile_weights[0], X, weights, j, bounds[c + 1], metric, &stretch, totals,
                 mirror)
        inverse = 1 / cluster_weights[c]
        for i in range(count):
            if bounds[c] <= start + i < bounds[c + 1]:
                own[start + i] += totals[i]
            else:
                nearest[start + i] = min(nearest[start + i], totals[i] * inverse)


cdef void merge(double[:, ::1] mirrors, Py_ssize_t n_shards, Py_ssize_t start, Py_ssize_t stop,
                double* mirror) noexcept nogil:
    cdef Py_ssize_t shard, j
    for shard in range(n_shards):
        for j in range(start, stop):
            mirror[j] += mirrors[shard, j]
            mirrors[shard, j] = 0


def sweep(
    const floating[:, ::1] X, const floating[::1] weights, const Py_ssize_t[::1] bounds,
    const double[::1] cluster_weights, Py_ssize_t start, Py_ssize_t stop, int metric,
    floating[:, ::1] scratch, double[::1] own, double[::1] nearest, double[:, ::1] mirrors,
    double[::1] mirror, Py_ssize_t n_shards,
):
    """Sweep rows start, ..., stop - 1 over the clusters that begin at `bounds`.

    With a `mirror` to add to, those rows must all be in the first of these clusters. Each shard
    then needs a row of zeros in `mirrors`, which it leaves as zeros.
    """
    cdef Py_ssize_t width = VECTORS * lanes_of(&X[0, 0]), shard, first
    cdef bint mirrored = mirror is not None
    cdef int n_threads = scratch.shape[0]
    for shard in prange(n_shards, nogil=True, schedule="dynamic", num_threads=n_threads):
        first = start + shard * width
        while first < stop:
            sweep_tile(X, &weights[0], bounds, &cluster_weights[0], first, min(width, stop - first),
                       metric, &scratch[threadid(), 0], &own[0], &nearest[0],
                       &mirrors[shard, 0] if mirrored else <double*>NULL)
            first = first + n_shards * width
    if mirrored:
        for first in prange(start // MERGED, (X.shape[0] - 1) // MERGED + 1, nogil=True,
                            schedule="static", num_threads=n_threads):
            merge(mirrors, n_shards, first * MERGED, min((first + 1) * MERGED, X.shape[0]),
                  &mirror[0])
