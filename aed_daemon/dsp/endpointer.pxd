cimport cython

cdef class Endpointer:
    cdef public Py_ssize_t start_frame, stop_frame, jump_frame
    cdef public double peak_power, latest_power, peak_before_jump
    cdef public bint has_unknown_noise

    @cython.locals(end_ratio=double, jump_frames=Py_ssize_t)
    cpdef void add_frames(self, Py_ssize_t first_frame, const double[:, :] excess_powers)

    cpdef void extend_to(self, Py_ssize_t frame)
