"""Detection of faulty and unconnected channels."""

from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from aed_daemon.dsp.covariance import compute_spatial_covariance
from aed_daemon.dsp.stft import compute_power, db_to_power, hz_to_bin, power_to_db
from aed_daemon.frontend.noise_gate import NoiseGateDetector
from aed_daemon.frontend.stft_buffer import UPDATE_INTERVAL_S
from aed_daemon.protocol.messages import ChannelState


@dataclass(frozen=True)
class ChannelParameters:
    # Relative to the median channel: no head shadows a microphone by 30 dB or adds 15 dB.
    dead_db: float = -30.5
    loud_db: float = 15.0
    # Below this frequency the microphones of one array receive nearly the same signal.
    coherence_max_frequency_hz: float = 1000
    min_coherence: float = 0.5
    max_noise_coherence: float = 0.1
    # Converter noise is white and stationary. Sound varies by this much over these bands or time.
    band_edges_hz: tuple[float, ...] = (300, 550, 1000, 2100, 3750)
    min_variation_db: float = 6.0
    # A shorter sound must peak this far above the median frame, on two channels at once.
    min_transient_db: float = 10.0
    # A channel this far below another did not receive that channel's sound.
    missed_sound_db: float = -15.0
    clipping_amplitude: float = 0.99
    max_clipped_fraction: float = 0.01
    # The difference between two real microphones is always above this, relative to their power.
    duplicate_db: float = -70.0
    # Loud sounds clip and gusts hit one microphone, so these faults and a recovery must persist.
    debounce_s: float = 2.048


CHANNELS = ChannelParameters()
# A subsample of each update interval is enough for the statistics.
INSPECTED_SAMPLES, FRAME_STRIDE = 600, 4
DEBOUNCE_COUNT = round(CHANNELS.debounce_s / UPDATE_INTERVAL_S)
DEBOUNCED_STATES = ("clipping", "noise", "ok")
BAND_EDGES = np.array([hz_to_bin(edge) for edge in CHANNELS.band_edges_hz])
# Beyond this, a sample is not audio, and its square would overflow.
MAX_SAMPLE_VALUE = 1e10


@dataclass(frozen=True)
class ChannelFeatures:
    """(channels,) each. Converter noise is white, stationary and incoherent; sound is not."""

    power: FloatArray  # of the loudest frames
    is_coloured: BoolArray
    is_modulated: BoolArray
    has_shared_transient: BoolArray  # a peak in the same frame as another channel's
    coherence: FloatArray  # with the most similar other channel

    @property
    def has_shared_sound(self) -> BoolArray:
        return self.is_coloured & (self.coherence > CHANNELS.min_coherence)

    def find_quieter_channels(self, references: BoolArray) -> BoolArray:
        """The channels that are far below the loudest of `references`."""
        loudest = self.power.max(where=references, initial=0)
        return np.asarray(self.power < db_to_power(CHANNELS.missed_sound_db) * loudest)


