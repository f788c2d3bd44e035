"""The settings schema, in which every key has a default. See config/default.toml."""

import math
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from aed_daemon.errors import ConfigurationError
from aed_daemon.protocol.messages import DEFAULT_ENDPOINT, ClassifiedMessage, Track

MAX_MICROPHONES = 16
DEFAULT_CHANNEL_COUNT, MAX_INPUT_CHANNELS = 6, 64
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 8_000, 384_000

SingleLineText = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f]+\Z", max_length=4096)]
Probability = Annotated[float, Meta(ge=0, le=1)]
Degrees = Annotated[float, Meta(ge=-360, le=360)]
Metres = Annotated[float, Meta(ge=-5, le=5)]
ChannelIndex = Annotated[int, Meta(ge=0, lt=MAX_INPUT_CHANNELS)]
Position = tuple[Metres, Metres, Metres]
Decibels = Annotated[float, Meta(ge=-200, le=200)]
PositiveAmount = Annotated[float, Meta(gt=0, le=1e6)]


class SettingsSection(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class AudioSettings(SettingsSection, frozen=True):
    device: SingleLineText | None = None
    rate: Annotated[int, Meta(ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)] = 48_000
    channels: Annotated[int, Meta(ge=1, le=MAX_INPUT_CHANNELS)] | None = None
    batch_s: Annotated[float, Meta(ge=0, le=0.25)] = 0.17
    reference_device: SingleLineText | None = None  # its channels follow those of `device`
    input: SingleLineText | None = None  # a network stream, in place of `device`
    input_format: Literal["s16le", "s16be", "s24le", "s32le", "f32le"] = "s16le"  # of raw PCM

    @property
    def max_channel_count(self) -> int:
        """Without `channels`, a device that has fewer is captured with all that it has."""
        return self.channels or DEFAULT_CHANNEL_COUNT


class ArraySettings(SettingsSection, frozen=True):
    channels: tuple[ChannelIndex, ...] | None = None
    positions: tuple[Position, ...] | None = None  # in the array's frame: use `robot_positions`
    yaw_deg: Degrees = 0.0
    front_only: bool = False
    reference_channels: tuple[ChannelIndex, ...] = ()
    noise_signature_us: tuple[Annotated[float, Meta(ge=-1e5, le=1e5)], ...] = ()
    full_scale_db_spl: Decibels | None = None

    def __post_init__(self) -> None:
        if self.channels is not None and not 0 < len(set(self.channels)) == len(self.channels):
            raise ValueError("`channels` must list each microphone once")
        if self.positions == ():
            raise ValueError("`array.positions` is empty; leave it out to do without directions")
        if self.channels and self.positions and len(self.channels) != len(self.positions):
            raise ValueError(
                f"{len(self.channels)} `channels` but {len(self.positions)} `positions`;"
                " give one position for each channel"
            )
        if len(self.noise_signature_us) not in (0, len(self.positions or ())):
            raise ValueError(
                f"`noise_signature_us` has {len(self.noise_signature_us)} delays for"
                f" {len(self.positions or ())} `positions`; measure it with `aed doctor --clap`"
            )
        if len(set(self.reference_channels)) < len(self.reference_channels):
            raise ValueError("`reference_channels` must list each channel once")
        microphones = self.channels or range(len(self.positions or ()) or MAX_INPUT_CHANNELS)
        if overlap := set(microphones) & set(self.reference_channels):
            raise ValueError(
                f"channel {min(overlap)} is both a microphone and in `reference_channels`;"
                " list the microphones, without it, in `channels`"
            )

    @property
    def robot_positions(self) -> tuple[Position, ...] | None:
        """`positions` in the robot's frame: rotated counter-clockwise about z by `yaw_deg`."""
        cos, sin = math.cos(math.radians(self.yaw_deg)), math.sin(math.radians(self.yaw_deg))
        return self.positions and tuple(
            (cos * x - sin * y, sin * x + cos * y, z) for x, y, z in self.positions
        )

    def select_microphones(self, input_channel_count: int) -> tuple[int, ...]:
        """The indices of the input channels that are microphones."""
        microphones = self.channels or tuple(
            range(len(self.positions or ()) or input_channel_count)
        )
        if max(microphones) >= input_channel_count:
            raise ConfigurationError(
                f"the settings ask for {max(microphones) + 1} channels but the audio has"
                f" {input_channel_count};"
                " list only channels that it has in [array] channels and positions,"
                " or choose the --config of the array that it comes from"
            )
        if len(microphones) > MAX_MICROPHONES:
            raise ConfigurationError(
                f"{len(microphones)} microphones are more than the limit of {MAX_MICROPHONES};"
                " select some with [array] channels"
            )
        return microphones

    def select_references(self, input_channel_count: int) -> tuple[int, ...]:
        """The reference channels that the audio has. A recording may hold only the microphones."""
        return tuple(index for index in self.reference_channels if index < input_channel_count)


class DetectorSettings(SettingsSection, frozen=True):
    segmenter: Literal["pyramid", "sliding"] = "pyramid"
    sensitivity: Probability = 0.5
    false_alarm_probability: Annotated[float, Meta(ge=1e-30, le=0.1)] = 1e-8
    levels: Annotated[int, Meta(ge=1, le=10)] = 10
    sync_steps: Annotated[int, Meta(ge=1, le=32)] = 10


BUNDLED_MODEL_NAMES = ("bundled", "bundled-pretrained")


class ClassifierSettings(SettingsSection, frozen=True):
    model: SingleLineText | None = None
    unknown: bool = True
    thresholds: dict[str, Probability] = field(default_factory=dict)
    efficientat: SingleLineText | None = None
    yamnet: SingleLineText | None = None
    tags: Annotated[int, Meta(ge=0, le=20)] = 0
    promote: dict[str, Annotated[tuple[str, ...], Meta(min_length=1)]] = field(default_factory=dict)


class IgnoreSettings(SettingsSection, frozen=True):
    classes: tuple[str, ...] = ()
    sectors_deg: tuple[tuple[Degrees, Degrees], ...] = ()
    min_level_db: Decibels | None = None
    min_snr_db: Decibels | None = None
    world_sectors_deg: tuple[tuple[Degrees, Degrees], ...] = ()

    def matches_message(self, message: ClassifiedMessage | Track, snr_db: float | None) -> bool:
        is_below_minimum = any(
            value is not None and minimum is not None and value < minimum
            for value, minimum in (
                (message.level_db, self.min_level_db),
                (snr_db, self.min_snr_db),
            )
        )
        return (
            is_below_minimum
            or message.label in self.classes
            or self.matches_direction(message.azimuth_deg, message.world_azimuth_deg)
        )

    def matches_direction(self, azimuth_deg: float | None, world_azimuth_deg: float | None) -> bool:
        """A sector runs counter-clockwise from its first angle to its second."""
        return any(
            last - first >= 360 or (angle_deg - first) % 360 <= (last - first) % 360
            for angle_deg, sectors_deg in (
                (azimuth_deg, self.sectors_deg),
                (world_azimuth_deg, self.world_sectors_deg),
            )
            if angle_deg is not None
            for first, last in sectors_deg
        )


class ServiceSettings(SettingsSection, frozen=True):
    source: SingleLineText | None = None
    endpoint: SingleLineText = DEFAULT_ENDPOINT
    history_endpoint: SingleLineText | None = None
    control_socket: SingleLineText | None = None
    state_dir: SingleLineText | None = None
    secret_key: SingleLineText | None = None
    client_keys: SingleLineText | None = None


class EventAudioSettings(SettingsSection, frozen=True):
    enabled: bool = False
    endpoint: SingleLineText | None = None
    max_pause_s: Annotated[float, Meta(ge=0, le=1.25)] = 0.8  # a longer pause ends the track


class ClipSettings(SettingsSection, frozen=True):
    labels: tuple[str, ...] = ()
    max_mb: PositiveAmount = 500
    max_days: PositiveAmount = 14


class JournalSettings(SettingsSection, frozen=True):
    max_mb: PositiveAmount = 100
    max_days: PositiveAmount = 90


class WebSettings(SettingsSection, frozen=True):
    host: SingleLineText = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65_535)] = 8765


