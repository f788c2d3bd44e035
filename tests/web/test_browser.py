"""The page in headless Chromium. The tests share one browser and one in-process daemon."""

import math
import re
import threading
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from aed_daemon.errors import StorageError
from aed_daemon.protocol.messages import Track, Update
from aed_daemon.service.daemon import Daemon
from aed_daemon.simulation.scene import SCENE_SETTINGS
from aed_daemon.storage.clip_archive import Clip, ClipArchive
from tests.support.browser import DESKTOP, PHONE, PageHarness, launch_browser, open_page
from tests.support.enrollment_harness import list_wav_files
from tests.support.message_factories import make_event
from tests.support.polling import wait_until

PERSIAN_NAME = "زنگ\u200cزدن"
# 60 code points, which is within the limit of 80, but 100 UTF-16 code units.
EMOJI_NAME = "👩\u200d🍳" * 20
# Records the y coordinate of each text that is drawn on a canvas.
RECORD_CANVAS_TEXT = """
    window.textPositions = {};
    const fillText = CanvasRenderingContext2D.prototype.fillText;
    CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
        textPositions[text] = y;
        fillText.call(this, text, x, y);
    };
"""


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def shared_harness(tmp_path_factory):
    with PageHarness(tmp_path_factory.mktemp("state")) as harness:
        yield harness


@pytest.fixture
def harness(shared_harness):
    shared_harness.reset_view()
    return shared_harness


@pytest.fixture
def load_page(browser, harness):
    with ExitStack() as stack:

        def load_on_device(device=DESKTOP):
            page = stack.enter_context(open_page(browser, device))
            page.add_init_script(RECORD_CANVAS_TEXT)
            page.goto(harness.server.url)
            expect(page.locator("#state")).to_have_text("Hearing")
            return page

        yield load_on_device


@pytest.fixture
def start_lesson(load_page, harness):
    def capture_examples(example_count):
        page = load_page()
        page.fill("#class-name", "whistle")
        page.press("#class-name", "Enter")
        expect(page.locator("#captured-examples li")).to_have_count(10)
        harness.feed_whistles(example_count)
        expect(page.locator(".example")).to_have_count(example_count)
        return page

    return capture_examples


def count_examples(harness):
    return len(harness.send_command("status")["lesson"]["takes"])


def make_track(track_id, label, azimuth_deg, active=True):
    fields = {"stream_time": 1.0, "onset": 0.0, "confidence": 0.9, "level_db": -30.0}
    direction = {"azimuth_deg": azimuth_deg, "elevation_deg": None}
    return Track(track_id=track_id, active=active, label=label, **direction, **fields)


def is_compass_marked(page, azimuth_deg):
    """Whether a ray covers the point at that azimuth, 50 pixels from the centre."""
    script = """(canvas, angle) => Math.max(...canvas.getContext("2d").getImageData(
        canvas.width / 2 - 50 * Math.sin(angle), canvas.height / 2 - 50 * Math.cos(angle), 1, 1
    ).data.slice(0, 3)) > 120"""
    return page.locator("#compass").evaluate(script, azimuth_deg * math.pi / 180)


def test_state_shows_mute_and_stalled_input_without_moving_the_cards(
    load_page, harness, monkeypatch
):
    page = load_page(PHONE)
    top = page.locator("main").bounding_box()["y"]
    harness.call_function(harness.daemon.set_hint, "mute", 600)
    expect(page.locator("#state")).to_have_text("Muted")
    expect(page.locator("#state-details")).to_contain_text(re.compile(r"No sound .* \d+ s"))
    assert page.locator("main").bounding_box()["y"] == top
    harness.call_function(harness.daemon.set_hint, "mute", 600, ("speech",))
    expect(page.locator("#state-details")).to_contain_text(re.compile("Only .*speech"))
    harness.call_function(harness.daemon.set_hint, "mute", 0)
    expect(page.locator("#state")).to_have_text("Hearing")
    monkeypatch.setattr(harness.enrollment_harness, "is_live", True)  # and delivers no audio
    expect(page.locator("#state")).to_have_text("Stalled")


