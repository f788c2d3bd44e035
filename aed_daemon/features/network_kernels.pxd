cimport cython

from aed_daemon.c_types cimport *

@cython.locals(source_frame=Py_ssize_t, first_band=Py_ssize_t, band_tap=Py_ssize_t, margin=Py_ssize_t)
cpdef vectorized correlate_channels(
    const float[:, :, ::1] inputs,
    const float[:, :, ::1] kernel,
    Py_ssize_t stride,
    float[:, :, ::1] out,
)

@cython.locals(zero=float, half=float, sixth=float, one=float, value=float)
cpdef vectorized activate_rows(float[:, ::1] values, const float[::1] bias, bint uses_hard_swish)
