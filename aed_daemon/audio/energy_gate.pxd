cimport cython

cdef int BAND_COUNT, HISTORY_BLOCKS
cdef float MIN_ENERGY, MAX_ENERGY

@cython.final
cdef class EnergyGate:
    cdef Py_ssize_t _channel_count, _block_samples, _history_index
    cdef float[8] _first_gains, _second_gains, _rise_ratios, _outputs, _earlier_outputs, _energies
    cdef float[24 * 8] _history
    cdef float _last_sample, _last_difference, _earlier_difference
    cdef bint _has_risen

    @cython.locals(peak=float)
    cpdef bint is_triggered(self, const float[::1] samples, Py_ssize_t first_index) noexcept nogil

    @cython.locals(outputs=cython.float[8], earlier_outputs=cython.float[8])
    @cython.locals(energies=cython.float[8])
    cdef void _filter_block(self, const float[::1] samples, Py_ssize_t first_index) noexcept nogil
