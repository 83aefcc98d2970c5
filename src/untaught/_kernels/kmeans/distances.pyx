"""Distances from every row to a few points, as sums of squared differences in the data's type.

They serve `transform` and greedy k-means++ (Arthur and Vassilvitskii 2007). Rows lie across the
lanes of a tile, multiplied by a power of two, `scale`, that keeps the squares in range. With
`gaps`, NaN is a missing cell, and a row's sum is over its other cells.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.math cimport sqrt as root

from untaught._kernels.interrupt cimport Interrupt, finish, interrupted, listen
from untaught._kernels.measure cimport measure_strip
from untaught._kernels.rows cimport pack_rows, unpack_rows
from untaught._kernels.simd cimport (
    absolute, any_lane, batch, fma, lanes_of, load, load_first, maximum, minimum, prefetch,
    reduce_add, reduce_max, sqrt,
)
from untaught._kernels.tile cimport KNOWN_SQUARED_DIFFERENCE, SQUARED_DIFFERENCE, VECTORS

cdef enum:
    SPAN = 64  # points whose distances are written out together


def tile_rows(Py_ssize_t itemsize):
    return VECTORS * sizeof(batch[float]) // itemsize


cdef void measure_tile(bint gaps, const floating* tile, Py_ssize_t n_features,
                       const floating* points, Py_ssize_t n_points, floating* out) noexcept nogil:
    cdef Py_ssize_t width = VECTORS * lanes_of(tile)
    if gaps:
        measure_strip(KNOWN_SQUARED_DIFFERENCE, False, tile, width, points, n_points, n_features,
                      out, width)
    else:
        measure_strip(SQUARED_DIFFERENCE, False, tile, width, points, n_points, n_features, out,
                      width)


cdef void pack_tile(const floating* X, Py_ssize_t count, Py_ssize_t n_features,
                    const floating* zeros, floating scale, floating* tile) noexcept nogil:
    pack_rows(X, count, n_features, zeros, scale, tile, VECTORS * lanes_of(tile))


cdef void pack_columns(const floating* X, Py_ssize_t column_step, Py_ssize_t count,
                       Py_ssize_t n_features, floating scale, floating* tile) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(tile), j, v
    cdef const floating* source
    for j in range(n_features):
        for v in range(VECTORS):
            source = X + j * column_step + v * lanes
            prefetch(source + (8 * column_step if n_features > 16 else 2 * VECTORS * lanes))
            (load_first(source, max(0, min(count - v * lanes, lanes)))
             * batch[floating](scale)).store(tile + (j * VECTORS + v) * lanes)


cdef bint write_distances(const floating* tile, Py_ssize_t count, Py_ssize_t n_features,
                          const floating* points, Py_ssize_t n_points, floating unit, bint gaps,
                          floating* span, floating* out) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(tile), first = 0, n_columns, i
    cdef batch[floating] distance, non_finite = batch[floating](0)
    while first < n_points:
        n_columns = min(n_points - first, SPAN)
        measure_tile(gaps, tile, n_features, points + first * n_features, n_columns, span)
        for i in range(n_columns * VECTORS):
            distance = sqrt(load(span + i * lanes)) * batch[floating](unit)
            non_finite = non_finite | (distance - distance)
            distance.store(span + i * lanes)
        unpack_rows(span, VECTORS * lanes, count, n_columns, out + first, n_points)
        first += SPAN
    return not any_lane(non_finite != non_finite)


def to_points(const floating[:, :] X, const floating[:, ::1] points, const floating[::1] zeros,
              double scale, bint gaps, floating[:, :, ::1] scratch, floating[:, ::1] out):
    """out[i, c] = |X[i] - points[c] / scale|. Returns whether all are finite.

    X is stored by rows or by columns. scratch: (threads, n_features + 64, tile_rows).
    """
    cdef Py_ssize_t n_samples = X.shape[0], n_features = X.shape[1], width = scratch.shape[2]
    cdef Py_ssize_t n_bad = 0, t, count
    cdef int n_threads = scratch.shape[0]
    cdef floating* tile
    for t in prange((n_samples + width - 1) // width, nogil=True, schedule="guided",
                    num_threads=n_threads):
        count, tile = min(width, n_samples - t * width), &scratch[threadid(), 0, 0]
        if n_features > 1 and X.strides[1] != sizeof(floating):
            pack_columns(&X[t * width, 0], X.strides[1] // sizeof(floating), count, n_features,
                         <floating>scale, tile)
        else:
            pack_tile(&X[t * width, 0], count, n_features, &zeros[0], <floating>scale, tile)
        n_bad += not write_distances(tile, count, n_features, &points[0, 0], out.shape[1],
                                     <floating>(1 / scale), gaps, tile + n_features * width,
                                     &out[t * width, 0])
    return n_bad == 0


def pack(const floating[:, ::1] X, const floating[::1] zeros, double scale,
         floating[:, :, ::1] tiles, int n_threads):
    cdef Py_ssize_t width = tiles.shape[2], t
    for t in prange(tiles.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        pack_tile(&X[t * width, 0], min(width, X.shape[0] - t * width), X.shape[1], &zeros[0],
                  <floating>scale, &tiles[t, 0, 0])


cdef void try_points(bint gaps, const floating* tile, Py_ssize_t n_features, const floating* points,
                     Py_ssize_t n_points, const floating* weights, floating* squares,
                     Py_ssize_t winner, double* totals) noexcept nogil:
    """For one tile: each row's d² if each point became a centre, and the weighted totals.

    squares[winner] holds the rows' d² so far, from the last round.
    """
    cdef Py_ssize_t lanes = lanes_of(tile), p, v
    cdef batch[floating] so_far[VECTORS]
    cdef batch[floating] least, total
    for v in range(VECTORS):
        so_far[v] = load(squares + (winner * VECTORS + v) * lanes)
    measure_tile(gaps, tile, n_features, points, n_points, squares)
    for p in range(n_points):
        total = batch[floating](0)
        for v in range(VECTORS):
            least = minimum(so_far[v], load(squares + (p * VECTORS + v) * lanes))
            least.store(squares + (p * VECTORS + v) * lanes)
            total = fma(least, load(weights + v * lanes), total)
        totals[p] = reduce_add(total)


cdef Py_ssize_t draw_row(const floating[:, ::1] weights, const floating[:, :, ::1] squares,
                         const double[:, ::1] totals, Py_ssize_t winner,
                         double target) noexcept nogil:
    """The row at which the running total of w d² passes the target."""
    cdef Py_ssize_t t = 0, found = 0, i
    cdef double share
    while t + 1 < totals.shape[0] and target >= totals[t, winner]:
        target -= totals[t, winner]
        t += 1
    for i in range(weights.shape[1]):
        share = <double>weights[t, i] * squares[t, winner, i]
        found = i if share > 0 else found
        target -= share
        if target < 0:
            break
    return t * weights.shape[1] + found


def greedy_rows(const floating[:, :, ::1] tiles, const floating[:, ::1] weights,
                floating[:, :, ::1] squares, double[:, ::1] totals, floating[:, ::1] points,
                const floating[::1] fill, const double[:, ::1] draws, Py_ssize_t[::1] chosen,
                int n_threads):
    """Fill `chosen` with rows: each time, the best of some that are drawn by w d².

    `draws` has a uniform number for each step and trial. The first row is drawn by weight alone.
    If there are gaps, a drawn row takes their values from `fill`; otherwise that is None.
    squares (tiles, trials, tile_rows), totals (tiles, trials) and points are scratch.
    """
    cdef Py_ssize_t n_tiles = tiles.shape[0], n_features = tiles.shape[1], width = tiles.shape[2]
    cdef Py_ssize_t winner = 0, step, count, p, t, j
    cdef Py_ssize_t rows[64]
    cdef double total, least
    cdef floating value
    cdef bint gaps = fill is not None
    cdef Interrupt interrupt
    notes = listen(&interrupt, None)
    with nogil:
        reset(weights, squares, totals, 1)
        least = column_total(totals, 0)
        for step in range(chosen.shape[0]):
            if interrupted(&interrupt):
                break
            count = draws.shape[1] if step else 1
            for p in range(count):
                rows[p] = draw_row(weights, squares, totals, winner, draws[step, p] * least)
                for j in range(n_features):
                    value = tiles[rows[p] // width, j, rows[p] % width]
                    points[p, j] = fill[j] if gaps and value != value else value
            if step == 0:
                reset(weights, squares, totals, INFINITY)
            if n_threads == 1:  # even a team of one takes longer to form than a small step
                for t in range(n_tiles):
                    try_points(gaps, &tiles[t, 0, 0], n_features, &points[0, 0], count,
                               &weights[t, 0], &squares[t, 0, 0], winner, &totals[t, 0])
            else:
                for t in prange(n_tiles, schedule="static", num_threads=n_threads):
                    try_points(gaps, &tiles[t, 0, 0], n_features, &points[0, 0], count,
                               &weights[t, 0], &squares[t, 0, 0], winner, &totals[t, 0])
            least, winner = INFINITY, 0
            for p in range(count):
                total = column_total(totals, p)
                if total < least * (1 - 1e-5):  # so that rounding does not decide a tie
                    least, winner = total, p
            chosen[step] = rows[winner]
    finish(&interrupt, notes)


cdef void reset(const floating[:, ::1] weights, floating[:, :, ::1] squares, double[:, ::1] totals,
                double value) noexcept nogil:
    cdef Py_ssize_t t, i
    for t in range(weights.shape[0]):
        totals[t, 0] = 0
        for i in range(weights.shape[1]):
            squares[t, 0, i] = value
            totals[t, 0] += weights[t, i]


cdef double column_total(const double[:, ::1] totals, Py_ssize_t column) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t t
    for t in range(totals.shape[0]):
        total += totals[t, column]
    return total


def unit_rows(const floating[:, ::1] X, floating[:, ::1] out, int n_threads):
    """Divide each row by its length. A row of zeros becomes NaN."""
    cdef Py_ssize_t row
    for row in prange(X.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        unit_row(&X[row, 0], X.shape[1], &out[row, 0])


cdef void unit_row(const floating* x, Py_ssize_t n_features, floating* out) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(x), whole = n_features // lanes, v, j
    cdef batch[floating] part = load_first(x + whole * lanes, n_features % lanes)
    cdef batch[floating] largest = absolute(part), total
    for v in range(whole):
        largest = maximum(largest, absolute(load(x + v * lanes)))
    cdef floating size = reduce_max(largest)  # dividing by it first keeps the squares in range
    part = part / batch[floating](size)
    total = part * part
    for v in range(whole):
        part = load(x + v * lanes) / batch[floating](size)
        part.store(out + v * lanes)
        total = fma(part, part, total)
    for j in range(whole * lanes, n_features):
        out[j] = x[j] / size
    size = 1 / root(reduce_add(total))
    for j in range(n_features):
        out[j] *= size
