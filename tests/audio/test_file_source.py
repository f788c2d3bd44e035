import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from aed_daemon.audio.file_source import AudioFile, read_audio
from aed_daemon.errors import InputFileError

SNDFILE_FORMATS = [
    ("WAV", "PCM_U8", 2**-6),
    ("WAV", "PCM_16", 2**-14),
    ("WAVEX", "PCM_24", 1e-6),
    ("WAVEX", "FLOAT", 0),
    ("RF64", "PCM_16", 2**-14),
    ("RF64", "PCM_32", 1e-7),
    ("W64", "PCM_16", 2**-14),
    ("AIFF", "PCM_16", 2**-14),
    ("AU", "PCM_16", 2**-14),
    ("CAF", "PCM_16", 2**-14),
    ("FLAC", "PCM_16", 2**-14),
    ("OGG", "VORBIS", 0.2),
]
SWEEP = (0.3 * np.sin(np.cumsum(np.linspace(0.01, 0.3, 200_000))[:, None] * [1, 2, 3])).astype("f4")
SAMPLE_RATE = 16_000


def encode_with_ffmpeg(path, audio, *options):
    """With `-f FORMAT` among the options, the encoder writes to a pipe and cannot seek."""
    source = ["-f", "f32le", "-ar", str(SAMPLE_RATE), "-ac", str(audio.shape[1]), "-i", "-"]
    command = ["ffmpeg", "-v", "error", *source, *options, "-" if "-f" in options else path]
    output = subprocess.check_output(command, input=audio.astype("<f4").tobytes())
    if output:
        path.write_bytes(output)
    return path


def read_through_pipe(path):
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as writer:
        return read_audio(Path(f"/dev/fd/{writer.stdout.fileno()}"))


def synthesize_channel_tones(channel_count):
    """One second of 40 + 10 * channel Hz, which passes the low-pass filter of an LFE channel."""
    frequencies_hz = 40 + 10 * np.arange(channel_count)
    return 0.2 * np.sin(2 * np.pi * np.arange(SAMPLE_RATE)[:, None] / SAMPLE_RATE * frequencies_hz)


def assert_channel_order(path, channel_count):
    audio, sample_rate = read_audio(path)
    assert sample_rate == SAMPLE_RATE
    peaks_hz = np.abs(np.fft.rfft(audio, SAMPLE_RATE, axis=0)).argmax(axis=0)
    assert peaks_hz.tolist() == list(range(40, 40 + 10 * channel_count, 10))


