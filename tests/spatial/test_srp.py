import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from aed_daemon.config.loader import list_presets, load_settings
from aed_daemon.config.schema import ArraySettings, Settings
from aed_daemon.pipeline import Pipeline
from aed_daemon.simulation.scene import render_fan_noise
from aed_daemon.spatial.array_geometry import make_unit_vectors, wrap_degrees
from aed_daemon.spatial.srp import estimate_direction
from tests.support.signals import (
    GEOMETRY_SETTINGS,
    SAMPLE_RATE,
    add_source,
    detect_events,
    generate_noise_burst,
    render_room_noise,
)

pytestmark = pytest.mark.kernels

RING_POSITIONS = load_settings("respeaker-usb").array.positions
LINE_POSITIONS = ((0, -0.1, 0), (0, -0.02, 0), (0, 0.1, 0))
UPRIGHT_POSITIONS = ((0, 0.1, 0), (0, -0.1, 0), (0, 0, 0.1), (0, 0.03, -0.1))


def localize_burst(rng, angles_deg, positions, sample_rate=SAMPLE_RATE, **options):
    """The event of a noise burst whose (azimuth, elevation) is given in the array's frame."""
    positions = tuple(map(tuple, np.asarray(positions).tolist()))
    audio = render_room_noise(3, rng, positions=positions, sample_rate=sample_rate)
    burst = generate_noise_burst(0.3, rng, sample_rate=sample_rate)
    add_source(audio, 2, burst, *angles_deg, positions, sample_rate)
    settings = Settings(array=ArraySettings(positions=positions, **options))
    [event] = detect_events(audio, settings, sample_rate)
    return event


def compute_error_deg(result, expected_azimuth_deg):
    return abs(wrap_degrees(result.azimuth_deg - expected_azimuth_deg))


@pytest.mark.parametrize("seed", range(8))
def test_a_three_dimensional_array_gives_azimuth_and_elevation(seed):
    rng = np.random.default_rng(seed)
    positions = rng.uniform(-0.1, 0.1, (rng.integers(5, 10), 3))
    azimuth_deg, elevation_deg = rng.uniform(-180, 120), rng.uniform(-50, 50)
    event = localize_burst(rng, (azimuth_deg, elevation_deg), positions)
    assert compute_error_deg(event, azimuth_deg) < 2
    assert event.elevation_deg == pytest.approx(elevation_deg, abs=2)
    assert event.direction_confidence > 0.8


@pytest.mark.parametrize(
    "name", [name for name in list_presets() if load_settings(name).array.positions]
)
@pytest.mark.parametrize("azimuth_deg", [55, 0, -35])
def test_each_preset_localizes(rng, name, azimuth_deg):
    settings = load_settings(name)
    array, sample_rate = settings.array, settings.audio.rate
    event = localize_burst(
        rng, (azimuth_deg, 10), array.positions, sample_rate, front_only=array.front_only
    )
    assert compute_error_deg(event, azimuth_deg) < 5
    assert (event.elevation_deg is None) == (name not in ("armar-iii", "minidsp-uma16"))


@pytest.mark.parametrize("elevation_deg", [-25, 25])
def test_a_tilted_planar_array_gives_an_azimuth(rng, elevation_deg):
    positions = Rotation.from_euler("x", 3, degrees=True).apply(RING_POSITIONS)
    event = localize_burst(rng, (20, elevation_deg), positions, 16_000)
    assert compute_error_deg(event, 20) < 4
    assert event.elevation_deg is None


def test_yaw_turns_the_azimuth_into_the_robot_frame(rng):
    assert compute_error_deg(localize_burst(rng, (70, 0), RING_POSITIONS, yaw_deg=135), -155) < 3


def test_an_upright_array_needs_front_only_for_an_azimuth(rng):
    event = localize_burst(rng, (20, 30), UPRIGHT_POSITIONS)
    assert event.azimuth_deg is None
    assert event.elevation_deg == pytest.approx(30, abs=3)
    assert (
        compute_error_deg(localize_burst(rng, (20, 30), UPRIGHT_POSITIONS, front_only=True), 20) < 3
    )


