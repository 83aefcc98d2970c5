"""What the processor and the OpenMP runtime offer.

Built without -march flags: a module built for AVX already runs AVX while it is imported.
"""
from openmp cimport omp_get_max_threads, omp_get_num_procs

cdef extern from "xsimd/xsimd.hpp":
    """
    #if defined(__x86_64__) || defined(_M_X64)
    #define HAS_BASELINE xsimd::available_architectures().sse4_2
    #else
    #define HAS_BASELINE 1
    #endif
    """
    bint HAS_BASELINE
    bint HAS_AVX2 "xsimd::available_architectures().fma3_avx2"
    bint HAS_AVX512 "xsimd::available_architectures().avx512bw"
    const char* BUILDS

cdef extern from "omp.h" nogil:
    int omp_get_proc_bind()
    ctypedef enum omp_pause_resource_t:
        omp_pause_soft
    int omp_pause_resource_all(omp_pause_resource_t)


def instruction_sets():
    """The builds that are installed and that this processor can run, narrowest first."""
    runs = {"baseline": HAS_BASELINE, "avx2": HAS_AVX2, "avx512": HAS_AVX512}
    return [isa for isa in runs if runs[isa] and isa in BUILDS.decode().split()]


def openmp_cores():
    """The cores in the process's affinity mask, even if OpenMP has bound this thread to one."""
    return omp_get_num_procs()


def threads_are_bound():
    return omp_get_proc_bind() != 0


def openmp_threads():
    return omp_get_max_threads()


def release_threads():
    """End the calling thread's pool. The next parallel region starts a new one."""
    omp_pause_resource_all(omp_pause_soft)