@pytest.mark.parametrize(
    ("container", "subtype", "tolerance", "condition"),
    [
        (*row, condition)
        for row in SNDFILE_FORMATS
        for condition in ("complete", "truncated", "unclosed")
        if condition != "unclosed" or row[0] in ("WAV", "WAVEX", "RF64", "OGG")
    ],
)
def test_incomplete_file_is_read_to_its_end_with_a_warning(
    tmp_path, caplog, container, subtype, tolerance, condition
):
    path = tmp_path / "sound"
    with soundfile.SoundFile(path, "w", 44_100, 3, subtype, format=container) as file:
        for block in np.split(SWEEP, 50):
            file.write(block)
        unclosed_content = path.read_bytes()
    if condition == "truncated":
        os.truncate(path, path.stat().st_size * 3 // 4 + 1)
    elif condition == "unclosed":
        path.write_bytes(unclosed_content)
    audio, sample_rate = read_audio(path)
    assert sample_rate == 44_100
    assert len(audio) >= (len(SWEEP) if condition == "complete" else len(SWEEP) // 2)
    np.testing.assert_allclose(audio, SWEEP[: len(audio)], atol=tolerance)
    assert ("is truncated" in caplog.text) == (condition != "complete")


def test_wav_header_with_zero_data_size_is_repaired_in_memory(tmp_path):
    soundfile.write(path := tmp_path / "sound.wav", SWEEP, 44_100)
    content = bytearray(path.read_bytes())
    content[4:8], content[40:44] = (36).to_bytes(4, "little"), bytes(4)
    path.write_bytes(content)
    assert read_audio(path)[0].shape == SWEEP.shape
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("no-xing.mp3", ["-q:a", "2", "-write_xing", "0"]),
        ("xing.mp3", ["-q:a", "2"]),
        ("unknown-length.flac", ["-f", "flac"]),
        ("streamed.wav", ["-f", "wav"]),
        ("voice-memo.m4a", []),
        ("adts.aac", []),
        ("browser.webm", []),
        ("sound.aif", []),
    ],
)
def test_encoded_file_has_its_full_duration(tmp_path, caplog, rng, name, options):
    """Noise, then silence, so that a duration estimated from the first bit rate is wrong."""
    source = np.zeros((4 * SAMPLE_RATE, 1))
    source[:SAMPLE_RATE] = rng.normal(0, 0.1, (SAMPLE_RATE, 1))
    with AudioFile(encode_with_ffmpeg(tmp_path / name, source, *options)) as file:
        assert file.sample_count / file.sample_rate == pytest.approx(4, abs=0.15)
        audio = np.concatenate(list(file.read_blocks()))
        assert len(audio) == file.sample_count
    assert audio[: file.sample_rate].std() == pytest.approx(0.1, rel=0.3)
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "options", "channel_count"),
    [
        ("x.mp3", [], 1),
        ("x.m4a", ["-movflags", "faststart"], 1),
        ("x.webm", [], 1),
        ("x.ogg", [], 3),
    ],
)
def test_truncated_compressed_file_gives_a_warning(tmp_path, caplog, name, options, channel_count):
    path = encode_with_ffmpeg(tmp_path / name, SWEEP[:80_000, :channel_count], *options)
    os.truncate(path, path.stat().st_size * 3 // 4)
    audio, sample_rate = read_audio(path)
    assert 1 < len(audio) / sample_rate < 4.5
    assert f"{name} is truncated" in caplog.text


def test_concatenated_streams_of_different_formats_are_refused(tmp_path):
    parts = [encode_with_ffmpeg(tmp_path / f"{n}.aac", SWEEP[:32_000, :n]) for n in (1, 2)]
    (path := tmp_path / "x.aac").write_bytes(b"".join(part.read_bytes() for part in parts))
    with pytest.raises(InputFileError, match="changes its sample rate or channel count"):
        read_audio(path)


@pytest.mark.parametrize("container", ["WAV", "FLAC", "AIFF"])
def test_pipe_gives_the_same_samples_as_the_file(tmp_path, caplog, container):
    soundfile.write(path := tmp_path / "sound", SWEEP, 44_100, format=container)
    np.testing.assert_array_equal(read_through_pipe(path)[0], read_audio(path)[0])
    assert not caplog.text


@pytest.mark.parametrize("channel_count", range(3, 9))
@pytest.mark.parametrize(("suffix", "subtype"), [(".ogg", "VORBIS"), (".opus", "OPUS")])
def test_ogg_channel_order_is_that_of_the_source(tmp_path, channel_count, suffix, subtype):
    tones = synthesize_channel_tones(channel_count)
    layout = {3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}[channel_count]
    # With its default mapping family, ffmpeg 5 itself encodes 5 and 7 channels in a wrong order.
    options = ["-af", f"channelmap=channel_layout={layout}", "-mapping_family", "1"]
    assert_channel_order(
        encode_with_ffmpeg(tmp_path / f"x{suffix}", tones, *options), channel_count
    )
    soundfile.write(tmp_path / "sndfile.ogg", tones, SAMPLE_RATE, subtype)
    assert_channel_order(tmp_path / "sndfile.ogg", channel_count)


def test_opus_with_discrete_channels_is_not_reordered(tmp_path):
    options = ["-mapping_family", "255"]
    tones = synthesize_channel_tones(6)
    assert_channel_order(encode_with_ffmpeg(tmp_path / "x.opus", tones, *options), 6)


def test_piped_multichannel_ogg_is_refused(tmp_path):
    soundfile.write(path := tmp_path / "x.ogg", synthesize_channel_tones(6), SAMPLE_RATE)
    with pytest.raises(InputFileError, match="channel order"):
        read_through_pipe(path)


def test_playlist_does_not_open_other_files(tmp_path):
    soundfile.write(tmp_path / "other.wav", SWEEP, 44_100)
    (tmp_path / "x.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(InputFileError, match="not audio"):
        read_audio(tmp_path / "x.wav")


@pytest.mark.parametrize("suffix", [".wav", ".mp3", ".m4a", ".flac"])
@pytest.mark.parametrize(
    ("create_file", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Is a directory"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_text("onset,offset\n" * 999), "not audio"),
        (lambda path: soundfile.write(path, np.zeros(0), 48_000, format="WAV"), "no audio"),
        (lambda path: soundfile.write(path, np.zeros(99), 1234, format="WAV"), "1234 Hz"),
    ],
)
def test_invalid_file_is_refused_with_the_cause(tmp_path, create_file, cause, suffix):
    create_file(path := tmp_path / f"x{suffix}")
    with pytest.raises(InputFileError, match=cause):
        read_audio(path)


def test_without_the_ffmpeg_extra_only_its_formats_fail_and_name_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "aed_daemon.audio.ffmpeg_decoder", raising=False)
    for suffix in ("wav", "flac", "ogg"):
        audio, _ = read_audio(encode_with_ffmpeg(tmp_path / f"a.{suffix}", SWEEP[:16_000, :2]))
        assert audio.shape == (16_000, 2)
    with pytest.raises(InputFileError, match=r'a\.mp3 needs FFmpeg.*pip install "\.\[ffmpeg\]"'):
        read_audio(encode_with_ffmpeg(tmp_path / "a.mp3", SWEEP[:16_000, :1]))
    (tmp_path / "text.wav").write_text("no audio")
    for name, cause in [("text.wav", "is corrupt, not audio"), ("absent.mp3", "No such file")]:
        with pytest.raises(InputFileError, match=cause):
            read_audio(tmp_path / name)
