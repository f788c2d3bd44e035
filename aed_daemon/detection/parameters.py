"""The detection stage's tuned parameters, in seconds, hertz and decibels of power."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ThresholdParameters:
    # By level. Rare rattles and slow drift hardly affect the measured spread, but stay below.
    min_rise_db: tuple[float, ...] = (4.0, 3.0, 2.3, 1.8, 1.4, 1.2, 1.1, 1.0, 1.0, 1.0)
    # Added for a band of one bin, since hums beat and drift; it falls with the root of the width.
    drift_margin_db: float = 4.0
    spatial_drift_margin_db: float = 2.0
    memory_s: float = 64.0
    # Applies until the spread has been measured, and decays with this time constant.
    initial_margin_db: float = 5.05
    initial_margin_decay_s: float = 3.2
    # By level: the hold threshold as a fraction of the onset threshold, in dB. Short windows have
    # more chances to reach it at random.
    hold_fractions: tuple[float, ...] = (0.9, 0.87, 0.83, 0.8, 0.75, 0.7, 0.7, 0.7, 0.7, 0.7)


@dataclass(frozen=True)
class RotationParameters:
    # The array has rotated when the noise's direction loses this much energy over this window.
    window_s: float = 0.085
    min_loss_db: float = 0.97
    # After two updates, the noise model holds only the new direction.
    recovery_s: float = 2.048
    # A slight rotation leaks this fraction of a low band's rise into the high bins, and unlike a
    # sound it adds no more than this to their total energy.
    min_leakage_fraction: float = 0.6
    max_total_rise_db: float = 0.97


@dataclass(frozen=True)
class OnsetParameters:
    # A rise in the spatial bands alone waits this long, in which a rotation would show.
    confirmation_s: float = 0.085
    # An onset must exceed the last event's reverberation, measured over this window.
    reverberation_window_s: float = 0.17
    reverberation_margin_db: float = 3.0
    # A frame below this SNR may be the edge of a dropout: a hop this far below the noise.
    weak_frame_db: float = 6.0
    dropout_db: float = -13.0
    # A channel agrees with a rise if it has this much of the strongest channel's.
    min_agreement_db: float = -10.0
    # A fan's rattle is at most this far above the noise, and spatial whitening attenuates it.
    max_rattle_db: float = 18.0
    min_rattle_attenuation_db: float = 0.97
    # In a band this wide, a rise of this size is not random and indicates a direction.
    wide_band_hz: float = 3750
    wide_band_rise_db: float = 3.0
    # A faint sound moves no channel this far from the median channel.
    max_channel_imbalance_db: float = 2.17


@dataclass(frozen=True)
class ActivityParameters:
    # A longer window would span the pause that ends an event.
    max_hold_window_s: float = 0.17
    # The gain of spatial whitening, which is not power of the sound.
    spatial_gain_db: float = 10.0
    # A sound of this age is interrupted if its peak rises by this much within this time.
    min_interrupted_age_s: float = 0.5
    min_jump_db: float = 8.0
    # One microphone cannot compare directions, so it needs a greater rise.
    min_mono_jump_db: float = 12.0
    # The direction of the rise is compared with that of this much of the sound before it.
    jump_reference_s: float = 1.365


@dataclass(frozen=True)
class StationarityParameters:
    # A sound is steady if its median block is this close to its quietest blocks. It is tested
    # over the first window at each interval, and over the second near the maximum duration.
    window_s: float = 1.024
    final_window_s: float = 2.731
    test_interval_s: float = 0.256
    block_s: float = 0.085
    tolerance_db: float = 2.55
    # In the first window, the quietest blocks must also hold this much of the mean excess power.
    min_steady_power_db: float = -4.0


THRESHOLDS = ThresholdParameters()
ROTATION = RotationParameters()
ONSETS = OnsetParameters()
ACTIVITY = ActivityParameters()
STATIONARITY = StationarityParameters()
