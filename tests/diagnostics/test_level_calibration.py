"""The calibration value that a meter's reading gives."""

import subprocess

import numpy as np
import pytest

from aed_daemon.diagnostics.level_calibration import check_calibration
from tests.support.processes import AED_COMMAND

SAMPLE_RATE = 48_000
TIME_S = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE


# The weights are those of IEC 61672-1's table.
@pytest.mark.parametrize(("frequency_hz", "weight_db"), [(100, -19.1), (1000, 0), (4000, 1.0)])
def test_a_tone_of_94_db_at_minus_26_dbfs_gives_120_db(frequency_hz, weight_db):
    tone = np.sqrt(2) * 10 ** (-26 / 20) * np.sin(2 * np.pi * frequency_hz * TIME_S)
    result = check_calibration(np.stack([tone, tone]), SAMPLE_RATE, 94 + weight_db)
    assert float(result.detail.rpartition(" ")[2]) == pytest.approx(120, abs=0.15)


@pytest.mark.parametrize("envelope", [0, 1.5, 0.1 * TIME_S], ids=["silent", "clipping", "rising"])
def test_an_unusable_sound_fails(envelope):
    tone = envelope * np.sin(2000 * np.pi * TIME_S)
    assert check_calibration(tone[None], SAMPLE_RATE, 70).severity == "fail"


def test_doctor_derives_the_value_from_the_microphones(microphone, processes, rng):
    tone = np.sqrt(2) * 10 ** (-26 / 20) * np.sin(2000 * np.pi * TIME_S)
    microphone.loop_audio(np.float32(tone[:, None] + rng.normal(0, 0.002, (len(tone), 6))))
    arguments = "--device", "vmic", "--endpoint", processes.endpoint, "--spl", "94,0 dB(A)"
    command = *AED_COMMAND, "doctor", "--config", processes.config_path, *arguments
    output = processes.start_process(*command, stdout=subprocess.PIPE).communicate()[0]
    assert float(output.split("full_scale_db_spl = ")[1].split()[0]) == pytest.approx(120, abs=1)
