"""An example node that turns the base toward whoever speaks. The array's x axis faces forward."""

import math
import os
import sys
import time
from contextlib import suppress

import rclpy
from aed_msgs.msg import SoundTrack
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Twist, TwistStamped, Vector3
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from std_msgs.msg import Header

from aed_daemon.client import UserError
from aed_ros.parameters import declare_parameters

# Since Jazzy, diff_drive_controller takes only TwistStamped.
IS_BEFORE_JAZZY = os.environ.get("ROS_DISTRO") in ("humble", "iron")
PARAMETERS = {
    "label": ("speech", "The label of the tracks to turn toward"),
    "max_speed": (0.8, "The highest angular speed, in rad/s"),
    "max_talk_s": (30.0, "A source that has talked this long without a break is not followed"),
    "stamped": (not IS_BEFORE_JAZZY, "Publish TwistStamped; false publishes Twist"),
    "frame_id": ("base_link", "The frame in the header of TwistStamped"),
}
GAIN_PER_S = 1.5
TOLERANCE_RAD = math.radians(10)
CONTROL_PERIOD_S = 0.1
# A track reports at least once a second. After this, the base stops, also if the bridge died.
TRACK_TIMEOUT_S = 1.5
# A television's pauses end its tracks, but are shorter than this.
MIN_BREAK_S = 3.0
# One track's onset differs by this much between its messages, since it is a system time.
ONSET_TOLERANCE_S = 0.05


class TurnToSpeaker(Node):
    def __init__(self) -> None:
        super().__init__("turn_to_speaker")
        settings = declare_parameters(self, PARAMETERS)
        self._label, self._max_speed = settings["label"], settings["max_speed"]
        self._is_stamped, self._frame_id = settings["stamped"], settings["frame_id"]
        self._target: SoundTrack | None = None
        self._received_at = self._speed = self._newest_onset_s = 0.0
        self._max_talk_s = settings["max_talk_s"]
        # By run and talker: the first and the last time of its speech since a break.
        self._talk_spans_s: dict[tuple[str, int], tuple[float, float]] = {}
        command_type = TwistStamped if self._is_stamped else Twist
        self._commands = self.create_publisher(command_type, "cmd_vel", 1)
        self.create_subscription(SoundTrack, "aed/tracks", self._update_target, 10)
        self.create_timer(CONTROL_PERIOD_S, self._publish_command)

    def _update_target(self, track: SoundTrack) -> None:
        """It follows the newest talker, and does not return to a track that began before that."""
        onset_s = _convert_to_seconds(track.onset)
        is_target = self._target is not None and self._target.track_id == track.track_id
        is_talker = track.active and self._label in (track.label, *track.other_labels)
        is_talker = is_talker and not math.isnan(track.direction.azimuth)
        if is_talker and self._measure_talk_s(track) <= self._max_talk_s:
            if is_target or onset_s > self._newest_onset_s - ONSET_TOLERANCE_S:
                self._target, self._newest_onset_s = track, onset_s
                self._received_at = time.monotonic()
        elif is_target:
            self._target = None

    def _measure_talk_s(self, track: SoundTrack) -> float:
        """For how long the track's source has talked, over all its tracks since a break."""
        start_s, now_s = _convert_to_seconds(track.onset), _convert_to_seconds(track.header.stamp)
        spans_s = self._talk_spans_s.items()
        self._talk_spans_s = {key: span for key, span in spans_s if span[1] > now_s - MIN_BREAK_S}
        if track.talker_id > 0:
            key = track.run, track.talker_id
            start_s = min(self._talk_spans_s.get(key, (start_s,))[0], start_s)
            self._talk_spans_s[key] = start_s, now_s
        return now_s - start_s

    def _publish_command(self) -> None:
        if time.monotonic() - self._received_at > TRACK_TIMEOUT_S:
            self._target = None
        azimuth = self._target.direction.azimuth if self._target else 0.0
        speed = math.copysign(min(GAIN_PER_S * abs(azimuth), self._max_speed), azimuth)
        speed = speed if abs(azimuth) > TOLERANCE_RAD else 0.0
        if speed or self._speed:  # at rest it leaves cmd_vel to other nodes
            command = Twist(angular=Vector3(z=speed))
            if self._is_stamped:
                header = Header(stamp=self.get_clock().now().to_msg(), frame_id=self._frame_id)
                command = TwistStamped(header=header, twist=command)
            self._commands.publish(command)
        self._speed = speed


def _convert_to_seconds(stamp: Time) -> float:
    return stamp.sec + stamp.nanosec / 1e9


def main() -> None:
    rclpy.init()
    try:
        with suppress(KeyboardInterrupt, ExternalShutdownException):
            rclpy.spin(TurnToSpeaker())
    except UserError as error:
        sys.exit(f"turn_to_speaker: {error}")
