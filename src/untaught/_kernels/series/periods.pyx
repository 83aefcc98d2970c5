"""The periods of a series: which of some cycles it follows, and any that it shows by itself.

The evidence for a period is -log p of an F test. The series is averaged into bins, a whole number
to the period, and each bin is regressed on the time and on one or two bins before it, with and
without a constant for each phase. Few bins show a smooth season best, and many a sharp one, so
several numbers are tried. A season that is found is taken out before a longer one is tested.
"""
from cython.parallel cimport prange
from libc.math cimport fabs, floor, fmod, isnan, log
from libc.stdint cimport int64_t

from untaught._kernels.series.averages cimport bridge, mean_over, write_sums
from untaught._kernels.series.lanes cimport dot, vector
from untaught._kernels.series.moments cimport Survey, first_known, survey_of

cdef enum:
    MOST_PERIODS = 3
    ENOUGH = 5  # the evidence for a period; a search needs the log of its trials more
    WEEK = 7
    COARSER = 4  # each number of bins is this much less than the one before
    LONGEST = 64  # in bins, of the periods that a search tries for each width of bin
    SEARCHED_BINS = 512  # the latest so many
    TESTED_BINS = 4096  # a test reads the latest so many,
    TESTED_CYCLES = 16  # or so many cycles if that is more
    SHORT = 52  # a season up to this long needs no shorter one beside it
    TWO_LAGS = 30  # the degrees of freedom from which a second lag is affordable

cdef double FEWEST_CYCLES = 1.5  # of the calendar's. With under two, the evidence must be ENOUGH
cdef double EXPECTED = 3.5  # enough for a cycle of the calendar, which is the worse to miss
cdef double LIKELY = 2  # for its first cycle, if long; and for a day of minutes, given its half


cdef struct Series:
    double* x  # without gaps, centred and scaled
    double* sums
    double* bins
    double* times  # 0, 1, 2, ...
    double* phases  # room for four sums for each phase
    Py_ssize_t n


cdef double evidence_in(Series* s, Py_ssize_t n_bins, Py_ssize_t n_phases) noexcept nogil:
    cdef Py_ssize_t lags = 2 if n_bins - n_phases >= TWO_LAGS else 1, n = n_bins - lags
    cdef Py_ssize_t last = lags + 1, i, j, k, whole = n // n_phases, rest = n % n_phases
    cdef double between = n_phases - 1, left = n - n_phases - last
    if left < 2:
        return 0
    # The columns are the time, the lags, and the bins themselves.
    cdef (double*)[4] columns = [s.times, s.bins, s.bins + 1, s.bins + 2]
    cdef double[4][4] within, about_mean
    cdef double[4] totals, weights
    cdef double* sums
    cdef double* other
    for i in range(last + 1):
        sums, totals[i] = s.phases + i * n_phases, 0
        for j in range(n_phases):
            sums[j] = columns[i][j]
        for k in range(1, whole + 1):
            for j in range(n_phases if k < whole else rest):
                sums[j] += columns[i][k * n_phases + j]
        for j in range(n_phases):
            totals[i] += sums[j]
        for j in range(i + 1):
            other, about_mean[i][j] = s.phases + j * n_phases, dot(columns[i], columns[j], n)
            within[i][j] = (about_mean[i][j] - dot(sums, other, rest) / (whole + 1)
                            - dot(sums + rest, other + rest, n_phases - rest) / whole)
            about_mean[i][j] -= totals[i] * totals[j] / n
            within[j][i], about_mean[j][i] = within[i][j], about_mean[i][j]
    cdef double rounding = 1e-10 * n_bins, ratio
    for k in range(last):  # Gaussian elimination
        within[k][k] += rounding
        for i in range(k + 1, last + 1):
            ratio = within[i][k] / within[k][k]
            for j in range(k + 1, last + 1):
                within[i][j] -= ratio * within[k][j]
    weights[last] = 1
    for k in range(last - 1, -1, -1):
        weights[k] = 0
        for j in range(k + 1, last + 1):
            weights[k] -= within[k][j] * weights[j] / within[k][k]
    # Without the phases the lags keep their weights, with which they cannot mimic the season.
    cdef double total = 0, with_time = 0
    for i in range(last + 1):
        with_time += weights[i] * about_mean[i][0]
        for j in range(last + 1):
            total += weights[i] * weights[j] * about_mean[i][j]
    total -= with_time * with_time / about_mean[0][0]
    cdef double unexplained = (max(within[last][last], 0) + rounding) / max(total, rounding)
    cdef double expected = left / (left + between)
    if not unexplained < expected:
        return 0
    # Chernoff's bound on the tail of the beta distribution.
    return (left * log(expected / unexplained)
            + between * log((1 - expected) / (1 - unexplained))) / 2


