# The update step of soft clustering, for one tile of rows:
#
#     first[c, j]  += sum over i of shares[c, i] (X[i, j] - centers[c, j])
#     second[c, j] += sum over i of shares[c, i] (X[i, j] - centers[c, j])²
#
# Deviations from each cluster's own centre keep their precision however far apart the clusters
# lie. Here the lanes run across columns, so rows are read where they are. A tile is summed in the
# rows' type, and added to float64 sums whose rows are padded to whole vectors.
from cython cimport floating

from untaught._kernels.simd cimport (
    add_to_doubles, batch, fma, lanes_of, load, load_first, prefetch, select,
)

cdef enum:
    TILE = 64  # rows; shares[c, i] is at shares + c * TILE + i
    GROUP = 4  # clusters that share each load of a row; one more where that pads less

cdef enum:  # options
    SQUARES = 1  # without it, `second` is left alone
    SKIP_GAPS = 2  # a NaN adds nothing


cdef inline batch[floating] load_part(const floating* values, Py_ssize_t count) noexcept nogil:
    """The next vector of `count` remaining values, filled up with zeros."""
    if count >= lanes_of(values):
        return load(values)
    return load_first(values, count)


cdef inline void add_columns(
    int options, int size, int vectors, Py_ssize_t n_columns, const floating* X, Py_ssize_t count,
    Py_ssize_t n_features, const floating* shares, const floating* centers, Py_ssize_t n_clusters,
    double* first, double* second, Py_ssize_t sums_row,
) noexcept nogil:
    """The sums of `n_columns` columns, which fill `vectors` vectors, for `size` clusters."""
    cdef batch[floating] center[2 * GROUP + 2]
    cdef batch[floating] linear[2 * GROUP + 2]
    cdef batch[floating] square[2 * GROUP + 2]
    cdef batch[floating] x[2]
    cdef batch[floating] share, deviation, weighted
    cdef Py_ssize_t lanes = lanes_of(X), last = n_clusters - 1, i, c, v, s
    for c in range(size):
        for v in range(vectors):
            s = 2 * c + v
            center[s] = load_part(centers + min(c, last) * n_features + v * lanes,
                                  n_columns - v * lanes)
            linear[s] = square[s] = batch[floating](0)
    for i in range(count):
        for v in range(vectors):
            x[v] = load_part(X + i * n_features + v * lanes, n_columns - v * lanes)
        for c in range(size):  # one share at a time leaves 16 registers enough for the sums
            share = batch[floating](shares[min(c, last) * TILE + i])
            for v in range(vectors):
                s = 2 * c + v
                deviation = x[v] - center[s]
                if options & SKIP_GAPS:
                    deviation = select(x[v] == x[v], deviation, batch[floating](0))
                if options & SQUARES:  # this way, half of the work is in the adders
                    weighted = share * deviation
                    linear[s], square[s] = linear[s] + weighted, fma(weighted, deviation, square[s])
                else:
                    linear[s] = fma(share, deviation, linear[s])
    for c in range(size):
        for v in range(vectors):
            if c <= last:
                add_to_doubles(linear[2 * c + v], X, first + c * sums_row + v * lanes)
                if options & SQUARES:
                    add_to_doubles(square[2 * c + v], X, second + c * sums_row + v * lanes)


cdef inline void add_group(
    int options, int size, const floating* X, Py_ssize_t count, Py_ssize_t n_features,
    const floating* shares, const floating* centers, Py_ssize_t n_clusters,
    double* first, double* second, Py_ssize_t sums_row,
) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(X), j = 0
    # Two vectors hide the latency of the sums, if there are registers for them.
    while j + 2 * lanes <= n_features and not options & SQUARES:
        add_columns(options, size, 2, 2 * lanes, X + j, count, n_features, shares, centers + j,
                    n_clusters, first + j, second + j, sums_row)
        j += 2 * lanes
    while j < n_features:
        add_columns(options, size, 1, n_features - j, X + j, count, n_features, shares, centers + j,
                    n_clusters, first + j, second + j, sums_row)
        j += lanes


cdef inline void add_deviations(
    int options, const floating* X, Py_ssize_t count, Py_ssize_t n_features,
    const floating* shares, const floating* centers, Py_ssize_t n_clusters,
    double* first, double* second, Py_ssize_t sums_row,
) noexcept nogil:
    """`options` is a constant."""
    cdef Py_ssize_t c = 0, left
    while c < n_clusters:
        left = n_clusters - c
        if 0 < left % GROUP <= left // GROUP:
            add_group(options, GROUP + 1, X, count, n_features, shares + c * TILE,
                      centers + c * n_features, GROUP + 1,
                      first + c * sums_row, second + c * sums_row, sums_row)
            c += GROUP + 1
        else:
            add_group(options, GROUP, X, count, n_features, shares + c * TILE,
                      centers + c * n_features, left,
                      first + c * sums_row, second + c * sums_row, sums_row)
            c += GROUP


cdef inline void fetch_ahead(
    const floating* X, Py_ssize_t n_features, Py_ssize_t part, Py_ssize_t n_parts,
) noexcept nogil:
    """Ask for a part of the tile after the one at X, so that it arrives during the arithmetic."""
    cdef Py_ssize_t n_lines = TILE * n_features * sizeof(floating) // 64, line
    cdef Py_ssize_t size = n_lines // n_parts + 1
    for line in range(part * size, min((part + 1) * size, n_lines)):
        prefetch(<const char*>(X + TILE * n_features) + 64 * line)


cdef inline void read_weights(
    const double* weights, Py_ssize_t start, Py_ssize_t count, floating* out,
) noexcept nogil:
    """A tile's weights: 1 if `weights` is NULL, and 0 past the last row."""
    cdef Py_ssize_t i
    for i in range(TILE):
        out[i] = i < count
    if weights != NULL:
        for i in range(count):
            out[i] = <floating>weights[start + i]
