cimport cython

from aed_daemon.audio.energy_gate cimport EnergyGate

cdef extern from "<time.h>":
    pass

ctypedef long long[4] Notification

cdef int WRITE_COUNT_INDEX, GATE_CHANNEL_INDEX, DEADLINE_INDEX, NO_GATE
cdef int PA_CONTINUE, PA_INPUT_OVERFLOW

@cython.final
cdef class RingWriter:
    cdef long long[::1] _header
    cdef float[::1] _ring
    cdef EnergyGate _gate
    cdef Py_ssize_t _channel_count, _block_samples
    cdef int _notification_fd, _wake_up_fd

    @cython.locals(notification=Notification, now_ns=cython.longlong, is_triggered=bint)
    cdef void write_block(self, const float* samples, bint has_overflowed) noexcept nogil

cdef int _on_block(
    const float* samples,
    void* _output,
    unsigned long _sample_count,
    void* _times,
    unsigned long status,
    void* writer,
) noexcept nogil