def test_frozen_daemon_is_reported_before_the_request_times_out(load_page, harness):
    page, resumed = load_page(), threading.Event()
    harness.loop.call_soon_threadsafe(resumed.wait)
    try:
        expect(page.locator("#state")).to_have_text("Not responding", timeout=10_000)
    finally:
        resumed.set()
    expect(page.locator("#state")).to_have_text("Hearing")


def test_unreadable_journal_is_named_while_live_events_are_listed(load_page, harness, monkeypatch):
    class UnreadableJournal:
        async def read_page(self, _query):
            raise StorageError("cannot read the journal: disk I/O error")

    monkeypatch.setattr(harness.daemon, "journal", UnreadableJournal())
    page = load_page()
    expect(page.locator("#history-error")).to_contain_text("disk I/O error")
    harness.publish_event(label="bell")
    expect(page.locator(".event strong")).to_have_text("bell")
    expect(page.locator("#state")).to_have_text("Hearing")


def test_events_are_listed_in_publication_order_across_clock_steps(load_page, harness):
    page = load_page()
    for index in range(40):
        harness.publish_event(label=f"e{index}", time=[time.time(), 0.0, 4e9][index % 3] - index)
    labels = [f"e{index}" for index in reversed(range(40))]
    expect(page.locator(".event strong")).to_have_text(labels[:30])
    page.click("#show-earlier")
    expect(page.locator(".event strong")).to_have_text(labels)
    expect(page.locator("#show-earlier")).to_be_hidden()


@pytest.mark.parametrize("input_method", ["touch", "mouse", "keyboard"])
def test_rows_do_not_move_while_the_user_may_aim_at_one(load_page, harness, input_method):
    (event,) = harness.feed_whistles(1)
    page = load_page(PHONE if input_method == "touch" else DESKTOP)
    button = page.locator(".event .play")
    button.scroll_into_view_if_needed()
    if input_method != "touch":
        button.hover() if input_method == "mouse" else button.focus()
    position = button.bounding_box()
    for _ in range(3):
        harness.publish_event(label="bell")
    expect(page.locator("#show-new")).to_have_text("Show 3 new events")
    assert button.bounding_box() == position
    page.click("#show-new")
    expect(page.locator(".event strong")).to_have_text(["bell"] * 3 + [event.label])


def test_double_click_drops_one_example_and_moves_no_other(start_lesson, harness):
    page = start_lesson(4)
    drop_buttons = page.locator(".drop")
    positions = [button.bounding_box() for button in drop_buttons.all()]
    drop_buttons.first.click()
    expect(page.locator("#train")).to_have_text("Train on 3")
    assert [button.bounding_box() for button in drop_buttons.all()] == positions
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.locator("#toggle-capture").dblclick(delay=150)
    expect(page.locator("#toggle-capture")).to_have_text("Capture more")
    assert count_examples(harness) == 3
    assert not harness.enrollment_harness.enrollment.is_capturing
    expect(page.locator("#toast")).to_be_hidden()


def test_playback_is_not_captured_and_the_lesson_resumes(start_lesson, harness):
    page = start_lesson(1)
    page.evaluate("Audio.prototype.play = async () => { window.hasPlayed = true; }; null")
    page.locator(".example .play").click()
    expect(page.locator("#lesson-suspended")).to_be_visible()
    wait_until(lambda: page.evaluate("window.hasPlayed"))
    assert len(harness.feed_whistles(1)) == 1  # the playback, as the microphones receive it
    assert count_examples(harness) == 1
    harness.feed_whistles(1)
    expect(page.locator(".example")).to_have_count(2)


def test_keyboard_focus_survives_captures_and_hidden_controls(start_lesson, harness):
    page = start_lesson(1)
    expect(page.locator("#teach")).to_be_focused()
    page.locator(".drop").focus()
    harness.feed_whistles(1)
    expect(page.locator(".example")).to_have_count(2)
    expect(page.locator(".drop").first).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".example.dropped")).to_have_count(1)
    expect(page.locator(".drop").first).to_be_focused()