cdef Py_ssize_t write_bins(Series* s, double width, Py_ssize_t most) noexcept nogil:
    """The latest ones. Returns their number."""
    cdef Py_ssize_t n_bins = min(<Py_ssize_t>(s.n / width), most), j
    cdef double start = max(s.n - n_bins * width, 0)
    for j in range(n_bins):
        s.bins[j] = (s.x[s.n - n_bins + j] if width == 1
                     else mean_over(s.sums, start + j * width, width))
    return n_bins


cdef double evidence_at(Series* s, double period, Py_ssize_t n_phases) noexcept nogil:
    cdef Py_ssize_t most = max(<Py_ssize_t>TESTED_BINS, TESTED_CYCLES * n_phases)
    return evidence_in(s, write_bins(s, period / n_phases, most), n_phases)


cdef double evidence_for(Series* s, double period) noexcept nogil:
    cdef Py_ssize_t n_phases = <Py_ssize_t>period
    cdef double best = evidence_at(s, period, n_phases)
    while n_phases >= COARSER * 3:
        n_phases //= COARSER
        best = max(best, evidence_at(s, period, n_phases))
    return best


cdef void take_out(Series* s, double period) noexcept nogil:
    """Subtract the mean cycle. It is found from the steps, which a trend does not bend."""
    cdef Py_ssize_t n_phases = <Py_ssize_t>period, t, j
    cdef double* steps = s.phases
    cdef double* counts = s.phases + n_phases
    cdef double drift = 0, level = 0, scale = n_phases / period
    for j in range(2 * n_phases):
        s.phases[j] = 0
    for t in range(1, s.n):
        j = <Py_ssize_t>((t + 0.5) * scale) % n_phases
        steps[j] += s.x[t] - s.x[t - 1]
        counts[j] += 1
    for j in range(n_phases):
        steps[j] /= max(counts[j], 1)
        drift += steps[j] / n_phases
    for j in range(n_phases):
        level += steps[j] - drift
        steps[j] = level
    for t in range(s.n):
        s.x[t] -= steps[<Py_ssize_t>((t + 0.5) * scale) % n_phases]
    write_sums(s.x, s.n, s.sums)


