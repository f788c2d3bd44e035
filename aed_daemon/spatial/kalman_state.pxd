cimport cython

from aed_daemon.c_types cimport *

ctypedef const float[::1] Evidence

cdef class KalmanState:
    cdef public double azimuth_deg, azimuth_variance, velocity_deg_s, velocity_variance
    cdef public double cross_covariance, age_s, travel_deg, travel_s, elevation_deg
    cdef public bint is_crossing
    cdef double[::1] elevation_scores

    cpdef void initialize_direction(self, Evidence evidence, Py_ssize_t index)

    cdef double get_mean_velocity(self)

    cpdef bint is_passing(self, KalmanState other)

    @cython.locals(decay=double, memory_s=double, scale=double)
    cpdef void predict_azimuth(self, double elapsed_s)

    @cython.locals(position=double, weight=double, peak=double, score=double)
    @cython.locals(first=Py_ssize_t, last=Py_ssize_t, best=Py_ssize_t, index=Py_ssize_t)
    cpdef (double, Py_ssize_t) find_peak(self, Evidence evidence)

    @cython.locals(innovation=double)
    cpdef void correct_azimuth(self, Evidence evidence, Py_ssize_t index)

    @cython.locals(peak=double, total=double, moment=double, weight=double)
    cpdef void correct_elevation(
        self,
        const float[:, :] similarities,
        Indices owners,
        Py_ssize_t owner,
        const double[:] elevations_deg,
    )

cdef double _estimate_variance(Evidence evidence, Py_ssize_t index)