@pytest.mark.parametrize("name", [PERSIAN_NAME, EMOJI_NAME], ids=["persian", "emoji"])
def test_names_with_joiners_are_accepted_and_shown_whole(load_page, harness, name):
    page = load_page(PHONE)
    page.focus("#class-name")
    page.keyboard.insert_text(name)
    page.keyboard.press("Enter")
    harness.publish_event(label=name, scores={name: 1.0})
    expect(page.locator("#lesson-name")).to_have_js_property("textContent", name)
    expect(page.locator(".event strong")).to_have_js_property("textContent", name)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_set_aside_examples_are_shown_and_deleted_only_by_purge(load_page, harness):
    harness.feed_whistles(1)
    page = load_page()
    page.click("text=Correct")
    page.fill("#correction-name", "kettle")
    page.click("text=Save as example")
    page.click("#stored-examples summary")
    page.click("#stored-examples >> text=Set aside")
    expect(page.locator("#set-aside-examples summary")).to_have_text("kettle 1 example")
    expect(page.locator("#set-aside-quota")).to_have_text(re.compile(r"0\.[1-9]\d* MB, .*% of the"))
    expect(page.locator("#undo")).to_have_text("Undo removal")
    assert len(list_wav_files(harness.directory)) == 1
    page.click("#purge")
    expect(page.locator("#toast")).to_contain_text("Deleted 1 file")
    expect(page.locator("#set-aside")).to_be_hidden()
    assert not list_wav_files(harness.directory)


def test_concurrent_events_get_separate_lanes_and_reuse_free_ones(load_page, harness):
    harness.feed_whistles(0, lead_s=6)
    page, now_s = load_page(), harness.daemon.pipeline.stream_time
    spans = {"b": (-5, -4), "c": (-4.5, -3.5), "a": (-6, -2), "d": (-3, -1)}  # in order of offset
    for label, (onset, offset) in spans.items():
        harness.publish_event(label=label, onset=now_s + onset, offset=now_s + offset)
    wait_until(lambda: "d" in page.evaluate("textPositions"))
    y = page.evaluate("textPositions")
    assert y["d"] == y["b"] > y["c"] + 12 > y["a"] + 24 > 24


def test_compass_shows_each_track_until_it_ends(load_page, harness, monkeypatch):
    monkeypatch.setattr(Daemon, "settings", SCENE_SETTINGS)  # which have a geometry
    page = load_page()
    harness.publish_message(make_track(1, "speech", 60.0))
    harness.publish_message(make_track(2, "unknown", -110.0))
    harness.publish_message(make_track(3, "cup", None))
    expect(page.locator("#sources li")).to_have_text(["speech60°", "unknown\u2212110°", "cup"])
    wait_until(lambda: is_compass_marked(page, 60) and is_compass_marked(page, -110))
    harness.publish_message(make_track(1, "speech", 20.0))
    harness.publish_message(make_track(2, "unknown", -110.0, active=False))
    expect(page.locator("#sources li")).to_have_text(["speech20°", "cup"])
    wait_until(lambda: is_compass_marked(page, 20) and not is_compass_marked(page, -110))
    assert not is_compass_marked(page, 60)
    located = {"talker_id": 2, "position_m": [1.24, -2.0, 0.5], "position_std_m": 0.21}
    harness.publish_message(replace(make_track(1, "speech", 20.0), **located))
    expect(page.locator("#sources small").first).to_have_text(
        "talker 2, 20°, at (1.2, \u22122.0) ± 0.2 m"
    )


def publish_update(harness, **values):
    event = make_event(**values)
    harness.publish_message(
        Update(
            **{
                name: getattr(event, name)
                for name in Update.__dataclass_fields__
                if name in vars(event)
            }
        )
    )


def test_a_row_shows_one_probability_for_each_class(load_page, harness):
    page = load_page()
    harness.publish_event(
        label="unknown",
        confidence=0.83,
        open_set_score=0.83,
        scores={"spoon": 1.0, "cup": 0.0},
        unknown_reason="the most likely class, spoon, has a probability of only 0.17",
    )
    expect(page.locator(".score")).to_have_text(["spoon17%"])
    harness.publish_event(
        label="speech",
        confidence=0.72,
        open_set_score=0.2,
        scores={"speech": 0.9, "dishes": 0.05, "cup": 0.05},
        other_labels={"dishes": 0.6},
    )
    expect(page.locator(".score")).to_have_text(["speech72%", "dishes60%", "cup4%", "spoon17%"])


