"""Concurrent sources through `aed run`, real PortAudio and the virtual microphone."""

import numpy as np
import pytest

from aed_daemon.client import AudioSubscriber, Event, Health, Track, fetch_audio
from tests.support.knock_scenes import RING_POSITIONS, SAMPLE_RATE
from tests.support.overlap_scenes import BURST_DEG, BURST_S, EXPORT_RATE, TALKER_DEG, render_overlap


def measure_high_band_fraction(chunk):
    """Of the power after the onset. The voice ends below 7 kHz, and has a tenth above 3 kHz."""
    power = np.abs(np.fft.rfft(chunk.samples[EXPORT_RATE:])) ** 2
    return power[len(power) * 3 // 8 :].sum() / power.sum()


def test_overlapping_sources_give_two_events_tracks_and_audio(microphone, processes, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(microphone.home))
    processes.write_config(f"array.positions = {RING_POSITIONS}\nevent_audio.enabled = true")
    endpoint = processes.endpoint
    subscriber = processes.open_subscriber()
    audio_subscriber = processes.enter_context(AudioSubscriber(endpoint))
    processes.start_daemon()
    subscriber.wait_for_message(Health, lambda health: health.stream_time > 0)
    audio = render_overlap()[0]
    microphone.loop_audio(audio[:SAMPLE_RATE], intro=audio)

    burst, talker = (subscriber.wait_for_message(Event) for _ in range(2))
    azimuths_deg = {track.track_id: track.azimuth_deg for track in subscriber.get_received(Track)}
    expected_deg = {talker.track_id: TALKER_DEG, burst.track_id: BURST_DEG}
    assert len(azimuths_deg) == 2 and azimuths_deg == pytest.approx(expected_deg, abs=10)
    assert talker.onset < burst.onset < burst.onset + BURST_S < talker.offset

    burst_audio, talker_audio = (fetch_audio(event.id, endpoint) for event in (burst, talker))
    assert measure_high_band_fraction(burst_audio) > 2 * measure_high_band_fraction(talker_audio)
    chunks = iter(lambda: audio_subscriber.receive(30), None)
    last = next(chunk for chunk in chunks if chunk.is_last and chunk.id == talker.id)
    assert last.sample_index + len(last.samples) >= len(talker_audio.samples) - 2
