"""The direction of an alarm, by steered response power (SRP) over the onsets of its pulses.

A tone sets up standing waves, so only the first milliseconds of a pulse point at the source. At a
single frequency an array also has grating lobes: an ambiguous peak gives no direction.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aed_daemon.alarms.envelopes import (
    CELL_FRAMES,
    CELL_S,
    FLANK_BINS,
    SEARCH_BINS,
    Envelope,
    get_quantile,
)
from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from aed_daemon.dsp.covariance import compute_loaded_whitener
from aed_daemon.dsp.stft import compute_past_peaks, compute_power
from aed_daemon.spatial.array_geometry import ArrayGeometry, wrap_degrees
from aed_daemon.spatial.steering import compute_free_steering

# Below this similarity of the tone's spatial covariances, the source or the array has moved.
MIN_SPATIAL_SIMILARITY = 0.7
BLOCK_CELLS = round(0.7 / CELL_S)
# An abrupt onset spreads over this many bins to either side.
ONSET_BINS = 4
# An onset is the first frame with this multiple of the power of each frame 2 to 7 before it,
# if the mean power of the following frames is as high.
MIN_RISE, RISE_LAGS, PULSE_FRAMES = 2.0, range(2, 8), 10
MAX_FLANK_RATIO = 0.01  # of the pulse power, in the outer bins after an onset
# The interference is estimated from these frames before the onsets, and whitened only gently.
INTERFERENCE_LAGS, DIAGONAL_LOADING = np.arange(2, 14), 1.0
# A peak's reliability grows with its lead over other lobes, its height and the onsets' weight.
# In simulated rooms, over 9 in 10 peaks above the limit are within 10 degrees.
LOBE_DEG, MIN_RELIABILITY = 25.0, 0.75
MIN_SWEEP_LEAD = 0.15
# With fewer channels or a lower peak, standing waves resemble a plane wave by chance.
MIN_PLANE_WAVE_CHANNELS, MIN_PLANE_WAVE_HEIGHT = 4, 0.95


def find_stationary_cells(envelope: Envelope, is_tone: BoolArray) -> IntArray:
    """The newest of the cells `is_tone`, back to the last change of the sound field."""
    cells = np.flatnonzero(is_tone)
    blocks = np.split(cells, np.flatnonzero(np.diff((cells[-1] - cells) // BLOCK_CELLS)) + 1)
    covariances = []
    for block in blocks:
        peak = envelope.spectrum[:, 2 * block, FLANK_BINS].astype(complex)
        covariance = peak @ peak.conj().T
        covariances.append(covariance.ravel() / np.linalg.norm(covariance))
    has_changed = np.vecdot(covariances[-1], np.array(covariances)).real < MIN_SPATIAL_SIMILARITY
    return np.concatenate(blocks[np.flatnonzero(has_changed).max(initial=-1) + 1 :])


def locate_tone(
    envelope: Envelope, cells: IntArray, geometry: ArrayGeometry, use_onsets: bool
) -> FloatArray | None:
    """A unit vector, from the onsets that lead into `cells`, or else from `cells` themselves."""
    assert envelope.bin_index is not None
    bins = slice(envelope.bin_index - ONSET_BINS, envelope.bin_index + ONSET_BINS + 1)
    spectrum = envelope.buffer.copy_low_bins(envelope.frames, envelope.channels, bins)
    spectrum = spectrum.transpose(2, 0, 1) / np.abs(spectrum).max()  # (bins, channels, frames)
    frequencies_hz = envelope.buffer.stft.frequencies_hz[bins]
    steering = compute_free_steering(geometry.positions, geometry.grid_directions, frequencies_hz)
    onsets, weights = _weight_onsets(compute_power(spectrum).mean(axis=1) + 1e-12, cells)
    if use_onsets and weights.any():
        interference = spectrum[:, :, (onsets[:, None] - INTERFERENCE_LAGS).ravel()]
        whitener = compute_loaded_whitener(interference @ interference.conj().mT, DIAGONAL_LOADING)
        direction, height, lead = _find_peak(
            whitener @ steering, whitener @ spectrum[:, :, onsets], weights, geometry
        )
        if lead * np.sqrt(weights.sum()) >= MIN_RELIABILITY * max(1 - height, 0.05):
            return direction
    if len(envelope.channels) < MIN_PLANE_WAVE_CHANNELS:
        return None
    peak = spectrum[[ONSET_BINS]][:, :, CELL_FRAMES * cells[-BLOCK_CELLS:]]
    weights = compute_power(peak).sum(axis=1)
    direction, height, lead = _find_peak(steering[[ONSET_BINS]], peak, weights, geometry)
    return direction if height > MIN_PLANE_WAVE_HEIGHT and lead > 1 - height else None


def locate_sweep(envelope: Envelope, geometry: ArrayGeometry) -> FloatArray | None:
    """A unit vector. A sweep has an onset in each bin that it enters."""
    frames = envelope.frames[-CELL_FRAMES * 3 * BLOCK_CELLS :]
    spectrum = envelope.buffer.copy_low_bins(frames, envelope.channels, SEARCH_BINS)
    spectrum = spectrum.transpose(2, 0, 1) / (np.abs(spectrum).max() + 1e-20)
    power: FloatArray = compute_power(spectrum).mean(axis=1) + 1e-12
    rises = np.divide(power, compute_past_peaks(power, RISE_LAGS, floor=float(power.max()) / 1000))
    weights = np.maximum(np.log(rises / MIN_RISE), 0)
    weights[:, : RISE_LAGS.stop] = 0
    bins, onsets = np.flatnonzero(weights.any(axis=1)), np.flatnonzero(weights.any(axis=0))
    if not len(bins):
        return None
    frequencies_hz = envelope.buffer.stft.frequencies_hz[SEARCH_BINS][bins]
    steering = compute_free_steering(geometry.positions, geometry.grid_directions, frequencies_hz)
    observed, weights = spectrum[bins][:, :, onsets], weights[bins][:, onsets]
    direction, height, lead = _find_peak(steering, observed, weights, geometry)
    return direction if lead >= MIN_SWEEP_LEAD * max(1 - height, 0.05) else None


def _find_peak(
    steering: ComplexArray, observed: ComplexArray, weights: FloatArray, geometry: ArrayGeometry
) -> tuple[FloatArray, float, float]:
    """The SRP's peak, its height (0 by chance, 1 for a plane wave) and its lead over other lobes.

    `steering` is (bins, channels, directions), and `observed` is (bins, channels, frames).
    """
    steering, observed = (
        array / (np.linalg.norm(array, axis=1, keepdims=True) + 1e-20)
        for array in (steering, observed)
    )
    fits = np.einsum("kdf,kf->d", compute_power(steering.conj().mT @ observed), weights)
    channel_count = observed.shape[1]
    heights = (channel_count * fits / weights.sum() - 1) / (channel_count - 1)
    best, angles_deg = heights.argmax(), geometry.grid_angles_deg
    is_other_lobe = np.abs(wrap_degrees(angles_deg - angles_deg[best])) > LOBE_DEG
    lead = heights[best] - heights[is_other_lobe].max(initial=0)
    return geometry.grid_directions[best], heights[best], lead


def _weight_onsets(power: FloatArray, cells: IntArray) -> tuple[IntArray, FloatArray]:
    """The onset frames in (bins, frames) `power`, and (bins, onsets) weights from their rises."""
    tone_power = power[ONSET_BINS - 1 : ONSET_BINS + 2].sum(axis=0)
    pulse_power = get_quantile(tone_power[CELL_FRAMES * cells], 0.5)
    onsets = _find_onsets(tone_power, pulse_power)
    onsets = onsets[np.isin((onsets + PULSE_FRAMES // 2) // CELL_FRAMES, cells)]
    # A tone's splatter is over within two frames. If the outer bins stay raised, it is speech.
    flank_power = power[[0, 1, -2, -1]].sum(axis=0)
    later_power = flank_power[onsets[:, None] + np.arange(3, PULSE_FRAMES)].mean(axis=1)
    onsets = onsets[
        later_power < MAX_FLANK_RATIO * pulse_power + 2 * get_quantile(flank_power, 0.2)
    ]
    rises = power[:, onsets] / compute_past_peaks(power, RISE_LAGS)[:, onsets]
    return onsets, np.maximum(np.log(rises / MIN_RISE), 0)


def _find_onsets(power: FloatArray, pulse_power: float) -> IntArray:
    """The frames of (frames,) `power` at which a pulse starts, and not a sound on top of one."""
    position = int(INTERFERENCE_LAGS[-1])
    windows = sliding_window_view(power, position + PULSE_FRAMES)
    threshold = MIN_RISE * compute_past_peaks(power, RISE_LAGS)[position:][: len(windows)]
    is_rising = np.minimum(windows[:, position], windows[:, position:].mean(axis=1)) > threshold
    is_rising &= threshold < pulse_power
    return np.asarray(np.flatnonzero(is_rising[1:] & ~is_rising[:-1]) + 1 + position)
