ctypedef const double[:, :, :] Windows

cdef Py_ssize_t SHORT_LEVEL_COUNT

cpdef bint has_crossing(Windows windows, const double[:, :] thresholds)

cpdef Py_ssize_t mask_rotations(
    const double[:] total_energies,
    const double[:] negated_noise_energies,
    double min_ratio,
    Py_ssize_t first_frame,
    Py_ssize_t last_rotation_frame,
    Py_ssize_t recovery_frames,
    unsigned char[:, :, :] is_valid,
)

cpdef void measure_excess(
    Windows windows,
    const unsigned char[:, :, :] is_valid,
    const double[:, :] hold,
    const double[:] unit_powers,
    Py_ssize_t spectral_column_count,
    double[:, :] excess_powers,
    double[:] snrs,
    unsigned char[:] is_raised,
)

cpdef void find_peak_powers(const double[:, :] energies, const double[:] unit_powers, double[:] out)
