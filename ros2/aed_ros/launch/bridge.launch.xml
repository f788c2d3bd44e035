<launch>
  <arg name="namespace" default="aed"/>
  <arg name="endpoint" default="tcp://127.0.0.1:5556"/>
  <arg name="key" default=""/>
  <arg name="control_socket" default=""/>
  <arg name="frame_id" default="microphone_array"/>
  <arg name="imu_topic" default=""/>
  <arg name="odometry_topic" default=""/>
  <arg name="mount_rpy_deg" default="[0.0, 0.0, 0.0]"/>
  <arg name="mount_xyz" default="[0.0, 0.0, 0.0]"/>
  <arg name="publish_audio" default="false"/>

  <node pkg="aed_ros" exec="bridge" namespace="$(var namespace)" respawn="true" respawn_delay="2">
    <param name="endpoint" value="$(var endpoint)" type="str"/>
    <param name="key" value="$(var key)" type="str"/>
    <param name="control_socket" value="$(var control_socket)" type="str"/>
    <param name="frame_id" value="$(var frame_id)" type="str"/>
    <param name="imu_topic" value="$(var imu_topic)" type="str"/>
    <param name="odometry_topic" value="$(var odometry_topic)" type="str"/>
    <param name="mount_rpy_deg" value="$(var mount_rpy_deg)" type="str"/>
    <param name="mount_xyz" value="$(var mount_xyz)" type="str"/>
    <param name="publish_audio" value="$(var publish_audio)"/>
  </node>
</launch>
