import numpy as np
import pytest

from aed_daemon.frontend.echo_canceller import EchoCanceller

SAMPLE_RATE = 16_000


@pytest.mark.parametrize("seed", range(4))
def test_the_echo_path_survives_a_pause_in_a_dry_room(seed):
    """In the pause, the error is the negated estimate, as if the volume had fallen to zero."""
    rng = np.random.default_rng(seed)
    canceller = EchoCanceller(SAMPLE_RATE, 2, 1)
    canceller.activate(has_lost_references=False)
    size, pause_start, pause_stop = canceller.samples_until_update, 50, 57
    reference = 0.05 * rng.standard_normal((1, 62 * size), np.float32)
    reference[:, pause_start * size : pause_stop * size] = 0
    audio = np.roll(reference, 160) + 1e-5 * rng.standard_normal((2, 62 * size), np.float32)
    error_powers = []
    for start in range(0, 62 * size, size):
        block = np.s_[:, start : start + size]
        error_powers.append(canceller.cancel_echo(audio[block], reference[block])[0].var())
        canceller.update_filter(path_change=0)
    assert 10 * np.log10(0.05**2 / max(error_powers[pause_stop:])) > 20
