"""An example node that turns the base toward whoever speaks. The array's x axis faces forward."""

import math
import os
import sys
import time
from contextlib import suppress

import rclpy
from aed_msgs.msg import SoundTrack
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
    "stamped": (not IS_BEFORE_JAZZY, "Publish TwistStamped; false publishes Twist"),
    "frame_id": ("base_link", "The frame in the header of TwistStamped"),
}
GAIN_PER_S = 1.5
TOLERANCE_RAD = math.radians(10)
CONTROL_PERIOD_S = 0.1
# A track reports at least once a second. After this, the base stops, also if the bridge died.
TRACK_TIMEOUT_S = 1.5


class TurnToSpeaker(Node):
    def __init__(self) -> None:
        super().__init__("turn_to_speaker")
        settings = declare_parameters(self, PARAMETERS)
        self._label, self._max_speed = settings["label"], settings["max_speed"]
        self._is_stamped, self._frame_id = settings["stamped"], settings["frame_id"]
        self._target: SoundTrack | None = None
        self._received_at = self._speed = 0.0
        command_type = TwistStamped if self._is_stamped else Twist
        self._commands = self.create_publisher(command_type, "cmd_vel", 1)
        self.create_subscription(SoundTrack, "aed/tracks", self._update_target, 10)
        self.create_timer(CONTROL_PERIOD_S, self._publish_command)

    def _update_target(self, track: SoundTrack) -> None:
        """It keeps to one talker until that track ends."""
        if self._target and self._target.track_id != track.track_id:
            return
        is_talker = track.active and self._label in (track.label, *track.other_labels)
        self._target = track if is_talker and not math.isnan(track.direction.azimuth) else None
        self._received_at = time.monotonic()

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


def main() -> None:
    rclpy.init()
    try:
        with suppress(KeyboardInterrupt, ExternalShutdownException):
            rclpy.spin(TurnToSpeaker())
    except UserError as error:
        sys.exit(f"turn_to_speaker: {error}")
