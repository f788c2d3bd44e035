"""The detection stage: onsets, and the energy that sustains a sound, whatever its source."""

from aed_daemon.config.schema import DetectorSettings
from aed_daemon.detection.activity import (
    NO_ACTIVITY,
    STEADY_FRAMES,
    STEADY_TEST_FRAMES,
    Activity,
    Energies,
    Onset,
)
from aed_daemon.detection.false_alarm_filters import is_motor_burst
from aed_daemon.detection.multiple_energy_detector import MultipleEnergyDetector, WindowBlock
from aed_daemon.detection.onset_detector import OnsetDetector
from aed_daemon.detection.parameters import ACTIVITY, STATIONARITY
from aed_daemon.dsp.direct_path import has_direction_changed
from aed_daemon.dsp.endpointer import JUMP_FRAMES, Endpointer
from aed_daemon.dsp.stft import db_to_power, seconds_to_frames
from aed_daemon.frontend.frames import STEP_FRAMES, Frames, find_next_grid_frame
from aed_daemon.frontend.stft_buffer import MAX_EVENT_FRAMES
from aed_daemon.noise.interference import Interference

FINAL_WINDOW_FRAMES = seconds_to_frames(STATIONARITY.final_window_s)
MIN_INTERRUPTED_FRAMES = seconds_to_frames(ACTIVITY.min_interrupted_age_s)
# A jump of the peak is judged once this many of its frames are complete.
JUMP_EVIDENCE_FRAMES = 4


class DetectionStage:
    """Idle until an onset, and then sounding until the energy of all sources has ended."""

    def __init__(
        self, settings: DetectorSettings, interference: Interference, first_frame: int
    ) -> None:
        self.med = MultipleEnergyDetector(settings, interference, first_frame)
        self._onset_detector = OnsetDetector(settings.sync_steps, first_frame)
        self._sound: Endpointer | None = None
        self._sounding_since_frame = first_frame
        self._had_motors = False

    def restart_at(self, frame: int) -> None:
        """Let no earlier frame start a sound, as after a discontinuity in the stream."""
        self.med.restart_at(frame)
        self._onset_detector.ignore_before(frame)
        self._sound = None

    def process_frames(self, frames: Frames, interference: Interference) -> Activity:
        med, onset_detector, now = self.med, self._onset_detector, frames.start
        med.set_interference(interference)
        med.thresholds.set_click_floor(interference.click_floor)
        if now != med.next_frame or now == interference.start_frame:
            self.restart_at(now)
        if self._had_motors and not interference.motors:
            onset_detector.ignore_before(now, after_event=not frames.is_moving)
        self._had_motors = interference.motors is not None
        block = med.process_spectrum(
            frames.buffer.get_spectrum(now, frames.stop),
            frames.is_turning,
            force_output=self._sound is not None or onset_detector.needs_every_frame,
        )
        if not block:
            return NO_ACTIVITY
        # A sound that began before motors of unknown level must outlast their floor.
        hold = med.thresholds.hold
        if self._sound:
            precedes_motors = interference.precedes_untrusted_motors(self._sounding_since_frame)
            self._sound.has_unknown_noise = precedes_motors
            hold = med.thresholds.stationary_hold if precedes_motors else hold
        energies, onsets = med.measure_energies(block, hold), list[Onset]()
        while now < frames.stop:
            if sound := self._sound:
                start, now = now, min(find_next_grid_frame(now, STEP_FRAMES), frames.stop)
                rows = slice(start - frames.start, now - frames.start)
                sound.add_frames(start, energies.excess_powers[rows])
                energies.is_sounding[rows] = True
                if now % STEP_FRAMES == 0:
                    onsets += self._follow_sound(frames, sound, now)
            elif onset := self._find_onset(frames, interference, block, energies, now):
                onsets.append(onset)
                now = onset.decided_frame
            else:
                break
        rejections, onset_detector.rejections = onset_detector.rejections, []
        return Activity(
            energies, tuple(onsets), *self._test_stationarity(frames.stop), rejections=rejections
        )

    def _find_onset(
        self,
        frames: Frames,
        interference: Interference,
        block: WindowBlock,
        energies: Energies,
        now: int,
    ) -> Onset | None:
        """The first onset from frame `now` on. It starts the sound."""
        med, detector, motors = self.med, self._onset_detector, interference.motors
        while now < frames.stop and (
            trigger := detector.find_onset(frames, med, block.slice_from(now))
        ):
            start, now = trigger.start_frame, trigger.detection_frame + 1
            windows = block.energies[now - 1 - frames.start]
            if not (
                motors
                and is_motor_burst(med, frames.buffer.get_spectrum(start, now), motors, windows)
            ):
                peak_power = energies.get_peak_power(start, now)
                self._sound = Endpointer(start, now, peak_power, peak_power)
                self._sounding_since_frame = now
                return Onset(start, now)
            detector.rejections.append("ego_noise")
            detector.ignore_before(now)
        return None

    def _follow_sound(self, frames: Frames, sound: Endpointer, now: int) -> list[Onset]:
        if sound.has_ended(now):
            self._sound = None
            self._onset_detector.ignore_before(now, after_event=True)
        elif self._is_interrupted(frames, sound, now):
            sound.start_frame = sound.jump_frame - 1
            return [Onset(sound.start_frame, now, is_interruption=True)]
        elif sound.stop_frame - sound.start_frame >= MAX_EVENT_FRAMES:  # as its event starts anew
            sound.start_frame += MAX_EVENT_FRAMES
            sound.peak_power = sound.peak_before_jump = sound.latest_power
        return []

    def _is_interrupted(self, frames: Frames, sound: Endpointer, now: int) -> bool:
        noise_model = self.med.prewhitener.noise_model
        is_mono = len(noise_model.channels) == 1
        min_jump_db = ACTIVITY.min_mono_jump_db if is_mono else ACTIVITY.min_jump_db
        if not (
            0 <= now - sound.jump_frame - JUMP_EVIDENCE_FRAMES < STEP_FRAMES
            and sound.jump_frame - sound.start_frame >= MIN_INTERRUPTED_FRAMES
            and sound.peak_power > db_to_power(min_jump_db) * sound.peak_before_jump
        ):
            return False
        stop = sound.jump_frame + JUMP_EVIDENCE_FRAMES
        start = max(sound.start_frame, stop - seconds_to_frames(ACTIVITY.jump_reference_s))
        return is_mono or has_direction_changed(
            frames.buffer.extract_segment(range(start, stop), noise_model, is_complete=False),
            JUMP_FRAMES,
        )

    def _test_stationarity(self, now: int) -> tuple[range | None, range | None]:
        """The newest frames if they are steady, and if they are at least stationary."""
        if not self._sound or now % STEADY_TEST_FRAMES:
            return None, None
        age = now - self._sounding_since_frame
        # A long sound is tested many times, and must not pass by chance: the window grows with it.
        length = min(
            max(age // 2 - age // 2 % STEADY_TEST_FRAMES, STEADY_FRAMES), FINAL_WINDOW_FRAMES
        )
        steady, stationary = range(now - length, now), range(now - FINAL_WINDOW_FRAMES, now)
        min_steady_ratio = db_to_power(STATIONARITY.min_steady_power_db)
        is_steady = age >= STEADY_FRAMES and self.med.is_stationary(steady, min_steady_ratio)
        is_long = age >= MAX_EVENT_FRAMES - 4 * STEADY_TEST_FRAMES
        is_stationary = is_long and self.med.is_stationary(stationary, 0)
        return steady if is_steady else None, stationary if is_stationary else None
