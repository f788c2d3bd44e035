"""Train the packaged network from random initialization, with EfficientAT `mn10_as` as teacher.

python -m tools.bundled.torch_distillation CORPUS_DIRECTORY CHECKPOINT first.npz
python -m tools.bundled.torch_distillation CORPUS_DIRECTORY CHECKPOINT second.npz --refine first.npz

It needs PyTorch and 4 GB of memory. `tools.bundled.public_corpus` writes the corpus.
`class_labels_indices.csv` lies beside the checkpoint. The targets are the teacher's outputs only.
"""

import argparse
import csv
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from tools.bundled.torch_mixtures import ClipBank, read_clips, simulate_recordings, synthesize_clips
from tools.bundled.torch_network import (
    CLASS_COUNT,
    HOP_SAMPLES,
    STUDENT,
    TEACHER,
    MobileNetV3,
    apply_teacher,
    compress_mel_power,
    compute_mel_power,
    load_teacher,
)
from tools.bundled.torch_synthesis import (
    CLIP_SAMPLES,
    draw_curves,
    draw_log_uniform,
    draw_mask,
    draw_uniform,
)

HOUSEHOLD_CLASSES = (
    "Speech;Child speech, kid speaking;Screaming;Laughter;Crying, sobbing;Baby cry, infant cry;"
    "Cough;Sneeze;Snoring;Clapping;Walk, footsteps;Dog;Bark;Whimper (dog);Cat;Meow;Music;"
    "Television;Water;Water tap, faucet;Sink (filling or washing);Bathtub (filling or washing);"
    "Toilet flush;Dishes, pots, and pans;Cutlery, silverware;Chopping (food);Frying (food);Sizzle;"
    "Microwave oven;Blender;Hair dryer;Electric toothbrush;Electric shaver, electric razor;"
    "Vacuum cleaner;Mechanical fan;Door;Doorbell;Knock;Slam;Keys jangling;Computer keyboard;Alarm;"
    "Telephone bell ringing;Ringtone;Alarm clock;Siren;Smoke detector, smoke alarm;Beep, bleep;"
    "Shatter;Thump, thud"
)
HOUSEHOLD_WEIGHT, TEMPERATURE, LOGIT_LOSS_WEIGHT = 12, 2, 40
WEIGHT_DECAY, WARM_UP_SHARE, REPLAY_BATCHES = 0.03, 0.05, 1000
# The classifiers pad a short event with silence to this length.
EVENT_FRAMES = 192
# What the zero padding that the teacher was trained with adds to its pooled channels.
PADDING_OFFSET_PATH = (
    Path(__file__).parents[2] / "aed_daemon/features/data/padding-offset-efficientat-1.npy"
)


class Stage(NamedTuple):
    seed: int
    learning_rate: float
    initial_batch_count: int
    # For each number of frames that the teacher hears, the lengths of the student's crops.
    crop_frames: dict[int, tuple[int, ...]]


FIRST_STAGE = Stage(0, 5e-3, 1, {128: (32, 64, 96, 128), 384: (192,)})
REFINEMENT = Stage(1, 3.5e-3, 12, {EVENT_FRAMES: (32, 96, EVENT_FRAMES), 384: (256,)})


def read_class_names(checkpoint):
    with checkpoint.with_name("class_labels_indices.csv").open() as file:
        return [row["display_name"] for row in csv.DictReader(file)]


def generate_batch(bank, teacher, batch_size, frame_count):
    """The student's log-mel input, the energy of each clean frame, and the teacher's outputs."""
    mixtures, generations = bank.draw_mixtures(batch_size, frame_count * HOP_SAMPLES)
    teacher_power, student_power = simulate_recordings(bank, mixtures)
    if frame_count == EVENT_FRAMES:  # Half become short events, surrounded by silence.
        offsets = torch.arange(frame_count) - teacher_power.sum(1).argmax(1, keepdim=True)
        is_kept = offsets > -draw_log_uniform(4, 80, batch_size)
        is_kept &= offsets < draw_log_uniform(12, 150, batch_size)
        is_kept = (is_kept | draw_mask(0.5, batch_size))[:, None]
        teacher_power, student_power = teacher_power * is_kept, student_power * is_kept
    embeddings, logits = apply_teacher(teacher, teacher_power)
    if mixtures.shape[1] == CLIP_SAMPLES:
        bank.store_mined(mixtures, generations, logits)
    log_power = compute_mel_power(student_power, STUDENT).clamp(min=1e-12).log().half()
    return log_power, teacher_power.sum(1), embeddings, logits


