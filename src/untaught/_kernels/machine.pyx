"""What the processor and the OpenMP runtime offer.

Built without -march flags: a module built for AVX already runs AVX while it is imported.
"""
from openmp cimport omp_get_max_threads

cdef extern from "xsimd/xsimd.hpp":
    bint HAS_AVX2 "xsimd::available_architectures().fma3_avx2"
    bint HAS_AVX512 "xsimd::available_architectures().avx512bw"
    const char* BUILDS

cdef extern from "omp.h" nogil:
    """
    #ifdef KMP_VERSION_MAJOR
    #define OPENMP_RUNTIME "libomp"
    #else
    #define OPENMP_RUNTIME "libgomp"
    #endif
    """
    const char* OPENMP_RUNTIME
    ctypedef enum omp_pause_resource_t:
        omp_pause_soft
    int omp_pause_resource_all(omp_pause_resource_t)


def instruction_sets():
    """The builds that are installed and that this processor can run, narrowest first."""
    runs = {"baseline": True, "avx2": HAS_AVX2, "avx512": HAS_AVX512}
    return [isa for isa in runs if runs[isa] and isa in BUILDS.decode().split()]


def openmp_runtime():
    return OPENMP_RUNTIME.decode()


def openmp_threads():
    return omp_get_max_threads()


def release_threads():
    """End the calling thread's pool. The next parallel region starts a new one."""
    omp_pause_resource_all(omp_pause_soft)
