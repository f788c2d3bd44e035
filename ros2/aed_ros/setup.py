from pathlib import Path

from setuptools import setup

# The client is installed with this package, since pip refuses to change a system's Python. It stays
# off PYTHONPATH, where it would shadow the full aed_daemon package in every sourced shell.
CLIENT_SOURCE, CLIENT_DESTINATION = Path("client_source"), Path("share/aed_ros/python/aed_daemon")
CLIENT_FILES = {
    ".": [CLIENT_SOURCE / "__init__.py", CLIENT_SOURCE / "errors.py"],
    **{name: sorted((CLIENT_SOURCE / name).glob("*.py")) for name in ("client", "protocol")},
}

setup(
    name="aed_ros",
    version="0.3.0",
    packages=["aed_ros"],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/aed_ros"]),
        ("share/aed_ros", ["package.xml"]),
        ("share/aed_ros/launch", ["launch/bridge.launch.xml"]),
        *(
            (str(CLIENT_DESTINATION / name), list(map(str, paths)))
            for name, paths in CLIENT_FILES.items()
        ),
    ],
    entry_points={
        "console_scripts": [
            "bridge = aed_ros.bridge:main",
            "turn_to_speaker = aed_ros.turn_to_speaker:main",
        ]
    },
)
