# Rows in and out of tiles, and rows in shards.
#
# A tile holds rows across the lanes: tile[j * width + i] is column j of its row i. Kernels pack a
# tile from the caller's row-major array as they need it, so there is never a copy of the data.
from cython cimport floating

from untaught._kernels.simd cimport (
    FLOAT_LANES, batch, lanes_of, load, load_first, store_first, zip_high, zip_low,
)

ctypedef fused stored:  # a second float type, independent of `floating`
    float
    double


cdef inline Py_ssize_t shard_start(
    Py_ssize_t shard, Py_ssize_t n_shards, Py_ssize_t n_samples,
) noexcept nogil:
    """The first row of a shard, a multiple of 64. Shard `n_shards` starts at `n_samples`."""
    return min((n_samples + 63) // 64 * shard // n_shards * 64, n_samples)


cdef inline void transpose(batch[floating]* square, const floating* like) noexcept nogil:
    """Transpose lanes × lanes values in registers, by log2(lanes) perfect shuffles."""
    cdef batch[floating] zipped[FLOAT_LANES]
    cdef int half = lanes_of(like) // 2, done = 1, i
    while done <= half:
        for i in range(half):
            zipped[2 * i] = zip_low(square[i], square[i + half])
            zipped[2 * i + 1] = zip_high(square[i], square[i + half])
        for i in range(2 * half):
            square[i] = zipped[i]
        done *= 2


cdef inline void load_shifted(
    const floating* values, const floating* shift, floating scale, int count,
    stored* like, batch[stored]* out,
) noexcept nogil:
    """(values - shift) * scale in the type of the values, then as a vector of the tile's type."""
    cdef floating shifted[FLOAT_LANES]
    cdef stored converted[FLOAT_LANES]
    cdef batch[floating] part
    cdef int lanes = lanes_of(values), half, n, i
    for half in range(max(1, lanes_of(like) // lanes)):
        n = max(0, min(count - half * lanes, lanes))
        if n == lanes:
            part = load(values + half * lanes) - load(shift + half * lanes)
        else:
            part = load_first(values + half * lanes, n) - load_first(shift + half * lanes, n)
        (part * batch[floating](scale)).store(shifted + half * lanes)
    for i in range(lanes_of(like)):
        converted[i] = <stored>shifted[i]
    out[0] = load(&converted[0])


cdef inline void pack_square(
    const floating** rows, Py_ssize_t first, int count,
    const floating* shift, floating scale, stored* tile, Py_ssize_t width,
) noexcept nogil:
    """Pack `count` columns from `first` on."""
    cdef batch[stored] square[FLOAT_LANES]
    cdef int i
    for i in range(lanes_of(tile)):
        load_shifted(rows[i] + first, shift + first, scale, count, tile, square + i)
    transpose(square, tile)
    for i in range(lanes_of(tile)):
        if i < count:
            square[i].store(tile + (first + i) * width)


cdef inline void pack_lanes(
    const floating** rows, Py_ssize_t n_features, const floating* shift, floating scale,
    stored* tile, Py_ssize_t width,
) noexcept nogil:
    """tile[j * width + i] = (rows[i][j] - shift[j]) * scale, for one vector's worth of rows."""
    cdef Py_ssize_t lanes = lanes_of(tile), rest = n_features % lanes, square, j, i
    cdef floating column[FLOAT_LANES]
    cdef floating origin
    for square in range(n_features // lanes):
        pack_square(rows, square * lanes, lanes, shift, scale, tile, width)
    if rest > 5:
        pack_square(rows, n_features - rest, rest, shift, scale, tile, width)
        return
    for j in range(n_features - rest, n_features):  # a few columns are quicker picked one by one
        origin = shift[j]
        for i in range(lanes):
            column[i] = rows[i][j]
        for i in range(lanes):
            tile[j * width + i] = <stored>((column[i] - origin) * scale)


cdef inline void pack_rows(
    const floating* X, Py_ssize_t count, Py_ssize_t n_features,
    const floating* shift, floating scale, stored* tile, Py_ssize_t width,
) noexcept nogil:
    """Pack `count` consecutive rows. The last one is repeated up to `width`, in whole vectors."""
    cdef const floating* rows[FLOAT_LANES]
    cdef Py_ssize_t lanes = lanes_of(tile), v, i
    for v in range(width // lanes):
        for i in range(lanes):
            rows[i] = X + min(v * lanes + i, count - 1) * n_features
        pack_lanes(rows, n_features, shift, scale, tile + v * lanes, width)


cdef inline void unpack_rows(
    const floating* tile, Py_ssize_t width, Py_ssize_t count, Py_ssize_t n_columns,
    floating* out, Py_ssize_t out_row,
) noexcept nogil:
    """out[i * out_row + j] = tile[j * width + i], for `count` rows."""
    cdef batch[floating] square[FLOAT_LANES]
    cdef Py_ssize_t lanes = lanes_of(tile), v, block, top, left, n_rows, n_kept, i
    for v in range((count + lanes - 1) // lanes):
        top = v * lanes
        n_rows = min(lanes, count - top)
        for block in range((n_columns + lanes - 1) // lanes):
            left = block * lanes
            n_kept = min(lanes, n_columns - left)
            for i in range(lanes):
                square[i] = load_first(tile + (left + min(i, n_kept - 1)) * width + top, n_rows)
            transpose(square, tile)
            for i in range(lanes):
                if i < n_rows:
                    store_first(out + (top + i) * out_row + left, n_kept, square[i])
