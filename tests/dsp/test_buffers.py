import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aed_daemon.dsp.ring_buffer import RingBuffer
from aed_daemon.dsp.stream_clock import StreamClock

pytestmark = pytest.mark.kernels


@given(st.lists(st.integers(0, 10), max_size=20), st.integers(0, 10))
def test_ring_buffer_returns_the_newest_entries_of_the_stream(sizes, read_count):
    stream, ring, stop = np.arange(400).reshape(2, 200), RingBuffer((2, 10), int, axis=1), 0
    for size in sizes:
        ring.write(stop, stream[:, stop : stop + size])
        stop += size
        start = max(stop - read_count, 0)
        np.testing.assert_array_equal(ring.read(start, stop), stream[:, start:stop])


def test_ring_buffer_refuses_entries_that_it_has_overwritten():
    ring = RingBuffer((4,), int)
    ring.write(0, np.arange(3))
    ring.write(3, np.arange(3, 6))
    assert ring.read(2, 6).tolist() == [2, 3, 4, 5]
    with pytest.raises(IndexError, match="index 1 is overwritten"):
        ring.read(1, 3)


def test_stream_clock_keeps_the_times_on_both_sides_of_a_gap():
    clock = StreamClock(sample_rate=10, first_sample=100)
    for index, lost_sample_count in ((5, 20), (5, 10), (8, 1)):
        clock.insert_gap(index, lost_sample_count)
    assert [clock.get_time(index) for index in (0, 4, 5, 8)] == [10.0, 10.4, 13.5, 13.9]
