"""A ROS node that prints [topic, message] as JSON for the topics in its arguments, or for all.

Each line of its input is a command: ["mute", seconds, *labels], or ["orient", quaternion], after
which it publishes that orientation on /imu, and on /odom at x = 5 m.
"""

import json
import os
import sys
import threading
import time
from functools import partial

import rclpy
from aed_msgs.msg import SoundAudio, SoundEvent, SoundTrack
from aed_msgs.srv import Mute
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PointStamped, PoseStamped, Quaternion, Twist, TwistStamped
from nav_msgs.msg import Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import Imu
from visualization_msgs.msg import MarkerArray

SUBSCRIPTIONS = {
    "/aed/events": (SoundEvent, QoSProfile(depth=999, durability=DurabilityPolicy.TRANSIENT_LOCAL)),
    "/aed/tracks": (SoundTrack, 100),
    "/aed/direction": (PoseStamped, 100),
    "/aed/position": (PointStamped, 100),
    "/aed/markers": (MarkerArray, 100),
    "/aed/audio": (SoundAudio, 100),
    "/diagnostics": (DiagnosticArray, 100),
    "/cmd_vel": (TwistStamped, 100),
    "/unstamped": (Twist, 100),
}


def convert_to_json(value):
    if hasattr(value, "get_fields_and_field_types"):
        return {name: getattr(value, name) for name in value.get_fields_and_field_types()}
    return list(value)


def print_message(topic, message):
    fields = {"received_at": time.monotonic(), **convert_to_json(message)}
    sys.stdout.write(json.dumps([topic, fields], default=convert_to_json) + "\n")
    sys.stdout.flush()


def call_mute(seconds, *labels):
    mute_client.wait_for_service()
    print_message("mute", mute_client.call(Mute.Request(seconds=seconds, labels=list(labels))))


def publish_orientation(quaternion):
    def publish_messages():
        imu.header.stamp = odometry.header.stamp = node.get_clock().now().to_msg()
        imu_publisher.publish(imu)
        odometry_publisher.publish(odometry)

    imu, odometry = Imu(orientation=Quaternion(**quaternion)), Odometry()
    odometry.pose.pose.orientation = imu.orientation
    odometry.header.frame_id, odometry.pose.pose.position.x = "map", 5.0
    imu_publisher = node.create_publisher(Imu, "/imu", qos_profile_sensor_data)
    odometry_publisher = node.create_publisher(Odometry, "/odom", 10)
    node.create_timer(0.02, publish_messages)


def execute_commands():
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        {"mute": call_mute, "orient": publish_orientation}[name](*arguments)
    os._exit(0)


rclpy.init()
node = rclpy.create_node(f"probe_{os.getpid()}")
mute_client = node.create_client(Mute, "/aed/mute")
for topic in sys.argv[1:] or SUBSCRIPTIONS:
    message_type, qos = SUBSCRIPTIONS[topic]
    node.create_subscription(message_type, topic, partial(print_message, topic), qos)
threading.Thread(target=execute_commands, daemon=True).start()
rclpy.spin(node)
