cimport cython

from aed_daemon.c_types cimport *

cpdef vectorized window_frames(RowsInput audio, const float[::1] window, float[:, :, ::1] out)

cpdef void remove_offset(ComplexOutput spectrum)

cpdef vectorized add_weighted_powers(ComplexInput spectrum, RowsInput weights, RowsOutput out)

@cython.locals(total=float)
cpdef vectorized sum_bin_powers(ComplexInput spectrum, RowsInput weights, RowsOutput out)

cpdef vectorized add_products(ComplexInput matrices, ComplexInput spectrum, ComplexOutput out)

@cython.locals(sums=ComplexRow)
cpdef vectorized add_quadratic_forms(ComplexInput matrices, ComplexInput spectrum, RowsOutput out)

@cython.locals(scaled=ComplexRow)
cpdef vectorized add_outer_products(ComplexInput spectrum, RowsInput weights, ComplexOutput out)

@cython.locals(factors=ComplexRow)
cpdef vectorized invert_matrices(ComplexOutput matrices)
