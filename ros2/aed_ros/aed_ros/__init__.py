"""ROS 2 nodes for aed-daemon."""

import sys

from ament_index_python import get_package_share_path

# The copy of aed_daemon.client that setup.py installs, ahead of any other version.
sys.path.insert(0, str(get_package_share_path("aed_ros") / "python"))
