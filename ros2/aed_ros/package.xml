<?xml version="1.0"?>
<package format="3">
  <name>aed_ros</name>
  <version>0.3.0</version>
  <description>Bridges aed-daemon to ROS 2.</description>
  <maintainer email="maintainers@aed-daemon.example">The aed-daemon maintainers</maintainer>
  <license>Unspecified</license>

  <exec_depend>aed_msgs</exec_depend>
  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>launch_xml</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>python3-msgpack</exec_depend>
  <exec_depend>python3-zmq</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
