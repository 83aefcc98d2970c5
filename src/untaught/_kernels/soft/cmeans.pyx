"""Fuzzy c-means: memberships, and the sums that move the centres, in one pass.

With d[c] a row's squared distance to centre c, and r[c] = min(d) / d[c], which lies in [0, 1]:

    u[c] = r[c]^(1 / (m - 1)) / S,  where S makes the memberships sum to 1
    u[c]^m = u[c] r[c] S^(1 - m)

So there is one power for each distance, which cannot overflow, and none at m = 2. A row's pull on
a centre is u^m k^(m - 1): that constant factor keeps a large m from underflowing.

With `gaps`, distances are over a row's known cells, and each column has its own sum of pulls.

Each thread's scratch holds a tile each of distances and of memberships and, unless the rows are
wide and complete, a tile of them and a row of zeros.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.float cimport DBL_MAX, DBL_MIN, FLT_MAX, FLT_MIN
from libc.math cimport INFINITY, isfinite, sqrt

from untaught._kernels.measure cimport measure_strip
from untaught._kernels.powers cimport exp_or_zero, quick_exp, quick_log
from untaught._kernels.rows cimport pack_rows, shard_start, unpack_rows
from untaught._kernels.simd cimport (
    batch, fma, lanes_of, load, maximum, minimum, reduce_add, round_up, select,
)
from untaught._kernels.soft.deviations cimport TILE, add_deviations, fetch_ahead, read_weights
from untaught._kernels.soft.wide cimport WIDE, measure_wide
from untaught._kernels.tile cimport KNOWN_SQUARED_DIFFERENCE, SQUARED_DIFFERENCE, VECTORS


def sums_width(Py_ssize_t n_features, bint gaps):
    """Three totals, and then the columns twice, or once with room for the widest vector."""
    return 3 + n_features + (n_features if gaps else 16)


def scratch_size(Py_ssize_t n_clusters, Py_ssize_t n_features, bint gaps):
    return 2 * n_clusters * TILE + (n_features * (TILE + 1) if gaps or n_features < WIDE else 0)


cdef void measure_tile(
    const floating* X, Py_ssize_t count, Py_ssize_t n_features, bint gaps, const floating* centers,
    Py_ssize_t n_clusters, floating* distances,
) noexcept nogil:
    """Write squared distances to the start of the scratch."""
    if n_features >= WIDE and not gaps:
        measure_wide(False, X, count, n_features, centers, centers, n_clusters, distances)
        return
    cdef floating* tile = distances + 2 * n_clusters * TILE
    cdef floating* zeros = tile + n_features * TILE
    cdef Py_ssize_t width = VECTORS * lanes_of(X), strip, j
    for j in range(n_features):
        zeros[j] = 0
    pack_rows(X, count, n_features, zeros, 1, tile, TILE)
    for strip in range((count + width - 1) // width):
        fetch_ahead(X, n_features, strip, TILE // width)
        if gaps:
            measure_strip(KNOWN_SQUARED_DIFFERENCE, False, tile + strip * width, TILE, centers,
                          n_clusters, n_features, distances + strip * width, TILE)
        else:
            measure_strip(SQUARED_DIFFERENCE, False, tile + strip * width, TILE, centers,
                          n_clusters, n_features, distances + strip * width, TILE)


cdef inline batch[floating] log_power(
    batch[floating] r, floating power, const floating* like,
) noexcept nogil:
    cdef batch[floating] tiny = batch[floating](FLT_MIN if floating is float else DBL_MIN)
    cdef batch[floating] exponent = batch[floating](power) * quick_log(r, like)
    return select(r >= tiny, exponent, batch[floating](-INFINITY))


cdef void share_out(
    floating* ratios, Py_ssize_t count, Py_ssize_t n_clusters, double m,
    floating* shares, floating* nearest, floating* inverse,
) noexcept nogil:
    """Turn distances into r, in place. Then shares = u S, nearest = min(d) and inverse = 1 / S."""
    cdef floating cutoff = 40 if floating is float else 340  # keeps u² from being subnormal
    cdef batch[floating] one = batch[floating](1), least, total, r
    cdef batch[floating] far = batch[floating](FLT_MAX if floating is float else DBL_MAX)
    cdef Py_ssize_t lanes = lanes_of(ratios), n_vectors = (count + lanes - 1) // lanes, v, c, at
    for v in range(n_vectors):
        least, total = load(ratios + v * lanes), batch[floating](0)
        for c in range(1, n_clusters):
            least = minimum(least, load(ratios + c * TILE + v * lanes))
        for c in range(n_clusters):
            at = c * TILE + v * lanes
            r = select(load(ratios + at) == least, one, least / load(ratios + at))
            r.store(ratios + at)
            r.store(shares + at)
            total = total + r
        minimum(least, far).store(nearest + v * lanes)  # where all overflow, all are equally far
        (one / total).store(inverse + v * lanes)
    if m == 2:
        return
    # In loops of their own, many of these long chains of arithmetic are under way at once.
    for v in range(n_vectors):
        for c in range(n_clusters):
            at = c * TILE + v * lanes
            log_power(load(ratios + at), <floating>(1 / (m - 1)), ratios).store(shares + at)
    for v in range(n_vectors):
        total = batch[floating](0)
        for c in range(n_clusters):
            at = c * TILE + v * lanes
            r = exp_or_zero(load(shares + at), cutoff, ratios)
            r.store(shares + at)
            total = total + r
        (one / total).store(inverse + v * lanes)


cdef void to_pulls(
    const floating* ratios, Py_ssize_t count, Py_ssize_t n_clusters, double m, floating* shares,
    const floating* nearest, const floating* inverse, const floating* weights,
    double* sums, Py_ssize_t sums_row,
) noexcept nogil:
    """Turn shares into pulls. Add pull, pull × d and weight × u² to each cluster's three sums."""
    cdef floating gains[TILE]
    cdef batch[floating] gain, u, pull, pulls, spread, crispness
    # Only a row that sits on a centre has so large a gain, and it outweighs all others anyway.
    cdef batch[floating] most = batch[floating](40 if floating is float else 300)
    cdef Py_ssize_t lanes = lanes_of(ratios), n_vectors = (count + lanes - 1) // lanes, v, c, i
    for v in range(n_vectors):
        gain = batch[floating](n_clusters) * load(inverse + v * lanes)
        if m != 2:
            gain = quick_log(maximum(gain, batch[floating](1)), ratios)
            gain = gain * batch[floating](min(m - 1, 1e30))  # float32 must hold it
            gain = quick_exp(minimum(gain, most), ratios)
        (gain * load(weights + v * lanes)).store(gains + v * lanes)
    for c in range(n_clusters):
        pulls = spread = crispness = batch[floating](0)
        for v in range(n_vectors):
            i = v * lanes
            u = load(shares + c * TILE + i) * load(inverse + i)
            crispness = fma(u * u, load(weights + i), crispness)
            gain = u * load(&gains[i])
            spread = fma(gain, load(nearest + i), spread)
            pull = gain * load(ratios + c * TILE + i)
            pull.store(shares + c * TILE + i)
            pulls = pulls + pull
        sums[c * sums_row] += reduce_add(pulls)
        sums[c * sums_row + 1] += reduce_add(spread)
        sums[c * sums_row + 2] += reduce_add(crispness)


