from setuptools import setup

setup(
    name="aed_ros",
    version="0.3.0",
    packages=["aed_ros"],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/aed_ros"]),
        ("share/aed_ros", ["package.xml"]),
        ("share/aed_ros/launch", ["launch/bridge.launch.xml"]),
    ],
    entry_points={
        "console_scripts": [
            "bridge = aed_ros.bridge:main",
            "turn_to_speaker = aed_ros.turn_to_speaker:main",
        ]
    },
)
