"""Passes the robot's orientation from an IMU, or its pose from odometry, to the daemon."""

from collections.abc import Sequence

from geometry_msgs.msg import Quaternion
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Imu
from std_msgs.msg import Header

from aed_daemon.client import ConfigurationError, Control, UserError
from aed_daemon.client.orientation import compute_quaternion

# The frame of positions until odometry names another (REP 105).
DEFAULT_WORLD_FRAME_ID = "odom"
MAX_RATE_HZ = 200
WARNING_INTERVAL_S = 30.0


class PoseInput:
    def __init__(
        self,
        node: Node,
        control: Control,
        mount_rpy_deg: Sequence[float],
        mount_xyz: Sequence[float],
    ) -> None:
        self.world_frame_id, self._mount_xyz = DEFAULT_WORLD_FRAME_ID, mount_xyz
        self._node, self._control = node, control
        self._mount = Quaternion(**compute_quaternion(*reversed(mount_rpy_deg)))
        self._interval_index: int | None = None

    def subscribe_to_topic(self, imu_topic: str, odometry_topic: str) -> None:
        """Best effort, which matches both reliable and best-effort publishers."""
        if imu_topic and odometry_topic:
            raise ConfigurationError("set imu_topic or odometry_topic, not both")
        arguments = (
            (Imu, imu_topic, self._handle_imu)
            if imu_topic
            else (Odometry, odometry_topic, self._handle_odometry)
        )
        self._node.create_subscription(*arguments, qos_profile_sensor_data)

    def _handle_imu(self, imu: Imu) -> None:
        if imu.orientation_covariance[0] == -1:  # sensor_msgs' mark for "no estimate"
            self._log_warning("the IMU gives no orientation; use the topic of an IMU filter")
        else:
            self._send_pose(imu.header, imu.orientation)

    def _handle_odometry(self, odometry: Odometry) -> None:
        self.world_frame_id = odometry.header.frame_id or DEFAULT_WORLD_FRAME_ID
        origin, orientation = odometry.pose.pose.position, odometry.pose.pose.orientation
        x, y, z = _rotate_vector(orientation, self._mount_xyz)
        self._send_pose(odometry.header, orientation, (origin.x + x, origin.y + y, origin.z + z))

    def _send_pose(
        self, header: Header, orientation: Quaternion, position: Sequence[float] | None = None
    ) -> None:
        unix_time = header.stamp.sec + header.stamp.nanosec / 1e9
        interval_index = int(unix_time * MAX_RATE_HZ)
        if interval_index == self._interval_index:
            return
        self._interval_index = interval_index
        try:
            self._control.send_pose(
                _multiply_quaternions(orientation, self._mount), unix_time, position
            )
        except UserError as error:
            self._log_warning(str(error))

    def _log_warning(self, text: str) -> None:
        self._node.get_logger().warning(text, throttle_duration_sec=WARNING_INTERVAL_S)


def _rotate_vector(rotation: Quaternion, vector: Sequence[float]) -> Sequence[float]:
    x, y, z = vector
    x, y, z, w = _multiply_quaternions(rotation, Quaternion(x=x, y=y, z=z, w=0.0))
    inverse = Quaternion(x=-rotation.x, y=-rotation.y, z=-rotation.z, w=rotation.w)
    return _multiply_quaternions(Quaternion(x=x, y=y, z=z, w=w), inverse)[:3]


def _multiply_quaternions(a: Quaternion, b: Quaternion) -> tuple[float, float, float, float]:
    """The Hamilton product, as (x, y, z, w)."""
    return (
        a.w * b.x + a.x * b.w + a.y * b.z - a.z * b.y,
        a.w * b.y - a.x * b.z + a.y * b.w + a.z * b.x,
        a.w * b.z + a.x * b.y - a.y * b.x + a.z * b.w,
        a.w * b.w - a.x * b.x - a.y * b.y - a.z * b.z,
    )