class ReplayBuffer:
    def __init__(self, batch):
        self.columns = [column.new_zeros(REPLAY_BATCHES, *column.shape) for column in batch]
        self.batch_count = 0
        self.append_batch(batch)

    def append_batch(self, batch):
        for column, values in zip(self.columns, batch, strict=True):
            column[self.batch_count % REPLAY_BATCHES] = values
        self.batch_count += 1

    def draw_batch(self, batch_size):
        row_count = min(self.batch_count, REPLAY_BATCHES) * self.columns[0].shape[1]
        rows = torch.randint(row_count, (batch_size,))
        return [column.flatten(0, 1)[rows] for column in self.columns]


def crop_inputs(log_power, energies, frame_count):
    """Crops around a loud frame, at a random gain. Some end in silence, as short events do."""
    batch_size, frames = len(log_power), torch.arange(frame_count)
    anchors = (energies / torch.empty_like(energies).exponential_()).argmax(1, keepdim=True)
    starts = anchors - (draw_uniform(0, 0.5, batch_size) * frame_count).long()
    starts = starts.clamp(0, energies.shape[1] - frame_count)
    indices = (starts + frames)[:, None, None].expand(-1, 1, STUDENT.band_count, -1)
    gains = draw_log_uniform(0.03, 16, batch_size)
    ends = (anchors - starts + draw_uniform(3, 32, batch_size)).clamp(min=15)
    is_silent = (frames > ends) & (frames >= frame_count - 31) & draw_mask(0.35, batch_size)
    gains = gains * torch.where(is_silent, draw_log_uniform(1e-16, 1e-3, batch_size), 1)
    ripple = (0.5 * draw_curves(batch_size, 6, STUDENT.band_count))[:, None, :, None]
    return compress_mel_power((log_power.gather(3, indices) + ripple).exp() * gains[:, None, None])


class Objective(nn.Module):
    """The student, and a projection of its embedding onto the teacher's standardized one."""

    def __init__(self, class_weights, embeddings, logits):
        super().__init__()
        self.student = MobileNetV3(STUDENT)
        self.student.classifier[5].bias.data = logits.float().mean(0)
        self.projection = nn.Linear(STUDENT.embedding_width, TEACHER.embedding_width)
        self.class_weights = class_weights / class_weights.mean()
        deviation, self.mean = torch.std_mean(embeddings.float(), 0)
        self.scale = (deviation.square() + 0.1 * deviation.square().mean()).sqrt()

    def forward(self, log_mel, teacher_embeddings, teacher_logits):
        """The embedding's mean squared error, and the logits' Kullback-Leibler divergence."""
        embeddings, logits = self.student(log_mel)
        targets = (teacher_logits.float() / TEMPERATURE).sigmoid()
        cross_entropy, entropy = (
            binary_cross_entropy_with_logits(
                each.float() / TEMPERATURE, targets, self.class_weights
            )
            for each in (logits, teacher_logits)
        )
        standardized = ((teacher_embeddings - self.mean) / self.scale).clamp(-8, 8)
        error = mse_loss(self.projection(embeddings), standardized)
        return torch.stack((error, LOGIT_LOSS_WEIGHT * (cross_entropy - entropy)))


def train_on_batch(objective, optimizer, batch, frame_count):
    log_power, energies, *targets = batch
    optimizer.zero_grad()
    objective(crop_inputs(log_power, energies, frame_count), *targets).sum().backward()
    nn.utils.clip_grad_norm_(objective.parameters(), 1.0)
    optimizer.step()


@torch.no_grad()
def measure_losses(objective, batches):
    objective.eval()
    losses = [
        objective(compress_mel_power(log_power.float().exp()), *targets)
        for log_power, _, *targets in batches
    ]
    objective.train()
    return [round(loss, 3) for loss in torch.stack(losses).mean(0).tolist()]


