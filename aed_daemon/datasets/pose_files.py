"""Pose files: CSV tables of poses, with the hints that `aed record` received."""

import csv
import io
import json
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import msgspec
import numpy as np

from aed_daemon.datasets.label_tables import (
    AMBIGUOUS_NUMBER_PATTERN,
    COMMENT_PATTERN,
    MAX_LINE_LENGTH,
    MAX_TITLE_LINES,
    NUMBER_PREFIX_PATTERN,
    SEPARATORS,
    check_decimal_marks,
    parse_seconds,
)
from aed_daemon.errors import InputFileError
from aed_daemon.frontend.pose_buffer import MAX_AGE_S, Pose
from aed_daemon.robot_inputs import Hint, HintKind, RobotInput
from aed_daemon.text_files import read_text_file

POSE_SUFFIX = ".pose.csv"
POSE_COLUMNS = ("time", "qx", "qy", "qz", "qw")
POSITION_COLUMNS = ("x", "y", "z")
RECORDED_HEADER = (
    ",".join((*POSE_COLUMNS, "received", "command", "seconds", "labels", *POSITION_COLUMNS)) + "\n"
)
MAX_BYTES = 256 << 20  # two hours at 200 Hz, as `aed record` writes them
# A greater time is a Unix time: this is over three years of audio.
MAX_TIME_S = 1e8
HINT_KINDS: dict[str, HintKind] = {"mute": "mute", "moving": "moving"}

# The lines of `str.splitlines`, which would hold them all at once.
LINE_PATTERN = re.compile(r"([^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]*)(?:\r\n|.|\Z)", re.DOTALL)


class InputTable:
    """Iterates in the order of reception. A pose takes 80 bytes here, and 300 as an object."""

    ROW_LENGTH = 10

    def __init__(self, inputs: Iterable[RobotInput]) -> None:
        values, self._hints = array("d"), dict[int, Hint]()
        for index, robot_input in enumerate(inputs):
            if isinstance(robot_input, Hint):
                self._hints[index] = robot_input
                row = [robot_input.received_s]
            else:
                time_s, quaternion, received_s, position = robot_input
                row = [received_s, time_s, len(position), *quaternion, *position]
            values.extend(row + [0.0] * (self.ROW_LENGTH - len(row)))
        self._rows = np.frombuffer(values).reshape(-1, self.ROW_LENGTH)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[RobotInput]:
        for index in map(int, np.argsort(self._rows[:, 0], kind="stable")):
            received_s, time_s, axis_count, *values = self._rows[index].tolist()
            position = tuple(values[4:]) if axis_count else ()
            yield self._hints.get(index) or Pose(time_s, tuple(values[:4]), received_s, position)


