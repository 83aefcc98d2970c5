# Activation functions on vectors, and their slopes in terms of their own outputs.
#
# In float32, tanh x = x P(x²) / Q(x²), with quartics fitted on |x| <= 9 to a relative error of
# 2e-8. That is half the work of an exponential, and the logistic function is the same curve.
from cython cimport floating

from untaught._kernels.simd cimport (
    batch, exp, fma, fnma, lanes_of, load, maximum, minimum, select, tanh,
)


cdef enum Activation:
    IDENTITY, TANH, LOGISTIC, RELU, ELU


cdef inline batch[float] quartic(
    batch[float] z, float c1, float c2, float c3, float c4,
) noexcept nogil:
    cdef batch[float] total = fma(z, batch[float](c4), batch[float](c3))
    total = fma(z, fma(z, total, batch[float](c2)), batch[float](c1))
    return fma(z, total, batch[float](1))


cdef inline batch[float] rational_tanh(batch[float] x) noexcept nogil:
    cdef batch[float] z = minimum(x * x, batch[float](81))
    cdef batch[float] y = (
        x * quartic(z, 1.338397369e-01, 3.498988241e-03, 2.066113289e-05, 1.341964049e-08)
        / quartic(z, 4.671729517e-01, 2.589017660e-02, 3.291025528e-04, 7.804655510e-07)
    )
    return maximum(minimum(y, batch[float](1)), batch[float](-1))


# Cython cannot deduce a fused type from a vector, so each function takes a pointer `like` it.
cdef inline batch[floating] tanh_of(batch[floating] x, const floating* like) noexcept nogil:
    if floating is float:
        return rational_tanh(x)
    else:
        return tanh(x)


cdef inline batch[floating] logistic_of(batch[floating] x, const floating* like) noexcept nogil:
    cdef batch[floating] half = batch[floating](0.5), one = batch[floating](1)
    if floating is float:
        return fma(rational_tanh(x * half), half, half)
    else:
        return one / (one + exp(-x))


cdef inline batch[floating] tanh_slope(batch[floating] y, const floating* like) noexcept nogil:
    return fnma(y, y, batch[floating](1))


cdef inline batch[floating] logistic_slope(batch[floating] y, const floating* like) noexcept nogil:
    return fnma(y, y, y)


cdef inline void activate(Activation kind, floating* values, Py_ssize_t size) noexcept nogil:
    """values = f(values), for a whole number of vectors."""
    cdef batch[floating] x, zero = batch[floating](0)
    cdef Py_ssize_t lanes = lanes_of(values), v
    for v in range(0 if kind == IDENTITY else size // lanes):
        x = load(values + v * lanes)
        if kind == TANH:
            x = tanh_of(x, values)
        elif kind == LOGISTIC:
            x = logistic_of(x, values)
        elif kind == RELU:
            x = maximum(x, zero)
        else:
            x = select(x > zero, x, exp(minimum(x, zero)) - batch[floating](1))
        x.store(values + v * lanes)


cdef inline void scale_by_slope(
    Activation kind, const floating* outputs, floating* deltas, Py_ssize_t size,
) noexcept nogil:
    """deltas *= f'(x), where outputs = f(x), for a whole number of vectors."""
    cdef batch[floating] y, slope, zero = batch[floating](0), one = batch[floating](1)
    cdef Py_ssize_t lanes = lanes_of(outputs), v
    for v in range(0 if kind == IDENTITY else size // lanes):
        y = load(outputs + v * lanes)
        if kind == TANH:
            slope = tanh_slope(y, outputs)
        elif kind == LOGISTIC:
            slope = logistic_slope(y, outputs)
        elif kind == RELU:
            slope = select(y > zero, one, zero)
        else:
            slope = minimum(y, zero) + one
        (load(deltas + v * lanes) * slope).store(deltas + v * lanes)
