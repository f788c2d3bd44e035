"""The array's recent orientations and positions in the world, by stream time.

A query states the time at which it is made, and sees only the poses received before then. A
replay can therefore add poses ahead of the audio and still reproduce a live run. The quaternion
arithmetic is written out because importing scipy.spatial would stall the audio path.
"""

import math
from bisect import bisect_left, bisect_right
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from aed_daemon.array_types import FloatArray

type Quaternion = tuple[float, ...]  # x, y, z, w

# Poses are extrapolated, or interpolated, over at most this: 200 ms of delay at 10 Hz, and jitter.
MAX_AGE_S = 0.4
# A pose whose time is outside this range around its reception comes from a wrong clock.
MAX_DELAY_S, MAX_LEAD_S = 1.0, 10.0
# Bounds the memory at any input rate.
MIN_INTERVAL_S = 0.002
# Covers the longest event with its pre-roll, and the events that overlap it.
HISTORY_S = 15.0
# Angular velocity is measured over at least this, so that timestamp jitter hardly affects it.
VELOCITY_WINDOW_S = 0.04
# Accepts components that were rounded to two decimals.
NORM_TOLERANCE = 0.02
# Exceeds any coordinate on Earth.
MAX_DISTANCE_M = 1e8
# The array is turning if it exceeds this speed over either window. The longer one bridges a
# reversal, and covers the reverberation of the motors.
MIN_TURNING_SPEED_DEG_S, TURNING_WINDOWS_S = 5.0, (0.1, 0.4)
# A turn must also exceed this multiple of the noise: the mean angle, over this many poses, between
# a pose and the interpolation of its neighbours. For white noise that is 4.5 standard deviations.
NOISE_MARGIN, NOISE_POSE_COUNT = 6.5, 100
# A pose that needs this change of speed, over at least this interval, is a jump of the world frame,
# as when the robot relocalizes, and no rotation of the array.
JUMP_SPEED_DEG_S, MIN_JUMP_INTERVAL_S = 400.0, 0.03
IDENTITY: Quaternion = (0.0, 0.0, 0.0, 1.0)
# An invalid pose stays in `health` for this long, which exceeds the interval between reports.
PROBLEM_HOLD_S = 1.1

_get_time, _get_received = attrgetter("time_s"), attrgetter("received_s")


class Pose(NamedTuple):
    """Times are seconds of stream time. An empty `quaternion` marks a rejected pose."""

    time_s: float
    quaternion: Quaternion
    received_s: float
    position: tuple[float, ...] = ()  # x, y, z in metres, if known


class _SensorState(NamedTuple):
    """What the poses up to one show of their source."""

    frame_change: Quaternion = IDENTITY  # all jumps: from the continuous frame to the world's
    noise_deg: float = 0.0


