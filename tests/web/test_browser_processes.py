"""The pages of real `aed run` and `aed replay` processes, in headless Chromium."""

import re
import signal
import subprocess

import pytest
import soundfile
from playwright.sync_api import expect

from aed_daemon.classification.model import load_model
from aed_daemon.client import Event, Health
from tests.support.browser import PHONE, count_warm_pixels, launch_browser, open_page
from tests.support.doc_samples import read_doc_commands
from tests.support.enrollment_harness import list_wav_files, open_live_environment, render_whistles
from tests.support.polling import wait_until
from tests.support.processes import AED_COMMAND
from tests.support.signals import SAMPLE_RATE

NAME = "<img src=x onerror=alert(1)> 'tüt' &amp;"
RUN, PAGE, REPLAY, *_ = read_doc_commands("page.md")
RECORD_PLAYBACK = """
    const play = Audio.prototype.play;
    Audio.prototype.play = function () {
        return play.call(this).then(() => document.body.dataset.playedSeconds = this.duration);
    };
"""


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with open_page(browser, {"viewport": PHONE["viewport"]}) as page:
        page.add_init_script(RECORD_PLAYBACK)
        yield page


def test_class_taught_on_the_page_is_published_without_a_restart(page):
    with open_live_environment() as (microphone, processes):
        subscriber = processes.open_subscriber()
        processes.start_process(*AED_COMMAND, *RUN, *processes.make_run_arguments()[1:])
        started = subscriber.wait_for_message(Health, lambda health: health.stream_time > 0)
        link = processes.run_aed(*PAGE, "--endpoint", processes.endpoint).strip()
        page.goto(link.partition("#")[0])
        expect(page.locator("#state")).to_have_text("Locked")
        expect(page.locator("#state-details")).to_contain_text("“aed page”")
        page.goto(link)
        expect(page.locator("#state-details")).to_contain_text("digital silence")
        assert "#" not in page.url

        page.fill("#class-name", NAME)
        page.click("text=Start")
        expect(page.locator("#captured-examples li")).to_have_count(10)
        microphone.loop_audio(render_whistles(8, 1), intro=render_whistles(10, 0, lead_s=1.5))
        expect(page.locator("#state")).to_have_text("Hearing")
        expect(page.locator("#train")).to_have_text("Train on 10")
        expect(page.locator(".event").nth(8)).to_be_attached()
        assert page.locator("#channels .bar").count() == 6
        wait_until(lambda: count_warm_pixels(page, "#spectrogram"))
        wait_until(lambda: count_warm_pixels(page, "#energy"))
        page.locator("#captured-examples").get_by_title("Play").first.click()
        expect(page.locator("body")).to_have_attribute(
            "data-played-seconds", re.compile(r"^0\.[2-4]")
        )
        page.locator(".drop").first.click()
        expect(page.locator("#train")).to_have_text("Train on 9")
        assert not list_wav_files(microphone.home / "aed-daemon")

        page.click("#train")
        expect(page.locator("#outcome .result")).to_have_text(f"{NAME}9 of 9")
        event = subscriber.wait_for_message(Event, label=NAME)
        assert event.run == started.run
        assert set(event.scores) == {*load_model(None).classes, NAME}
        page.mouse.move(0, 0)
        expect(page.locator("#events strong").first).to_have_text(NAME)
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        page.click("#undo")
        expect(page.locator("#model-classes")).not_to_contain_text(NAME)
        page.reload()
        page.select_option("#label-filter", NAME)
        expect(page.locator("#events strong").filter(has_not_text=NAME)).to_have_count(0)
        page.click("#events button:text('Correct')")
        page.fill("#correction-name", "kettle")
        page.click("text=Save as example")
        expect(page.locator("#stored-examples")).to_contain_text(
            "kettle 1 example, 1 not trained on"
        )


def test_replay_page_lists_every_file_with_positions_and_audio(page, tmp_path):
    for name, count in ("recording.wav", 2), ("second.wav", 1):
        audio = render_whistles(count, 0, lead_s=1.5)
        soundfile.write(tmp_path / name, audio, SAMPLE_RATE, "FLOAT")
    (tmp_path / "aed.toml").write_text("web.port = 0")
    command = [*AED_COMMAND, *REPLAY, "second.wav", "--speed", "100", "--config", "aed.toml"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as replay:
        try:
            link = re.search(r"http\S+", replay.stderr.readline())[0]
            page.goto(link.partition("#")[0])
            expect(page.locator("#state-details")).to_contain_text("“aed replay --web” printed")
            page.goto(link)
            expect(page.locator("#state")).to_have_text("Replay ended")
            expect(page.locator("#replay-file")).to_have_text("2 of 2: second.wav")
            expect(page.locator("#replay-position")).to_have_text("0:02.6 / 0:02.6")
            expect(page.locator("#events :is(.heading, time)")).to_have_text(
                ["second.wav", "0:01.5", "recording.wav", "0:02.4", "0:01.5"]
            )
            page.locator(".event .play").last.click()
            expect(page.locator("body")).to_have_attribute(
                "data-played-seconds", re.compile(r"^1\.[2-5]")
            )
            expect(page.locator("#no-enrollment")).to_be_visible()
        finally:
            replay.send_signal(signal.SIGINT)
    assert replay.returncode == 0
    expect(page.locator("#state")).to_have_text("Not connected")