def test_the_filter_offers_alarm_labels_and_matches_other_labels(load_page, harness):
    harness.publish_event(label="speech", other_labels={"co_alarm": 0.6})
    harness.publish_event(label="cup")
    page = load_page()
    expect(page.locator("#label-filter [value=smoke_alarm]")).to_be_attached()
    page.select_option("#label-filter", "co_alarm")
    expect(page.locator(".event .label")).to_have_text(["speech", "co_alarm"])
    harness.publish_event(label="water", other_labels={"co_alarm": 0.7})
    expect(page.locator(".event strong")).to_have_text(["water", "speech"])


def test_a_source_gets_its_labels_with_the_update_and_not_the_next_track(load_page, harness):
    page = load_page()
    harness.publish_message(replace(make_track(1, "unknown", 60.0), confidence=0.0))
    expect(page.locator("#sources li")).to_have_text(["classifying…60°"])
    publish_update(harness, track_id=1, label="speech", other_labels={"dishes": 0.6})
    expect(page.locator("#sources .label")).to_have_text(["speech", "dishes"])


def test_a_slow_or_failed_request_leaves_no_row_of_the_previous_filter(load_page, harness):
    harness.publish_event(label="cup")
    harness.publish_event(label="knock")
    page, routes = load_page(), []
    expect(page.locator(".event")).to_have_count(2)
    page.route("**/api/history", lambda route: routes.append(route))
    page.select_option("#label-filter", "knock")
    expect(page.locator("#no-events")).to_have_text("Loading…")
    assert page.locator(".event").count() == 0
    wait_until(lambda: page.evaluate("1") and routes)  # routes are delivered during a page call
    routes[0].abort()
    expect(page.locator("#history-error")).to_contain_text(re.compile("127.0.0.1.* is unreachable"))
    expect(page.locator("#show-new")).to_have_text("Not up to date")
    assert page.locator(".event").count() == 0
    page.unroute("**/api/history")
    expect(page.locator(".event strong")).to_have_text(["knock"])


def test_the_example_note_follows_a_reload_and_an_undo(load_page, harness):
    (event,) = harness.feed_whistles(1)
    page = load_page()
    harness.send_command("correct", id=event.id, name="kettle")
    expect(page.locator(".example-note")).to_contain_text("kettle")
    page.reload()
    expect(page.locator(".example-note")).to_contain_text("kettle")
    page.click("#undo")
    expect(page.locator(".example-note")).to_be_empty()


def test_a_purge_is_refused_if_the_examples_change_during_its_confirmation(browser, harness):
    def correct_and_drop(event):
        harness.send_command("correct", id=event.id, name="kettle")
        (group,) = harness.send_command("status")["examples"]
        harness.send_command("drop", file=group["files"][0]["file"])

    first, second = harness.feed_whistles(2)
    correct_and_drop(first)
    questions = []

    def accept_after_change(dialog):
        questions.append(dialog.message)
        correct_and_drop(second)
        dialog.accept()

    with open_page(browser, on_confirm=accept_after_change) as page:
        page.goto(harness.server.url)
        page.click("#purge")
        expect(page.locator("#toast")).to_contain_text("Nothing was done")
    assert re.search(r"Delete \d+ set-aside files?\? .* ends undo for [1-9]", questions[0])
    assert harness.send_command("purge")["deleted"] == int(questions[0].split()[1]) + 1


@pytest.mark.parametrize(
    ("values", "reason"), [({}, "most recent events only"), ({"end_reason": "muted"}, "muted")]
)
def test_a_tap_on_a_disabled_button_gives_the_reason(load_page, harness, values, reason):
    harness.publish_event(**values)
    page = load_page(PHONE)
    expect(page.locator(".event button[aria-disabled=true]")).to_have_count(2)
    for button in page.locator(".event button").all():
        page.evaluate("document.getElementById('toast').textContent = ''")
        button.tap(force=True)
        expect(page.locator("#toast")).to_contain_text(re.compile(reason, re.I))