class PoseBuffer:
    def __init__(self) -> None:
        self._poses: list[Pose] = []  # in the continuous frame; both times ascend
        self._states: list[_SensorState] = []  # one for each pose
        self._problems: list[tuple[float, str]] = []  # each rejected pose's reception and reason

    def __bool__(self) -> bool:
        return bool(self._poses)

    def add_pose(self, pose: Pose) -> None:
        """Add poses in the order of reception. One that is older than the last is dropped."""
        time_s, quaternion, received_s, position = pose
        earliest_s = self._poses[-1].time_s + MIN_INTERVAL_S if self._poses else -math.inf
        problem, norm = None, math.hypot(*quaternion)
        if not -MAX_DELAY_S <= time_s - received_s <= MAX_LEAD_S:
            problem = "its time is not the current Unix time"
            time_s = min(max(earliest_s, received_s - MAX_AGE_S), received_s)
        elif not math.isfinite(norm):
            problem = "the quaternion is not finite"
        elif abs(norm - 1) > NORM_TOLERANCE:
            problem = "the quaternion does not have unit length"
        elif not math.hypot(*position) < MAX_DISTANCE_M:
            problem = f"the position is not finite, or over {MAX_DISTANCE_M:g} m from the origin"
        if time_s < earliest_s:
            return
        if problem:
            self._problems.append((received_s, problem))
        unit = () if problem else tuple(value / norm for value in quaternion)
        self._append_pose(Pose(time_s, unit, received_s, () if problem else position))

    def discard_history(self, now_s: float) -> None:
        """The newest pose stays, so that it can be reported as stale."""
        if self._poses and self._poses[0].time_s < now_s - HISTORY_S - 1:
            count = bisect_left(self._poses, now_s - HISTORY_S, key=_get_time) - 1
            del self._poses[:count], self._states[:count]
            del self._problems[: bisect_left(self._problems, (now_s - HISTORY_S,))]

    def get_orientation(
        self, time_s: float, now_s: float, is_continuous: bool = False
    ) -> FloatArray | None:
        """The (3, 3) matrix from the array's frame to the world's, or None if it is unknown.

        The world's frame is that of `now_s`, or with `is_continuous` one that never jumps.
        """
        if not (quaternion := self._get_quaternion(time_s, self._count_received(now_s))):
            return None
        if not is_continuous:
            quaternion = _compose_rotations(self.get_frame_change(now_s), quaternion)
        x, y, z, w = quaternion
        cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        return np.asarray(np.eye(3) + 2 * w * cross + 2 * cross @ cross)

    def get_frame_change(self, now_s: float) -> Quaternion:
        """The rotation by which the world's frame has jumped so far."""
        count = self._count_received(now_s)
        return self._states[count - 1].frame_change if count else IDENTITY

    def get_position(self, time_s: float, now_s: float) -> FloatArray | None:
        """That of the last pose up to `time_s`, since a robot travels little between two poses."""
        index = bisect_right(self._poses, time_s, hi=self._count_received(now_s), key=_get_time)
        pose = self._poses[index - 1] if index else None
        is_known = pose and pose.position and time_s - pose.time_s <= MAX_AGE_S
        return np.array(pose.position) if pose and is_known else None

    def is_turning(self, now_s: float) -> bool | None:
        """None without a recent pose."""
        if not self._get_quaternion(now_s, count := self._count_received(now_s)):
            return None
        stop_s = min(now_s, self._poses[count - 1].time_s)
        last = self._get_quaternion(stop_s, count)
        margin_deg = NOISE_MARGIN * self._states[count - 1].noise_deg
        for window_s in TURNING_WINDOWS_S:
            first = self._get_quaternion(stop_s - window_s, count)
            if _measure_angle_deg(first, last) > MIN_TURNING_SPEED_DEG_S * window_s + margin_deg:
                return True
        return False

    def get_problem(self, now_s: float) -> str | None:
        """Why the orientation is unknown. None before the first pose."""
        index = bisect_left(self._problems, (now_s,))
        if index and now_s - self._problems[index - 1][0] < PROBLEM_HOLD_S + MAX_AGE_S:
            return f"pose: {self._problems[index - 1][1]}"
        count = self._count_received(now_s)
        index = bisect_right(self._poses, now_s, hi=count, key=_get_time)
        if index and now_s - self._poses[index - 1].time_s > MAX_AGE_S:
            return f"pose: stale, the newest is over {MAX_AGE_S} s old"
        return None

    def _append_pose(self, pose: Pose) -> None:
        """Store `pose` in the continuous frame, and update the sensor's state."""
        poses, measured = self._poses, pose.quaternion
        change, noise_deg = self._states[-1] if poses else _SensorState()
        pose = pose._replace(quaternion=_compose_rotations(_invert_rotation(change), measured))
        if len(poses) >= 2:
            first, middle = poses[-2:]
            # After a stall, poses that are stamped on reception are too close together.
            interval_s = max(pose.time_s - first.time_s, 2 * MIN_JUMP_INTERVAL_S) / 2
            predicted = self._get_quaternion(pose.time_s, len(poses))
            max_error_deg = JUMP_SPEED_DEG_S * interval_s + NOISE_MARGIN * noise_deg
            if _measure_angle_deg(predicted, pose.quaternion) > max_error_deg:
                change = _compose_rotations(measured, _invert_rotation(predicted))
                pose = pose._replace(quaternion=predicted)
            interpolated = _interpolate_poses(first, pose, middle.time_s)
            error_deg = _measure_angle_deg(interpolated, middle.quaternion)
            noise_deg += (error_deg - noise_deg) / min(len(poses) - 1, NOISE_POSE_COUNT)
        poses.append(pose)
        self._states.append(_SensorState(change, noise_deg))

    def _count_received(self, now_s: float) -> int:
        return bisect_left(self._poses, now_s, key=_get_received)

    def _get_quaternion(self, time_s: float, count: int) -> Quaternion:
        """From the first `count` poses. Empty if they do not determine it."""
        poses = self._poses
        if not (index := bisect_right(poses, time_s, hi=count, key=_get_time)):
            return ()
        if (before := poses[index - 1]).time_s == time_s:
            return before.quaternion
        if index < count:
            return _interpolate_poses(before, poses[index], time_s)
        index = bisect_right(poses, before.time_s - VELOCITY_WINDOW_S, key=_get_time)
        if not index or time_s - before.time_s > MAX_AGE_S:
            return ()
        return _interpolate_poses(poses[index - 1], before, time_s)


def _measure_angle_deg(first: Quaternion, last: Quaternion) -> float:
    """0 if either is unknown."""
    cosine = abs(math.sumprod(first, last)) if first and last else 1
    return math.degrees(2 * math.acos(min(cosine, 1)))


def _invert_rotation(quaternion: Quaternion) -> Quaternion:
    x, y, z, w = quaternion
    return -x, -y, -z, w


def _compose_rotations(outer: Quaternion, inner: Quaternion) -> Quaternion:
    """The Hamilton product, normalized. Empty if `inner` is."""
    if not inner or outer == IDENTITY:
        return inner
    x, y, z, w = outer
    rows = (w, -z, y, x), (z, w, -x, y), (-y, x, w, z), (-x, -y, -z, w)
    norm = math.hypot(*outer) * math.hypot(*inner)
    return tuple(math.sumprod(row, inner) / norm for row in rows)


def _interpolate_poses(first: Pose, last: Pose, time_s: float) -> Quaternion:
    """Spherical linear interpolation, which extrapolates at a constant angular velocity."""
    interval_s = last.time_s - first.time_s
    if not (first.quaternion and last.quaternion) or interval_s > MAX_AGE_S:
        return ()
    cosine = math.sumprod(first.quaternion, last.quaternion)
    angle, fraction = (
        max(math.acos(min(abs(cosine), 1)), 1e-6),
        (time_s - first.time_s) / interval_s,
    )
    first_weight = math.sin((1 - fraction) * angle) / math.sin(angle)
    last_weight = math.sin(fraction * angle) / math.copysign(math.sin(angle), cosine)
    pairs = zip(first.quaternion, last.quaternion, strict=True)
    return tuple(first_weight * a + last_weight * b for a, b in pairs)
