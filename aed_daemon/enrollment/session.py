"""A lesson: the examples of one class that are being captured, in memory until training."""

from dataclasses import dataclass, field

from aed_daemon.enrollment.example_capture import CapturedExample

# The click or keystroke that starts a lesson, and a clip's reverberation, are not examples.
START_GUARD_S = 0.3
# An abandoned lesson stops capturing.
CAPTURE_TIMEOUT_S = 600.0
# The most recent drops can be reversed.
MAX_DROPPED_EXAMPLES = 20


@dataclass
class EnrollmentSession:
    """Times are stream times."""

    name: str
    target_count: int = 0
    capture_start_s: float | None = None  # None while paused
    captured_examples: dict[int, CapturedExample] = field(default_factory=dict)  # by event id
    dropped_examples: dict[int, CapturedExample] = field(default_factory=dict)  # by event id
    # For each event that was corrected to another class, the number of that checkpoint.
    corrections: dict[int, int] = field(default_factory=dict)

    @property
    def examples(self) -> list[CapturedExample]:
        """Those that training stores under `name`."""
        return [e for e in self.captured_examples.values() if e.event.id not in self.corrections]

    @property
    def is_capturing(self) -> bool:
        return self.capture_start_s is not None

    def start_capture(self, start_s: float) -> None:
        """Captures the events that begin after `start_s`, until there are `target_count`."""
        is_full = len(self.examples) >= self.target_count
        self.capture_start_s = None if is_full else start_s + START_GUARD_S

    def advance_capture(self, now_s: float, captured: CapturedExample | None) -> bool:
        """Offers an event, and stops at `target_count` or the timeout. Returns True on a change."""
        if (start_s := self.capture_start_s) is None:
            return False
        is_accepted = captured is not None and captured.event.onset >= start_s
        if captured and is_accepted:
            self.captured_examples[captured.event.id] = captured
        if len(self.examples) >= self.target_count or now_s > start_s + CAPTURE_TIMEOUT_S:
            self.capture_start_s = None
        return is_accepted or not self.is_capturing

    def drop_example(self, event_id: int) -> None:
        self.dropped_examples[event_id] = self.captured_examples.pop(event_id)
        if len(self.dropped_examples) > MAX_DROPPED_EXAMPLES:
            del self.dropped_examples[next(iter(self.dropped_examples))]

    def keep_example(self, event_id: int) -> None:
        self.captured_examples[event_id] = self.dropped_examples.pop(event_id)

    def discard_undone_corrections(self, latest_number: int) -> None:
        """Returns to the lesson the events whose correction is newer than that checkpoint."""
        self.corrections = {
            event_id: number
            for event_id, number in self.corrections.items()
            if number <= latest_number
        }
