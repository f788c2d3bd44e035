from dataclasses import fields, replace
from itertools import count

import numpy as np
import pytest

from aed_daemon.config.schema import IgnoreSettings
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import Stft
from aed_daemon.events.mutes import MuteSchedule
from aed_daemon.events.publication import PublicationFilter
from aed_daemon.events.talkers import TALKERS
from aed_daemon.features.voice import Voice, embed_voice, load_voice_projection
from aed_daemon.protocol.messages import Update
from aed_daemon.simulation.synthesizers import SAMPLE_RATE, synthesize_speech
from tests.support.message_factories import make_event, make_track

STDS = np.sqrt(load_voice_projection().between_variances)
ALICE, BOB, CAROL = 1.5 * STDS * np.random.default_rng(3).standard_normal((3, len(STDS)))


class Conversation:
    def __init__(self, ignore=IgnoreSettings()):  # noqa: B008 (it is frozen)
        self.filter, self.ignore = PublicationFilter(MuteSchedule()), ignore
        self.time_s, self._ids, self._rng = 0.0, count(1), np.random.default_rng(0)

    def make_turn(self, azimuth_deg, pause_s=2.0, **values):
        onset_s, event_id = self.time_s + pause_s, next(self._ids)
        self.time_s = onset_s + 2
        times = {"onset": onset_s, "offset": self.time_s, "stream_time": self.time_s}
        defaults = {"label": "speech", "azimuth_deg": azimuth_deg, "track_id": event_id}
        return make_event(event_id, **times | defaults | values)

    def publish_message(self, message, mean=None, variance=1.0):
        voice = None if mean is None else Voice(self._rng.normal(mean), variance)
        return self.filter.filter_message(message, self.ignore, voice)[-1].talker_id

    def take_turn(self, mean, azimuth_deg, pause_s=2.0, **values):
        return self.publish_message(self.make_turn(azimuth_deg, pause_s, **values), mean)


def test_talkers_keep_their_ids_through_pauses_and_a_change_of_places():
    conversation = Conversation()
    turns = [(ALICE, 30), (BOB, -60), (CAROL, 150)] * 2
    turns += [(BOB, 30), (ALICE, -60), (CAROL, 150, 60), (BOB, 30)]
    assert [conversation.take_turn(*turn) for turn in turns] == [1, 2, 3, 1, 2, 3, 2, 1, 3, 2]


def test_the_world_direction_separates_equal_voices_while_the_robot_turns():
    conversation = Conversation()
    ids = [conversation.take_turn(ALICE, 0, world_azimuth_deg=0) for _ in range(2)]
    ids.append(conversation.take_turn(ALICE, 90, -2, world_azimuth_deg=90))  # at the same time
    ids += [conversation.take_turn(ALICE, 90 - angle, world_azimuth_deg=angle) for angle in (0, 90)]
    assert ids == [1, 1, 2, 1, 2]


def test_the_voice_alone_separates_talkers_without_directions():
    conversation, voices = Conversation(), [ALICE, BOB, ALICE, ALICE, BOB]
    assert [conversation.take_turn(2 * voice, None) for voice in voices] == [1, 2, 1, 1, 2]


def test_a_track_carries_its_talker_through_a_walk():
    conversation = Conversation()
    conversation.take_turn(BOB, 0)
    event = conversation.make_turn(90)
    track = make_track(event.track_id, label="unknown", azimuth_deg=170, stream_time=event.offset)
    assert conversation.publish_message(track) is None
    assert conversation.publish_message(event, ALICE) == conversation.publish_message(track) == 2
    assert conversation.publish_message(conversation.make_turn(170), 0 * ALICE, variance=50) == 2


def test_an_update_names_a_talker_only_if_that_is_probable_and_agrees_with_its_event():
    def make_update(event):
        return Update(**{field.name: getattr(event, field.name) for field in fields(Update)})

    conversation = Conversation()
    conversation.take_turn(ALICE, 0)
    event = conversation.make_turn(90, pause_s=60)
    assert conversation.publish_message(make_update(event), BOB, variance=100) is None
    assert conversation.publish_message(make_update(event), 2 * BOB) == 2
    assert conversation.publish_message(event, 2 * BOB) == 2


def test_other_and_hidden_sounds_have_no_talker():
    conversation = Conversation(IgnoreSettings(world_sectors_deg=((170, -170),)))
    assert conversation.take_turn(None, 0, label="knock") is None
    assert conversation.take_turn(ALICE, 0, world_azimuth_deg=180) is None
    assert conversation.take_turn(BOB, 180, world_azimuth_deg=0) == 1


def test_a_talker_is_forgotten_and_its_id_is_not_reused():
    conversation = Conversation()
    assert [conversation.take_turn(ALICE, 0, TALKERS.memory_s + 1) for _ in range(3)] == [1, 2, 3]


def embed_waveform(waveform, rng):
    stft, noise = (
        Stft(SAMPLE_RATE),
        1e-3 * rng.standard_normal((2, len(waveform) + 512), np.float32),
    )
    model = NoiseModel.from_noise(stft.compute_spectrum(noise))
    audio = noise + np.pad(waveform, 256).astype(np.float32)
    segment = Segment(
        stft, audio, stft.compute_spectrum(audio), *model.get_regularized(), (0, 1), True
    )
    return embed_voice(segment), segment


def test_embeddings_separate_voices_and_do_not_depend_on_the_gain():
    rng = np.random.default_rng(0)
    pairs = [embed_waveform(synthesize_speech(rng, hz), rng) for hz in (110, 110, 200, 200)]
    embeddings = np.array([voice.embedding for voice, _ in pairs])
    distances = np.linalg.norm(embeddings[:, None] - embeddings, axis=2) + 1e9 * np.eye(4)
    assert distances.argmin(axis=1).tolist() == [1, 0, 3, 2]
    voice, segment = pairs[0]
    quiet = replace(segment, audio=segment.audio / 10, noise_psd=segment.noise_psd / 100)
    assert embed_voice(quiet).embedding == pytest.approx(voice.embedding, abs=0.01)


def test_a_segment_without_a_voice_gives_a_finite_and_uncertain_embedding():
    voice, _ = embed_waveform(np.zeros(100), np.random.default_rng(0))
    assert np.isfinite(voice.embedding).all() and voice.variance > 10
