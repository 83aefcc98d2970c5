"""Seasons that change with time: for each point, what the cycles before it foretold.

The series less its moving average is folded into a table, with a row for each cycle and a column
for each bin of phase. The last row ends with the series. Smoothing along time splits the table
into bands, from sharp to broad. In each band, exponential smoothing down the columns forecasts each
row, and the row that comes next. Several decays are each shrunk by least squares, and averaged by
their likelihood, so that each band is remembered for as long as it lasts. The first row, which has
no past, is forecast from all the others. Unless it is alone in its column, no point's season has
seen that point, so what is left has the size of real forecast errors.

Of several seasons, the shorter ones first get their mean cycle. Then all are followed as above,
from the longest to the shortest, each in what the others leave.
"""
from cython.parallel cimport prange
from libc.math cimport INFINITY, NAN, floor, isnan, pow
from libc.stdint cimport int64_t

from untaught._kernels.series.averages cimport bridge, mean_over, write_sums
from untaught._kernels.series.lanes cimport Lanes, splat, vector
from untaught._kernels.series.moments cimport Survey, survey_of
from untaught._kernels.simd cimport DOUBLE_LANES, fma, load, maximum, reduce_add, select

cdef enum:
    BROADER = 3  # each band is smoothed this much more than the one before
    N_DECAYS = 7
    ROW_ALIGNMENT = 8  # rows are padded to whole vectors, with cells that are not seen

cdef double[N_DECAYS] DECAYS = [0, 0.4, 0.65, 0.8, 0.9, 0.96, 1]
cdef double RECENCY = 0.9  # the weight of each cycle's errors against the next one's


cdef struct Table:
    double* cells
    double* seen  # 1, or 0 where a cell holds the mean of its column
    Py_ssize_t n_rows, n_bins, stride


cdef struct Score:
    double squares, cross, predicted, weight  # weighted sums of z², z p, p² and 1


cdef inline Py_ssize_t bins_back(Py_ssize_t points_back, double period,
                                 Py_ssize_t n_bins) noexcept nogil:
    """The last point is 1 back, and the last bin 0."""
    return -1 - <Py_ssize_t>floor((0.5 - points_back) * n_bins / period)


cdef inline Py_ssize_t cell_of(Table* table, Py_ssize_t points_back, double period) noexcept nogil:
    cdef Py_ssize_t k = (table.n_rows * table.n_bins - 1
                         - bins_back(points_back, period, table.n_bins))
    return k // table.n_bins * table.stride + k % table.n_bins


cdef void detrend(double* x, Py_ssize_t n, double period) noexcept nogil:
    """Subtract the mean of the cycle around each point, which goes on straight at the ends."""
    cdef vector[double] sums
    sums.resize(n + 2)
    write_sums(x, n, sums.data())
    cdef const double* s = sums.data()
    cdef double reach = min(period, n - period), last = n - period, start, inside
    cdef double rise = (mean_over(s, reach, period) - mean_over(s, 0, period)) / reach
    cdef double late = (mean_over(s, last, period) - mean_over(s, last - reach, period)) / reach
    cdef Py_ssize_t t
    for t in range(n):
        start = t + 0.5 - period / 2
        inside = min(max(start, 0), last)
        x[t] -= mean_over(s, inside, period) + (rise if start < 0 else late) * (start - inside)


cdef void fold(Table* table, const double* x, const double* values, const Py_ssize_t* cells,
               Py_ssize_t n, double* means) noexcept nogil:
    """Fill the table with x where the values are known, and write the mean of each column."""
    cdef Py_ssize_t t, i, j, at
    cdef double total, count
    for t in range(n):
        if not isnan(values[t]):
            table.cells[cells[t]] += x[t]
            table.seen[cells[t]] += 1
    for j in range(table.n_bins):
        total = count = 0
        for i in range(table.n_rows):
            total += table.cells[i * table.stride + j]
            count += table.seen[i * table.stride + j]
        means[j] = total / count if count else NAN
    bridge(means, table.n_bins)
    for i in range(table.n_rows):
        for j in range(table.n_bins):
            at = i * table.stride + j
            table.cells[at] = table.cells[at] / table.seen[at] if table.seen[at] else means[j]
            table.seen[at] = table.seen[at] > 0


