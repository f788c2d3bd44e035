"""Headless Chromium, and a daemon with its page in a background thread."""

import asyncio
import itertools
import shutil
import threading
from contextlib import AsyncExitStack, contextmanager

from playwright.sync_api import expect, sync_playwright

from aed_daemon.config.schema import WebSettings
from aed_daemon.web.daemon_view import DaemonView
from aed_daemon.web.server import WebServer
from tests.support.enrollment_harness import run_enrollment_harness
from tests.support.message_factories import make_event
from tests.support.polling import TIMEOUT_S

DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
TIMEOUT_MS = 1000 * TIMEOUT_S
expect.set_options(timeout=TIMEOUT_MS)


@contextmanager
def launch_browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "Chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@contextmanager
def open_page(browser, device=DESKTOP, on_confirm=lambda dialog: dialog.accept()):
    """Accepts confirmations. Fails on script errors, alerts and requests to other hosts."""
    errors = []
    with browser.new_context(**device) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", errors.append)
        page.on(
            "dialog", lambda box: on_confirm(box) if box.type == "confirm" else errors.append(box)
        )
        page.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request))
        yield page
    assert not errors


def count_warm_pixels(page, selector):
    """Counts the red and orange pixels in the lower half of a canvas."""
    return page.locator(selector).evaluate("""canvas => canvas.getContext("2d")
        .getImageData(0, canvas.height / 2, canvas.width, canvas.height / 2).data
        .filter((red, index, all) => index % 4 == 0 && red > 160 && red > all[index + 2] + 40)
        .length""")


class PageHarness:
    """Playwright's synchronous API occupies the test's thread, so the daemon has its own."""

    def __init__(self, directory):
        self.directory, self.loop = directory, asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._stack = AsyncExitStack()
        self._event_ids = itertools.count(1000)  # distinct from those of detected events

    def __enter__(self):
        self._thread.start()
        enter = self._stack.enter_async_context
        self.enrollment_harness = self.run_coroutine(enter(run_enrollment_harness(self.directory)))
        self.server = self.run_coroutine(enter(WebServer(WebSettings(port=0))))
        self.daemon = self.enrollment_harness.daemon
        return self

    def __exit__(self, *_):
        self.run_coroutine(self._stack.aclose())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def call_function(self, function, *arguments):
        async def call_in_loop():
            return function(*arguments)

        return self.run_coroutine(call_in_loop())

    def reset_view(self):
        """Leaves no events, tracks or lesson."""
        self.send_command("cancel")
        self.server.set_view(DaemonView(self.daemon, self.enrollment_harness.enrollment, None))

    def send_command(self, command, /, **arguments):
        return self.run_coroutine(self.enrollment_harness.send_command(command, **arguments))

    def feed_whistles(self, count, **options):
        return self.run_coroutine(self.enrollment_harness.feed_whistles(count, **options))

    def publish_message(self, message):
        for observer in tuple(self.daemon.message_observers):
            self.call_function(observer, message, None)

    def publish_event(self, **fields):
        self.publish_message(
            make_event(next(self._event_ids), self.daemon.stamper.run_id, **fields)
        )