class TeachSettings(SettingsSection, frozen=True):
    examples_dir: SingleLineText | None = None
    quota_mb: PositiveAmount = 500


class LimitSettings(SettingsSection, frozen=True):
    """How late live work may be. The first four shed work, in the order of their defaults."""

    streaming_lag_s: PositiveAmount = 0.25
    update_age_s: PositiveAmount = 0.5
    separation_wait_s: PositiveAmount = 1.5
    label_wait_s: PositiveAmount = 3.0
    capture_lag_s: PositiveAmount = 1.0
    capture_stall_s: PositiveAmount = 1.25
    reference_wait_s: PositiveAmount = 0.25
    journal_write_s: PositiveAmount = 0.5
    classifier_hang_s: PositiveAmount = 10.0
    shutdown_analysis_s: PositiveAmount = 0.5  # its share of the 2 s in which the daemon exits


class Settings(SettingsSection, frozen=True):
    audio: AudioSettings = AudioSettings()
    array: ArraySettings = ArraySettings()
    detector: DetectorSettings = DetectorSettings()
    classifier: ClassifierSettings = field(default_factory=ClassifierSettings)
    ignore: IgnoreSettings = IgnoreSettings()
    service: ServiceSettings = ServiceSettings()
    event_audio: EventAudioSettings = EventAudioSettings()
    clips: ClipSettings = ClipSettings()
    journal: JournalSettings = JournalSettings()
    web: WebSettings = WebSettings()
    teach: TeachSettings = TeachSettings()
    limits: LimitSettings = LimitSettings()

    def __post_init__(self) -> None:
        channel_count = self.audio.max_channel_count
        if self.audio.reference_device and self.input_channel_count == channel_count:
            raise ValueError(
                f"the channels of `reference_device` are numbered from {channel_count};"
                f" list them in [array], such as `reference_channels = [{channel_count}]`"
            )

    @property
    def input_channel_count(self) -> int:
        """Of live capture: the device's channels, and then those of the reference device."""
        references = self.array.reference_channels if self.audio.reference_device else ()
        return max([self.audio.max_channel_count, *(index + 1 for index in references)])
