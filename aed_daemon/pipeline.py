"""The stages in order, from an audio block to a message, with no I/O, clock or threads.

    block -> frontend   -> Frames            channel order, echo cancellation, STFT
          -> noise      -> Interference      stationary noise, steady sources, motors
          -> detection  -> Activity          onsets, and the energy that sustains a sound
          -> spatial    -> Observation       direction votes and the tracker
          -> alarms     -> AlarmObservation  temporal patterns
          -> events     -> Decision          ids, open events, tracks; NoiseUpdate for `noise`
          -> analysis   -> Message           separation, label, direction, level

`Pipeline` runs the first six, which are cheap. The daemon runs `analyze_segment` in a worker,
and its only state is `TrackEvidence`. `InlinePipeline` calls both.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from aed_daemon.alarms.observation import MAX_CONFIDENCE
from aed_daemon.alarms.stage import AlarmStage
from aed_daemon.analysis.stage import analyze_segment
from aed_daemon.analysis.track_evidence import TrackEvidence
from aed_daemon.analysis.voice import measure_voice
from aed_daemon.array_types import FloatArray
from aed_daemon.baselines.sliding_window_detector import SlidingWindowDetector, require_bosf
from aed_daemon.classification.model import Model
from aed_daemon.config.schema import Settings
from aed_daemon.detection.activity import NO_ACTIVITY, STEADY_TEST_FRAMES
from aed_daemon.detection.stage import DetectionStage
from aed_daemon.dsp.stft import seconds_to_frames
from aed_daemon.events.decision import Decision, EventOutput
from aed_daemon.events.mutes import Mute
from aed_daemon.events.stage import EventStage
from aed_daemon.features.voice import Voice
from aed_daemon.frontend.frames import TICK_FRAMES, Frames, find_next_grid_frame
from aed_daemon.frontend.pose_buffer import Pose
from aed_daemon.frontend.stage import FrontendStage
from aed_daemon.frontend.stft_buffer import UPDATE_INTERVAL_FRAMES
from aed_daemon.health import LossCounter, get_health_state, make_health
from aed_daemon.noise.interference import Interference
from aed_daemon.noise.parameters import NOISE
from aed_daemon.noise.stage import NoiseStage
from aed_daemon.noise.warm_up import WarmUp
from aed_daemon.protocol.messages import EndReason, Health, HealthState, Message, Track
from aed_daemon.robot_inputs import Hint, RobotInput, interleave_inputs
from aed_daemon.sound_pressure import add_sound_pressure
from aed_daemon.spatial.stage import SpatialStage

type PipelineOutput = EventOutput | Health
type DecisionObserver = Callable[[Message, Decision | None], None]


class Pipeline:
    """The outputs do not depend on how the audio is divided into blocks."""

    def __init__(
        self,
        settings: Settings,
        sample_rate: int,
        input_channel_count: int,
        model: Model | None = None,
        first_sample: int = 0,
    ) -> None:
        _check_detector(settings, model)
        self.settings, self._model = settings, model
        self.frontend = FrontendStage(
            settings.array, sample_rate, input_channel_count, first_sample
        )
        self.noise = NoiseStage(self.frontend.buffer.stft.bin_count)
        # None until there is a noise model.
        self.detection: DetectionStage | SlidingWindowDetector | None = None
        self._spatial = SpatialStage(settings.array, self.frontend.microphones)
        self._alarms = AlarmStage()
        self.events = EventStage(self.frontend.get_frames(0))
        self._warm_up, self._losses = WarmUp(), LossCounter()
        self._next_frame, self._next_update_frame = 0, UPDATE_INTERVAL_FRAMES
        self._next_health_sample = first_sample + sample_rate
        self._reported_state: tuple[HealthState, str | None] = ("starting", None)
        self._pending_outputs: list[PipelineOutput] = []  # from commands between blocks

    @property
    def stream_time(self) -> float:
        return self.frontend.stream_time

    def process_block(self, block: FloatArray) -> list[PipelineOutput]:
        """Process (samples, input channels) of any length."""
        buffer = self.frontend.buffer
        outputs, self._pending_outputs, self._losses.is_in_gap = self._pending_outputs, [], False
        while len(block):
            until_update = buffer.count_samples_until(self._next_update_frame)
            until_health = self._next_health_sample - buffer.sample_count
            sample_count = min(until_update, until_health, len(block))
            self.frontend.append_block(block[:sample_count])
            block = block[sample_count:]
            outputs += self._run_stages()
            if is_update := buffer.frame_count == self._next_update_frame:
                outputs += self._run_update()
            if sample_count == until_health:
                self._next_health_sample += buffer.stft.sample_rate
                outputs.append(self.get_health())
            elif is_update and self._get_health_state() != self._reported_state:
                outputs.append(self.get_health())
        return outputs

    def _run_stages(self) -> list[EventOutput]:
        """Pass the new frames through the stages, in runs that end at each tick."""
        outputs, events = [], self.events
        while self._next_frame < self.frontend.buffer.frame_count:
            frames = self.frontend.get_frames(self._next_frame)
            interference = self.noise.process_frames(frames, events.pop_noise_update())
            frames = frames._replace(stop=self._find_next_tick(frames, interference))
            activity, observations = NO_ACTIVITY, []
            if interference and self.detection:
                if not events.mutes.blocks_detection(frames.start):
                    activity = self.detection.process_frames(frames, interference)
                observations = self._spatial.process_frames(frames, interference, activity)
            elif frames.start not in events.mutes.newest.frames and self._warm_up.add_frames(
                frames
            ):
                self._next_update_frame = self._warm_up.frames.start + UPDATE_INTERVAL_FRAMES
            outputs += events.process_frames(frames, interference, activity, observations)
            self._next_frame = frames.stop
        return outputs

    def _find_next_tick(self, frames: Frames, interference: Interference | None) -> int:
        """The next frame at which the interference or the mute may change."""
        stops, mute = [frames.stop], self.events.mutes.newest
        if frames.start in mute.frames:
            stops.append(mute.frames.stop)
        if frames.is_moving or (interference and interference.changes_at_ticks):
            stops.append(find_next_grid_frame(frames.start, TICK_FRAMES))
        elif self.events.registry.open_events:
            stops.append(find_next_grid_frame(frames.start, STEADY_TEST_FRAMES))
        return min(stops)

    def _run_update(self) -> list[EventOutput]:
        """Once in each update interval: the channels' states, the noise model and the alarms."""
        now, outputs = self._next_frame, list[EventOutput]()
        self._next_update_frame = now + UPDATE_INTERVAL_FRAMES
        first = max(now - UPDATE_INTERVAL_FRAMES, self._warm_up.frames.start)
        self.frontend.check_channels(first, skip_debounce=not self.detection)
        frames = self.frontend.get_frames(now)
        if not self.detection and self._warm_up.frames:
            outputs += self._start_detection(self._warm_up.frames, is_gated_sound=False)
        else:
            outputs += self._detect_gated_sound()
            self.noise.process_frames(frames, self.events.pop_noise_update(), is_update_due=True)
        # Comfort noise that held an open event's sound would prolong that event.
        if (interference := self.noise.interference) and not interference.has_steady_event(now):
            self.frontend.set_comfort_noise(interference.stationary)
        return outputs + self._check_alarms(frames) + self.events.check_background()

    def _check_alarms(self, frames: Frames) -> list[EventOutput]:
        geometry = self._spatial.find_geometry(frames.usable_channels.tolist())
        alarm = self._alarms.check_alarm(frames.buffer, frames.usable_channels, geometry)
        thresholds = self.settings.classifier.thresholds
        is_accepted = alarm and thresholds.get(alarm.label, 0) < MAX_CONFIDENCE
        return self.events.apply_alarm(alarm if is_accepted else None)

    def _start_detection(self, span: range, is_gated_sound: bool) -> list[EventOutput]:
        """Estimate the first noise model from `span`, and then search `span` for events."""
        frames = self.frontend.get_frames(span.start)._replace(stop=span.stop)
        self._next_frame = max(span.start, frames.buffer.first_clean_frame)
        self.noise.start_model(frames, self._next_frame, is_gated_sound)
        self._create_detection()
        now_s = frames.buffer.get_frame_time(span.stop)
        return [
            replace(output, stream_time=round(now_s, 6))
            if isinstance(output, Track)
            else replace(output, decided_s=now_s)
            for output in self._run_stages()
        ]

    def _detect_gated_sound(self) -> list[EventOutput]:
        """A stationary signal between two digital silences was a sound, and not the noise."""
        if self.events.registry.event_count or not self.detection:
            return []
        span = self._warm_up.pop_gated_sound(self.frontend.buffer)
        return self._start_detection(span, is_gated_sound=True) if span else []

    def _create_detection(self) -> None:
        if self.settings.detector.segmenter == "sliding":
            self.detection = SlidingWindowDetector(self._model, self._next_frame)
        elif interference := self.noise.interference:
            self.detection = DetectionStage(self.settings.detector, interference, self._next_frame)

    def process_gap(self, lost_sample_count: int) -> list[PipelineOutput]:
        """The source lost audio."""
        outputs = self.end_stream("gap")
        self.frontend.insert_gap(lost_sample_count)
        self._spatial.channel_order.restart()
        self._losses.add_gap(lost_sample_count)
        sample_count = self.frontend.buffer.sample_count
        self._next_health_sample = max(self._next_health_sample, sample_count + 1)
        return outputs

    def end_stream(self, reason: EndReason = "shutdown") -> list[PipelineOutput]:
        outputs, self._pending_outputs = self._pending_outputs, []
        outputs += self._interrupt_stream(NOISE.min_warm_up_s)
        if reason != "gap":
            outputs += self._check_alarms(self.frontend.get_frames(self._next_frame))
        return outputs + self.events.close_events(reason)

    def _interrupt_stream(self, min_warm_up_s: float) -> list[EventOutput]:
        """Finish the warm-up, and let no sound span the coming discontinuity."""
        is_long_enough = len(self._warm_up.frames) >= seconds_to_frames(min_warm_up_s)
        outputs = self._run_update() if is_long_enough and not self.detection else []
        outputs += self._detect_gated_sound()
        self._warm_up = WarmUp()
        self._restart_stages()
        return outputs

    def _restart_stages(self) -> None:
        if self.detection and (interference := self.noise.interference):
            self.detection.restart_at(self._next_frame)
            kept_keys = [source.direction_key for source in interference.steady_sources]
            self._spatial.forget_sources(kept_keys)

    def set_muted(self, seconds: float, labels: tuple[str, ...] = ()) -> None:
        """Estimate no noise for `seconds`, and detect only if there are `labels`. 0 cancels."""
        buffer, now = self.frontend.buffer, self._next_frame
        frames = range(now, now + buffer.stft.count_frames(seconds))
        mute = Mute(frames, buffer.get_frame_time(now), seconds, labels)
        if self.events.mutes.is_interrupted_by(mute):
            self._pending_outputs += self._interrupt_stream(NOISE.min_warm_up_before_mute_s)
        self._pending_outputs += self.events.set_mute(mute)

    def set_moving(self, seconds: float) -> None:
        """Expect ego noise for `seconds`. 0 cancels."""
        self.frontend.set_moving(self.frontend.buffer.stft.count_frames(seconds))

    def apply_input(self, robot_input: RobotInput) -> None:
        match robot_input:
            case Pose():
                self.frontend.buffer.poses.discard_history(self.stream_time)
                self.frontend.buffer.poses.add_pose(robot_input)
            case Hint(kind="mute"):
                self.set_muted(robot_input.duration_s, robot_input.labels)
            case Hint():
                self.set_moving(robot_input.duration_s)

    def apply_settings(self, settings: Settings, model: Model | None) -> None:
        """Continue with other settings and another model, on the same microphones."""
        _check_detector(settings, model)
        old, has_new_model = self.settings, model is not self._model
        self.settings, self._model = settings, model
        if settings.array != old.array:
            self._spatial.set_array(settings.array)
        has_new_detector = (settings.detector, settings.array) != (old.detector, old.array)
        has_new_detector |= has_new_model and settings.detector.segmenter == "sliding"
        if has_new_detector and self.detection:
            self._pending_outputs += self.events.close_events("continued")
            self._create_detection()
            self._restart_stages()

    def filter_message(self, message: Message, voice: Voice | None = None) -> list[Message]:
        """What to publish for each message, in order: `[ignore]` and mutes apply here."""
        messages = self.events.publication.filter_message(message, self.settings.ignore, voice)
        full_scale_db = self.settings.array.full_scale_db_spl
        return [add_sound_pressure(message, full_scale_db) for message in messages]

    def get_health(self) -> Health:
        self._reported_state = state = self._get_health_state()
        return make_health(self.frontend, state, self._losses, self.events.rejection_counts)

    def _get_health_state(self) -> tuple[HealthState, str | None]:
        fault = self._spatial.channel_order.fault
        return get_health_state(self.frontend, fault, has_noise_model=self.detection is not None)


