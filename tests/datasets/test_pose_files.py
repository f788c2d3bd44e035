import math
import tracemalloc

import pytest

from aed_daemon.datasets.pose_files import RECORDED_HEADER, format_inputs, read_pose_file
from aed_daemon.errors import InputFileError
from aed_daemon.frontend.pose_buffer import Pose
from aed_daemon.robot_inputs import Hint

CLEAN = "time,qx,qy,qz,qw\n0.5,0,0,0.6,0.8\n1.5,0,0,-0.6,0.8\n"


def read_text(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "poses.csv").write_bytes(text.encode(encoding))
    return list(read_pose_file(path))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t").upper(), "utf-16"),
        (CLEAN.replace(",", ";").replace(".", ","), "cp1252"),
        ("Head poses\n\n" + CLEAN.replace(",", ", ") + ",,,,\n", "utf-8"),
        ("# " + CLEAN.replace(",", " "), "utf-8"),
        ("qw,qx,qy,qz,Time (ms),note\n.8,0,0,-.6,1500,b\n.8,0,0,.6,500,a\n", "utf-8"),
    ],
)
def test_a_file_is_read_as_users_save_it(tmp_path, text, encoding):
    assert [pose[:2] for pose in read_text(tmp_path, text, encoding)] == [
        (0.5, (0, 0, 0.6, 0.8)),
        (1.5, (0, 0, -0.6, 0.8)),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,0,0,0,1\n", "expected a header"),
        ("time,qx,qy,qz,qw\n", "no poses"),
        (CLEAN + "2,0,0,0\n", "line 4.*`qw` must be a number"),
        (CLEAN + "2,5,0,0,0,1\n", "line 4.*more cells"),
        (CLEAN + "1799275717.1,0,0,0,1\n", "line 4.*from the start of the audio"),
        ("time;qx;qy;qz;qw\n0,5;0;0;0;1\n0.75;0;0;0;1\n1.500;0;0;0;1\n", "line 4.*thousands"),
        ("time,qx,qy,qz,qw,x,y,z\n0,0,0,0,1,2,,0\n", "line 2.*`y` must be a number"),
        ("time,qx,qy,qz,qw,x (mm),y (mm)\n0,0,0,0,1,2,0\n", "must be in metres"),
        (RECORDED_HEADER + "1,,,,,1,shout,2,\n", "mute or moving"),
        (RECORDED_HEADER + "1,,,,,1,mute,nan,\n", "`seconds`"),
    ],
)
def test_an_invalid_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputFileError, match=cause):
        read_text(tmp_path, text)


@pytest.mark.parametrize(
    ("titles", "cells"), [("x,y,z", "1,2,0"), ("Y (m),X (m)", "2,1"), ("x_m,y_m,z_m", "1,2,0")]
)
def test_a_position_is_optional_in_each_row(tmp_path, titles, cells):
    text = f"time,qx,qy,qz,qw,{titles}\n0,0,0,0,1,{cells}\n1,0,0,0,1\n"
    assert [pose.position for pose in read_text(tmp_path, text)] == [(1, 2, 0), ()]


def test_recorded_inputs_are_read_back_exactly(tmp_path):
    inputs = [
        Pose(-1 / 7, (0.0, 0.6, 0.0, 0.8), 1 / 48_000),
        Hint(1 / 3, "mute", 2 / 3, ("glass, breaking", "=alarm")),
        Pose(math.nan, (math.nan, 0.0, 0.0, 1.0), 0.5),
        Hint(0.5, "moving", 0.0),
        Pose(0.6, (0.0, 0.0, 0.0, 1.0), 0.7, (1 / 3, 0.0, -2.0)),
    ]
    assert repr(read_text(tmp_path, RECORDED_HEADER + format_inputs(inputs))) == repr(inputs)


def test_reading_takes_a_small_multiple_of_the_file_size(tmp_path):
    rows = (f"{index / 200:.3f},0.000000,0.000000,0.600000,0.800000\n" for index in range(10_000))
    read_text(tmp_path, CLEAN)  # so that imports are not counted
    size = (path := tmp_path / "poses.csv").write_text("time,qx,qy,qz,qw\n" + "".join(rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aed_daemon.datasets.pose_files.MAX_BYTES", size)  # `read` reserves as much
        tracemalloc.start()
        try:
            pose_count = sum(1 for _ in read_pose_file(path))
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert pose_count == 10_000
    assert peak_bytes < 4 * size
