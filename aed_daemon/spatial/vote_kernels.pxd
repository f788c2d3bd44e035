cimport cython

from aed_daemon.c_types cimport *

ctypedef const float[:, :, ::1] Steering
ctypedef const float complex[:, :, :] Matrices
ctypedef unsigned char[:, ::1] Selection

@cython.locals(entry=cython.floatcomplex)
cpdef vectorized add_steered_energies(Matrices matrices, Steering steering, float[:, ::1] out)

@cython.locals(earlier=Py_ssize_t, frame=Py_ssize_t, has_risen=bint)
cpdef vectorized keep_rising_cells(
    RowsInput energies, Indices lags, float min_rise, Selection is_selected
)

@cython.locals(peak=float, leakage=float, distance=Py_ssize_t)
cpdef void drop_leakage_cells(
    RowsInput powers, const float[:] near_ratios, float far_ratio, Selection is_selected
)

@cython.locals(total=cython.doublecomplex, squared_norm=double, energy=double, factor=float)
cpdef void whiten_cells(
    Matrices inverse,
    ComplexInput spectrum,
    Indices frames,
    Indices bins,
    float complex[:, ::1] vectors,
    float[:] scales,
)

@cython.locals(reals=Row, imags=Row)
cpdef vectorized compute_similarities(
    const float complex[:, ::1] vectors,
    const float[:] scales,
    Indices bins,
    Indices order,
    Steering steering,
    RowsInput gains,
    float[:, ::1] out,
)

@cython.locals(peak=float)
cpdef vectorized find_best_rings(
    const float[:, :, ::1] similarities, float[:, ::1] out, float[:] best
)

@cython.locals(likelihoods=Row, one=float, total=float, scale=float)
cpdef vectorized convert_to_ratios(
    float[:, ::1] values, const float[:] concentrations, Py_ssize_t channel_count, float source_prior
)