cdef void smooth(double* x, Py_ssize_t n, Py_ssize_t width, Py_ssize_t cycle) noexcept nogil:
    """Take the mean of an odd number of neighbours. Beyond each end, its cycle repeats."""
    cdef Py_ssize_t half = width // 2, t, u
    cdef vector[double] sums
    sums.resize(n + width)
    for t in range(n + 2 * half):
        u = t - half
        sums[t + 1] = sums[t] + x[u + cycle if u < 0 else u if u < n else u - cycle]
    for t in range(n):
        x[t] = (sums[t + width] - sums[t]) / width


cdef Score follow(Table* table, const double* band, const double* weights, double decay,
                  double share, double* out) noexcept nogil:
    """Forecast each row of a band, and one more. Add a `share` of the forecasts to `out`."""
    cdef Lanes zero = splat(0), one = splat(1), z, seen, total, count, level, memory, p, w
    cdef Lanes squares = zero, cross = zero, predicted = zero, weight = zero
    cdef Py_ssize_t i, at, j = 0
    while j < table.n_bins:
        total = count = level = memory = zero
        for i in range(table.n_rows):
            seen = load(table.seen + i * table.stride + j)
            total, count = fma(seen, load(band + i * table.stride + j), total), count + seen
        for i in range(table.n_rows):
            at = i * table.stride + j
            z, seen = load(band + at), load(table.seen + at)
            p = select(count > seen, (total - seen * z) / maximum(count - seen, one), z)
            p = select(memory > zero, level, p)
            w = select(memory > zero, seen * splat(weights[i]), zero)
            squares, cross = fma(w * z, z, squares), fma(w * z, p, cross)
            predicted, weight = fma(w * p, p, predicted), weight + w
            fma(splat(share), p, load(out + at)).store(out + at)
            memory = select(seen > zero, fma(splat(decay), memory, one), memory)
            level = fma(seen / maximum(memory, one), z - level, level)
        at = table.n_rows * table.stride + j
        fma(splat(share), select(memory > zero, level, z), load(out + at)).store(out + at)
        j += DOUBLE_LANES
    return Score(reduce_add(squares), reduce_add(cross), reduce_add(predicted), reduce_add(weight))


cdef void add_forecasts(Table* table, const double* band, Py_ssize_t width,
                        double* out) noexcept nogil:
    cdef vector[double] weights
    cdef double[N_DECAYS] gains, errors
    cdef double least = INFINITY, total = 0
    cdef Score score
    cdef Py_ssize_t i, k
    for i in range(table.n_rows):
        weights.push_back(pow(RECENCY, <double>min(table.n_rows - 1 - i, 1000)))
    for k in range(N_DECAYS):
        score = follow(table, band, weights.data(), DECAYS[k], 0, out)
        gains[k] = min(max(score.cross / (score.predicted + 1e-300), 0), 1)
        errors[k] = max(score.squares - gains[k] * (2 * score.cross - gains[k] * score.predicted),
                        1e-14 * score.squares + 1e-300)
        least = min(least, errors[k])
    for k in range(N_DECAYS):  # a band has one independent cell in about two of its widths
        errors[k] = pow(least / errors[k], score.weight / (4 * width))
        total += errors[k]
    for k in range(N_DECAYS):
        follow(table, band, weights.data(), DECAYS[k], gains[k] * errors[k] / total, out)


cdef void forecast_table(Table* table, double* out) noexcept nogil:
    cdef Py_ssize_t n_bins = table.n_bins, size = table.n_rows * n_bins, width = 1, i, j, _
    cdef vector[double] band, line, smoothed
    band.assign(table.cells, table.cells + table.n_rows * table.stride)
    for i in range(table.n_rows):
        for j in range(n_bins):
            line.push_back(table.cells[i * table.stride + j])
    while 4 * width * BROADER <= n_bins:
        smoothed.assign(line.data(), line.data() + size)
        for _ in range(2):
            smooth(smoothed.data(), size, width * BROADER, n_bins)
        for i in range(table.n_rows):
            for j in range(n_bins):
                band[i * table.stride + j] -= smoothed[i * n_bins + j]
        add_forecasts(table, band.data(), width, out)
        for i in range(table.n_rows):
            for j in range(n_bins):
                band[i * table.stride + j] = smoothed[i * n_bins + j]
        width *= BROADER
    add_forecasts(table, band.data(), width, out)


