cimport cython

ctypedef const float complex[:, ::1] Vectors

cdef class Signature:
    cdef float complex[:, ::1] rows
    cdef double _min_squared_norm, _min_ratio

    @cython.locals(squared_norm=double, fits=bint)
    cpdef bint explains_cell(
        self, Vectors vectors, Py_ssize_t cell, Py_ssize_t bin_index, double best_similarity
    )

    @cython.locals(projection=cython.doublecomplex, phase=cython.floatcomplex)
    cpdef void add_cell(self, Vectors vectors, Py_ssize_t cell, Py_ssize_t bin_index)

    @cython.locals(decay=float)
    cpdef void decay_rows(self, double elapsed_s)

    @cython.locals(projection=cython.doublecomplex)
    cdef double complex _project_row(self, Vectors vectors, Py_ssize_t cell, Py_ssize_t bin_index)
