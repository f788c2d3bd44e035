"""An example node that turns the base toward whoever speaks. The array's x axis faces forward."""

import math
import time
from contextlib import suppress

import rclpy
from aed_msgs.msg import SoundTrack
from geometry_msgs.msg import Twist, Vector3
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node

GAIN_PER_S = 1.5
TOLERANCE_RAD = math.radians(10)
CONTROL_PERIOD_S = 0.1
# A track reports at least once a second. After this, the base stops, also if the bridge died.
TRACK_TIMEOUT_S = 1.5


class TurnToSpeaker(Node):
    def __init__(self) -> None:
        super().__init__("turn_to_speaker")
        self._label = self.declare_parameter("label", "speech").value
        self._max_speed = self.declare_parameter("max_speed", 0.8).value  # rad/s
        self._target: SoundTrack | None = None
        self._received_at = self._speed = 0.0
        self._commands = self.create_publisher(Twist, "cmd_vel", 1)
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
            self._commands.publish(Twist(angular=Vector3(z=speed)))
        self._speed = speed


def main() -> None:
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(TurnToSpeaker())
