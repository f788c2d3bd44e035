cmake_minimum_required(VERSION 3.20)
project(aed_msgs)

# CMake would take an active virtual environment's Python. The messages need the one that runs rclpy.
string(REPLACE ":" ";" path_directories "$ENV{PATH}")
foreach(directory IN LISTS path_directories)
  execute_process(
    COMMAND "${directory}/python3" -c "import rclpy.impl.implementation_singleton"
    RESULT_VARIABLE import_status OUTPUT_QUIET ERROR_QUIET
  )
  if(import_status EQUAL 0)
    set(Python3_EXECUTABLE "${directory}/python3")
    set(PYTHON_EXECUTABLE "${Python3_EXECUTABLE}")  # Humble's name for it
    break()
  endif()
endforeach()

find_package(ament_cmake REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/Direction.msg
  msg/SoundAudio.msg
  msg/SoundEvent.msg
  msg/SoundTrack.msg
  srv/Mute.srv
  DEPENDENCIES builtin_interfaces geometry_msgs std_msgs
)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