cdef Py_ssize_t likeliest_period(Series* s) noexcept nogil:
    """0 if none has enough evidence."""
    cdef Py_ssize_t width = 1, shortest = 2, n_bins, m, best = 0, best_width = 1, n_trials = 1
    cdef Py_ssize_t wider
    cdef double evidence, most = 0
    while 2 * shortest * width <= s.n:
        n_bins = write_bins(s, width, SEARCHED_BINS)
        for m in range(shortest, min(<Py_ssize_t>LONGEST, n_bins // 2) + 1):
            evidence = evidence_in(s, n_bins, m)
            if m > 12 and n_bins < 3 * m:  # two long swings can look alike by chance
                evidence /= 2
            n_trials += 1
            if evidence > most:
                most, best, best_width = evidence, m, width
        # Widths of 4, 12, 48, ... points divide the days and weeks of the usual clocks.
        wider = 3 if width == COARSER else COARSER
        width, shortest = width * wider, LONGEST // wider + 1
    if most < ENOUGH + log(n_trials):
        return 0
    return best if best_width == 1 else refined(s, best * best_width, best_width, best)


cdef Py_ssize_t refined(Series* s, Py_ssize_t period, Py_ssize_t step,
                        Py_ssize_t n_phases) noexcept nogil:
    """The best period within `step` of this one; whole days of hours, if the data allow."""
    cdef double most = evidence_at(s, period, n_phases), evidence
    cdef Py_ssize_t center, side, rounded
    while step > 1:
        center, step = period, step // 2
        for side in range(-1, 2, 2):
            evidence = evidence_at(s, center + side * step, n_phases)
            if evidence > most and 2 * (center + side * step) <= s.n:
                most, period = evidence, center + side * step
    rounded = (period + 12) // 24 * 24
    if 2 * rounded <= s.n and evidence_at(s, rounded, n_phases) > 0.99 * most - 2:
        return rounded
    return period


cdef Py_ssize_t fundamental(Series* s, Py_ssize_t period) noexcept nogil:
    """The shortest divisor that leaves no evidence for the period; or a day, if it is a week."""
    cdef vector[double] kept
    cdef Py_ssize_t parts, t
    cdef bint explained
    kept.assign(s.x, s.x + s.n)
    for parts in range(WEEK, 1, -1):
        if period % parts and period // parts < 2 * LONGEST:  # a long one may have been fractional
            continue
        if period == parts or evidence_for(s, period // parts) < ENOUGH:
            continue
        take_out(s, period // parts)
        explained = evidence_for(s, period) < ENOUGH or (parts == WEEK and period > SHORT)
        for t in range(s.n):
            s.x[t] = kept[t]
        write_sums(s.x, s.n, s.sums)
        if explained:
            return fundamental(s, period // parts)
    return period


cdef void search(Series* s, double* found) noexcept nogil:
    cdef Py_ssize_t period, count, times, j
    cdef double needed
    for count in range(MOST_PERIODS):
        period = WEEK * <Py_ssize_t>found[0] if count == 1 else 0
        if not SHORT < period <= s.n // 2 or evidence_for(s, period) < ENOUGH:
            period = likeliest_period(s)
            if not period or (count and evidence_for(s, period) < 4 * ENOUGH):
                return
            period = fundamental(s, period)
        for j in range(count):  # what is left of a season that changes is no new one
            if fabs(period - found[j]) < 0.1 * found[j] or fmod(found[j], period) == 0:
                return
        take_out(s, period)
        times = 2
        while times <= 4 and 4 * times * period <= s.n:  # it may be only a harmonic
            needed = LIKELY if times == 2 and period > SEARCHED_BINS else ENOUGH
            if evidence_for(s, times * period) > needed:
                period, times = times * period, 1
                take_out(s, period)
            times += 1
        found[count] = period


cdef void find_in(const double* values, Py_ssize_t n, const double* cycles, Py_ssize_t n_cycles,
                  double search_below, double* found) noexcept nogil:
    cdef Survey survey = survey_of(values, n)
    if not survey.high > survey.low:
        return
    cdef Py_ssize_t first = first_known(values, n), t, k, count = 0
    while isnan(values[n - 1]):
        n -= 1
    n -= first
    cdef vector[double] work
    work.resize(7 * n + 16)
    cdef double* x = work.data()
    cdef Series s = Series(x, x + n, x + 2 * n + 2, x + 3 * n + 2, x + 4 * n + 2, n)
    cdef double scale = 0.5 / (0.5 * survey.high - 0.5 * survey.low)
    for t in range(n):
        x[t], s.times[t] = (values[first + t] - survey.mean) * scale, t - (n - 1) / 2.0
    bridge(x, n)
    # Bins that end between two points would turn a steep trend into a ripple.
    cdef double slope = dot(x, s.times, n) / dot(s.times, s.times, n), needed
    for t in range(n):
        x[t], s.times[t] = x[t] - slope * s.times[t], t
    write_sums(x, n, s.sums)
    for k in range(n_cycles):
        needed = LIKELY if k == 0 and cycles[k] > LONGEST else EXPECTED
        needed = needed if 2 * floor(cycles[k]) <= n else ENOUGH
        if FEWEST_CYCLES * cycles[k] < n and evidence_for(&s, cycles[k]) > needed:
            found[count] = cycles[k]
            count += 1
            take_out(&s, cycles[k])
    if n < search_below and not count:
        search(&s, found)


def find(const double[::1] values, const int64_t[::1] starts, const int64_t[::1] rows,
         tuple cycles, double search_below, double[:, ::1] found, int n_threads):
    """For each series in `rows`, write up to three periods into its row of `found`, all zeros.

    They are those of the ascending `cycles` that it follows. If it follows none, and has fewer
    points than `search_below`, they are any whole numbers.
    """
    cdef double[MOST_PERIODS] lengths
    cdef Py_ssize_t n_cycles = min(len(cycles), MOST_PERIODS), i, start
    for i in range(n_cycles):
        lengths[i] = cycles[i]
    for i in prange(rows.shape[0], nogil=True, num_threads=n_threads, schedule="guided"):
        start = starts[rows[i]]
        find_in(&values[start], starts[rows[i] + 1] - start, lengths, n_cycles, search_below,
                &found[i, 0])
