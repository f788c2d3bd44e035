"""The terminal front end of `aed teach`, a client of the daemon's `teach.*` commands."""

import base64
import io
import logging
import re
import time
from typing import Any

from aed_daemon.cli.output import escape_unprintable
from aed_daemon.cli.progress_bar import show_progress_bar
from aed_daemon.client import Control
from aed_daemon.errors import UserError

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.15
REVIEW_PROMPT = "Enter trains; or: play N..., drop N..., more [COUNT], quit > "
REVIEW_COMMANDS = ("train", "quit", "play", "drop", "more")
RESULT_TEMPLATE = "{name}: {right} of {examples} correct in cross-validation."
UNDO_TEMPLATE = "Undid the last `{operation}`: {restored} examples restored, {set_aside} set aside."
PURGE_TEMPLATE = (
    "A purge is final, and ends undo for {purge_undo_count} of {undo_count} operations."
)
# The mute outlasts the playback by this much.
REVERBERATION_S = 0.5

Reply = dict[str, Any]


class TeachTerminal:
    def __init__(self, control: Control) -> None:
        self._control = control

    def send_command(self, command: str, /, **arguments: object) -> Reply:
        return self._control.request(f"teach.{command}", **arguments)

    def enroll_class(self, name: str, count: int, review: bool) -> None:
        self._capture_examples(name, count)
        while review:
            try:
                line = input(REVIEW_PROMPT)
            except EOFError, KeyboardInterrupt:
                _print_lines("")
                raise UserError(
                    "the lesson stays open; run this again to continue, with --yes to train at once"
                ) from None
            try:
                command, numbers = _parse_review_line(line)
                if command == "train":
                    return self.run_job("train")
                if command == "quit":
                    self.send_command("cancel")
                    return _print_lines("The lesson was discarded.")
                self._run_review_command(command, numbers)
            except UserError as error:
                log.error("%s", error)
        return self.run_job("train")

    def run_job(self, command: str, /, **arguments: object) -> None:
        """Starts a job, waits for it and prints its outcome."""
        self.send_command(command, **arguments)
        with show_progress_bar() as progress:
            while working := (status := self.send_command("status"))["working"]:
                progress(working["stage"], working["share"])
                time.sleep(POLL_INTERVAL_S)
        if not (outcome := status["outcome"]):
            raise UserError("another client started a lesson; `aed teach` shows the state")
        if outcome["kind"] == "failed":
            raise UserError(f"{outcome['cause']}; the active model is unchanged")
        if outcome["kind"] == "undone":
            _print_lines(UNDO_TEMPLATE.format(**outcome))
        else:
            _print_lines(
                *(RESULT_TEMPLATE.format(**result) for result in outcome["classes"]),
                *outcome["advice"],
                f"Trained in {outcome['seconds']} s and active; `aed teach --undo` reverses it.",
            )
        _print_lines(*_format_set_aside(status), f"Classes: {', '.join(status['classes'])}")

    def undo_operation(self, should_confirm: bool) -> None:
        revision = None
        if should_confirm and (status := self.send_command("status"))["can_undo"]:
            _confirm_action(f"Undo {_describe_last_operation(status)}?")
            revision = status["revision"]
        self.run_job("undo", revision=revision)

    def purge_examples(self, should_confirm: bool) -> None:
        revision = None
        if should_confirm:
            status = self.send_command("status")
            revision = status["revision"]
            entries = [entry for group in status["set_aside"] for entry in group["files"]]
            if file_count := sum(entry["purgeable"] for entry in entries):
                _print_lines(PURGE_TEMPLATE.format(**status))
                _confirm_action(f"Delete {file_count} set-aside examples?")
        reply = self.send_command("purge", revision=revision)
        _print_lines("Deleted {deleted} set-aside examples, {freed_mb} MB.".format(**reply))
        if reply["purge_undo_count"]:
            _print_lines("That ended undo for {purge_undo_count} operations.".format(**reply))

    def print_status(self) -> None:
        status = self.send_command("status")
        lines = list(map(_format_class_examples, status["examples"]))
        if not lines:
            lines.append("Nothing is taught; start with `aed teach NAME`.")
        lines += _format_set_aside(status)
        lines.append("{used_mb} of {quota_mb:g} MB are used in {folder}.".format(**status))
        if status["model"]:
            lines.append(f"The active model, for --model elsewhere, is {status['model']}")
        if status["untrained"]:
            lines.append("The examples changed since the last training: `aed teach --retrain`.")
        if status["undo_operation"]:
            lines.append(f"`aed teach --undo` reverses {_describe_last_operation(status)}.")
        if session := status["lesson"]:
            lines.append(
                f"A lesson on {session['name']} is open: {len(session['takes'])} examples."
            )
        _print_lines(*lines, f"Classes: {', '.join(status['classes'])}")

    def _get_session(self) -> Reply:
        if not (session := self.send_command("status")["lesson"]):
            raise UserError("another client ended the lesson; start it again")
        return dict(session)

    def _capture_examples(self, name: str, count: int) -> None:
        self.send_command("listen", name=name, count=count)
        session, printed_count, state = self._get_session(), 0, "ok"
        if session["listening"]:
            missing_count = count - len(session["takes"])
            times = "once" if missing_count == 1 else f"{missing_count} times, a second apart"
            suffix = ", besides these" if missing_count < count else ""
            _print_lines(f"Make the sound {times}{suffix}. Ctrl-C stops early.")
        try:
            while True:
                printed_count = _print_examples(session, printed_count)
                if not session["listening"]:
                    return
                health = self._control.status()["health"]
                if state != (state := health["state"]) and health["reason"]:
                    log.warning(
                        "%s", escape_unprintable(f"the daemon is {state}: {health['reason']}")
                    )
                time.sleep(POLL_INTERVAL_S)
                session = self._get_session()
        except KeyboardInterrupt:
            self.send_command("pause")
            _print_lines("")
            _print_examples(self._get_session(), printed_count)

    def _run_review_command(self, command: str, numbers: list[int]) -> None:
        session = self._get_session()
        event_ids = {number: example["id"] for number, example in enumerate(session["takes"], 1)}
        if command == "more":
            extra_count = numbers[0] if numbers else max(session["wanted"] - len(event_ids), 1)
            self._capture_examples(session["name"], len(event_ids) + extra_count)
        elif not set(numbers) <= set(event_ids):
            raise UserError(f"the examples have numbers from 1 to {len(event_ids)}")
        elif command == "play":
            for number in numbers or event_ids:
                self._play_example(event_ids[number])
        else:
            for number in set(numbers):
                self.send_command("drop", id=event_ids[number])
            _print_examples(self._get_session(), 0)

    def _play_example(self, event_id: int) -> None:
        import soundfile

        from aed_daemon.audio.capture_main import import_sounddevice

        sounddevice = import_sounddevice()
        wav = base64.b64decode(self.send_command("audio", id=event_id)["wav"])
        waveform, sample_rate = soundfile.read(io.BytesIO(wav), dtype="float32")
        mute_s = len(waveform) / sample_rate + REVERBERATION_S
        if mute_s > self._control.status()["muted_s"]:
            self._control.mute(mute_s)  # otherwise the playback would be published as an event
        try:
            sounddevice.play(waveform, sample_rate, blocking=True)
        except sounddevice.PortAudioError as error:
            raise UserError(
                f"playback failed ({error}); listen on the page of `aed run --web`"
            ) from error