def write_student(student, path):
    arrays = {
        name: tensor.cpu().numpy().astype(np.float16 if tensor.ndim > 1 else np.float32)
        for name, tensor in student.state_dict().items()
        if tensor.ndim
    }
    np.savez_compressed(
        path,
        band_count=STUDENT.band_count,
        max_frequency_hz=STUDENT.max_frequency_hz,
        block_strides=[block.stride for block in STUDENT.blocks],
        block_uses_hard_swish=[block.uses_hard_swish for block in STUDENT.blocks],
        **arrays,
    )


def resume_training(objective, path):
    """The projection is not stored. It restarts from zero, which leaves the student intact."""
    with np.load(path) as arrays:
        state = objective.student.state_dict()
        stored = {name: torch.tensor(arrays[name]) for name in state if state[name].ndim}
    objective.student.load_state_dict(state | stored)
    nn.init.zeros_(objective.projection.weight)


def train_student(corpus_directory, checkpoint, output, refine, duration_s, batch_size):
    stage = REFINEMENT if refine else FIRST_STAGE
    torch.manual_seed(stage.seed)
    torch.set_flush_denormal(True)
    teacher = load_teacher(checkpoint)
    if refine:
        hidden = teacher.classifier[2]
        hidden.bias += hidden.weight @ torch.tensor(np.load(PADDING_OFFSET_PATH)).float()
    is_household = [name in HOUSEHOLD_CLASSES.split(";") for name in read_class_names(checkpoint)]
    class_weights = torch.ones(CLASS_COUNT).masked_fill(
        torch.tensor(is_household), HOUSEHOLD_WEIGHT
    )
    clips, held_out_clips = read_clips(corpus_directory)
    bank = ClipBank(clips + synthesize_clips(8, 16), class_weights)
    held_out_bank = ClipBank(held_out_clips + synthesize_clips(1, 4), class_weights)
    held_out = [
        generate_batch(held_out_bank, teacher, batch_size, size) for size in stage.crop_frames
    ]
    del held_out_bank
    counts = {size: batch_size * 128 // size for size in stage.crop_frames}
    buffers = {
        size: ReplayBuffer(generate_batch(bank, teacher, counts[size], size)) for size in counts
    }
    for size in [*counts] * (stage.initial_batch_count - 1):
        buffers[size].append_batch(generate_batch(bank, teacher, counts[size], size))
    sample = buffers[min(counts)].draw_batch(batch_size * stage.initial_batch_count)
    objective = Objective(class_weights, *sample[2:])
    if refine:
        resume_training(objective, refine)
    learning_rate = torch.zeros(())
    groups = [
        {"params": [x for x in objective.parameters() if (x.ndim > 1) == is_kernel]}
        | {"weight_decay": WEIGHT_DECAY * is_kernel}
        for is_kernel in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, learning_rate, (0.9, 0.98), fused=True)
    start_s, round_count = time.monotonic(), 0
    while (progress := (time.monotonic() - start_s) / duration_s) < 1:
        learning_rate.fill_(stage.learning_rate * min(progress / WARM_UP_SHARE, 1 - progress))
        for size, buffer in buffers.items():
            buffer.append_batch(generate_batch(bank, teacher, counts[size], size))
        # The teacher costs more than the student, so a fuller buffer is replayed more often.
        for _ in range(1 + int(4 * progress)):
            for size, buffer in buffers.items():
                for frame_count in stage.crop_frames[size]:
                    train_on_batch(objective, optimizer, buffer.draw_batch(batch_size), frame_count)
        if round_count % 40 == 0:
            write_student(objective.student, output)
            training = [buffer.draw_batch(batch_size) for buffer in buffers.values()]
            losses = [measure_losses(objective, each) for each in (training, held_out)]
            print(f"{progress:.0%}, round {round_count}: training and held-out losses {losses}")
        round_count += 1
    print(f"{round_count} rounds: held-out losses {measure_losses(objective, held_out)}")
    write_student(objective.student, output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("corpus_directory", "checkpoint", "output"):
        parser.add_argument(argument, type=Path)
    parser.add_argument("--refine", type=Path, help="weights to continue from")
    parser.add_argument("--duration-s", type=float, default=1850)
    parser.add_argument("--batch-size", type=int, default=32)
    train_student(**vars(parser.parse_args()))
