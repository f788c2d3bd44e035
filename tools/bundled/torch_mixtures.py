"""Random mixtures of corpus clips, and the degradations that only the student hears."""

import csv
import zlib
from collections import Counter

import torch
from scipy.io import wavfile
from torch.fft import irfft, rfft

from tools.bundled.torch_network import CLASS_COUNT, FFT_SIZE, SAMPLE_RATE, compute_spectrogram
from tools.bundled.torch_synthesis import (
    CLIP_SAMPLES,
    SYNTHESIZERS,
    convert_decibels,
    draw_log_uniform,
    draw_mask,
    draw_uniform,
    equalize_randomly,
    make_times,
    normalize_level,
    synthesize_fans,
)

# The share of the foreground sounds that each collection provides.
COLLECTION_SHARES = {
    "home": 0.2,
    "esc10": 0.08,
    "packs": 0.11,
    "space_station": 0.025,
    "cataclysm": 0.03,
    "luanti": 0.025,
    "blanket": 0.005,
    "freepd": 0.04,
    "librispeech": 0.07,
    "fleurs": 0.015,
    "synthesized": 0.15,
    "mined": 0.15,
}
HELD_OUT_PERCENT, ANCHOR_COUNT, MINED_PER_CLASS, MAX_GENERATION = 3, 16, 4, 4
# The teacher's scores saturate on a few inputs. A stored logit decays each time it is compared.
MAX_SCORE_SUM, LOGIT_DECAY = 10, 0.2


def read_clips(corpus_directory):
    """The training and held-out lists of (waveform, collection, label)."""
    training, held_out = [], []
    with (corpus_directory / "manifest.csv").open() as file:
        for row in csv.DictReader(file):
            audio = torch.tensor(wavfile.read(corpus_directory / row["path"])[1] / 2**15).half()
            recording = row["url"] if "freesound" in row["url"] else row["source_path"]
            is_held_out = zlib.crc32(recording.encode()) % 100 < HELD_OUT_PERCENT
            (held_out if is_held_out else training).append((audio, row["collection"], row["label"]))
    return training, held_out


def synthesize_clips(batch_count, batch_size):
    return [
        (audio, "synthesized", "_fan" if synthesize is synthesize_fans else "")
        for synthesize in SYNTHESIZERS * batch_count
        for audio in (0.1 * synthesize(batch_size)).half()
    ]


def find_anchors(audio):
    """Sample indices, drawn by amplitude, for an excerpt to include."""
    quantiles = (torch.arange(ANCHOR_COUNT) + 0.5) / ANCHOR_COUNT
    cumulative = audio.float().abs().cumsum(-1)
    return torch.searchsorted(cumulative, cumulative[..., -1:] * quantiles)


class ClipBank:
    """All clips in one tensor, followed by a ring buffer of mined mixtures for each class.

    A mined mixture is the one of its batch that the teacher scored highest for a class. It is
    mixed and filtered again up to MAX_GENERATION times, which yields examples of rare classes.
    """

    def __init__(self, clips, class_weights):
        waveforms, collections, labels = zip(*clips, strict=True)
        mined_count, self.mined_round = CLASS_COUNT * MINED_PER_CLASS, 0
        self.samples = torch.cat((*waveforms, waveforms[0].new_zeros(mined_count * CLIP_SAMPLES)))
        self.mined = self.samples[-mined_count * CLIP_SAMPLES :].view(mined_count, -1)
        self.lengths = torch.tensor([*map(len, waveforms)] + [CLIP_SAMPLES] * mined_count)
        self.starts = self.lengths.cumsum(0) - self.lengths
        self.anchors = torch.stack(
            [
                *map(find_anchors, waveforms),
            ]
        )
        self.anchors = torch.cat((self.anchors, self.anchors.new_zeros(mined_count, ANCHOR_COUNT)))
        self.generations = torch.zeros_like(self.lengths)
        self.mined_logits = torch.full((mined_count,), -torch.inf)
        # Longer clips count for more, and so do the few household sounds among a pack's effects.
        sizes = [len(audio) ** 0.5 * (5 if label else 1) for audio, _, label in clips]
        totals = Counter()
        for collection, size in zip(collections, sizes, strict=True):
            totals[collection] += size
        weights = [
            COLLECTION_SHARES[collection] * size / totals[collection]
            for collection, size in zip(collections, sizes, strict=True)
        ]
        self.weights = torch.tensor(weights + [0.0] * mined_count)
        self.mined_weights = COLLECTION_SHARES["mined"] * class_weights / class_weights.sum()
        self.label_weights = {
            name: self.weights * torch.tensor([x == name for x in labels] + [0] * mined_count)
            for name in ("speech", "_fan")
        }

    def store_mined(self, waveforms, generations, logits):
        """Each class's best waveform replaces a stored one, unless that still scores higher."""
        is_excluded = (generations >= MAX_GENERATION) | (logits.sigmoid().sum(1) > MAX_SCORE_SUM)
        best_logits, best = logits.float().masked_fill(is_excluded[:, None], -torch.inf).max(0)
        rows = self.mined_round % MINED_PER_CLASS * CLASS_COUNT + torch.arange(CLASS_COUNT)
        indices, audio = rows - len(self.mined), 0.1 * waveforms[best]
        self.mined_round += 1
        self.mined_logits[rows] -= LOGIT_DECAY
        is_better = best_logits > self.mined_logits[rows]
        for stored, values in (
            (self.mined, audio.half()),
            (self.mined_logits, best_logits),
            (self.anchors, find_anchors(audio)),
            (self.generations, generations[best] + 1),
            (self.weights, self.mined_weights / MINED_PER_CLASS),
        ):
            mask = is_better if values.ndim == 1 else is_better[:, None]
            stored[indices] = torch.where(mask, values, stored[indices])

    def draw_excerpts(self, weights, clip_count, sample_count):
        """Resampled, equalized and sometimes repeated excerpts, and their generations."""
        cumulative = weights.cumsum(0)
        indices = torch.searchsorted(cumulative, 0.999999 * cumulative[-1] * torch.rand(clip_count))
        lengths = self.lengths[indices, None]
        octaves = torch.randn(clip_count, 1) * (0.15 + 0.4 * draw_mask(0.25, clip_count))
        rates = 2 ** (octaves * draw_mask(0.75, clip_count))
        anchors = self.anchors[indices, torch.randint(ANCHOR_COUNT, (clip_count,))][:, None]
        spare = lengths - rates * sample_count
        offsets = anchors - draw_uniform(0.05, 0.9, clip_count) * rates * sample_count
        contained = offsets.clamp(spare.clamp(max=0), spare.clamp(min=0))
        offsets = torch.where(draw_mask(0.85, clip_count), contained, offsets).round()
        positions = offsets + rates * torch.arange(sample_count)
        periods = lengths + (draw_log_uniform(0.01, 1, clip_count) * SAMPLE_RATE).round()
        positions = torch.where(draw_mask(0.3, clip_count), positions % periods, positions)
        is_inside = (positions >= 0) & (positions < lengths - 1)
        sample_indices = self.starts[indices, None] + (positions * is_inside).long()
        lower, upper = (
            self.samples[sample_indices].float(),
            self.samples[sample_indices + 1].float(),
        )
        audio = lower.lerp(upper, positions % 1) * is_inside
        # The tilt's positive mean offsets the high-frequency loss of linear interpolation.
        tilt_db = 0.3 + draw_uniform(-1.5, 1.5, clip_count)
        audio = equalize_randomly(audio, draw_uniform(0, 5, clip_count), tilt_db)
        return audio, self.generations[indices]

    def draw_mixtures(self, clip_count, sample_count):
        """A foreground, sometimes with another sound and a talker, and their generations."""
        mixtures, generations = self.draw_excerpts(self.weights, clip_count, sample_count)
        for weights, share in ((self.weights, 0.35), (self.label_weights["speech"], 0.2)):
            count = round(share * clip_count)
            rows = torch.rand(clip_count).argsort()[:count]
            audio, added_generations = self.draw_excerpts(weights, count, sample_count)
            mixtures[rows] += audio * convert_decibels(draw_uniform(-18, 10, count))
            generations[rows] = generations[rows].maximum(added_generations)
        return normalize_level(mixtures), generations

    def draw_fan_noise(self, clip_count, sample_count):
        return self.draw_excerpts(self.label_weights["_fan"], clip_count, sample_count)[0]


