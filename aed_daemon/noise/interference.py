"""The noise stage's output, and its one input from a later stage. All values are immutable."""

from dataclasses import dataclass

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.noise.ego_noise import EgoNoiseModel
from aed_daemon.noise.ego_noise_canceller import EgoNoiseCanceller
from aed_daemon.noise.parameters import EGO_NOISE
from aed_daemon.noise.prewhitening import Prewhitener


@dataclass(frozen=True)
class SteadySource:
    """A sound that is part of the stationary noise while it runs."""

    event_id: int  # of the event that it began as
    direction_key: int | None  # in the direction tracker
    earlier_model: NoiseModel  # the noise without it
    event_stop_frame: int  # where that event reaches its maximum duration
    last_present_frame: int
    can_restore: bool = True  # whether `earlier_model` is the noise once this source has stopped


@dataclass(frozen=True)
class Motors:
    """The robot moves, and its motors have been heard before."""

    model: EgoNoiseModel
    canceller: EgoNoiseCanceller
    floor: FloatArray  # (columns,): the whitened energy that a sound must exceed

    @property
    def is_trusted(self) -> bool:
        return self.model.observed_s >= EGO_NOISE.trusted_s


@dataclass(frozen=True)
class NoiseRuns:
    """The frames that last updated the stationary noise, from which thresholds adapt too."""

    start: int
    lengths: IntArray  # at each frame: the number of consecutive frames of noise, or 0


@dataclass(frozen=True)
class Interference:
    """Everything that a new sound is heard over."""

    prewhitener: Prewhitener  # of the stationary noise, which includes the steady sources
    start_frame: int  # the frames before it were whitened for another background
    noise_runs: NoiseRuns | None = None
    steady_sources: tuple[SteadySource, ...] = ()
    movement_start_frame: int | None = None
    motors: Motors | None = None
    had_silent_movement: bool = False  # and no motors have been heard since
    click_powers: FloatArray | None = None  # `ClickFloorEstimator.floor`
    is_gain_tracked: bool = False  # so that the stationary noise may change at each tick
    lowered_frame: int = -1  # when the stationary noise last proved to have been overestimated

    @property
    def stationary(self) -> NoiseModel:
        return self.prewhitener.noise_model

    @property
    def click_floor(self) -> FloatArray | None:
        """`click_powers` as whitened energy."""
        powers = self.click_powers
        return None if powers is None else powers / self.prewhitener.noise_power

    @property
    def changes_at_ticks(self) -> bool:
        return self.is_gain_tracked or bool(self.steady_sources)

    @property
    def canceller(self) -> EgoNoiseCanceller | None:
        return self.motors.canceller if self.motors else None

    @property
    def total(self) -> NoiseModel:
        """The stationary noise plus the motors."""
        return canceller.noise_model if (canceller := self.canceller) else self.stationary

    @property
    def has_untrusted_motors(self) -> bool:
        return self.motors is not None and not self.motors.is_trusted

    def precedes_untrusted_motors(self, frame: int) -> bool:
        return self.has_untrusted_motors and frame <= (self.movement_start_frame or 0)

    def has_steady_event(self, frame: int) -> bool:
        """Whether a steady source's event is still open at `frame`."""
        return any(frame < source.event_stop_frame for source in self.steady_sources)


@dataclass(frozen=True)
class NoiseUpdate:
    """What the event stage has learnt about the frames since its previous update."""

    excluded_spans: tuple[range, ...] = ()  # they hold an event, motors or the robot's voice
    idle_since_frame: int | None = 0  # None while an event is open
    is_muted: bool = False
    steady_frames: range | None = None  # they replace the stationary noise
    steady_source: SteadySource | None = None  # what is new in them, if anything
    motor_frames: range | None = None  # an event was motors; the model lacks these frames


NO_UPDATE = NoiseUpdate()
