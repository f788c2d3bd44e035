"""Runs the program of docs/event-audio.md against a replay, and collects its utterances."""

import asyncio
import re
import sys
import tempfile
import threading
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import soundfile
from msgspec.structs import replace

from aed_daemon.cli.replay_job import ReplayJob
from aed_daemon.cli.replay_publishing import publish_replay
from aed_daemon.config.schema import EventAudioSettings

PAGE_PATH = Path(__file__).parents[2] / "docs/event-audio.md"


def collect_utterances(audio, sample_rate, settings, model):
    """The arrays that the program gives its recognizer while `audio` plays in real time."""
    utterances = []

    def recognize(samples):
        utterances.append(samples)
        return {"text": ""}

    (program,) = re.findall(r"```python\n(.*?)```", PAGE_PATH.read_text(), re.DOTALL)
    with (
        tempfile.TemporaryDirectory(prefix="aed-") as directory,
        patch.dict(sys.modules, transformers=SimpleNamespace(pipeline=lambda *_: recognize)),
        patch("aed_daemon.cli.replay_publishing.FETCH_IDLE_TIMEOUT_S", 0.5),
        redirect_stdout(StringIO()),
    ):
        endpoint, path = f"ipc://{directory}/events", Path(directory, "scene.wav")
        soundfile.write(path, audio, sample_rate, "FLOAT")
        program = re.sub(r"(Subscriber|Control)\(\)", rf"\1({endpoint!r})", program)
        # Without a caller it waits for ever, so the thread must not keep the process alive.
        thread = threading.Thread(target=exec, args=(program, {}), daemon=True)
        thread.start()
        settings = replace(settings, event_audio=EventAudioSettings(enabled=True))
        job = ReplayJob([path], settings, model, True, {})
        asyncio.run(publish_replay(job, endpoint=endpoint, wait=True, speed=1))
        thread.join(5)
    return utterances
