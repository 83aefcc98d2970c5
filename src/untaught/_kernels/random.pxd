# SplitMix64 (Steele, Lea and Flood 2014). The whole state is one integer, so that every restart,
# shard or row can have a stream of its own, whichever thread runs it.
from libc.stdint cimport uint64_t


cdef inline uint64_t random_bits(uint64_t* state) noexcept nogil:
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline double random_uniform(uint64_t* state) noexcept nogil:
    """Uniform on [0, 1)."""
    return (random_bits(state) >> 11) / 9007199254740992.0


cdef inline Py_ssize_t random_below(uint64_t* state, Py_ssize_t n) noexcept nogil:
    return <Py_ssize_t>(random_uniform(state) * n)
