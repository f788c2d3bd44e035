cimport cython

from aed_daemon.c_types cimport *
from aed_daemon.spatial.kalman_state cimport Evidence, KalmanState
from aed_daemon.spatial.signatures cimport Signature, Vectors

ctypedef const float[:, ::1] LogRatios
ctypedef const float[:] Similarities
ctypedef Py_ssize_t[:] WritableIndices

cdef class DirectionTrack(KalmanState):
    cdef readonly Py_ssize_t key
    cdef readonly double onset_score
    cdef double hold_score, total_evidence, peak
    cdef Py_ssize_t onset_steps, peak_index
    cdef float[::1] profile, leakage
    cdef Signature signature

    cdef bint test_hold(self, double evidence)

    cdef Py_ssize_t test_onset(self, double evidence)

    @cython.locals(decay=double, min_ratio=double, scale=double)
    cdef void predict_leakage(self, Evidence unclaimed, Row out)

    cdef bint has_alias(self, Py_ssize_t index)

cdef class DirectionTracker:
    cdef readonly list tracks
    cdef Py_ssize_t _next_key, _channel_count
    cdef object _recent_log_ratios
    cdef double _unapplied_yaw_deg
    cdef float[:, ::1] _candidates, _sums
    cdef float[::1] _total, _leakage

    @cython.locals(track=DirectionTrack)
    cpdef void set_channel_count(self, Py_ssize_t channel_count)

    @cython.locals(track=DirectionTrack)
    cpdef void reset_candidates(self)

    @cython.locals(track=DirectionTrack, owners=Indices, row=Py_ssize_t, strongest_row=Py_ssize_t)
    @cython.locals(strongest=double, second=double, evidence=double)
    cpdef object update_tracks(self, votes, bint force)

    @cython.locals(track=DirectionTrack, indices=WritableIndices, owners=WritableIndices)
    @cython.locals(row=Py_ssize_t, strongest_row=Py_ssize_t, is_tracked=bint, peak=double)
    @cython.locals(strongest=double, threshold=float, bonus=float, claim=float, best_claim=float)
    cdef WritableIndices _assign_cells(self, LogRatios log_ratios)

    @cython.locals(track=DirectionTrack, row=Py_ssize_t, row_count=Py_ssize_t)
    @cython.locals(log_ratios=LogRatios, vectors=Vectors, bins=Indices, similarities=Similarities)
    cdef Evidence _sum_cells(self, votes, Indices owners)

    @cython.locals(vectors=Vectors, bins=Indices)
    cdef void _learn_signature(self, DirectionTrack track, Py_ssize_t row, votes, Indices owners)

    @cython.locals(track=DirectionTrack, azimuth=Py_ssize_t, first=Py_ssize_t, last=Py_ssize_t)
    @cython.locals(onset_drift=float, masked_drift=float, floor=float)
    @cython.locals(masked_decay=float, recent_decay=float)
    cdef void _accumulate_candidates(self, Evidence unclaimed, double strongest)

    cdef Py_ssize_t _find_candidate(self, bint force)

    @cython.locals(track=DirectionTrack)
    cdef void _start_track(self, Py_ssize_t index, votes, step)

@cython.locals(best=Py_ssize_t)
cdef Py_ssize_t _find_maximum(Evidence values)