class ChannelMonitor:
    """`is_verified` marks the channels that are known to receive sound."""

    def __init__(self, channel_count: int) -> None:
        self.states: list[ChannelState] = ["ok"] * channel_count
        self.levels_db: list[float | None] = [None] * channel_count
        self.is_silent = False
        self.gate = NoiseGateDetector()
        self.is_verified: BoolArray = np.zeros(channel_count, bool)
        self._has_received_sound = np.zeros(channel_count, bool)
        # Each channel's noise floor while it was coherent with another.
        self._coherent_power = np.full(channel_count, np.inf)
        self._missed_sound_counts = np.zeros(channel_count, int)
        self._has_invalid_samples = np.zeros(channel_count, bool)
        self._state_runs: list[tuple[ChannelState, int]] = [("ok", 0)] * channel_count

    @property
    def is_muted(self) -> bool:
        """Whether all channels are digital silence, and no noise gate explains it."""
        return self.is_silent and not self.gate.is_present

    @property
    def usable_channels(self) -> IntArray:
        """The healthy channels or, if there are none, the least impaired ones."""
        for tolerated in (("ok",), ("clipping", "noise")):
            if indices := [index for index, state in enumerate(self.states) if state in tolerated]:
                return np.array(indices)
        return np.arange(len(self.states))

    def zero_invalid_samples(self, audio: FloatArray) -> FloatArray:
        """(channels, samples) with zeros in place of NaN and out-of-range values."""
        is_invalid = ~(np.abs(audio) < MAX_SAMPLE_VALUE)
        self._has_invalid_samples |= is_invalid.any(axis=1)
        return np.where(is_invalid, np.float32(0), audio)

    def update_states(
        self, audio: FloatArray, spectrum: ComplexArray, skip_debounce: bool = False
    ) -> None:
        """Judge one update interval of (channels, samples) and its (channels, frames, bins)."""
        samples = np.sort(audio[:, :: max(audio.shape[1] // INSPECTED_SAMPLES, 1) | 1], axis=1)
        power = samples.var(axis=1, dtype=np.float64)
        if not power.all():  # the subsample may have missed a short signal
            power = np.where(power > 0, power, audio.var(axis=1, dtype=np.float64))
        self.levels_db = [round(power_to_db(x), 1) if x else None for x in power.tolist()]
        self.is_silent = not power.any() and not self._has_invalid_samples.any()
        self.gate.add_interval(self.is_silent)
        if self.is_silent:
            return
        faults: dict[ChannelState, BoolArray] = {
            "nan": self._has_invalid_samples,
            "stuck": (power == 0) & (audio[:, 0] != 0),
            "dead": power == 0,
            "copy": find_duplicate_channels(audio[:, -INSPECTED_SAMPLES:]),
        }
        # A channel with one of these hard faults is no reference for the others.
        is_reference = ~np.any(list(faults.values()), axis=0)
        spectrum = spectrum[:, ::FRAME_STRIDE]
        if not is_reference.all():
            spectrum = spectrum * is_reference[:, None, None]
        # The interquartile and 90% ranges are levels that no click affects. Zeros, from a dropout
        # or a very quiet room, can fill one of the two by chance, but not both.
        tails = samples.shape[1] // np.array([4, 20])
        levels = np.square(samples[:, -1 - tails] - samples[:, tails])
        reference_levels = np.sort(levels[is_reference] if is_reference.any() else levels, axis=0)
        median = reference_levels[(len(reference_levels) - 1) // 2]
        is_loud = ((levels > db_to_power(CHANNELS.loud_db) * median) & (median > 0)).all(axis=1)
        is_quiet = (levels < db_to_power(CHANNELS.dead_db) * median).all(axis=1)
        clipped_fraction = (np.abs(samples) >= CHANNELS.clipping_amplitude).mean(axis=1)
        is_unconnected = is_noisy = is_receiving = np.zeros_like(is_loud)
        coherence = _compute_coherence(spectrum)
        floor = np.minimum(power, 2 * self._coherent_power)
        np.copyto(self._coherent_power, floor, where=coherence > CHANNELS.min_coherence)
        is_proven = self._has_received_sound & self.is_verified
        # Usually all channels are proven and coherent, and need no further test.
        if not (is_proven & (coherence > CHANNELS.min_coherence) & ~is_quiet).all():
            features = _extract_features(spectrum, coherence)
            # If a channel still receives the same noise, it is the others that have changed.
            change = np.maximum(power, 1e-30) / np.maximum(self._coherent_power, 1e-30)
            tolerance = db_to_power(CHANNELS.min_variation_db)
            is_unchanged = features.is_coloured & (change < tolerance) & (change * tolerance > 1)
            is_unconnected = self._find_unconnected_channels(features, is_unchanged, skip_debounce)
            is_noisy = self._find_noisy_channels(features, is_loud & ~is_unchanged, is_reference)
            is_receiving = features.has_shared_sound
        faults["dead"] |= is_reference & (is_unconnected | (is_quiet & ~is_receiving))
        faults["clipping"] = clipped_fraction > CHANNELS.max_clipped_fraction
        faults["noise"] = is_noisy
        for index, (last_state, run_length) in enumerate(self._state_runs):
            found = [name for name, has_fault in faults.items() if has_fault[index]]
            state: ChannelState = found[0] if found else "ok"
            run_length = run_length + 1 if state == last_state else 1
            self._state_runs[index] = state, run_length
            if skip_debounce or state not in DEBOUNCED_STATES or run_length >= DEBOUNCE_COUNT:
                self.states[index] = state
        self._has_invalid_samples = np.zeros_like(self._has_invalid_samples)

    def _find_unconnected_channels(
        self, features: ChannelFeatures, is_unchanged: BoolArray, skip_debounce: bool
    ) -> BoolArray:
        """Find the channels that repeatedly miss another's sound, and update `is_verified`."""
        is_receiving = features.is_modulated | features.has_shared_sound
        is_receiving |= features.has_shared_transient
        is_below_steady_sound = features.find_quieter_channels(features.is_coloured)
        # A steady signal on one channel may be hum, so it counts only against unproven channels.
        has_missed = is_below_steady_sound & ~features.is_coloured & ~self._has_received_sound
        has_missed |= features.find_quieter_channels(is_unchanged) & ~features.is_coloured
        has_missed |= features.find_quieter_channels(features.is_modulated)
        has_missed &= ~is_receiving & (features.coherence < CHANNELS.min_coherence)
        self._has_received_sound |= is_receiving
        self._missed_sound_counts += has_missed * (DEBOUNCE_COUNT if skip_debounce else 1)
        has_steady_sound = features.is_coloured & ~is_below_steady_sound & ~has_missed
        self._missed_sound_counts[is_receiving] = 0
        self.is_verified = (self._has_received_sound | has_steady_sound) & (
            self._missed_sound_counts == 0
        )
        return self._missed_sound_counts >= DEBOUNCE_COUNT

    def _find_noisy_channels(
        self, features: ChannelFeatures, is_loud: BoolArray, is_reference: BoolArray
    ) -> BoolArray:
        """Incoherent channels, judged only against channels that are known to receive sound."""
        is_incoherent = features.coherence < CHANNELS.max_noise_coherence
        if (receiving_count := np.count_nonzero(features.has_shared_sound)) >= 2:
            is_majority = 2 * receiving_count >= len(is_loud)
            return np.asarray(is_incoherent & (is_loud | is_majority | ~features.is_coloured))
        is_connected = self._has_received_sound & (self._missed_sound_counts < DEBOUNCE_COUNT)
        references = is_reference & is_connected & ~is_loud & (np.array(self.states) == "ok")
        # Against references with only white noise, a coloured signal is the last working channel.
        has_reference = (references & features.is_coloured).any() | (
            references.any() & ~features.is_coloured
        )
        return np.asarray(is_incoherent & is_loud & ~features.is_modulated & has_reference)


def find_duplicate_channels(audio: FloatArray) -> BoolArray:
    """The channels of (channels, samples) that repeat an earlier channel, at any gain."""
    differences = np.subtract(audio[:, 1:], audio[:, :-1], dtype=np.float64)
    products = differences @ differences.T
    power = products.diagonal()
    is_same = products**2 > (1 - db_to_power(CHANNELS.duplicate_db)) * np.outer(power, power)
    return np.asarray(is_same.any(axis=1) & (is_same.argmax(axis=1) < np.arange(len(is_same))))


def _compute_coherence(spectrum: ComplexArray) -> FloatArray:
    """(channels,): the mean magnitude-squared coherence with the most similar other channel."""
    bin_count = hz_to_bin(CHANNELS.coherence_max_frequency_hz)
    cross_psd = np.abs(compute_spatial_covariance(spectrum, bin_count)[1:])
    amplitudes = np.sqrt(cross_psd.diagonal(axis1=1, axis2=2)) + 1e-18
    coherence = np.square(cross_psd / amplitudes[:, :, None] / amplitudes[:, None, :]).mean(axis=0)
    np.fill_diagonal(coherence, 0)
    return np.asarray(coherence.max(axis=1))


def _extract_features(spectrum: ComplexArray, coherence: FloatArray) -> ChannelFeatures:
    min_variation = db_to_power(CHANNELS.min_variation_db)
    power = compute_power(spectrum[:, :, BAND_EDGES[0] : BAND_EDGES[-1]])
    psd = power.mean(axis=1) + 1e-30
    band_psd = np.add.reduceat(psd, BAND_EDGES[:-1] - BAND_EDGES[0], axis=1) / np.diff(BAND_EDGES)
    # Over time: the total power, and the whitened power, whose random spread is small.
    envelopes = np.sort(power @ np.stack((np.ones_like(psd), 1 / psd), axis=2), axis=1)
    frame_power = power.sum(axis=2)
    typical_power = envelopes[:, envelopes.shape[1] // 2, :1]
    is_peak = frame_power > db_to_power(CHANNELS.min_transient_db) * typical_power
    is_peak &= typical_power > 0
    tail = envelopes.shape[1] // 7  # shorter signals, such as clicks, have no effect
    low, high = envelopes[:, tail], envelopes[:, -1 - tail]
    return ChannelFeatures(
        power=high[:, 0],
        is_coloured=band_psd.max(axis=1) > min_variation * band_psd.min(axis=1),
        is_modulated=(high[:, 1] > min_variation * low[:, 1]) & (low[:, 1] > 0),
        has_shared_transient=is_peak[:, is_peak.sum(axis=0) >= 2].any(axis=1),
        coherence=coherence,
    )