def format_inputs(inputs: Iterable[RobotInput]) -> str:
    """Rows for RECORDED_HEADER. The numbers keep every digit, so that a replay is exact."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    for robot_input in inputs:
        if isinstance(robot_input, Pose):
            cells = [
                robot_input.time_s,
                *robot_input.quaternion,
                robot_input.received_s,
                "",
                "",
                "",
            ]
            writer.writerow([*cells, *(robot_input.position or ("", "", ""))])
        else:
            time_s, labels = (
                robot_input.received_s,
                json.dumps(robot_input.labels) if robot_input.labels else "",
            )
            cells = [
                time_s,
                "",
                "",
                "",
                "",
                time_s,
                robot_input.kind,
                robot_input.duration_s,
                labels,
            ]
            writer.writerow([*cells, "", "", ""])
    return text.getvalue()


def read_pose_file(path: Path) -> InputTable:
    """The pipeline judges whether a quaternion is valid."""
    try:
        text = read_text_file(path, MAX_BYTES).replace("\ufeff", "")
        return InputTable(_parse_table(text))
    except OSError as error:
        raise InputFileError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, InputFileError) as error:
        raise InputFileError(f"{path}: {error}") from error


def _iterate_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    for line_number, match in enumerate(LINE_PATTERN.finditer(text), 1):
        if (line := match[1]).strip(SEPARATORS + '"\xa0\x1a'):
            if len(line) > MAX_LINE_LENGTH:
                raise ValueError(f"a line is over {MAX_LINE_LENGTH} characters long")
            yield line_number, line


def _parse_table(text: str) -> Iterator[RobotInput]:
    lines = _iterate_lines(text)
    first_lines = list(islice(lines, MAX_TITLE_LINES))
    header_index, separator, titles = _find_header([line for _, line in first_lines])
    header = first_lines[header_index][1]
    is_milliseconds = bool(re.search(r"(?i)time[ _(\[]+ms", header))
    _check_position_units(_split_cells(header.lstrip("# ").lower(), separator))
    time_cells: dict[tuple[str, bool], tuple[int, str]] = {}  # the first of each number format
    for line_number, line in chain(first_lines[header_index + 1 :], lines):
        cells = _split_cells(line, separator)
        is_note = not any(cells[1:]) and not NUMBER_PREFIX_PATTERN.match(cells[0])
        if is_note or line == header or COMMENT_PATTERN.match(line):
            continue
        try:
            if any(cells[len(titles) :]):
                raise ValueError("the row has more cells than the header; write decimal points")
            row = dict(zip(titles, cells, strict=False))
            robot_input = _parse_row(row, is_milliseconds)
        except ValueError as error:
            raise ValueError(f"line {line_number}, {line.strip()[:80]!r}: {error}") from error
        cell = row["time"]
        is_ambiguous = bool(AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell))
        cell_format = "".join(re.findall("[.,]", cell)[-1:]), is_ambiguous
        time_cells.setdefault(cell_format, (line_number, cell))
        yield robot_input
    check_decimal_marks(list(time_cells.values()))
    if not time_cells:
        raise ValueError("the file has no poses below its header")


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's index, its separator, and its titles in lowercase without units."""
    for index, line in enumerate(lines):
        for separator in SEPARATORS:
            cells = _split_cells(line.lstrip("# ").lower(), separator)
            titles = [re.sub(r"[(\[].*|_m?s$|[_ ]m$|[^a-z]", "", cell) for cell in cells]
            if all(titles.count(column) == 1 for column in POSE_COLUMNS):
                return index, separator, titles
    raise ValueError(f"expected a header with each of the columns {','.join(POSE_COLUMNS)} once")


def _check_position_units(titles: list[str]) -> None:
    for title in titles:
        if re.fullmatch(r"[xyz][ _(\[]+(mm|cm|km|in|ft)[)\]]?", title):
            raise ValueError(f"positions must be in metres, but a column is titled {title!r}")


def _split_cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _parse_row(row: dict[str, str], is_milliseconds: bool) -> RobotInput:
    try:
        time_s = _parse_number(row, "time") / (1000 if is_milliseconds else 1)
    except ValueError:
        time_s = parse_seconds(row.get("time", ""), is_milliseconds)
    # Without a time of reception, a pose is known early enough to be interpolated.
    received_s = _parse_number(row, "received") if row.get("received") else time_s - MAX_AGE_S
    if not abs(received_s) < MAX_TIME_S:
        raise ValueError("times must be seconds from the start of the audio")
    if not (command := row.get("command", "").lower()):
        quaternion = tuple(_parse_number(row, column) for column in POSE_COLUMNS[1:])
        if not (row.get("x") or row.get("y")):
            return Pose(time_s, quaternion, received_s)
        z_m = _parse_number(row, "z") if "z" in row else 0.0
        position = _parse_number(row, "x"), _parse_number(row, "y"), z_m
        return Pose(time_s, quaternion, received_s, position)
    if command not in HINT_KINDS:
        raise ValueError(f"`command` must be mute or moving, got {command!r}")
    if not (
        0 <= (duration_s := _parse_number(row, "seconds")) < MAX_TIME_S and abs(time_s) < MAX_TIME_S
    ):
        raise ValueError("a command needs a finite `time`, and `seconds` of 0 or more")
    try:
        labels = msgspec.json.decode(row.get("labels") or "[]", type=tuple[str, ...])
    except msgspec.DecodeError as error:
        raise ValueError(f"`labels` must be a JSON list of class names: {error}") from error
    return Hint(time_s, HINT_KINDS[command], duration_s, labels)


def _parse_number(row: dict[str, str], column: str) -> float:
    cell = row.get(column, "")
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise ValueError(f"`{column}` must be a number, got {cell[:40]!r}") from None
