"""One known gait, saved as trackers, OpenSim and spreadsheets save it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from jaxrl_bridges.opensim.gait import GaitPotential, synthetic_gait
from jaxrl_bridges.opensim.gait_files import read_gait
from jaxrl_bridges.opensim.library import opensim

GAIT = synthetic_gait(1.25, 24)
PARTS = [(side, joint) for joint in ("hip", "knee", "ankle") for side in ("left", "right")]
ANGLES = ["pelvis_tilt", "hip_flexion_l", "hip_flexion_r", "knee_angle_l", "knee_angle_r"]


def points():
    """(frames, 6, 2) in metres, x forward and y up."""
    bones = 0.42 * np.stack([np.sin(GAIT), -np.cos(GAIT)], -1)
    hips = np.tile(np.linspace([1, 0.9], [2.3, 0.9], len(GAIT))[:, None], (1, 2, 1))
    return np.hstack([hips, hips + bones[:, :2], hips + bones[:, :2] + bones[:, 2:]])


def pixels():
    return points() * [400, -400] + [100, 900]


def angles():
    """(frames, 5) in radians."""
    return np.c_[np.full(len(GAIT), -0.1), GAIT[:, :2] + 0.1, GAIT[:, 2:] - GAIT[:, :2]]


def table(names, values, delimiter=","):
    rows = [[f"{x:.6f}" for x in (i / 30, *row.ravel())] for i, row in enumerate(values)]
    return "".join(delimiter.join(row) + "\n" for row in [["time", *names], *rows])


def wide(values=None, name="{side}_{joint}_{axis}", axes="xy", delimiter=","):
    spell = name.format if isinstance(name, str) else name
    names = [spell(side=s, joint=j, axis=a) for s, j in PARTS for a in axes]
    return table(names, pixels() if values is None else values, delimiter)


def swap(values, frames, joints):
    """With left for right at these joints: 0 is the hip, 1 the knee and 2 the ankle."""
    for joint in joints:
        values[frames, 2 * joint : 2 * joint + 2] = values[frames, 2 * joint : 2 * joint + 2][
            :, ::-1
        ]
    return values


def with_confidence():
    return np.dstack([pixels(), np.full((len(GAIT), 6), 0.9)])


def deeplabcut():
    axes = ("x", "y", "likelihood")
    top = "scorer" + ",DLC_resnet50" * 18 + "\n"
    parts = "bodyparts" + "".join(f",{s}_{j}" * 3 for s, j in PARTS) + "\n"
    return top + parts + wide(with_confidence(), "{axis}", axes).replace("time", "coords")


def by_row():
    rows = (
        f"{frame},{s.upper()}_{j.upper()},{x:.3f},{y:.3f},0.9\n"
        for frame, row in enumerate(pixels())
        for (s, j), (x, y) in zip(PARTS, row, strict=True)
    )
    return "frame,landmark,x,y,visibility\n" + "".join(rows)


def motion(values, header="inDegrees=yes\n", names=ANGLES):
    return f"Coordinates\nversion=1\nnColumns=6\n{header}endheader\n" + table(names, values, "\t")


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "gait.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_gait(tmp_path / "gait.csv", **options)

    return read


GOOD = {
    "wide": wide(),
    "openpose": wide(name=lambda side, joint, axis: side[0].upper() + joint.title() + axis.upper()),
    "axis first": wide(name="{axis}_{joint}_{side}"),
    "units": wide(name="{side} {joint} {axis} (px)"),
    "walking left": wide(pixels() * [-1, 1] + [1900, 0]),
    "metres": wide(points()),
    "z up": wide(np.dstack([points()[..., :1] * [0.6, 0.8], points()[..., 1:]]), axes="xyz"),
    "deeplabcut": deeplabcut(),
    "one point a row": by_row(),
    "excel": "\ufeffTrial 3\r\n\r\n" + wide(delimiter=";").replace(".", ",").replace("\n", ";\r\n"),
    "unicode text": wide(delimiter="\t").encode("utf-16"),
    "broken formula": wide().replace("\n0.000000,", "\n#DIV/0!,"),
    "mot": motion(np.degrees(angles())),
    "mot with spaces": motion(np.degrees(angles())).replace("\t", "   "),
    "old mot": motion(np.degrees(angles()), ""),
    "positive knees": motion(np.degrees(angles()) * [1, 1, 1, -1, -1]),
    "hips that count extension": motion(np.degrees(angles()) * [1, -1, -1, 1, 1]),
    "straight knees at 180": motion(np.degrees(angles()) + np.array([0, 0, 0, 180, 180])),
    "states": motion(angles(), "inDegrees=no\n", [f"/jointset/j/{n}/value" for n in ANGLES]),
}


@pytest.mark.parametrize("name", GOOD)
def test_each_form_gives_the_same_gait(read, name):
    assert_allclose(read(GOOD[name]), GAIT, atol=1e-4)


def test_a_file_that_opensim_wrote(make, tmp_path):
    api = opensim()
    rows = api.TimeSeriesTable()
    rows.setColumnLabels(ANGLES)
    for index, row in enumerate(angles()):
        rows.appendRow(index / 30, api.RowVector(row.tolist()))
    api.STOFileAdapter.write(rows, path := str(tmp_path / "walk.sto"))
    assert_allclose(read_gait(path), GAIT, atol=1e-6)
    assert make(gait={"1.25": path}, gamma=0.9).reset()[0].shape == (162,)


@settings(max_examples=20)
@given(st.floats(10, 1e4), st.floats(2, 1e3), st.sampled_from([-1, 1]), st.sampled_from([-1, 1]))
def test_scale_origin_and_direction_do_not_matter(tmp_path_factory, scale, shift, right, up):
    path = tmp_path_factory.getbasetemp() / "moved.csv"
    path.write_text(wide(points() * [right, up] * scale + shift))
    assert_allclose(read_gait(path), GAIT, atol=1e-4)


def test_lost_points_cost_only_their_frames(read):
    values = with_confidence()
    values[0, 2, :2], values[1, 3, 0], values[2, 4] = 0, np.nan, (5, 5, 0.01)
    text = wide(values, axes=("x", "y", "score"))
    for missing in ("nan", "", "NA"):
        assert_allclose(read(text.replace("nan", missing)), GAIT[3:], atol=1e-4)


@pytest.mark.parametrize("heading", [0, 40, 90, 180, -120])
def test_a_walk_may_head_anywhere(read, heading):
    pelvis = Rotation.from_euler("YZ", [np.radians(heading), -0.1]).as_euler("ZXY")
    values = np.c_[angles()[:, 1:], np.tile(pelvis, (len(GAIT), 1))]
    names = [*ANGLES[1:], "pelvis_tilt", "pelvis_list", "pelvis_rotation"]
    text = motion(values, "inDegrees=no\n", [f"/jointset/j/{name}/value" for name in names])
    assert_allclose(read(text), GAIT, atol=1e-4)


def test_a_walk_in_three_dimensions_may_turn(read):
    body = np.dstack([points() - points()[:, :1], np.tile([-0.1, 0.1], (len(GAIT), 3))])
    turns = Rotation.from_euler("y", np.linspace(2.5, 4.5, len(GAIT))[:, None]).as_matrix()
    assert_allclose(read(wide(body @ turns + 3, axes="xyz")), GAIT, atol=1e-4)


@pytest.mark.parametrize("joints", [[1], [2], [1, 2], [0, 1, 2]])
@pytest.mark.parametrize("frames", [[0, 9, 14, 23], [2, 3, 4, 11, 12, 13, 14]])
def test_frames_with_left_for_right_are_left_out(read, joints, frames):
    wanted = np.delete(GAIT, frames, 0)
    assert_allclose(read(wide(swap(pixels(), frames, joints))), wanted, atol=1e-4)


def test_a_point_that_jumps_costs_its_frame_and_noise_costs_few(read):
    values = pixels()
    values[5, 4] += 150
    assert_allclose(read(wide(values)), np.delete(GAIT, 5, 0), atol=1e-4)
    assert len(read(wide(pixels() + np.random.default_rng(0).normal(0, 3, values.shape)))) > 21


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 0.3), (2, -1), ([1, -1], [0, 1])])
def test_fractions_of_the_frame_need_its_shape(read, scale, shift):
    text = wide(pixels() / [1920, 1080] * scale + shift)
    assert_allclose(read(text, aspect=16 / 9), GAIT, atol=1e-4)
    with pytest.raises(ValueError, match="give gait_aspect"):
        read(text)


def test_the_frames_shape_applies_to_the_files_that_need_it(tmp_path):
    texts = [wide(pixels() / [19.2, 10.8]), GOOD["wide"], GOOD["metres"], GOOD["mot"]]
    files = {speed: tmp_path / f"{speed}.csv" for speed in range(len(texts))}
    for path, text in zip(files.values(), texts, strict=True):
        path.write_text(text)
    assert_allclose(GaitPotential(files, 16 / 9).gaits, [GAIT] * len(texts), atol=1e-4)
    del files[0]
    with pytest.raises(ValueError, match="gait_aspect has no effect"):
        GaitPotential(files, 16 / 9)


BAD = {
    "no header names": wide(name="landmark_23_{axis}"),
    "no right knee y": wide().replace("right_knee_y", "other"),
    "no left hip y": wide(pixels() * [1, np.nan]),
    "both hold left hip x": wide().replace("time", "LHip_x"),
    "line 2 has more cells": wide().replace(".", ","),
    "line 3: left_hip_x 'oops1'": wide().replace(f"{pixels()[1, 0, 0]:.6f}", "oops1", 1),
    "5 of its 5 frames": wide(pixels()[:5]),
    "bend both ways": wide(np.vstack([pixels(), pixels() * [-1, 1]])),
    "hardly swing": wide(np.tile(pixels()[:1], (20, 1, 1))),
    "keep one person": by_row() + by_row().partition("\n")[2],
    "inDegrees=no, but": motion(np.degrees(angles()), "inDegrees=no\n"),
    "each hip's sign": motion(np.degrees(angles()) * [1, -1, 1, 1, 1]),
    "change places": wide(swap(pixels(), slice(0, None, 2), [2])),
    "no column knee_angle_r": motion(angles()).replace("knee_angle_r", "other"),
    "workbook or not text": b"PK\x03\x04\x14\0\x06\0\x08\0\0\0!\0\xff",
    "no rows": wide(pixels()[:0]),
}


@pytest.mark.parametrize("message", BAD)
def test_what_cannot_be_read_names_its_cause(read, message):
    with pytest.raises(ValueError, match=f"gait.csv: .*{message}"):
        read(BAD[message])


@pytest.mark.parametrize("source", [3, {}, {"fast": "a.csv"}, {-1: "a.csv"}])
def test_a_bad_list_of_files_is_refused(source):
    with pytest.raises(ValueError, match="gait"):
        GaitPotential(source)
