"""Exponential smoothing with a damped trend, for a grid of parameters at once: one in each lane.

    b ← φ b      l ← l + b      e = z - l      l ← l + α e      b ← b + β e

z is the series less its regression and its seasonal indices. The grid has two members. The first,
with β = 0 and φ = 1, has a fixed drift. The second smooths the logarithm of a positive series.
There is no optimiser: the first level and slope come from least squares, since e is linear in them,
and a member's forecast is the mean of its lanes' forecasts, weighted by their likelihoods.

After gaps, the level has gained a variance c. The next error then counts 1 / (1 + c), and moves the
level by (α + c) / (1 + c) and the slope by β / (1 + c).
"""
cimport cython
from cython.parallel cimport prange
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, NAN, ilogb, isnan, ldexp
from libc.math cimport exp as exponential
from libc.math cimport log as logarithm
from libc.math cimport sqrt as root
from libc.stdint cimport int64_t

from untaught._kernels.interrupt cimport Interrupt, finish, interrupted, listen
from untaught._kernels.series.indices cimport find_indices, in_season, out_of_season
from untaught._kernels.series.lanes cimport Lanes, dot, splat, vector
from untaught._kernels.series.moments cimport (
    Survey, first_known, modest_noise, recent_decay, survey_of,
)
from untaught._kernels.simd cimport (
    DOUBLE_LANES, absolute, fma, fnma, load, log, maximum, reduce_add, select,
)

cdef enum:
    DRIFT, DAMPED
cdef enum:  # the rows of `fitted`, and then of `states`
    WEIGHT, VARIANCE, SLOPE_VARIANCE, FIRST_LEVEL, FIRST_SLOPE, LEVEL, SLOPE

cdef double FADED = 1e-60  # a smaller response is set to 0, before it can become subnormal
cdef double LARGEST_LOG = 100  # of a forecast, in units near the largest value


cdef struct Scale:  # z = (y - X β + offset) / unit
    double offset, unit
    double floor  # if the series is positive, half of its least z, and else 0
    double intermittent  # 1 or 0
    double usual[2]  # each member's mean squared error in the fit


cdef struct Record:  # of a member's one-step errors
    double squares, products, last, recent_squares


cdef struct Tally:
    double n_points, n_observed, n_missed, recent_weight  # missed: since the last observation
    Record records[2]


cdef struct Smoother:  # of one series, or of the first of a batch
    const double* grid  # rows of α, β and φ
    int edges[3]  # of the members' lanes
    int period, most_indices, n_regressors
    const double* betas
    double* indices
    double* fitted
    double* states
    Scale* scale
    Tally* tally


cdef struct Points:
    const double* values
    const double* regressors
    Py_ssize_t length


cdef struct Gains:
    Lanes alpha, beta, phi


cdef inline double* row(const Smoother* s, int which) noexcept nogil:
    return s.fitted + which * s.edges[2] if which < LEVEL else (
        s.states + (which - LEVEL) * s.edges[2])


cdef inline Gains gains_at(const Smoother* s, int lane) noexcept nogil:
    cdef Gains g
    g.alpha, g.beta = load(s.grid + lane), load(s.grid + s.edges[2] + lane)
    g.phi = load(s.grid + 2 * s.edges[2] + lane)
    return g


cdef inline double explained(const Smoother* s, const Points* points, Py_ssize_t t) noexcept nogil:
    cdef double total = 0
    cdef int j
    for j in range(s.n_regressors):
        total += points.regressors[t * s.n_regressors + j] * s.betas[j]
    return total - s.scale.offset


cdef inline bint takes_logs(const Smoother* s, int member) noexcept nogil:
    return member == DAMPED and s.scale.floor > 0


cdef inline double as_input(const Smoother* s, int member, double z) noexcept nogil:
    """A later value may be below the floor, where the logarithm is held."""
    return logarithm(max(s.scale.floor, z)) if takes_logs(s, member) and not isnan(z) else z


cdef inline Lanes coast(const Gains* g, Lanes* levels, Lanes* slopes, int count,
                        Py_ssize_t n_missed) noexcept nogil:
    """Move on past the gaps to the next point, and return the variance c that they add."""
    cdef Lanes added = splat(0), response = g.alpha, damped = g.beta
    cdef Py_ssize_t t
    cdef int i
    for t in range(n_missed + 1):
        for i in range(count):
            slopes[i] = slopes[i] * g.phi
            levels[i] = levels[i] + slopes[i]
        if t < n_missed:
            damped = damped * g.phi
            response = response + damped
            added = fma(response, response, added)
    return added


cdef inline Lanes flushed(Lanes x) noexcept nogil:
    return select(absolute(x) < splat(FADED), splat(0), x)


include "smoothing_fit.pxi"


