"""The MED's loops over (frames, levels, columns) of window energies."""

from aed_daemon.array_types import BoolArray, FloatArray
from aed_daemon.compilation import require_compiled

require_compiled(__file__)

# An SNR, and whether a sound is raised, are measured over the shortest windows: up to one step.
SHORT_LEVEL_COUNT = 3


def has_crossing(windows: FloatArray, thresholds: FloatArray) -> bool:
    """Whether a window exceeds its entry in (levels, columns) of `thresholds`."""
    for frame in range(windows.shape[0]):
        for level in range(thresholds.shape[0]):
            for column in range(thresholds.shape[1]):
                if windows[frame, level, column] > thresholds[level, column]:
                    return True
    return False


def mask_rotations(
    total_energies: FloatArray,
    negated_noise_energies: FloatArray,
    min_ratio: float,
    first_frame: int,
    last_rotation_frame: int,
    recovery_frames: int,
    is_valid: BoolArray,
) -> int:
    """Set (frames, levels, spatial columns) of `is_valid`, and return the last frame of rotation.

    From `first_frame` on, the array rotates if the noise's direction holds less than `min_ratio`
    of the total energy. All frames count from the start of the arrays.
    """
    for frame in range(is_valid.shape[0]):
        limit = min_ratio * min(total_energies[frame], 1)
        if frame >= first_frame and -negated_noise_energies[frame] < limit:
            last_rotation_frame = max(frame, last_rotation_frame)
        for level in range(is_valid.shape[1]):
            is_settled = frame - last_rotation_frame > recovery_frames + (1 << level)
            for column in range(is_valid.shape[2]):
                is_valid[frame, level, column] = is_settled
    return last_rotation_frame


def measure_excess(
    windows: FloatArray,
    is_valid: BoolArray,
    hold: FloatArray,
    unit_powers: FloatArray,
    spectral_column_count: int,
    excess_powers: FloatArray,
    snrs: FloatArray,
    is_raised: BoolArray,
) -> None:
    """Fill the last three, as `Energies` defines them. Only valid windows above `hold` count."""
    short_level_count = min(SHORT_LEVEL_COUNT, excess_powers.shape[1])
    for frame in range(windows.shape[0]):
        is_raised[frame], snrs[frame] = False, 0
        for level in range(excess_powers.shape[1]):
            peak = 0.0
            for column in range(windows.shape[2]):
                energy = windows[frame, level, column]
                if energy > hold[level, column] and is_valid[frame, level, column]:
                    peak = max(peak, (energy - 1) * unit_powers[column])
                    # A noise source that moves raises only the spatial columns.
                    if level < short_level_count and column < spectral_column_count:
                        is_raised[frame] = True
            excess_powers[frame, level] = peak
        for column in range(spectral_column_count):
            snrs[frame] = max(snrs[frame], windows[frame, short_level_count - 1, column])


def find_peak_powers(energies: FloatArray, unit_powers: FloatArray, out: FloatArray) -> None:
    """(frames,): the greatest power above the noise, in the columns of `unit_powers`."""
    for frame in range(energies.shape[0]):
        out[frame] = (energies[frame, 0] - 1) * unit_powers[0]
        for column in range(1, unit_powers.shape[0]):
            out[frame] = max(out[frame], (energies[frame, column] - 1) * unit_powers[column])
