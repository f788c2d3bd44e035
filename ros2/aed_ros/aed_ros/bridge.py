"""The bridge node: the daemon's messages out to topics; mute and poses in to the daemon."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

import rclpy
from aed_msgs.msg import SoundAudio, SoundEvent, SoundTrack
from aed_msgs.srv import Mute
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import PointStamped, PoseStamped
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from visualization_msgs.msg import MarkerArray

from aed_daemon.client import (
    AudioSubscriber,
    Control,
    Event,
    Health,
    Message,
    Notice,
    Robot,
    Subscriber,
    Track,
    Update,
    UserError,
)
from aed_daemon.client.position_store import PositionStore, get_position_after
from aed_daemon.protocol.messages import DEFAULT_ENDPOINT
from aed_ros import conversions
from aed_ros.parameters import declare_parameters
from aed_ros.pose_input import DEFAULT_WORLD_FRAME_ID, PoseInput

# name: (default, description). All are read once, at start.
PARAMETERS = {
    "endpoint": (DEFAULT_ENDPOINT, "Where the daemon publishes"),
    "key": ("", "This client's .key_secret file, for CURVE"),
    "control_socket": ("", "The daemon's control socket, if its settings move it"),
    "frame_id": ("microphone_array", "The frame in which the daemon gives directions"),
    "imu_topic": ("", "A sensor_msgs/Imu topic with the robot's orientation"),
    "odometry_topic": ("", "A nav_msgs/Odometry topic with the robot's pose"),
    "mount_rpy_deg": ([0.0, 0.0, 0.0], "Roll, pitch and yaw of frame_id in that sensor's frame"),
    "mount_xyz": ([0.0, 0.0, 0.0], "The origin of frame_id in the odometry's child frame, in m"),
    "event_depth": (1000, "Events kept for transient-local subscribers"),
    "publish_audio": (False, "Publish event audio, which every node of the domain can then read"),
}
STREAM_DEPTH, AUDIO_DEPTH = 10, 200
CONTROL_TIMEOUT_S = 5.0
# Health comes every second, so a longer pause means that the daemon is down.
STALE_TIMEOUT_S = 3.0
RECEIVE_TIMEOUT_S = 1.0
# An older event, fetched after an outage, gives no direction and no marker.
MAX_DIRECTION_AGE_S = 5.0


class BridgeNode(Node):
    def __init__(self) -> None:
        super().__init__("aed_bridge")
        self._settings = settings = declare_parameters(self, PARAMETERS)
        self._robot = Robot(settings["endpoint"], key=settings["key"] or None)
        # A subscriber chooses: volatile for new events only, transient local for missed ones too.
        event_qos = QoSProfile(
            depth=settings["event_depth"], durability=DurabilityPolicy.TRANSIENT_LOCAL
        )
        self._events = self.create_publisher(SoundEvent, "events", event_qos)
        self._tracks = self.create_publisher(SoundTrack, "tracks", STREAM_DEPTH)
        self._direction = self.create_publisher(PoseStamped, "direction", STREAM_DEPTH)
        self._position = self.create_publisher(PointStamped, "position", STREAM_DEPTH)
        self._markers = self.create_publisher(MarkerArray, "markers", STREAM_DEPTH)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", STREAM_DEPTH)
        self.create_service(Mute, "mute", self._handle_mute)
        self._pose_input: PoseInput | None = None
        if any(topics := (settings["imu_topic"], settings["odometry_topic"])):
            mount = settings["mount_rpy_deg"], settings["mount_xyz"]
            self._pose_input = PoseInput(self, self._create_control(), *mount)
            self._pose_input.subscribe_to_topic(*topics)
        # Each blocks on a socket of the daemon, so each gets a thread.
        self.tasks = [self.forward_messages]
        if settings["publish_audio"]:
            self.tasks.append(self.forward_audio)

    def forward_messages(self) -> None:
        """Until ROS shuts down. It resumes from the position that the previous process stored."""
        store = PositionStore("ros2", self._robot.endpoint, self.get_fully_qualified_name())
        with closing(store), Subscriber(self._robot, after=store.position) as subscriber:
            received_at = time.monotonic()
            while rclpy.ok():
                try:
                    item = subscriber.receive(RECEIVE_TIMEOUT_S)
                except TimeoutError:
                    if time.monotonic() - received_at >= STALE_TIMEOUT_S:
                        text = f"no message from {self._robot.endpoint}"
                        self._publish_status(
                            DiagnosticStatus(level=DiagnosticStatus.STALE, message=text)
                        )
                    continue
                if isinstance(item, Notice):
                    self.get_logger().warning(str(item))
                else:
                    received_at = time.monotonic()
                    self._publish_message(item)
                    store.advance_position(get_position_after(item))

    def forward_audio(self) -> None:
        """Until ROS shuts down."""
        publisher = self.create_publisher(SoundAudio, "audio", AUDIO_DEPTH)
        with AudioSubscriber(self._robot) as subscriber:
            while rclpy.ok():
                with suppress(TimeoutError):
                    chunk = subscriber.receive(RECEIVE_TIMEOUT_S)
                    header = conversions.build_header(chunk.time, self._settings["frame_id"])
                    publisher.publish(conversions.convert_audio(chunk, header))

    def _publish_message(self, message: Message) -> None:
        header = conversions.build_header(message.time, self._settings["frame_id"])
        match message:
            case Event():
                self._events.publish(conversions.convert_event(message, header))
            case Track():
                self._tracks.publish(conversions.convert_track(message, header))
                if message.active and message.position_m:
                    self._publish_position(message)
            case Health():
                self._publish_status(conversions.convert_health(message))
        if isinstance(message, Update | Event | Track) and message.age_s <= MAX_DIRECTION_AGE_S:
            if message.azimuth_deg is not None and getattr(message, "active", True):
                self._direction.publish(conversions.build_direction_pose(message, header))
            if not isinstance(message, Update) and self._markers.get_subscription_count():
                self._markers.publish(
                    MarkerArray(markers=conversions.build_markers(message, header))
                )

    def _publish_position(self, track: Track) -> None:
        frame_id = self._pose_input.world_frame_id if self._pose_input else DEFAULT_WORLD_FRAME_ID
        header = conversions.build_header(track.time, frame_id)
        self._position.publish(
            PointStamped(header=header, point=conversions.convert_position(track))
        )

    def _publish_status(self, status: DiagnosticStatus) -> None:
        status.name = f"{self.get_fully_qualified_name()}: hearing"
        header = conversions.build_header(time.time(), "")
        self._diagnostics.publish(DiagnosticArray(header=header, status=[status]))

    def _create_control(self) -> Control:
        """Raises UserError for a daemon on another host."""
        path = self._settings["control_socket"] or None
        return Control(self._robot.endpoint, path=path, timeout_s=CONTROL_TIMEOUT_S)

    def _handle_mute(self, request: Mute.Request, response: Mute.Response) -> Mute.Response:
        try:
            self._create_control().mute(request.seconds, *request.labels)
            response.success = True
        except UserError as error:
            response.message = str(error)
        return response


def run_task(task: Callable[[], None], errors: list[Exception]) -> None:
    """Any task's end shuts the node down, so that it does not run with a part missing."""
    try:
        with suppress(KeyboardInterrupt, ExternalShutdownException):
            task()
    except Exception as error:
        if rclpy.ok():  # otherwise the shutdown has invalidated a publisher
            errors.append(error)
    finally:
        rclpy.try_shutdown()


def main() -> None:
    rclpy.init()
    errors: list[Exception] = []
    try:
        node, executor = BridgeNode(), SingleThreadedExecutor()
        executor.add_node(node)
        threads = [threading.Thread(target=run_task, args=(task, errors)) for task in node.tasks]
        for thread in threads:
            thread.start()
        run_task(executor.spin, errors)
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]
    except UserError as error:
        sys.exit(f"aed_bridge: {error}")