def _check_detector(settings: Settings, model: Model | None) -> None:
    """Fail now, and not after the warm-up."""
    if settings.detector.segmenter == "sliding":
        require_bosf(model)


class InlinePipeline:
    """All stages in the caller's thread: audio blocks in, messages out."""

    def __init__(
        self,
        settings: Settings,
        sample_rate: int,
        input_channel_count: int,
        model: Model | None,
        observe_decision: DecisionObserver = lambda *_: None,
    ) -> None:
        self._pipeline = Pipeline(settings, sample_rate, input_channel_count, model)
        self._evidence = TrackEvidence()
        self._settings, self._model, self._observe_decision = settings, model, observe_decision

    def apply_input(self, robot_input: RobotInput) -> None:
        self._pipeline.apply_input(robot_input)

    def process_block(self, block: FloatArray) -> Iterator[Message]:
        return self._analyze_outputs(self._pipeline.process_block(block))

    def end_stream(self) -> Iterator[Message]:
        return self._analyze_outputs(self._pipeline.end_stream("ended"))

    def _analyze_outputs(self, outputs: list[PipelineOutput]) -> Iterator[Message]:
        while outputs:  # Each decision's audio is released as soon as it has been analyzed.
            if isinstance(output := outputs.pop(0), Message):
                yield from self._pipeline.filter_message(output)
                continue
            analysis = analyze_segment(output, self._model, self._settings, evidence=self._evidence)
            for message in self._pipeline.filter_message(analysis, measure_voice(output, analysis)):
                self._observe_decision(message, output)
                yield message


def process_recording(
    blocks: Iterable[FloatArray],
    sample_rate: int,
    input_channel_count: int,
    settings: Settings,
    model: Model | None,
    robot_inputs: Iterable[RobotInput] = (),
    observe_decision: DecisionObserver = lambda *_: None,
) -> Iterator[Message]:
    """Run detection and analysis on a whole recording."""
    pipeline = InlinePipeline(settings, sample_rate, input_channel_count, model, observe_decision)
    for block in interleave_inputs(blocks, sample_rate, robot_inputs, pipeline.apply_input):
        yield from pipeline.process_block(block)
    yield from pipeline.end_stream()