def _parse_review_line(line: str) -> tuple[str, list[int]]:
    """One of REVIEW_COMMANDS, which `line` may abbreviate, and its numbers."""
    if not line.strip():
        return "train", []
    if re.search(r"\d\s*-\s*\d", line):
        raise UserError("ranges are not supported; list the numbers, as in `drop 2 3 4`")
    numbers = [int(number) for number in re.findall(r"\d{1,9}", line)]
    word = re.search(r"[a-z]+", line.lower())
    for command in REVIEW_COMMANDS:
        if word and command.startswith(word[0]) and (numbers or command != "drop"):
            return command, numbers
    raise UserError("type, for example, `play 2`, `drop 2 5` or `more 3`")


def _confirm_action(question: str) -> None:
    try:
        answer = input(f"{escape_unprintable(question)} [y/N] ")
    except EOFError:
        answer = ""
    if answer.strip().lower() not in ("y", "yes"):
        raise UserError("not confirmed; nothing was changed")


def _describe_last_operation(status: Reply) -> str:
    classes = ", ".join(status["undo_classes"])
    return f"the last `{status['undo_operation']}`" + (classes and f" ({classes})")


def _format_class_examples(group: Reply) -> str:
    line = f"{group['name']}: {len(group['files'])} examples"
    unlearnt_count = sum(not entry["learnt"] for entry in group["files"])
    return f"{line}, {unlearnt_count} not learnt" if unlearnt_count else line


def _format_set_aside(status: Reply) -> list[str]:
    lines = []
    for group in status["set_aside"]:
        line = f"Set aside, {group['name']}: {len(group['files'])} examples"
        line += f", {sum(entry['restorable'] for entry in group['files'])} for --restore"
        if user_count := sum(not entry["purgeable"] for entry in group["files"]):
            line += f", {user_count} of them your own files, which are never deleted"
        lines.append(line)
    if size_mb := status["set_aside_mb"]:
        lines.append(
            f"Set-aside examples use {size_mb} of the {status['quota_mb']:g} MB quota;"
            f" `aed teach --purge` deletes them. {PURGE_TEMPLATE.format(**status)}"
        )
    return lines


def _print_examples(session: Reply, printed_count: int) -> int:
    for number, example in enumerate(session["takes"][printed_count:], printed_count + 1):
        azimuth_deg = example["azimuth_deg"]
        direction = "" if azimuth_deg is None else f" from {round(azimuth_deg)}°,"
        _print_lines(
            f"{number:3}  {example['length_s']:.2f} s,"
            f" {example['snr_db']:.0f} dB over the background,"
            f"{direction} classified as {example['heard_as']}"
        )
    return len(session["takes"])


def _print_lines(*lines: str) -> None:
    for line in lines:
        print(escape_unprintable(line), flush=True)
