# What a network gives the trainer (epoch.pyx): three functions, in a capsule.
#
# The weights are one float32 array, cut into parts of whole cache lines. For each mini-batch the
# trainer calls, with all calls of one line finished before any of the next:
#
#     propagate   for each shard of the batch
#     gather      for each part; after it comes Adam's step on that part, and then
#     refresh     for that part
#
# Calls of one kind run on any threads, at once. Other parts may already be stepping while one is
# gathered, so `gather` must not read the weights.
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport int64_t, uint64_t

from untaught._kernels.interrupt cimport Interrupt


cdef struct Shard:
    const int64_t* examples  # their numbers
    Py_ssize_t count
    Py_ssize_t index  # within the batch: it starts at position index * shard_size
    Py_ssize_t worker  # 0, unless this call is to help another with its shard (see team.pxd)
    int thread  # for scratch memory that need not outlive the call
    bint learning  # if false, only the loss is wanted
    uint64_t seed  # new at every step while learning; fixed by the position otherwise
    Interrupt* interrupt  # a long call should ask now and then, and give up once interrupted


cdef struct Objective:
    void* network
    # Go forwards and backwards. Return the sum of the examples' losses.
    double (*propagate)(void* network, const Shard* shard) noexcept nogil
    # Write all of one part of the gradient of the sum of the batch's `count` losses.
    void (*gather)(void* network, Py_ssize_t part, Py_ssize_t count, float* out) noexcept nogil
    # Bring copies of a part, such as its transpose, up to date.
    void (*refresh)(void* network, Py_ssize_t part) noexcept nogil


cdef inline object as_capsule(Objective* objective):
    return PyCapsule_New(objective, "untaught.Objective", NULL)


cdef inline Objective* from_capsule(object capsule) except NULL:
    return <Objective*>PyCapsule_GetPointer(capsule, "untaught.Objective")


# Vanishing gradients become subnormal numbers, which cost many x86 processors a hundred cycles.
cdef extern from * nogil:
    """
    #if defined(__SSE2__)
    #include <xmmintrin.h>
    static inline unsigned flush_subnormals() {
      unsigned mode = _mm_getcsr(); _mm_setcsr(mode | 0x8040); return mode; }
    static inline void restore_subnormals(unsigned mode) { _mm_setcsr(mode); }
    #else
    static inline unsigned flush_subnormals() { return 0; }
    static inline void restore_subnormals(unsigned) {}
    #endif
    """
    unsigned flush_subnormals()  # on this thread; returns the mode to restore
    void restore_subnormals(unsigned mode)
