import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aed_daemon.dsp.endpointer import HANGOVER_FRAMES, Endpointer, find_event_spans

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(("power", "expected_stop"), [(2e-3, 12), (5e-4, 11)])
def test_a_frame_extends_the_event_within_30_db_of_the_peak(power, expected_stop):
    endpointer = Endpointer(10, 10)
    endpointer.add_frames(10, np.array([[1.0]]))
    endpointer.add_frames(11, np.array([[power]]))
    assert endpointer.stop_frame == expected_stop


def test_a_long_window_extends_the_event_only_to_its_first_frame():
    endpointer = Endpointer(0, 1)
    endpointer.add_frames(20, np.array([[0, 0, 0, 1.0]]))
    assert endpointer.stop_frame == 14


def test_extending_restarts_the_hangover_and_never_shortens_the_event():
    endpointer = Endpointer(0, 1)
    endpointer.extend_to(29)
    endpointer.extend_to(5)
    assert not endpointer.has_ended(29 + HANGOVER_FRAMES)
    assert endpointer.has_ended(30 + HANGOVER_FRAMES)


@given(st.lists(st.sampled_from([0, 1, HANGOVER_FRAMES - 1, HANGOVER_FRAMES, 99]), max_size=8))
def test_clip_spans_equal_frame_by_frame_endpointing(pauses):
    power = np.concatenate([[1.0], *(np.r_[np.full(pause, 1e-4), 0.1] for pause in pauses)])
    events = [Endpointer(0, 0)]
    for frame, frame_power in enumerate(power.tolist()):
        if not events[-1].has_ended(frame):
            events[-1].add_frames(frame, np.array([[frame_power]]))
        elif frame_power > 1e-3:
            events.append(Endpointer(frame, frame + 1, peak_power=1.0))
    assert len(events) == 1 + sum(pause >= HANGOVER_FRAMES for pause in pauses)
    assert find_event_spans(power) == [range(e.start_frame, e.stop_frame) for e in events]


def test_a_jump_remembers_its_first_frame_and_the_peak_before_it():
    endpointer = Endpointer(0, 1, peak_power=1.0)
    endpointer.add_frames(20, np.c_[[1.5, 1.0, 4.0, 40.0, 30.0]])
    assert (endpointer.jump_frame, endpointer.peak_before_jump) == (22, 1.5)
