# exp and log to within a few units in the last place, for arguments and results that are normal
# numbers. Without the special cases they take a third of the time of xsimd's.
#
#     exp(x) = 2^k exp(r),           r = x - k ln 2,             |r| <= ln 2 / 2
#     log(x) = k ln 2 + 2 atanh(s),  s = (x - 2^k) / (x + 2^k),  |s| <= 0.172
#
# Both series are Taylor's. `like` only names the type.
from cython cimport floating
from libc.math cimport M_LN2, M_LOG2E, M_SQRT2, ldexp

from untaught._kernels.simd cimport batch, fma, fnma, select


cdef extern from "xsimd/xsimd.hpp" nogil:
    """
    template <class T>
    static CYTHON_INLINE xsimd::batch<T> shift_bits(xsimd::batch<T> x, int left) {
      auto bits = xsimd::bitwise_cast<xsimd::as_unsigned_integer_t<T>>(x);
      return xsimd::bitwise_cast<T>(left > 0 ? bits << left : bits >> -left);
    }
    """
    batch[float] shift_bits(batch[float], int left)
    batch[double] shift_bits(batch[double], int left)


cdef inline double factorial(int n) noexcept nogil:
    cdef double product = 1
    cdef int i
    for i in range(n):
        product *= i + 1
    return product


cdef inline batch[floating] quick_exp(batch[floating] x, const floating* like) noexcept nogil:
    """For |x| up to 87 in float32, and 708 in float64."""
    cdef int bits = 23 if floating is float else 52, bias = 127 if floating is float else 1023
    cdef int n_pairs = 4 if floating is float else 7, n
    # Adding this rounds to an integer, and leaves k + bias in the lowest bits.
    cdef batch[floating] rounder = batch[floating](ldexp(1.5, bits) + bias)
    cdef batch[floating] biased = fma(x, batch[floating](M_LOG2E), rounder), k = biased - rounder
    cdef batch[floating] r = fnma(k, batch[floating](0.693359375), x), even, odd, square
    r = fnma(k, batch[floating](-2.1219444005469058e-4), r)  # the rest of ln 2
    square = r * r
    even = batch[floating](1 / factorial(2 * n_pairs - 2))
    odd = batch[floating](1 / factorial(2 * n_pairs - 1))
    for n in range(n_pairs - 2, -1, -1):
        even = fma(even, square, batch[floating](1 / factorial(2 * n)))
        odd = fma(odd, square, batch[floating](1 / factorial(2 * n + 1)))
    return fma(odd, r, even) * shift_bits(biased, bits)


cdef inline batch[floating] exp_or_zero(
    batch[floating] x, floating cutoff, const floating* like,
) noexcept nogil:
    """exp(x), or 0 where x <= -cutoff."""
    return select(x > batch[floating](-cutoff), quick_exp(x, like), batch[floating](0))


cdef inline batch[floating] quick_log(batch[floating] x, const floating* like) noexcept nogil:
    """For a normal, positive x below a quarter of the largest number."""
    cdef int bits = 23 if floating is float else 52, bias = 127 if floating is float else 1023
    cdef int n_terms = 5 if floating is float else 10, n
    cdef batch[floating] biased = shift_bits(x * batch[floating](M_SQRT2), -bits)
    cdef batch[floating] power = shift_bits(biased, bits), whole = batch[floating](ldexp(1, bits))
    cdef batch[floating] k = (biased | whole) - batch[floating](ldexp(1, bits) + bias)
    cdef batch[floating] s = (x - power) / (x + power), square = s * s
    cdef batch[floating] series = batch[floating](2.0 / (2 * n_terms - 1))
    for n in range(n_terms - 2, -1, -1):
        series = fma(series, square, batch[floating](2.0 / (2 * n + 1)))
    return fma(s, series, k * batch[floating](M_LN2))
