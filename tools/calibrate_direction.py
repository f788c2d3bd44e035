"""Fits the weights of aed_daemon/spatial/confidence.py on simulated rooms, and prints them.

    python tools/calibrate_direction.py [--rooms 120] [--seed 0]

Each room has its own array, sample rate, reverberation time, fans and synthetic sounds. The true
microphones deviate from the configured ones in position, scale and gain, as in a housing.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import soxr
from numpy.random import Generator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from aed_daemon.array_types import BoolArray, FloatArray
from aed_daemon.config.loader import list_presets, load_settings
from aed_daemon.config.schema import ArraySettings, Settings
from aed_daemon.dsp.segment import Segment
from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import Pipeline
from aed_daemon.simulation import synthesizers
from aed_daemon.simulation.rooms import SourcePosition
from aed_daemon.simulation.shoebox_room import build_image_source_room
from aed_daemon.simulation.sources import apply_responses
from aed_daemon.spatial.array_geometry import (
    ArrayGeometry,
    compute_azimuths_deg,
    get_array_geometry,
    make_unit_vectors,
    wrap_degrees,
)
from aed_daemon.spatial.confidence import TOLERANCE_DEG
from aed_daemon.spatial.srp import find_srp_peak
from aed_daemon.training.synthetic_audio import TRAINING_SAMPLE_RATE, generate_random_sound

SAMPLE_RATES = (8_000, 16_000, 16_000, 16_000, 32_000, 48_000)
SOURCE_COUNT, SOUND_COUNT = 6, 16
# Each sound has a slot of its own. The first slot holds only the noise.
SLOT_S, MAX_SOUND_S = 2.0, 0.9
NOISE_RMS, SNR_RANGE_DB = 0.003, (-15, 20)
# The probability that a second source plays too, and its relative level.
MIXTURE_PROBABILITY, COMPETITOR_RANGE_DB = 0.25, (-3, 10)
# A prior has this standard deviation, or with this probability points anywhere.
PRIOR_ERROR_DEG, FALSE_PRIOR_PROBABILITY = 5.0, 0.1
MAX_REFLECTION_ORDER = 12
RELIABILITY_EDGES = (0, 0.2, 0.5, 0.8, 0.95, 1)


@dataclass(frozen=True)
class LocalizationTrial:
    segment: Segment
    geometry: ArrayGeometry
    direction: FloatArray
    is_mixture: bool


def sample_array(rng: Generator) -> ArraySettings:
    """A preset, or a random line, plane or volume."""
    if rng.random() < 0.5:
        return load_settings(rng.choice(sorted(set(list_presets()) - {"default"}))).array
    axes = [(0, 1, 0), (1, 1, 0), (1, 1, 0), (0, 1, 1), (1, 1, 1), (1, 1, 1)][rng.integers(6)]
    positions = rng.uniform(-1, 1, (sum(axes) + rng.integers(1, 4), 3)) * axes
    positions *= rng.uniform(0.04, 0.16)
    return ArraySettings(positions=tuple(map(tuple, positions.tolist())))


def simulate_responses(
    positions: FloatArray, offsets: FloatArray, sample_rate: int, rng: Generator
) -> list[FloatArray]:
    """(microphones, taps) for each source, at `offsets` from the array."""
    size, reverberation_s = rng.uniform((6, 6, 3), (9, 8, 3.5)), rng.uniform(0.2, 0.8)
    scale = 1 + 0.4 * rng.random() ** 3
    microphones = scale * positions + rng.normal(0, rng.uniform(0, 0.002), positions.shape)
    centre = np.r_[size[:2] / 2, 1.4]
    room = build_image_source_room(
        microphones, sample_rate, reverberation_s, size, centre, MAX_REFLECTION_ORDER
    )
    gains = np.float32(10 ** (rng.uniform(-2, 2, (len(positions), 1)) / 20))
    return [gains * room.compute_responses(SourcePosition.from_offset(*x)) for x in offsets]


def generate_sound(sample_rate: int, rng: Generator) -> FloatArray:
    if rng.random() < 0.5:
        waveform, source_rate = generate_random_sound(rng), TRAINING_SAMPLE_RATE
    else:
        synthesize = rng.choice(list(synthesizers.SYNTHESIZERS.values()))
        waveform, source_rate = synthesize(rng), synthesizers.SAMPLE_RATE
    return soxr.resample(waveform[: round(MAX_SOUND_S * source_rate)], source_rate, sample_rate)


def add_source(audio: FloatArray, waveform: FloatArray, responses: FloatArray, db: float) -> None:
    """Add to (microphones, samples), at `db` over NOISE_RMS."""
    received = apply_responses(waveform, responses).T[:, : audio.shape[1]]
    rms = np.sqrt(np.square(received).sum() / len(received) / len(waveform))
    audio[:, : received.shape[1]] += received * (NOISE_RMS * 10 ** (db / 20) / (rms + 1e-12))


def simulate_room(rng: Generator) -> Iterator[LocalizationTrial]:
    """The first update and the event of each detected sound."""
    array, sample_rate = sample_array(rng), int(rng.choice(SAMPLE_RATES))
    array = ArraySettings(positions=array.positions, front_only=array.front_only)
    azimuths_deg = np.linspace(-180, 180, SOURCE_COUNT, endpoint=False) + rng.uniform(0, 60)
    azimuths_deg *= 0.4 if array.front_only else 1
    directions = make_unit_vectors(azimuths_deg, rng.uniform(-28, 28, SOURCE_COUNT))
    fan_offsets = rng.uniform((-0.4, -0.4, -0.7), (0.4, 0.4, -0.2), (2, 3))
    offsets = np.vstack((directions * rng.uniform(0.8, 2.8, (SOURCE_COUNT, 1)), fan_offsets))
    responses = simulate_responses(np.array(array.positions), offsets, sample_rate, rng)

    slot_samples = round(SLOT_S * sample_rate)
    audio = rng.standard_normal((len(responses[0]), slot_samples * (SOUND_COUNT + 1)), np.float32)
    audio *= NOISE_RMS * 10 ** (rng.uniform(-35, -10) / 20)
    for fan_responses in responses[SOURCE_COUNT:]:
        fan = synthesizers.synthesize_fan(4 * synthesizers.SAMPLE_RATE, rng)
        fan = soxr.resample(fan, synthesizers.SAMPLE_RATE, sample_rate)
        add_source(audio, np.resize(fan, audio.shape[1]), fan_responses, rng.uniform(-6, 0))
    slots = []
    for index in range(1, SOUND_COUNT + 1):
        source, competitor = rng.choice(SOURCE_COUNT, 2, replace=False)
        slot, snr_db = audio[:, index * slot_samples :], rng.uniform(*SNR_RANGE_DB)
        add_source(slot, generate_sound(sample_rate, rng), responses[source], snr_db)
        if is_mixture := rng.random() < MIXTURE_PROBABILITY:
            competitor_db = snr_db + rng.uniform(*COMPETITOR_RANGE_DB)
            add_source(slot, generate_sound(sample_rate, rng), responses[competitor], competitor_db)
        slots.append((directions[source], is_mixture))

    seen = set()
    for output in Pipeline(Settings(array=array), sample_rate, len(audio)).process_block(audio.T):
        if isinstance(output, Decision) and output.segment and output.kind != "source":
            index = int((output.onset_s + 0.1) / SLOT_S) - 1
            geometry = get_array_geometry(array, output.segment.microphones)
            if geometry and index in range(SOUND_COUNT) and (index, output.kind) not in seen:
                seen.add((index, output.kind))
                yield LocalizationTrial(output.segment, geometry, *slots[index])


def score_trial(
    trial: LocalizationTrial, rng: Generator
) -> Iterator[tuple[bool, FloatArray, bool]]:
    """(has_prior, features, is_correct), without and with a prior."""
    geometry, direction = trial.geometry, trial.direction
    if (free_peak := find_srp_peak(trial.segment, geometry, None)) is None:
        return
    # A tracker that hears one source takes its prior from the same audio, errors included.
    tracked = geometry.fold_direction(direction if trial.is_mixture else free_peak[0])
    prior_azimuth_deg = compute_azimuths_deg(tracked) + rng.normal(0, PRIOR_ERROR_DEG)
    if rng.random() < FALSE_PRIOR_PROBABILITY:
        prior_azimuth_deg = rng.uniform(-180, 180)
    peaks = {True: find_srp_peak(trial.segment, geometry, prior_azimuth_deg)}
    if not trial.is_mixture:
        peaks[False] = free_peak
    for has_prior, (estimate, features) in peaks.items():
        angles_deg = geometry.compute_main_angles_deg(
            np.stack((geometry.fold_direction(estimate), direction))
        )
        yield has_prior, features, abs(wrap_degrees(np.diff(angles_deg)[0])) <= TOLERANCE_DEG


def print_fit(name: str, rooms: FloatArray, features: FloatArray, is_correct: BoolArray) -> None:
    """The weights, and the reliability on rooms that were held out."""
    regression = LogisticRegression(alpha=0.1, fit_intercept=False, max_iter=1000)
    predicted = cross_val_predict(
        regression, features, is_correct, groups=rooms, cv=GroupKFold(), method="predict_proba"
    )[:, 1]
    print(f"{name} = np.array({regression.fit(features, is_correct).coef_[0].round(2).tolist()})")
    brier_score = np.square(predicted - is_correct).mean()
    print(f"  {len(rooms)} trials; Brier score {brier_score:.3f}, constant {is_correct.var():.3f}")
    bins = np.digitize(predicted, RELIABILITY_EDGES)
    for in_bin in (bins == index for index in np.unique(bins)):
        print(
            f"  {in_bin.sum():5} with confidence {predicted[in_bin].mean():.2f}:"
            f" {is_correct[in_bin].mean():.2f} correct"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows = {False: [], True: []}
    for room in range(options.rooms):
        rng = np.random.default_rng((options.seed, room))
        for trial in list(simulate_room(rng)):
            for has_prior, features, is_correct in score_trial(trial, rng):
                rows[has_prior].append((room, features, is_correct))
    for name, has_prior in (("WEIGHTS", False), ("WEIGHTS_WITH_PRIOR", True)):
        print_fit(name, *map(np.array, zip(*rows[has_prior], strict=True)))


if __name__ == "__main__":
    main()
