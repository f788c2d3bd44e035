"""A matched pattern, with the spectrum of its sound and the odds that it is an alarm."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aed_daemon.alarms.envelopes import HORN_BINS, Envelope, get_quantile
from aed_daemon.array_types import BoolArray, FloatArray, IntArray
from aed_daemon.dsp.noise_model import SILENCE_FLOOR_RATIO
from aed_daemon.dsp.stft import compute_power, hz_to_bin, power_to_db, transform_frames

# For a piezo horn's spectrum.
HORN_LOG_ODDS = 2.5
# A tone is an overtone of a note if a partial below this bin, or an octave below, is strong.
MAX_NOTE_BIN = hz_to_bin(1500)
# Log-odds for each dB by which a tone is weaker than the strongest partial that sounds with it.
WEAK_PARTIAL_SLOPE, WEAK_PARTIAL_MARGIN_DB = 0.5, 6.0
# The log-odds of a tone by its level in dB over the competing sound, interpolated linearly.
DOMINANCE_LOG_ODDS = (-25, -3, 0, 20), (-8, -0.3, 0, 2)
# The same over other notes, which make any tone but a horn's part of a tune.
ACCOMPANIMENT_LOG_ODDS = (0, 12, 24), (-4, -2.5, 0)
# A note holds its pitch within 6 Hz for two windows of this many hops. Speech does not.
NOTE_HOPS, BASS_BINS = 32, slice(hz_to_bin(400))
# The classifier's evidence seldom makes a less likely match an alarm.
MIN_LOG_ODDS = -1.0


@dataclass(frozen=True, eq=False)
class PatternMatch:
    label: str
    log_odds: float
    is_horn: bool
    max_pause_s: float  # a longer silence ends the alarm
    bin_index: int | None  # see `Envelope`
    phase_step: complex
    level_db: float  # of the tone in its pulses
    partials: BoolArray  # (bins,)
    background_psd: FloatArray  # (bins,)
    burst_frames: range | None = None  # of an intermittent signal, whose bursts are far apart


def make_match(
    envelope: Envelope,
    cells: IntArray,
    label: str,
    log_odds: float,
    max_pause_s: float,
    phase_step: complex = 0,
) -> PatternMatch | None:
    """Add the pitch and the dominance of the tone in `cells` to the `log_odds` of its shape."""
    level_db = get_quantile(envelope.levels_db[cells], 0.5)
    psds = np.sort(envelope.measure_psd(cells), axis=0)
    # A lower quantile over time excludes speech, and the time that a sweep spends in a bin.
    lower_psd = psds[len(psds) // 4]
    silent_cells = np.flatnonzero(envelope.levels_db < level_db - 8)
    pause_psd = lower_psd
    if len(silent_cells) >= 8:
        pause_psd = np.median(envelope.measure_psd(silent_cells), axis=0)
    if envelope.bin_index is None:
        own_psd = np.maximum(psds.mean(axis=0) - 4 * lower_psd, 0)
        low, centre, high = np.quantile(envelope.ridge[0][cells], (0.1, 0.5, 0.9)).astype(int)
        tone_power = own_psd[low : high + 2].max()
    else:
        own_psd = np.maximum(lower_psd - 4 * pause_psd, 0)
        low = centre = high = envelope.bin_index
        tone_power = lower_psd[centre]
    partials = own_psd > tone_power / 1000
    partials[low - 2 : high + 3], partials[0] = True, False
    others = np.flatnonzero(~partials)
    background_psd = np.interp(np.arange(len(partials)), others, lower_psd[others])
    background_psd = np.minimum(background_psd, pause_psd) + SILENCE_FLOOR_RATIO * psds.mean()
    note_power = max(own_psd[:MAX_NOTE_BIN].max(), own_psd[centre // 2 :][:2].max() / 2)
    is_horn = centre in HORN_BINS and bool(note_power <= tone_power / 10)
    # A piezo horn competes only with the sound from an octave below it upwards.
    dominance_db = level_db - power_to_db(background_psd[centre // 2 * is_horn :].sum())
    deficit_db = power_to_db(own_psd.max()) - power_to_db(tone_power) - WEAK_PARTIAL_MARGIN_DB
    log_odds += HORN_LOG_ODDS * is_horn - WEAK_PARTIAL_SLOPE * max(deficit_db, 0)
    log_odds += float(np.interp(dominance_db, *DOMINANCE_LOG_ODDS))
    if not is_horn and log_odds >= MIN_LOG_ODDS:
        lead_db = level_db - power_to_db(_measure_accompaniment(envelope, partials))
        log_odds += float(np.interp(lead_db, *ACCOMPANIMENT_LOG_ODDS))
    if log_odds < MIN_LOG_ODDS:
        return None
    return PatternMatch(
        label,
        float(log_odds),
        is_horn,
        max_pause_s,
        envelope.bin_index,
        phase_step,
        level_db,
        partials,
        background_psd.astype(np.float32),
    )


def _measure_accompaniment(envelope: Envelope, partials: BoolArray) -> float:
    """The power of the louder notes outside `partials`. A drone may be a hum, and counts little."""
    frames, oversampling = envelope.frames[-24 * NOTE_HOPS :], NOTE_HOPS // 2
    audio = envelope.buffer.copy_audio(frames.start, frames.stop, envelope.channels[:1])
    window = np.hanning(NOTE_HOPS * envelope.buffer.stft.hop_samples).astype(np.float32)
    is_other = ~partials[: HORN_BINS.stop]
    is_other[BASS_BINS] = True
    is_other = np.repeat(is_other, oversampling)[oversampling // 2 :]
    spectrum = transform_frames(audio, window * np.sqrt(2 / np.sum(window**2)), len(is_other))[0]
    power = compute_power(spectrum[:, is_other])
    floor = np.quantile(power, 0.25, axis=0)
    notes = np.maximum(np.minimum(power[:-2], power[2:]) - 16 * floor, 0).sum(axis=1)
    surroundings = np.median(sliding_window_view(np.pad(floor, 8, "reflect"), 17), axis=1)
    drone_power = float(np.maximum(floor - 8 * surroundings, 0).sum())
    return get_quantile(notes, 0.93) + drone_power / 10
