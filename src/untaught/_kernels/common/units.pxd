# A value as the networks see it: z = (x - mean) / scale, computed in float64.


cdef inline double inverse_of(double scale) noexcept nogil:
    """A constant column, whose scale is 0, is 0 now and in new data."""
    return 1 / scale if scale > 0 else 0


cdef inline float standard(double x, double mean, double inverse) noexcept nogil:
    """Clipped, so that its square is still a float32. A NaN stays one."""
    cdef float z = <float>((x - mean) * inverse), largest = 1e15
    z = largest if z > largest else z
    return -largest if z < -largest else z