def reverberate_randomly(waveforms):
    """Simulated rooms with an RT60 of 0.15 to 0.9 s."""
    clip_count, sample_count = waveforms.shape
    times = make_times(12_800)
    decay = (-6.9 * times / draw_log_uniform(0.15, 0.9, clip_count)).exp()
    is_reflection = torch.rand_like(decay) < (times / 0.04) ** 2
    tail = torch.randn_like(decay) * decay * is_reflection
    responses = tail / tail.norm(dim=1, keepdim=True)
    responses *= convert_decibels(draw_uniform(-14, 8, clip_count))
    responses[:, 0] = 1
    size = sample_count + 20_480
    return normalize_level(irfft(rfft(waveforms, size) * rfft(responses, size))[:, :sample_count])


def degrade_spectrogram(spectrogram, noise):
    """Power after additive noise, spectral subtraction and a codec's loss of weak bins."""
    clip_count = len(spectrogram)
    noise = noise * convert_decibels(-draw_uniform(0, 28, clip_count, 1))
    noise = noise * draw_mask(0.45, clip_count, 1)
    power = (spectrogram + noise).abs().square() + 1e-12
    estimate = noise.abs().square().mean(2, True) * draw_uniform(0.8, 2.5, clip_count, 1)
    estimate = estimate * draw_mask(0.55, clip_count, 1)
    gains = (1 - estimate / power).maximum(draw_log_uniform(0.04, 0.3, clip_count, 1))
    power = power * gains ** draw_uniform(1, 2, clip_count, 1)
    threshold = power.mean(1, True) * draw_log_uniform(1e-5, 3e-3, clip_count, 1)
    return power * ((power > threshold) | draw_mask(0.88, clip_count, 1))


def simulate_recordings(bank, mixtures):
    """Power spectrograms of `mixtures` as the teacher and as the student hear them."""
    clip_count = len(mixtures)
    noise = bank.draw_fan_noise(*mixtures.shape)
    room_tone = noise.roll(1, 0) * convert_decibels(draw_uniform(-70, -15, clip_count))
    reverberant = torch.where(draw_mask(0.65, clip_count), reverberate_randomly(mixtures), mixtures)
    cleaner = torch.where(draw_mask(0.5, clip_count), reverberant, mixtures)
    frequencies_hz = torch.linspace(0, SAMPLE_RATE / 2, FFT_SIZE // 2 + 1)[:, None]
    cutoff_hz = draw_uniform(3500, 8000, clip_count, 1) + 8000 * draw_mask(0.8, clip_count, 1)
    low_pass = ((cutoff_hz - frequencies_hz) / 80).sigmoid()
    teacher_input, student_input = (
        compute_spectrogram(0.1 * (audio + room_tone)) for audio in (cleaner, reverberant)
    )
    student_power = degrade_spectrogram(student_input, compute_spectrogram(0.1 * noise))
    return teacher_input.abs().square(), student_power * low_pass
