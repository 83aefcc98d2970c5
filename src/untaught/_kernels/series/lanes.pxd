# Vectors of doubles, and the growable arrays in which the kernels of this family work.
from untaught._kernels.simd cimport DOUBLE_LANES, batch, fma, load, load_first, reduce_add

ctypedef batch[double] Lanes

cdef extern from "xsimd/xsimd.hpp" nogil:
    Lanes splat "xsimd::batch<double>" (double)
    Lanes sin "xsimd::sin" (Lanes)
    Lanes sign "xsimd::sign" (Lanes)

# Cython's own declaration would wrap every call in code that takes the GIL to report an error.
# Python checks the size of a request before it comes here.
cdef extern from "<vector>" namespace "std" nogil:
    cdef cppclass vector[T]:
        T& operator[](size_t)
        T* data()
        T& back()
        size_t size()
        bint empty()
        void assign(size_t, T)
        void assign(T*, T*)
        void resize(size_t)
        void reserve(size_t)
        void push_back(T)
        void pop_back()
        void clear()


cdef inline double first_lane(Lanes x) noexcept nogil:
    return (<double*>&x)[0]


cdef inline Lanes lane_numbers() noexcept nogil:
    cdef double[8] numbers = [0, 1, 2, 3, 4, 5, 6, 7]
    return load(numbers)


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef Lanes[4] sums
    cdef Py_ssize_t t = 0, u, left
    for u in range(4):
        sums[u] = splat(0)
    while t + 4 * DOUBLE_LANES <= count:
        for u in range(4):
            sums[u] = fma(load(a + t), load(b + t), sums[u])
            t += DOUBLE_LANES
    while t < count:
        left = min(count - t, <Py_ssize_t>DOUBLE_LANES)
        sums[0] = fma(load_first(a + t, left), load_first(b + t, left), sums[0])
        t += DOUBLE_LANES
    return reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3]))