def test_a_linear_array_gives_the_cone_angle(rng):
    event = localize_burst(rng, (40, 20), LINE_POSITIONS)
    assert (event.azimuth_deg, event.elevation_deg) == (None, None)
    expected_cone_deg = np.degrees(np.arccos(make_unit_vectors(40, 20)[1]))
    assert event.cone_deg == pytest.approx(expected_cone_deg, abs=2)


def test_front_only_refers_to_the_front_of_a_yawed_array(rng):
    event = localize_burst(rng, (-40, 0), LINE_POSITIONS, front_only=True, yaw_deg=180)
    assert compute_error_deg(event, 140) < 3


def test_no_positions_give_no_direction(rng):
    audio = add_source(render_room_noise(3, rng), 2, generate_noise_burst(0.3, rng))
    [event] = detect_events(audio, Settings())
    assert (event.azimuth_deg, event.elevation_deg, event.direction_confidence) == (None,) * 3


def test_the_direct_path_outweighs_a_stronger_reflection_and_the_fan(rng):
    waveform, audio = generate_noise_burst(0.5, rng, -42), render_fan_noise(4 * SAMPLE_RATE, rng)
    add_source(add_source(audio, 2, waveform, 50), 2.02, 1.3 * waveform, -100)
    assert compute_error_deg(detect_events(audio)[0], 50) < 3


def test_a_prior_selects_the_weaker_of_two_sources(rng):
    audio = render_room_noise(4, rng)
    add_source(audio, 2, generate_noise_burst(0.5, rng, -30), -60)
    add_source(audio, 2, generate_noise_burst(0.5, rng, -36), 70)
    outputs = Pipeline(GEOMETRY_SETTINGS, SAMPLE_RATE, 6).process_block(audio)
    segment = [
        output.segment for output in outputs if getattr(output, "kind", "") in ("update", "event")
    ][-1]
    array = GEOMETRY_SETTINGS.array
    assert compute_error_deg(estimate_direction(segment, array), -60) < 3
    assert compute_error_deg(estimate_direction(segment, array, 62), 70) < 4
    empty_sector = estimate_direction(segment, array, 0)
    assert compute_error_deg(empty_sector, 0) < 21
    assert empty_sector.confidence < 0.5


def test_a_strong_source_next_to_the_fan_survives_a_housing(rng):
    """A housing lengthens the delays, so the null on the fan is not where the steering has it."""
    actual = 1.4 * np.array(RING_POSITIONS)
    audio = render_room_noise(3, rng, positions=actual, sample_rate=16_000)
    add_source(audio, 2, generate_noise_burst(0.3, rng, -25, 16_000), 135, 0, actual, 16_000)
    [event] = detect_events(audio, Settings(array=ArraySettings(positions=RING_POSITIONS)), 16_000)
    assert compute_error_deg(event, 135) < 4


@pytest.mark.parametrize("positions", [GEOMETRY_SETTINGS.array.positions, RING_POSITIONS])
def test_a_correctly_localized_knock_has_high_confidence(rng, positions):
    knock = 0.2 * rng.standard_normal(4800) * np.exp(-np.arange(4800) / 600)
    knock = lfilter([0.1], [1, -0.95], knock)
    audio = add_source(render_room_noise(3, rng, positions=positions), 2, knock, 60, 0, positions)
    [event] = detect_events(audio, Settings(array=ArraySettings(positions=positions)))
    assert compute_error_deg(event, 60) < 10
    assert event.direction_confidence > 0.8


def test_spatially_white_noise_has_no_direction(rng):
    audio = render_room_noise(3, rng, None)
    audio[2 * SAMPLE_RATE :][:9000] += 0.03 * rng.standard_normal((9000, 6))
    event = detect_events(audio)[0]
    assert (event.azimuth_deg, event.elevation_deg, event.direction_confidence) == (None,) * 3
