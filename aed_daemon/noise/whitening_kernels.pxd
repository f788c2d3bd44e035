cimport cython

from aed_daemon.c_types cimport *

@cython.locals(powers=Row, total=float, max_energy=float, bin_index=Py_ssize_t)
cpdef vectorized sum_band_energies(
    ComplexInput spectrum, RowsInput weights, Indices edges, const float[:] shares, double[:, :] out
)

@cython.locals(powers=Row, total=float, max_energy=float)
cpdef vectorized sum_component_energies(
    ComplexInput components, RowsInput weights, double[:, :] out
)
