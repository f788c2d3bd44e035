cimport cython

ctypedef double[:, :, ::1] Means

cdef class MultiscaleEnergy:
    cdef readonly object window_lengths
    cdef readonly Py_ssize_t frame_count
    cdef Py_ssize_t _level_count, _capacity
    cdef double[:, ::1] _cumulative_sums

    cpdef void append_energies(self, const double[:, :] energies)

    @cython.locals(means=Means, length=Py_ssize_t, scale=double)
    cdef object _compute_means(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t level_count)

    cdef Py_ssize_t _find_row(self, Py_ssize_t frame) noexcept
