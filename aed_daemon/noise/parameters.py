"""The noise stage's tuned parameters, in seconds, hertz and decibels of power."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NoiseParameters:
    # The shortest warm-up that separates a sound from the noise, before a gap and before a mute.
    min_warm_up_s: float = 0.085
    min_warm_up_before_mute_s: float = 0.5
    # The newest frames may be the start of a faint sound, so they wait for the next update.
    guard_s: float = 0.256
    # Short enough to follow drift, long enough that the estimation error is negligible.
    memory_s: float = 5.12
    # While the model fits, it is updated this seldom, which saves most of the cost.
    steady_update_interval_s: float = 8.192
    # The model fits while each column's error is below the first value, plus the second for a
    # band of one bin. The second falls with the root of the band's width.
    max_fit_errors_db: tuple[float, float] = (0.5, 1.8)
    # A fall in level, or a change of direction, over this duration replaces the model. Fans
    # fluctuate by less than these limits; hums beat, so the lowest band fluctuates most.
    min_change_s: float = 0.34
    change_band_edges_hz: tuple[float, ...] = (100, 550, 1500, 3750)
    max_level_drop_db: tuple[float, ...] = (10.0, 5.2, 4.6, 4.6)
    min_covariance_similarity: float = 0.75
    min_covariance_frequency_hz: float = 750
    # The duration of verified noise from which a recovered channel's model is estimated.
    min_recovery_s: float = 0.5


@dataclass(frozen=True)
class GainParameters:
    # A tick is noise if no column is further above the full band than the first value, plus the
    # second for a band of one bin. The second falls with the root of the band's width.
    max_errors_db: tuple[float, float] = (1.0, 4.0)
    # In the bands up to 4 kHz, it must not be below it by this multiple of that limit either.
    occupied_band_count: int = 5
    fall_tolerance: float = 1.25
    # A smaller step is estimation error, and a greater rise within one tick is a sound.
    min_step_db: float = 0.4
    max_step_db: float = 3.5
    # A fall must last this long, unlike a dropout.
    hold_ticks: int = 4
    # After a change of this size, the model is not averaged for the first duration, and the gain
    # is tracked for the second.
    min_change_db: float = 2.5
    settling_s: float = 2.0
    timeout_s: float = 10.0


@dataclass(frozen=True)
class ClickParameters:
    # A click raises a wide band this far above the noise, and leaves no more than this tail.
    min_bandwidth_hz: float = 1800
    min_rise_db: float = 5.0
    max_tail_db: float = -13.0
    # A frame of noise in a band of one bin stays below this excess energy.
    max_random_excess: float = 10.0
    min_count: int = 3
    # In update intervals: how long clicks that start later must last, and how long they may pause.
    min_intervals: int = 7
    max_pause_intervals: int = 2
    memory_intervals: int = 16
    # Over the greatest click so far, since the size of a discontinuity is random: the first
    # value, plus the second divided by the number of clicks.
    margins_db: tuple[float, float] = (5.0, 20.0)


@dataclass(frozen=True)
class MinimumParameters:
    block_s: float = 0.043
    # The minimum over an update interval of noise is this far below its mean.
    bias_db: float = 3.0
    # A model that may hold a sound is replaced if the minima are this far below it.
    min_fall_db: float = 4.0
    # Any model is replaced if the minima stay this far above it for this many update intervals.
    min_rise_db: float = 3.0
    memory_intervals: int = 16


@dataclass(frozen=True)
class BandParameters:
    edges_hz: tuple[float, ...] = (100, 300, 550, 1000, 2100, 4000, 8050, 16_000)
    # Fans dominate the lowest bands, so these are also whitened across the channels.
    spatial_band_count: int = 4


@dataclass(frozen=True)
class PresenceParameters:
    # A steady source has stopped when the bins that it raised fall by this fraction of their
    # rise in dB, or by this much.
    stop_fraction: float = 0.7
    stop_db: float = -13.0


@dataclass(frozen=True)
class EgoNoiseParameters:
    # A block holds motor noise if a band is this far above the stationary noise.
    min_rise_db: float = 7.0
    # Gears click and whine in bursts, so only energy over this window separates other sounds.
    window_s: float = 0.341
    # Sounds go undetected in the first ego noise. There, a window this far above this quantile
    # of all windows marks a sound that the model must forget.
    untrusted_s: float = 3.0
    outlier_quantile: float = 0.75
    outlier_db: float = 9.0
    # A band must exceed its own peak, and the mean power of all bands, by these margins.
    peak_margin_db: float = 2.55
    mean_margin_db: float = 5.05
    # In a band where the gears are weak, this margin over its own peak is sufficient.
    # One microphone cancels nothing, so a whine at a new frequency reaches it in full.
    max_peak_margin_db: float = 6.0
    max_mono_peak_margin_db: float = 10.8
    # A block whose uncancelled fraction is this far above the usual one holds another sound.
    leakage_margin_db: float = 6.0
    # A new model's margin, which decays: where the null applies, with one microphone, and above
    # 8 kHz, where nothing is cancelled and gears click only now and then.
    initial_margins_db: tuple[float, float, float] = (4.0, 7.0, 21.0)
    initial_margin_decay_s: float = 2.133
    # The hold threshold, relative to the onset threshold.
    hold_db: float = -6.0
    # Until this much has been observed, the model is too unreliable to open concurrent events.
    trusted_s: float = 6.4
    # A model that is not trusted yet is dropped once silent movements outlast it by this.
    max_silence_s: float = 0.512
    # The spatial signature follows the joints' positions, so its memory is short.
    signature_memory_s: float = 10.0
    canceller_refresh_s: float = 0.512
    # Relative to the strongest eigenvalue. It limits the depth of the null.
    diagonal_loading: float = 0.003
    # A cell with this fraction of its power along the motors' steering vector is theirs.
    min_burst_similarity: float = 0.7
    # A sound is the known motors if cancellation attenuates it nearly as much as it does them.
    # The required attenuation is limited to this range.
    cancellation_tolerance_db: float = 2.0
    cancellation_range_db: tuple[float, float] = (7.5, 10.0)
    # Unknown motors stay within this range in each of these bands, cover this fraction of the
    # near-field band, and there have one eigenvalue that is this far above the others.
    max_level_range_db: float = 12.0
    steady_band_edges_hz: tuple[float, ...] = (100, 1000, 3000)
    min_bandwidth_fraction: float = 0.25
    max_tone_fraction: float = 0.2  # of its power, in one bin
    near_field_band_hz: tuple[float, float] = (1500, 7500)
    near_field_db: float = 14.0
    near_field_quantile: float = 0.25  # of the bins, so that another sound in a few of them shows


NOISE = NoiseParameters()
GAIN = GainParameters()
CLICKS = ClickParameters()
MINIMA = MinimumParameters()
BANDS = BandParameters()
PRESENCE = PresenceParameters()
EGO_NOISE = EgoNoiseParameters()
