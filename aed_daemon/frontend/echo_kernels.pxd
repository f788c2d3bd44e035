cimport cython

from aed_daemon.c_types cimport *

cpdef vectorized add_reverberation(RowsOutput powers, Row state, float rate, float gain)

@cython.locals(amplitudes=ComplexRow)
cpdef vectorized add_projections(ComplexInput signature, ComplexInput spectrum, ComplexOutput out)

@cython.locals(upper=cython.doublecomplex, lower=cython.doublecomplex, bin_index=Py_ssize_t)
cpdef void sum_phase_agreement(
    ComplexInput cross, const unsigned char[:, :] mask, Py_ssize_t lag, double[:] out
)