cdef void add_known(
    const floating* tile, Py_ssize_t count, Py_ssize_t n_features, const floating* pulls,
    const floating* centers, Py_ssize_t n_clusters, double* sums, Py_ssize_t sums_row,
) noexcept nogil:
    """Over a tile's known cells, add up pull × (x - centre) for each column, and then pull."""
    cdef batch[floating] zero = batch[floating](0), offsets, known, x, pull
    cdef Py_ssize_t lanes = lanes_of(tile), c, j, v
    for c in range(n_clusters):
        for j in range(n_features):
            offsets = known = zero
            for v in range((count + lanes - 1) // lanes):
                x = load(tile + j * TILE + v * lanes) - batch[floating](centers[c * n_features + j])
                pull = load(pulls + c * TILE + v * lanes)
                offsets = select(x == x, fma(pull, x, offsets), offsets)
                known = select(x == x, known + pull, known)
            sums[c * sums_row + j] += reduce_add(offsets)
            sums[c * sums_row + n_features + j] += reduce_add(known)


cdef void sum_shard(
    const floating[:, ::1] X, bint gaps, const double* weights, Py_ssize_t start, Py_ssize_t stop,
    const floating[:, ::1] centers, double m, floating* ratios, double* sums, Py_ssize_t sums_row,
) noexcept nogil:
    cdef Py_ssize_t n_clusters = centers.shape[0], n_features = centers.shape[1], count
    cdef floating* shares = ratios + n_clusters * TILE
    cdef floating nearest[TILE]
    cdef floating inverse[TILE]
    cdef floating row_weights[TILE]
    while start < stop:
        count = min(<Py_ssize_t>TILE, stop - start)
        read_weights(weights, start, count, &row_weights[0])
        measure_tile(&X[start, 0], count, n_features, gaps, &centers[0, 0], n_clusters, ratios)
        share_out(ratios, count, n_clusters, m, shares, nearest, inverse)
        to_pulls(ratios, count, n_clusters, m, shares, nearest, inverse, row_weights,
                 sums, sums_row)
        if gaps:
            add_known(shares + n_clusters * TILE, count, n_features, shares, &centers[0, 0],
                      n_clusters, sums + 3, sums_row)
        else:
            add_deviations(False, &X[start, 0], count, n_features, shares, &centers[0, 0],
                           n_clusters, sums + 3, sums + 3, sums_row)
        start += TILE


def accumulate(
    const floating[:, ::1] X, bint gaps, const double[::1] weights, const floating[:, ::1] centers,
    double m, floating[:, ::1] scratch, double[:, :, ::1] sums,
):
    """Add to sums[shard, c] the totals of pull, pull × d, weight × u² and pull × (x - centre)."""
    cdef Py_ssize_t n_shards = sums.shape[0], n_samples = X.shape[0], shard
    cdef const double* row_weights = <const double*>NULL if weights is None else &weights[0]
    cdef int n_threads = scratch.shape[0]
    for shard in prange(n_shards, nogil=True, schedule="dynamic", num_threads=n_threads):
        sum_shard(X, gaps, row_weights, shard_start(shard, n_shards, n_samples),
                  shard_start(shard + 1, n_shards, n_samples), centers, m,
                  &scratch[threadid(), 0], &sums[shard, 0, 0], sums.shape[2])


def move(const double[:, ::1] sums, bint gaps, const floating[:, ::1] centers,
         floating[:, ::1] moved):
    """Move each centre to the mean of its pulls, given the shards' total from `accumulate`.

    Return the sum of pull × d; the longest move and the most that rounding took from one, as shares
    of their clusters' radii; and a centre that nothing pulls, or None.
    """
    cdef double loss = 0, longest = 0, coarsest = 0, travel, lost, pull, wanted, step
    cdef double most = (FLT_MAX if floating is float else DBL_MAX) / 1e6  # a distance overflowed
    cdef Py_ssize_t n_features = centers.shape[1], c, j
    starved = None
    for c in range(centers.shape[0]):
        if sums[c, 0] == 0:
            starved = c
        travel = lost = 0
        for j in range(n_features):
            pull = sums[c, 3 + n_features + j if gaps else 0]
            wanted = sums[c, 3 + j] / max(pull, DBL_MIN)
            moved[c, j] = <floating>(centers[c, j] + wanted)
            step = <double>moved[c, j] - centers[c, j]
            travel += step * step * pull
            lost += (step - wanted) ** 2 * pull
        if not (isfinite(travel) and sums[c, 1] < most):
            return loss, INFINITY, INFINITY, starved
        longest = max(longest, travel / max(sums[c, 1], travel, DBL_MIN))
        coarsest = max(coarsest, lost / max(sums[c, 1], DBL_MIN))
        loss += sums[c, 1]
    return loss, sqrt(longest), sqrt(coarsest), starved


cdef void write_tile(
    const floating* X, Py_ssize_t count, Py_ssize_t n_features, bint gaps, const floating* centers,
    Py_ssize_t n_clusters, double m, floating* ratios, floating* out,
) noexcept nogil:
    cdef floating* shares = ratios + n_clusters * TILE
    cdef floating nearest[TILE]
    cdef floating inverse[TILE]
    cdef Py_ssize_t c, i
    measure_tile(X, count, n_features, gaps, centers, n_clusters, ratios)
    share_out(ratios, count, n_clusters, m, shares, nearest, inverse)
    for c in range(n_clusters):
        for i in range(round_up(count, lanes_of(X))):
            shares[c * TILE + i] *= inverse[i]
    unpack_rows(shares, TILE, count, n_clusters, out, n_clusters)


def memberships(
    const floating[:, ::1] X, bint gaps, const floating[:, ::1] centers, double m,
    floating[:, ::1] scratch, floating[:, ::1] out,
):
    """out[i, c] = u[c] of row i. The other arguments are those of `accumulate`."""
    cdef Py_ssize_t n_samples = X.shape[0], t
    cdef int n_threads = scratch.shape[0]
    for t in prange((n_samples + TILE - 1) // TILE, nogil=True, schedule="guided",
                    num_threads=n_threads):
        write_tile(&X[t * TILE, 0], min(<Py_ssize_t>TILE, n_samples - t * TILE), X.shape[1], gaps,
                   &centers[0, 0], out.shape[1], m, &scratch[threadid(), 0], &out[t * TILE, 0])