def test_a_steady_sound_is_listed_with_the_duration_of_its_track(load_page, harness):
    track = replace(make_track(1, "water", 60.0), stream_time=7.0)
    steady = {"onset": 1.0, "offset": 7.0, "end_reason": "background"}
    harness.publish_event(track_id=9, **steady)  # its track's end is unknown, as in the journal
    harness.publish_message(track)
    harness.publish_event(track_id=1, **steady)
    page = load_page()
    page.locator(".event").first.hover()  # which freezes the list
    harness.publish_message(replace(track, stream_time=15.2))
    expect(page.locator(".duration")).to_have_text(["14 s so far", "over 6 s"])
    harness.publish_message(replace(track, stream_time=27.3, active=False))
    expect(page.locator(".duration")).to_have_text(["about 26 s", "over 6 s"])
    expect(page.locator("#show-new")).to_have_text("Up to date")
    page.reload()
    expect(page.locator(".duration")).to_have_text(["about 26 s", "over 6 s"])


def test_a_phone_keeps_the_state_in_sight_and_shows_the_filters_whole(load_page, harness):
    for _ in range(20):
        harness.publish_event()
    page = load_page(PHONE)
    page.locator(".event").nth(19).scroll_into_view_if_needed()
    expect(page.locator("#state")).to_be_in_viewport(ratio=1)
    page.select_option("#label-filter", "smoke_alarm")
    page.fill("#time-filter", "2027-12-28T22:58")
    for selector in "#label-filter", "#time-filter":
        assert page.locator(selector).evaluate("""element => {
            const { width, right } = element.getBoundingClientRect();
            element.style.cssText = "flex: none; width: max-content";
            return right <= innerWidth && width >= element.getBoundingClientRect().width;
        }""")


def test_drop_on_a_phone_is_large_far_from_play_and_reversible(load_page, harness):
    harness.send_command("listen", name="whistle", count=10)
    harness.feed_whistles(2)
    page = load_page(PHONE)
    expect(page.locator(".example")).to_have_count(2)
    drop_box = page.locator(".drop").first.bounding_box()
    assert min(drop_box["width"], drop_box["height"]) >= 44
    for button in page.locator(".example .play").all():
        assert abs(button.bounding_box()["x"] - drop_box["x"]) > 150
    page.locator(".drop").first.tap()
    expect(page.locator(".example.dropped")).to_have_count(1)
    page.reload()
    page.get_by_role("button", name="Keep").tap()
    expect(page.locator(".drop")).to_have_text(["Drop", "Drop"])
    assert count_examples(harness) == 2


def test_overview_cell_lists_its_events_and_a_saved_clip_plays(
    load_page, harness, monkeypatch, tmp_path
):
    now = time.time()
    for label, age_s in [("bell", 30 * 3600), ("bell", 7200), ("bell", 7200), ("cup", 7200)]:
        harness.publish_event(label=label, time=now - age_s)
    event = make_event(7, harness.daemon.stamper.run_id, label="bell", time=now)
    monkeypatch.setattr(harness.daemon, "clips", ClipArchive(tmp_path))
    harness.daemon.clips.write_clip(Clip(event, np.sin(np.arange(16_000)), 16_000, 8000))
    harness.publish_message(event)
    page = load_page()
    page.evaluate("Audio.prototype.play = async () => { window.hasPlayed = true; }; null")
    page.locator(".event .play").first.click()
    wait_until(lambda: page.evaluate("window.hasPlayed"))
    page.click("#overview summary")
    cells = page.locator("#overview-table button")
    expect(cells).to_have_text(["2", "1", "1"])
    cells.first.click()
    expect(page.locator(".event strong")).to_have_text(["bell"] * 2)
    page.select_option("#overview-period", "168")
    expect(cells).to_have_text(["1", "2", "1", "1"])
    page.click("#hour-filter")
    expect(page.locator(".event strong")).to_have_count(4)