cdef inline double smooth(Smoother* s, int member, double z, double* variance) noexcept nogil:
    """Take in a value. Return the member's error, and write its variance over the usual one."""
    cdef Lanes[1] level, slope
    cdef Lanes error, share, weight, added, total = splat(0), shares = splat(0)
    cdef Py_ssize_t n_missed = <Py_ssize_t>s.tally.n_missed
    cdef Gains g
    cdef int lane = s.edges[member]
    while lane < s.edges[member + 1]:
        g, weight = gains_at(s, lane), load(row(s, WEIGHT) + lane)
        level[0], slope[0] = load(row(s, LEVEL) + lane), load(row(s, SLOPE) + lane)
        added = coast(&g, level, slope, 1, n_missed)
        error = splat(z) - level[0]
        total, shares = fma(weight, error, total), fma(weight, added, shares)
        if n_missed:
            share = splat(1) / (splat(1) + added)
            g.alpha, g.beta = (g.alpha + added) * share, g.beta * share
        flushed(fma(g.alpha, error, level[0])).store(row(s, LEVEL) + lane)
        flushed(fma(g.beta, error, slope[0])).store(row(s, SLOPE) + lane)
        lane += DOUBLE_LANES
    variance[0] = 1 + reduce_add(shares)
    return reduce_add(total)


cdef void advance_one(Smoother s, Points points, double* errors) noexcept nogil:
    """Unless `errors` is NULL, write both members' one-step errors at each observation."""
    cdef double decay = recent_decay(s.period), index, z, smoothed, error, variance
    cdef bint positive = s.scale.floor > 0
    cdef Tally* tally = s.tally
    cdef Record* record
    cdef Py_ssize_t t
    cdef int member
    if not s.scale.unit:
        tally.n_points += points.length
        return
    for t in range(points.length):
        index = s.indices[<Py_ssize_t>tally.n_points % s.period]
        tally.n_points += 1
        if isnan(points.values[t]):
            tally.n_missed += tally.n_observed > 0
            continue
        z = (points.values[t] - explained(&s, &points, t)) / s.scale.unit
        z = out_of_season(z, index, positive)
        for member in range(2):
            smoothed, record = as_input(&s, member, z), &tally.records[member]
            error = smooth(&s, member, smoothed, &variance)
            if errors:
                smoothed = exponential(smoothed - error) if takes_logs(&s, member) else z - error
                errors[2 * t + member] = (z - smoothed) * s.scale.unit * (1 + positive * index)
            error /= root(variance)
            record.squares += error * error
            record.products += error * record.last
            record.recent_squares = decay * record.recent_squares + error * error
            record.last = error
        tally.n_observed, tally.n_missed = tally.n_observed + 1, 0
        tally.recent_weight = decay * tally.recent_weight + 1


cdef void add_lanes(const Smoother* s, int lane, Py_ssize_t steps, double centre, double* sums,
                    double* squares) noexcept nogil:
    """Add the weighted forecasts about `centre`, and their weighted mean squares."""
    cdef Gains g = gains_at(s, lane)
    cdef Lanes weight = load(row(s, WEIGHT) + lane), slope = load(row(s, SLOPE) + lane)
    cdef Lanes variance = load(row(s, VARIANCE) + lane)
    cdef Lanes slope_variance = load(row(s, SLOPE_VARIANCE) + lane)
    cdef Lanes level = load(row(s, LEVEL) + lane) - splat(centre), mean
    cdef Lanes reach = splat(0), power = splat(1), growth = splat(1), response
    cdef Py_ssize_t h
    slope = slope * (slope * slope / (fma(slope, slope, slope_variance) + splat(DBL_MIN)))
    for h in range(-<Py_ssize_t>s.tally.n_missed, steps):
        power = flushed(power * g.phi)
        reach = reach + power
        if h >= 0:
            mean = fma(slope, reach, level)
            sums[h] += reduce_add(weight * mean)
            squares[h] += reduce_add(
                weight * fma(mean, mean, fma(variance, growth, slope_variance * reach * reach)))
        response = fma(g.beta, reach, g.alpha)
        growth = fma(response, response, growth)


