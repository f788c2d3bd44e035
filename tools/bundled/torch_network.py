"""The teacher and the student in PyTorch, as `aed_daemon.features.mobilenet_v3` computes them."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

SAMPLE_RATE, FFT_SIZE, HOP_SAMPLES, CLASS_COUNT = 16_000, 512, 160, 527


class BlockLayout(NamedTuple):
    kernel_size: int
    hidden_width: int
    output_width: int
    squeeze_width: int  # 0 for no squeeze-excitation
    stride: int
    uses_hard_swish: bool


class NetworkLayout(NamedTuple):
    band_count: int
    max_frequency_hz: float
    stem_width: int
    blocks: list[BlockLayout]
    embedding_width: int
    head_width: int


TEACHER_BLOCKS = [
    (3, 16, 16, 0, 1, False),
    (3, 64, 24, 0, 2, False),
    (3, 72, 24, 0, 1, False),
    (5, 72, 40, 24, 2, False),
    *[(5, 120, 40, 32, 1, False)] * 2,
    (3, 240, 80, 0, 2, True),
    (3, 200, 80, 0, 1, True),
    *[(3, 184, 80, 0, 1, True)] * 2,
    (3, 480, 112, 120, 1, True),
    (3, 672, 112, 168, 1, True),
    (5, 672, 160, 168, 2, True),
    *[(5, 960, 160, 240, 1, True)] * 2,
]
STUDENT_BLOCKS = [
    (3, 16, 32, 0, 2, False),
    (3, 96, 48, 0, 2, False),
    (3, 144, 48, 0, 1, False),
    (3, 192, 96, 0, 2, False),
    (3, 288, 96, 32, 1, False),
    (3, 288, 128, 0, 2, False),
]
TEACHER = NetworkLayout(128, 15_000, 16, [BlockLayout(*row) for row in TEACHER_BLOCKS], 960, 1280)
STUDENT = NetworkLayout(64, 7_800, 16, [BlockLayout(*row) for row in STUDENT_BLOCKS], 512, 256)


def compute_spectrogram(waveforms):
    """(clips, samples) to complex (clips, bins, frames)."""
    window = torch.hann_window(400, periodic=False)
    return torch.stft(waveforms, FFT_SIZE, HOP_SAMPLES, 400, window, return_complex=True)[..., :-1]


def compute_mel_power(power, layout):
    """(clips, bins, frames) to (clips, 1, bands, frames), as in `aed_daemon.features.log_mel`."""
    frequencies_hz = torch.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
    top_mel = torch.full((), layout.max_frequency_hz / 700).log1p()
    positions = (frequencies_hz / 700).log1p() / top_mel * (layout.band_count + 1)
    triangles = (1 - (positions - torch.arange(1, layout.band_count + 1)[:, None]).abs()).relu()
    pre_emphasis = 1 + 0.97**2 - 2 * 0.97 * torch.cos(torch.pi * frequencies_hz / SAMPLE_RATE)
    return (4 * pre_emphasis * triangles @ power)[:, None]


def compress_mel_power(mel_power):
    return ((mel_power + 1e-5).log() + 4.5) / 5


def pad_time_circularly(inputs, margin):
    return torch.cat((inputs[..., -margin:], inputs, inputs[..., :margin]), dim=-1)


def make_convolution(input_width, output_width, activation, kernel_size=1, stride=1, groups=1):
    """Only the band axis is padded."""
    padding = kernel_size // 2, 0
    return nn.Sequential(
        nn.Conv2d(input_width, output_width, kernel_size, stride, padding, 1, groups, bias=False),
        nn.BatchNorm2d(output_width, eps=1e-3, momentum=0.02),
        activation(),
    )


class SqueezeExcitation(nn.Module):
    def __init__(self, width, squeeze_width):
        super().__init__()
        layers = {"fc1": nn.Linear(width, squeeze_width), "fc2": nn.Linear(squeeze_width, width)}
        self.conc_se_layers = nn.ModuleList([nn.ModuleDict(layers)])

    def forward(self, inputs):
        (layers,) = self.conc_se_layers
        gates = layers.fc2(layers.fc1(inputs.mean((2, 3))).relu()).sigmoid()
        return inputs * gates[..., None, None]


class InvertedResidualBlock(nn.Module):
    def __init__(self, input_width, layout):
        super().__init__()
        size, width, output_width, squeeze_width, stride, uses_hard_swish = layout
        activation = nn.Hardswish if uses_hard_swish else nn.ReLU
        self.margin, self.is_residual = size // 2, stride == 1 and input_width == output_width
        self.block = nn.Sequential()
        if width != input_width:
            self.block.append(make_convolution(input_width, width, activation))
        self.block.append(make_convolution(width, width, activation, size, stride, groups=width))
        if squeeze_width:
            self.block.append(SqueezeExcitation(width, squeeze_width))
        self.block.append(make_convolution(width, output_width, nn.Identity))

    def forward(self, inputs):
        outputs = self.block(pad_time_circularly(inputs, self.margin))
        return outputs + inputs if self.is_residual else outputs


class MobileNetV3(nn.Module):
    """Its state dict has the keys of `mn10_as`."""

    def __init__(self, layout):
        super().__init__()
        widths = [layout.stem_width, *(block.output_width for block in layout.blocks)]
        self.features = nn.Sequential(
            make_convolution(1, layout.stem_width, nn.Hardswish, 3, 2),
            *(InvertedResidualBlock(widths[i], block) for i, block in enumerate(layout.blocks)),
            make_convolution(widths[-1], layout.embedding_width, nn.Hardswish),
        )
        self.classifier = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(layout.embedding_width, layout.head_width),
            nn.Hardswish(),
            nn.Identity(),
            nn.Linear(layout.head_width, CLASS_COUNT),
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, log_mel):
        """From (clips, 1, bands, frames) to the pooled channels and the AudioSet logits."""
        pooled = self.features(pad_time_circularly(log_mel, 1)).mean((2, 3))
        return pooled, self.classifier[2:](pooled)


def load_teacher(path):
    """`mn10_as` with its batch normalization folded into the convolutions."""
    teacher = MobileNetV3(TEACHER).eval()
    teacher.load_state_dict(torch.load(path, "cpu", weights_only=True))
    for layers in list(teacher.modules()):
        if isinstance(layers, nn.Sequential) and isinstance(layers[0], nn.Conv2d):
            layers[0], layers[1] = fuse_conv_bn_eval(layers[0], layers[1]), nn.Identity()
    return teacher.requires_grad_(False).to(memory_format=torch.channels_last)


def apply_teacher(teacher, power):
    """The pooled channels and logits for a power spectrogram."""
    log_mel = compress_mel_power(compute_mel_power(power, TEACHER))
    outputs = teacher(log_mel)
    return [output.nan_to_num().clamp(-30, 30) for output in outputs]
