"""One forecast from those of several models, with errors that allow for the models being wrong.

At each step, a member with the standard error s, whose latest errors are r times its usual ones,
has a weight in proportion to its prior / (s² r). With s, s r and the extrapolation x averaged so,
and n observations, the error of the blend has two parts, with the variances

    own      s² (1 + (SHORT + SHORT_GROWTH (1 - s₁² / s²)) / n) (1 + RECENT_SHARE (r² - 1))
    lasting  (TREND_ERROR x)² + the variance among the members' means

The constants were chosen by the interval score on the M1, M3, M4 and Tourism competitions.
Saved models give their intervals through them, so a change needs a migration.
"""
from cython.parallel cimport prange
from libc.math cimport INFINITY, M_SQRT2, NAN, fabs, hypot, sqrt
from libc.stdint cimport int64_t

from untaught._kernels.series.moments cimport modest_noise

cdef enum:
    MEAN, STD, EXTRAPOLATION, ESTIMATION  # the rows of an outlook
cdef enum:
    MOST_MEMBERS = 4

# The coefficients and the order have errors, and the variance's growth depends on them most.
cdef double SHORT = 13, SHORT_GROWTH = 17
cdef double FAR_WORSE = 2  # a ratio of standard errors
cdef double RECENT_SHARE = 0.6
cdef double LEAST_RECENT = 0.72  # a calm spell is not trusted to last
cdef double NEW_REGIME = 3  # the last factor is at least r² less this, so that it follows a large r
cdef double TREND_ERROR = 0.6  # trends end
cdef double MOST_TREND_ERROR = 2.5  # standard errors, so that a precise trend stays precise
cdef double TREND_POINTS = 150  # that limit falls for a trend that has lasted longer
cdef int LEAST_DF = 4, POINTS_PER_DF = 50  # of Student's t


cdef struct Step:
    double mean, std, extrapolation, recent


cdef inline Step squared(Step root, double first_std) noexcept nogil:
    """From the scale of square roots."""
    cdef double mean = max(root.mean, 0.0), start = max(root.mean - root.extrapolation, 0.0)
    cdef double to_mean = max(first_std ** 2 - modest_noise() * mean * mean / 4, 0.0)
    return Step(mean * mean + to_mean, root.std * hypot(2 * mean, M_SQRT2 * root.std),
                mean * mean - start * start, root.recent)


cdef void discount(const Step* members, const double* priors, int count,
                   double* out) noexcept nogil:
    """From the first step. A member that is far worse than the first has missed the dynamics, and
    the slow growth of its variance would win it the later steps."""
    cdef double limit = FAR_WORSE * members[0].std
    cdef int m
    for m in range(count):
        out[m] = priors[m] * (max(limit / members[m].std, 1e-3) ** 8
                              if members[m].std > limit else 1)


cdef void weigh(const Step* members, const double* priors, int count,
                double* weights) noexcept nogil:
    """A member whose standard error is NaN gets none."""
    cdef double least = INFINITY, total = 0, size
    cdef int m
    for m in range(count):
        size = members[m].std * sqrt(members[m].recent)
        least = size if size < least else least
    for m in range(count):
        size = members[m].std * sqrt(members[m].recent)
        size = least / size if size > least else 1.0 if size == least else 0.0
        weights[m] = priors[m] * size * size
        total += weights[m]
    for m in range(count):
        weights[m] /= total


cdef Step average(const Step* members, const double* weights, int count,
                  double* disagreement) noexcept nogil:
    cdef Step blend = Step(0, 0, 0, 0)
    cdef int m
    for m in range(count):
        if weights[m] or m == 0:  # without the first member, the blend is NaN
            blend.mean += weights[m] * members[m].mean
            blend.std += weights[m] * members[m].std
            blend.extrapolation += weights[m] * members[m].extrapolation
            blend.recent += weights[m] * members[m].std * members[m].recent
    blend.recent = blend.recent / blend.std if blend.std else 1
    disagreement[0] = 0
    for m in range(count):
        if weights[m] and members[m].mean != blend.mean:
            disagreement[0] = hypot(disagreement[0],
                                    sqrt(weights[m]) * (members[m].mean - blend.mean))
    return blend


