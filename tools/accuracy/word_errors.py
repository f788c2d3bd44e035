"""The sections on separated audio: its SIR, and whisper-tiny's word error rate.

The speech is from the GRID corpus (Cooke et al., 2006), whose file names spell the reference
transcripts: `lbayzp` is "lay blue at y zero please".
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
import soxr

from aed_daemon.array_types import FloatArray
from aed_daemon.datasets.discovery import list_audio_files
from aed_daemon.service.launch_options import LaunchOptions
from aed_daemon.simulation.rooms import SourcePosition
from aed_daemon.simulation.scene import SCENE_SETTINGS
from aed_daemon.spatial.separation import Mixture, compute_export_signal
from tools.accuracy.doc_program import collect_utterances
from tools.accuracy.overlap_trials import render_trial
from tools.accuracy.speech_scenes import SAMPLE_RATE, RoomScene, join_sentences, read_sentences

DIGIT_WORDS = "zero one two three four five six seven eight nine"
DIGITS = dict(zip("0123456789", DIGIT_WORDS.split(), strict=True))
# The words of each position. The fourth is a letter.
GRAMMAR = (
    "bin lay place set",
    "blue green red white",
    "at by in with",
    "",
    "",
    "again now please soon",
)
MARGIN_S = 0.2
TRIAL_COUNT, SCENE_COUNT = 30, 4
CALL_S, COMMAND_ONSETS_S, SCENE_S = 2.5, (6.5, 10.5), 14
CALLER_POSITION = SourcePosition(10, 5, 1.2)


def spell_sentence(code: str) -> list[str]:
    return [
        DIGITS[letter.replace("z", "0")]
        if position == 4
        else next((word for word in words.split() if word[0] == letter), letter)
        for position, (letter, words) in enumerate(zip(code, GRAMMAR, strict=True))
    ]


def count_word_errors(reference: list[str], transcript: str) -> int:
    """The Levenshtein distance in words. "Y0" counts as "y zero"."""
    words = [DIGITS.get(word, word) for word in re.findall(r"[a-z']+|\d", transcript.lower())]
    distances = list(range(len(words) + 1))
    for expected in reference:
        previous, distances = distances, [distances[0] + 1]
        for index, word in enumerate(words):
            substitution = previous[index] + (word != expected)
            distances.append(min(substitution, previous[index + 1] + 1, distances[-1] + 1))
    return distances[-1]


def measure_gain_db(mixture: Mixture, image: FloatArray) -> float:
    """Of a source's (samples, channels) `image`, from the first microphone to the export."""
    component = image[mixture.first_sample :][: mixture.audio.shape[1]].T
    before = soxr.resample(component[0], mixture.segment.stft.sample_rate, SAMPLE_RATE)
    after = compute_export_signal(mixture, component).samples
    onset = round(mixture.pre_roll_s * SAMPLE_RATE)
    return float(10 * np.log10(np.square(after[onset:]).sum() / np.square(before[onset:]).sum()))


def measure_separation(experiments):
    """The filter is estimated from the mixture, and applied to the clip and the talker apart."""
    directory, rng = experiments.builder.data_directory, np.random.default_rng(0)
    clip_paths, speech_paths = (list_audio_files(directory / name) for name in ("office", "speech"))
    improvements_db = []
    for index in rng.permutation(len(clip_paths))[:TRIAL_COUNT]:
        trial = render_trial(clip_paths[index], speech_paths, rng)
        if mixtures := trial.detect_target():
            mixture = max(mixtures, key=lambda candidate: candidate.segment.duration_s)
            target_db = measure_gain_db(mixture, trial.target)
            improvements_db.append(target_db - measure_gain_db(mixture, trial.interference))
    cells = [f"{value:.1f} dB" for value in np.percentile(improvements_db, (50, 10))]
    titles = "clips during speech", "detected", "median SIR gain", "10th percentile"
    yield [titles, (TRIAL_COUNT, len(improvements_db), *cells)]


def measure_word_errors(experiments):
    """A caller calls, and then gives two commands. All that the program transcribes is scored."""
    talkers = read_sentences(experiments.builder.data_directory / "speech")
    _, model = LaunchOptions(None).load_configuration()
    trials = []  # the condition, the reference words and the utterances
    for rng in map(np.random.default_rng, range(SCENE_COUNT)):
        scene, sentences = RoomScene(SCENE_S, rng), talkers[rng.integers(len(talkers))]
        words, spans = [], []
        scene.add_source(sentences[1][1], CALL_S, (CALLER_POSITION,))
        for onset_s, (code, waveform) in zip(COMMAND_ONSETS_S, sentences, strict=True):
            scene.add_source(waveform, onset_s, (CALLER_POSITION,))
            words += spell_sentence(code)
            start, margin = round(onset_s * SAMPLE_RATE), round(MARGIN_S * SAMPLE_RATE)
            spans.append(slice(start - margin, start + len(waveform) + margin))
        trials.append(
            (
                "one microphone, with the television off",
                words,
                [scene.audio[span, 0].copy() for span in spans],
            )
        )
        television = join_sentences(
            [other for other in talkers if other is not sentences], SCENE_S, rng
        )
        scene.add_source(television, 1.2, (SourcePosition(rng.uniform(70, 310), -10, 2),))
        trials.append(("one microphone", words, [scene.audio[span, 0] for span in spans]))
        trials.append(
            (
                "the program",
                words,
                collect_utterances(scene.audio, SAMPLE_RATE, SCENE_SETTINGS, model),
            )
        )
    # Whisper's cost is that of 30 s for any input, so each trial's utterances are joined.
    signals = [np.concatenate([np.zeros(1), *utterances]) for *_, utterances in trials]
    rates = defaultdict(list)
    for (condition, words, _), transcript in zip(
        trials, transcribe_utterances(signals), strict=True
    ):
        rates[condition].append(count_word_errors(words, transcript) / len(words))
    titles = "a caller, and a television of equal level", "word error rate of whisper-tiny"
    yield [titles, *((condition, float(np.mean(values))) for condition, values in rates.items())]


def transcribe_utterances(signals):
    """$WHISPER_PYTHON names an interpreter that has torch, transformers and soundfile."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.wav") for index in range(len(signals))]
        for path, signal in zip(paths, signals, strict=True):
            soundfile.write(path, signal, SAMPLE_RATE, "FLOAT")
        script = Path(__file__).with_name("transcribe_whisper.py")
        command = [os.environ.get("WHISPER_PYTHON", sys.executable), script, *paths]
        return subprocess.run(
            command, check=True, stdout=subprocess.PIPE, text=True
        ).stdout.splitlines()
