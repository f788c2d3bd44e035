"""Random sequences of commands and faults must leave the detector consistent and sensitive."""

from functools import cache

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from aed_daemon.config.schema import DetectorSettings, Settings
from aed_daemon.dsp.stft import power_to_db
from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import Pipeline
from aed_daemon.simulation.scene import HEAD_POSITIONS
from tests.support.signals import generate_noise_burst, render_plane_wave, render_room_noise

SAMPLE_RATE = 8000
ARRAY = {"positions": HEAD_POSITIONS[:4], "sample_rate": SAMPLE_RATE}
DURATIONS_S = st.sampled_from([0.01, 0.3, 1.1, 2.5])
FAULTS = {"zeros": (0, 0), "unconnected": (0, 1e-4), "stuck": (0.2, 0), "nan": (np.nan, 0)}


@cache
def get_room_noise():
    return render_room_noise(60, np.random.default_rng(0), **ARRAY)


class DetectorMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(1)
        self.pipeline = Pipeline(Settings(), SAMPLE_RATE, 4)
        self.sample_count = 0
        self.faults = {}
        self.open_ids = set()
        self.onsets = []
        self.decided_s = 0
        self.may_be_steady = False

    def check_outputs(self, outputs):
        for decision in (output for output in outputs if isinstance(output, Decision)):
            assert decision.onset_s <= decision.decided_s <= self.pipeline.stream_time
            assert decision.decided_s >= self.decided_s
            self.decided_s = decision.decided_s
            if decision.kind == "onset":
                assert decision.id == len(self.onsets) + 1
                self.open_ids.add(decision.id)
                self.onsets.append(decision.onset_s)
                continue
            assert (decision.id in self.open_ids) == (decision.kind != "source")
            assert 0 < decision.segment.duration_s <= 6.05
            if decision.kind == "event":
                self.open_ids.remove(decision.id)

    @rule(seconds=DURATIONS_S)
    def play_noise(self, seconds, sound_db=None):
        indices = self.sample_count + np.arange(round(seconds * SAMPLE_RATE))
        self.sample_count += len(indices)
        audio = get_room_noise().take(indices, axis=0, mode="wrap")
        if sound_db is not None:
            sound = generate_noise_burst(seconds, self.rng, sound_db, SAMPLE_RATE)
            audio += render_plane_wave(sound, 30, **ARRAY)
        for channel, (offset, scale) in self.faults.items():
            audio[:, channel] = offset + scale * self.rng.standard_normal(len(audio))
        self.check_outputs(self.pipeline.process_block(audio))

    @rule(seconds=DURATIONS_S)
    def play_sound(self, seconds):
        """Noise separates two sounds, so that each has its own onset."""
        self.play_noise(0.5)
        self.play_noise(seconds, sound_db=-20)
        if seconds > 1:
            self.may_be_steady = True

    @rule(seconds=DURATIONS_S)
    def speak_while_muted(self, seconds):
        self.pipeline.set_muted(seconds + 0.03)
        onset_count, start_s = len(self.onsets), self.pipeline.stream_time
        self.play_noise(seconds, sound_db=-15)
        assert all(onset_s <= start_s for onset_s in self.onsets[onset_count:])

    @rule(seconds=DURATIONS_S | st.just(0))
    def set_muted(self, seconds):
        self.pipeline.set_muted(seconds)
        self.play_noise(0.5)

    @rule(seconds=DURATIONS_S | st.just(0))
    def set_moving(self, seconds):
        self.pipeline.set_moving(seconds)

    @rule(levels=st.sampled_from([6, 10]), sensitivity=st.sampled_from([0.4, 0.5]))
    def reload_settings(self, levels, sensitivity):
        detector = DetectorSettings(levels=levels, sensitivity=sensitivity)
        self.pipeline.apply_settings(Settings(detector=detector), None)

    @rule(lost_sample_count=st.sampled_from([0, 7, 20_000]))
    def lose_samples(self, lost_sample_count):
        self.check_outputs(self.pipeline.process_gap(lost_sample_count))
        assert not self.open_ids

    @rule(channel=st.integers(1, 3), fault=st.sampled_from(list(FAULTS)))
    def break_channel(self, channel, fault):
        self.faults[channel] = FAULTS[fault]

    @rule()
    def repair_channels(self):
        self.faults = {}

    @invariant()
    def check_noise_model_holds_no_sound(self):
        """A steady sound is noise by design, until the detector has seen it stop."""
        if self.pipeline.noise.interference and not self.may_be_steady:
            model = self.pipeline.noise.interference.stationary
            assert power_to_db(model.psd[0].sum()) < -42  # the room is at -45 dB

    def teardown(self):
        self.pipeline.set_muted(0)
        self.pipeline.set_moving(0)
        for _ in range(2):  # Only sounds tell the last working channel from one with hum.
            self.play_sound(0.3)
            self.play_noise(0.8)
        self.play_noise(5)
        states = self.pipeline.get_health().channel_states
        assert {index for index, state in enumerate(states) if state != "ok"} == set(self.faults)
        assert not self.open_ids
        self.may_be_steady = False
        self.check_noise_model_holds_no_sound()
        onset_s = self.pipeline.stream_time
        self.play_noise(0.3, sound_db=-35)
        assert self.open_ids
        assert abs(self.onsets[-1] - onset_s) < 0.05


TestDetectorMachine = DetectorMachine.TestCase
TestDetectorMachine.settings = settings(
    max_examples=40,
    stateful_step_count=14,
    phases=[Phase.generate],  # shrinking takes minutes
)
