# The types that the kernels share.

from cython cimport view

# A function that returns `vectorized` returns nothing. On x86-64 it is compiled twice, and the
# dynamic loader selects the AVX2 version if the processor has it.
cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
    #define VECTORIZED __attribute__((target_clones("arch=x86-64-v3", "default"))) void
    #else
    #define VECTORIZED void
    #endif
    """
    ctypedef void vectorized "VECTORIZED"

# Only the last axis must be contiguous, so these accept slices of a ring buffer.
ctypedef const float complex[:, :, ::view.contiguous] ComplexInput
ctypedef float complex[:, :, ::view.contiguous] ComplexOutput
ctypedef const float[:, ::view.contiguous] RowsInput
ctypedef float[:, ::view.contiguous] RowsOutput
ctypedef float complex[::1] ComplexRow
ctypedef float[::1] Row
ctypedef const Py_ssize_t[:] Indices