cdef void take_season(double* left, const double* values, Py_ssize_t n, double period,
                      Py_ssize_t n_bins, bint changing, double scale, double* season,
                      double* profile) noexcept nogil:
    """Subtract one season from `left`. Add `scale` times it, and its next cycle, to the outputs."""
    cdef Py_ssize_t stride = (n_bins + ROW_ALIGNMENT - 1) // ROW_ALIGNMENT * ROW_ALIGNMENT, t, j
    cdef Py_ssize_t n_rows = bins_back(n, period, n_bins) // n_bins + 1, size = n_rows * stride
    cdef vector[double] x, work
    cdef vector[Py_ssize_t] cells
    cdef double mean = 0
    work.resize(3 * size + stride)
    cdef Table table = Table(work.data(), work.data() + size, n_rows, n_bins, stride)
    cdef double* found = work.data() + 2 * size
    cdef double* ahead = found + size
    for t in range(n):
        cells.push_back(cell_of(&table, n - t, period))
    x.assign(left, left + n)
    bridge(x.data(), n)
    detrend(x.data(), n, period)
    fold(&table, x.data(), values, cells.data(), n, ahead)
    for j in range(n_bins):
        mean += ahead[j] / n_bins
    for t in range(n_rows + 1):
        for j in range(n_bins):
            found[t * stride + j] = 0 if changing else ahead[j] - mean
    if changing:
        forecast_table(&table, found)
    for t in range(n):
        left[t] -= found[cells[t]]
        season[t] += scale * found[cells[t]]
    for j in range(n_bins):
        profile[j] += scale * ahead[j]


cdef void estimate_in(const double* values, Py_ssize_t n, const double* periods,
                      const int64_t* edges, Py_ssize_t n_periods, double* seasons,
                      Py_ssize_t apart, double* profiles) noexcept nogil:
    cdef Survey survey = survey_of(values, n)
    if not survey.high > survey.low:
        return
    cdef double scale = 0.5 * survey.high - 0.5 * survey.low
    cdef vector[double] x, left
    cdef Py_ssize_t t, k
    for t in range(n):
        x.push_back((values[t] - survey.mean) / scale)
    if survey.count < n:  # a gap gets the mean cycles, on a line between its neighbours
        left.assign(x.data(), x.data() + n)
        for k in range(n_periods):
            take_season(left.data(), values, n, periods[k], edges[k + 1] - edges[k], False, 1,
                        seasons, profiles + edges[k])
        bridge(left.data(), n)
        for t in range(n):
            x[t], seasons[t] = left[t] + seasons[t], 0
        for t in range(edges[n_periods]):
            profiles[t] = 0
    for t in range(2 * n_periods - 1):
        k = min(t, 2 * n_periods - 2 - t)
        take_season(x.data(), values, n, periods[k], edges[k + 1] - edges[k], t >= n_periods - 1,
                    scale, seasons + k * apart, profiles + edges[k])


def estimate(const double[::1] values, const int64_t[::1] starts, const int64_t[::1] rows,
             const double[::1] periods, const int64_t[::1] edges, double[:, ::1] seasons,
             double[:, ::1] profiles, int n_threads):
    """The seasons of each series in `rows`, which is longer than all the ascending `periods`.

    `seasons` has a row like `values` for each period, or one for their sum. `profiles` has a row
    for each series, with the next cycle of period k in the bins from edges[k] to edges[k + 1].
    Both start as zeros.
    """
    cdef Py_ssize_t i, start, apart = seasons.shape[1] if seasons.shape[0] > 1 else 0
    for i in prange(rows.shape[0], nogil=True, num_threads=n_threads, schedule="guided"):
        start = starts[rows[i]]
        estimate_in(&values[start], starts[rows[i] + 1] - start, &periods[0], &edges[0],
                    periods.shape[0], &seasons[0, start], apart, &profiles[i, 0])
