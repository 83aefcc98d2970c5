"""Statistics of one series, which may have gaps unless a function says otherwise."""
from untaught._kernels.series.moments cimport (
    Survey, kpss_of, survey_of, write_autocorrelations, write_lagged_gram, write_partials,
    write_rescaled,
)
from untaught._kernels.series.stl cimport strength_of_season


def survey(const double[::1] values):
    """The least, the greatest, the mean and the number of the values that are not NaN."""
    cdef Survey found
    with nogil:
        found = survey_of(&values[0], values.shape[0])
    return found.low, found.high, found.mean, found.count


def rescale(const double[::1] values, double mean, double scale, double[::1] out):
    """Write (values - mean) × scale, and return its sum of squares, leaving out NaN."""
    cdef double squares
    with nogil:
        squares = write_rescaled(&values[0], values.shape[0], mean, scale, &out[0])
    return squares


def autocorrelations(const double[::1] z, bint gaps, double[::1] out):
    with nogil:
        write_autocorrelations(&z[0], z.shape[0], gaps, out.shape[0], &out[0])


def partials_of(const double[::1] correlations, double[::1] partials):
    with nogil:
        write_partials(&correlations[0], partials.shape[0], &partials[0])


def lagged_gram(const double[::1] values, const double[:, ::1] others, double[:, ::1] out):
    """The Gram matrix of the rows of `others`, and then of the last values at lags 0, 1, ...
    There must be no gaps."""
    with nogil:
        write_lagged_gram(&values[0], values.shape[0], &others[0, 0], others.shape[0],
                          others.shape[1], &out[0, 0])


def kpss_statistic(const double[::1] errors, Py_ssize_t lags):
    """There must be no gaps."""
    return kpss_of(&errors[0], errors.shape[0], lags)


def seasonal_strength(const double[::1] values, int period):
    """There must be no gaps."""
    return strength_of_season(&values[0], values.shape[0], period)