cdef double own_error(const Step* step, double first_std, double n) noexcept nogil:
    cdef double later = 1 - (first_std / step.std) ** 2 if step.std > first_std else 0
    cdef double recent = max(step.recent, LEAST_RECENT) ** 2
    return step.std * sqrt((1 + (SHORT + SHORT_GROWTH * later) / max(n, 1.0))
                           * max(1 + RECENT_SHARE * (recent - 1), recent - NEW_REGIME))


cdef double trend_error(const Step* step, double n) noexcept nogil:
    return min(TREND_ERROR * fabs(step.extrapolation),
               MOST_TREND_ERROR * sqrt(TREND_POINTS / max(n, TREND_POINTS)) * step.std)


cdef struct Layout:
    int n_members
    Py_ssize_t n_series, steps
    bint shares_estimation


cdef void combine_one(Layout layout, const double* outlooks, const double* recent,
                      const double* priors, bint roots, double n, double df, double* out,
                      double* kept) noexcept nogil:
    cdef Step[MOST_MEMBERS] members
    cdef double[MOST_MEMBERS] weights, discounted
    cdef Py_ssize_t row = layout.n_series * layout.steps, h
    cdef double first_std = NAN, disagreement, own, lasting
    cdef const double* cells
    cdef Step blend
    cdef int m
    for h in range(layout.steps):
        for m in range(layout.n_members):
            cells = outlooks + 4 * m * row + h
            members[m] = Step(cells[MEAN], cells[STD * row], cells[EXTRAPOLATION * row],
                              recent[m * layout.n_series])
            if m and layout.shares_estimation:
                members[m].std = hypot(members[m].std, outlooks[ESTIMATION * row + h])
        if roots:
            members[0] = squared(members[0], outlooks[STD * row])
        if h == 0:
            discount(members, priors, layout.n_members, discounted)
        weigh(members, discounted, layout.n_members, weights)
        blend = average(members, weights, layout.n_members, &disagreement)
        first_std = first_std if h else blend.std
        own = own_error(&blend, first_std, n)
        lasting = hypot(trend_error(&blend, n), disagreement)
        out[h], out[row + h] = blend.mean, hypot(own, lasting) * sqrt(1 - 2 / df)
        if kept:
            kept[h] = lasting / hypot(own, lasting) if lasting else 0
            for m in range(layout.n_members):
                kept[(m + 1) * layout.steps + h] = weights[m]


def combine(const double[:, :, :, ::1] outlooks, const double[:, ::1] recent,
            const double[:, ::1] priors, const unsigned char[::1] roots, const int64_t[::1] counts,
            bint shares_estimation, double[:, :, ::1] out, double[:, ::1] df, double[:, ::1] shares,
            int n_threads):
    """Write the means and the scales of Student's t in `out`, each series × steps.

    `outlooks` is members × 4 × series × steps, `recent` members × series, and `priors` series ×
    members. Where `roots` is set, the first member forecasts square roots. With
    `shares_estimation`, its estimation error is added to the others'. For a single series, `shares`
    may take the lasting part's share of the standard deviation, and then the weights. The arrays
    that only several members need may be None for one.
    """
    cdef Layout layout = Layout(outlooks.shape[0], out.shape[1], out.shape[2], shares_estimation)
    cdef double one = 1
    cdef const double* first_priors = &one
    cdef double* kept = NULL
    cdef Py_ssize_t stride = 0, i
    if priors is not None:
        first_priors, stride = &priors[0, 0], priors.shape[1]
    if shares is not None:
        kept = &shares[0, 0]
    for i in prange(layout.n_series, nogil=True, num_threads=n_threads):
        df[i, 0] = LEAST_DF + counts[i] // POINTS_PER_DF
        combine_one(layout, &outlooks[0, 0, i, 0], &recent[0, i], first_priors + i * stride,
                    stride and roots[i], counts[i], df[i, 0], &out[0, i, 0], kept)