cdef double predict_one(Smoother s, int member, Points future, double* out,
                        Py_ssize_t stride) noexcept nogil:
    """Write means, standard errors and extrapolations, `stride` apart, over zeros. Return the size
    of the latest errors over the usual one."""
    cdef int first = s.edges[member], lane
    cdef double level = dot(row(&s, WEIGHT) + first, row(&s, LEVEL) + first,
                            s.edges[member + 1] - first)
    cdef double start = level, mean, deviation, index, factor
    cdef double to_mean = max(s.scale.usual[member] - modest_noise(), 0.0) / 2
    cdef bint positive = s.scale.floor > 0
    cdef const Record* record = &s.tally.records[member]
    cdef Py_ssize_t h
    for lane in range(first // DOUBLE_LANES, s.edges[member + 1] // DOUBLE_LANES):
        add_lanes(&s, lane * DOUBLE_LANES, future.length, level, out, out + stride)
    if takes_logs(&s, member):
        start = exponential(min(level + to_mean, LARGEST_LOG))
    for h in range(future.length):
        mean, deviation = level + out[h], root(max(out[stride + h] - out[h] ** 2, 0.0))
        if takes_logs(&s, member):
            mean = exponential(min(mean + to_mean, LARGEST_LOG))
            deviation *= mean
        index = s.indices[(<Py_ssize_t>s.tally.n_points + h) % s.period]
        factor = (1 + positive * index) * s.scale.unit
        out[h] = in_season(mean, index, positive) * s.scale.unit + explained(&s, &future, h)
        out[stride + h] = deviation * factor if s.scale.unit else NAN
        out[2 * stride + h] = (mean - start) * factor
    if not s.scale.usual[member]:
        return 1
    return root(record.recent_squares / s.tally.recent_weight / s.scale.usual[member])


@cython.final
@cython.internal
cdef class Batch:
    """The arrays of a `Smoothers`, which the methods write to, and some points of its series."""
    cdef Smoother first
    cdef const int64_t[::1] periods, starts
    cdef Points points
    cdef object owners

    def __cinit__(self, smoothers, const double[::1] values, starts, const double[:, ::1] X):
        cdef const double[:, ::1] grid = smoothers.grid, betas = smoothers.betas
        cdef const double[:, ::1] indices = smoothers.indices, scales = smoothers.scales
        cdef const double[:, ::1] tallies = smoothers.tallies
        cdef const double[:, :, ::1] fitted = smoothers.fitted, states = smoothers.states
        cdef Smoother* s = &self.first
        s.grid = &grid[0, 0]
        s.edges[0], s.edges[1], s.edges[2] = 0, smoothers.n_drift, grid.shape[1]
        s.most_indices, s.n_regressors = indices.shape[1], betas.shape[1]
        s.indices = <double*>&indices[0, 0]
        s.fitted, s.states = <double*>&fitted[0, 0, 0], <double*>&states[0, 0, 0]
        s.scale, s.tally = <Scale*>&scales[0, 0], <Tally*>&tallies[0, 0]
        self.periods, self.starts, self.owners = smoothers.periods, starts, (smoothers, values, X)
        if values is not None and values.shape[0]:
            self.points.values = &values[0]
        if s.n_regressors and X.shape[0]:
            s.betas, self.points.regressors = &betas[0, 0], &X[0, 0]

    cdef Smoother smoother(self, Py_ssize_t i) noexcept nogil:
        cdef Smoother s = self.first
        s.period, s.betas = self.periods[i], s.betas + i * s.n_regressors
        s.fitted, s.states = s.fitted + i * LEVEL * s.edges[2], s.states + i * 2 * s.edges[2]
        s.indices, s.scale, s.tally = s.indices + i * s.most_indices, s.scale + i, s.tally + i
        return s

    cdef Points part(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t start = self.starts[i]
        return Points(self.points.values + start,
                      self.points.regressors + start * self.first.n_regressors,
                      self.starts[i + 1] - start)


def fit(smoothers, values, starts, X, const unsigned char[::1] nonnegative, double discount,
        int n_threads):
    """Fill in arrays of zeros. The unit stays 0 for a series that is too short."""
    cdef Batch batch = Batch(smoothers, values, starts, X)
    cdef Interrupt interrupt
    cdef Py_ssize_t i
    notes = listen(&interrupt, None)
    for i in prange(nonnegative.shape[0], nogil=True, schedule="guided", num_threads=n_threads):
        if not interrupted(&interrupt):
            fit_one(batch.smoother(i), batch.part(i), nonnegative[i], discount)
    finish(&interrupt, notes)


def advance(smoothers, values, starts, X, double[:, ::1] errors, int n_threads):
    """Move the levels, slopes and tallies on. For a single series, `errors` may take the errors."""
    cdef Batch batch = Batch(smoothers, values, starts, X)
    cdef double* kept = NULL
    cdef Interrupt interrupt
    cdef Py_ssize_t i
    notes = listen(&interrupt, None)
    if errors is not None:
        kept = &errors[0, 0]
    for i in prange(batch.periods.shape[0], nogil=True, schedule="guided", num_threads=n_threads):
        if not interrupted(&interrupt):
            advance_one(batch.smoother(i), batch.part(i), kept)
    finish(&interrupt, notes)


def predict(smoothers, starts, X, double[:, :, :, ::1] out, double[:, ::1] recent, int n_threads):
    """`out` is members × 4 × series × steps, and `recent` is members × series."""
    cdef Batch batch = Batch(smoothers, None, starts, X)
    cdef Py_ssize_t n = out.shape[2], i
    cdef int member
    for i in prange(n, nogil=True, schedule="guided", num_threads=n_threads):
        for member in range(2):
            recent[member, i] = predict_one(batch.smoother(i), member, batch.part(i),
                                            &out[member, 0, i, 0], n * out.shape[3])
