"""Every calibration format gives metric depth, or an error that names the cause."""

import contextlib
import json
import pickle
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import rigs
from support.rigs import (
    CALIBRATION_FILES,
    OPENCV_INTRINSICS,
    SIZE,
    WALL_DEPTH_M,
    K,
    R,
    T,
    format_kalibr,
    format_opencv,
    write_files,
)
from support.scenes import make_info_stub

from dense_perception import Calibration, InputError
from dense_perception.camera.epipolar_check import measure_alignment
from dense_perception.camera.raw_detection import check_accepts_rectified
from dense_perception.camera.rectification import Rectifier
from dense_perception.camera.rectified_pair import rectify_pair
from dense_perception.io.messages.calibration import load_cameras_from_parameters, parse_camera_info

RAW_PAIR = rigs.render_raw_pair()


def expect_wall_depth(calibration, pair=RAW_PAIR):
    """Check the wall's depth from corner matches, without the network."""
    rectified = rectify_pair(*pair, calibration, raw=True)
    alignment = measure_alignment(*rectified.images)
    assert alignment.vertical_disparity < 0.12
    depth = rectified.camera.focal_baseline / np.median(alignment.displacements[:, 0])
    assert depth == pytest.approx(WALL_DEPTH_M, rel=0.012)


@pytest.mark.parametrize("file_format", CALIBRATION_FILES)
def test_every_format_gives_the_wall_depth(file_format, tmp_path):
    files = CALIBRATION_FILES[file_format]
    calibration = Calibration.load(*write_files(tmp_path, files))
    expect_wall_depth(pickle.loads(pickle.dumps(calibration)))
    crlf_paths = write_files(tmp_path, files, lambda text: "\ufeff" + text.replace("\n", "\r\n"))
    assert Calibration.load(*crlf_paths) == calibration


def test_a_camera_calibration_archive_loads_without_extraction(tmp_path):
    paths = write_files(
        tmp_path / "saved", CALIBRATION_FILES["ros"] | CALIBRATION_FILES["ros, ost"] | {"left-0000.png": "an image"}
    )
    archive = tmp_path / shutil.make_archive(str(tmp_path / "calibrationdata"), "gztar", tmp_path / "saved")
    assert Calibration.load(archive) == Calibration.load(*paths[:2])
    archive.write_bytes(archive.read_bytes()[:300])
    with pytest.raises(InputError, match="truncated"):
        Calibration.load(archive)


def test_an_unused_invalid_date_is_ignored(tmp_path):
    files = CALIBRATION_FILES["ros"]
    dated = Calibration.load(*write_files(tmp_path, files, lambda text: text + "calibration_date: 0000-00-00\n"))
    assert dated == Calibration.load(*write_files(tmp_path, files))


def test_an_endless_file_exceeds_the_size_limit():
    with pytest.raises(InputError, match="limit for calibration files"):
        Calibration.load("/dev/zero")


def test_orb_slam_baseline_is_bf_over_the_focal_length(tmp_path):
    values = {"fx": 700, "fy": 700, "cx": 600, "cy": 180, "k1": 0, "width": 1241, "height": 376, "bf": 350}
    text = "%YAML:1.0\n" + "".join(f"Camera.{name}: {value}\n" for name, value in values.items())
    assert Calibration.load(*write_files(tmp_path, {"KITTI.yaml": text})).baseline == 0.5
    with pytest.raises(InputError, match="is not a calibration"):
        Calibration.load(*write_files(tmp_path, {"TUM.yaml": text + "DepthMapFactor: 5000.0\n"}))


def invert_double_sphere(radius, xi=-0.2, alpha=0.55):
    z = (1 - alpha**2 * radius**2) / (alpha * np.sqrt(1 - (2 * alpha - 1) * radius**2) + 1 - alpha)
    factor = (z * xi + np.sqrt(z**2 + (1 - xi**2) * radius**2)) / (z**2 + radius**2)
    return np.arctan2(factor * radius, factor * z - xi)


def invert_unified(radius, xi=0.4):
    factor = (xi + np.sqrt(1 + (1 - xi**2) * radius**2)) / (1 + radius**2)
    return np.arctan2(factor * radius, factor - xi)


def invert_extended_unified(radius, alpha=0.55, beta=1.1):
    z = (1 - beta * alpha**2 * radius**2) / (alpha * np.sqrt(1 - (2 * alpha - 1) * beta * radius**2) + 1 - alpha)
    return np.arctan2(radius, z)


@pytest.mark.parametrize(
    ("camera", "model_parameters", "distortion", "coefficients", "compute_angle"),
    [
        ("pinhole", [], "equidistant", [0] * 4, lambda radius: radius),
        ("pinhole", [], "fov", [0.9], lambda radius: np.arctan(np.tan(0.9 * radius) / (2 * np.tan(0.45)))),
        ("omni", [0.4], "radtan", [0] * 4, invert_unified),
        ("ds", [-0.2, 0.55], "none", [], invert_double_sphere),
        ("eucm", [0.55, 1.1], "none", [], invert_extended_unified),
    ],
    ids=["equidistant", "fov", "omni", "ds", "eucm"],
)
def test_wide_angle_lenses_are_rectified(camera, model_parameters, distortion, coefficients, compute_angle, tmp_path):
    """`compute_angle` inverts the model: it maps a radius in focal lengths to the angle from the optical axis."""

    def compute_rays(side):
        plane = (rigs.make_pixel_grid() - K[side][:2, 2]) / np.diag(K[side])[:2]
        radius = np.linalg.norm(plane, axis=2, keepdims=True).clip(1e-9)
        return np.dstack([np.sin(compute_angle(radius)) * plane / radius, np.cos(compute_angle(radius))])

    text = format_kalibr(
        camera_model=camera,
        intrinsics=lambda side: model_parameters + rigs.get_intrinsics(side),
        distortion_model=distortion,
        distortion_coeffs=coefficients,
    )
    calibration = Calibration.load(*write_files(tmp_path, {"chain.yaml": text}))
    expect_wall_depth(calibration, rigs.render_raw_pair(compute_rays))


@pytest.mark.parametrize(
    ("model", "d", "focal", "is_raw"),
    [
        ("plumb_bob", [0] * 5, 400, False),
        ("", [], 400, False),
        ("rational_polynomial", [0] * 8, 400, False),
        ("plumb_bob", [0] * 5, 430, True),
        ("equidistant", [0] * 4, 400, True),
        ("Kannala Brandt4", [0] * 5, 400, True),
        ("ftheta", [0] * 5, 400, True),
    ],
)
def test_is_raw_follows_from_the_camera_model(model, d, focal, is_raw):
    message = make_info_stub()
    vars(message).update(k=[focal, 0, 320, 0, focal, 240, 0, 0, 1], d=d, distortion_model=model)
    assert parse_camera_info(message).is_raw == is_raw


def test_middlebury_is_in_millimetres_and_has_two_principal_points(tmp_path):
    text = "cam0=[700 0 350; 0 700 240; 0 0 1]\ncam1=[700 0 381; 0 700 240; 0 0 1]\n"
    text += "doffs=31\nbaseline=178\nwidth=707\nheight=481\n"
    camera = Calibration.load(*write_files(tmp_path, {"calib.txt": text})).stereo_camera((481, 707), (481, 707))
    assert (camera.focal_baseline, camera.principal_offset) == (pytest.approx(700 * 0.178), -31)


@pytest.mark.parametrize(
    ("camera_names", "expected_baseline"),
    [((), 0.53), (("image_0", "image_1"), 0.54), (("/camera_gray_left/image", "/x"), 0.54)],
)
def test_camera_names_select_the_kitti_pair(camera_names, expected_baseline, tmp_path):
    text = "".join(f"P{n}: 700 0 600 {-700 * x} 0 700 180 0.2 0 0 1 0\n" for n, x in enumerate((0, 0.54, -0.06, 0.47)))
    calibration = Calibration.load(*write_files(tmp_path, {"c.txt": text}), cameras=camera_names)
    assert calibration.baseline == pytest.approx(expected_baseline)


@pytest.mark.parametrize("file_format", ["opencv sample", "opencv xml, without a size", "kitti, unsynced"])
@pytest.mark.parametrize("size", [(188, 336), (282, 504), (564, 1008), (752, 1344), (376, 336)])
def test_a_calibration_without_a_size_rejects_images_of_another_size(file_format, size, tmp_path):
    calibration = Calibration.load(*write_files(tmp_path, CALIBRATION_FILES[file_format]))
    with pytest.raises(InputError, match=rf"is {size[1]}x{size[0]}, but its calibration describes about 6\d\dx3\d\d"):
        calibration.stereo_camera(size, size)
    assert calibration.as_cropped().stereo_camera(size, size).baseline == pytest.approx(0.12, abs=0.001)


def test_an_off_centre_principal_point_is_accepted_where_it_has_a_cause():
    corner_roi = [make_info_stub(tx, 640, (960, 1280), roi=(0, 0, 640, 480)) for tx in (0, -40)]
    assert Calibration(*map(parse_camera_info, corner_roi)).stereo_camera((480, 640), (480, 640)).left.cx == 640
    assert Calibration.rectified(720, 0.5, (610, 50)).stereo_camera((250, 1242), (250, 1242)), "a cropped sky"
    converging = make_info_stub(cx=620)
    vars(converging).update(k=[400, 0, 320, 0, 400, 240, 0, 0, 1], r=cv2.Rodrigues(np.array([0, -0.6, 0]))[0])
    assert parse_camera_info(converging).get_pinhole((480, 640), "left").cx == 620


@pytest.mark.parametrize(
    ("model", "coefficients", "max_radius"),
    [
        ("rational_polynomial", [-1.97, 0, 0, 0, 0, -2, 0, 0], 0.5**0.5),  # a pole
        ("plumb_bob", [-0.5], (2 / 3) ** 0.5),  # the maximum of r - r³ / 2
        ("equidistant", [-0.8], np.tan(2.4**-0.5)),
    ],
)
def test_a_lens_model_is_used_only_where_it_is_monotonic(model, coefficients, max_radius):
    info = make_info_stub()
    vars(info).update(k=[400, 0, 320, 0, 400, 240, 0, 0, 1], d=coefficients, distortion_model=model)
    rectifier = Rectifier.from_camera(parse_camera_info(info), (480, 640), "left")
    radii = np.hypot(*np.ogrid[-240:240, -320:320]) / 400
    assert rectifier.out_of_view_mask[radii > max_radius].all()
    assert not rectifier.out_of_view_mask[radii < 0.8 * max_radius].any()
    assert np.ptp(rectifier(radii)[radii > max_radius]) == 0, "mirrored content"


def test_a_devices_rectified_images_are_refused_unless_their_focal_length_is_known(tmp_path):
    def load_text(text):
        return Calibration.load(*write_files(tmp_path, {"calibration": text}))

    eeprom = json.loads(rigs.format_depthai())
    eeprom["cameraData"][0][1]["intrinsicMatrix"] = eeprom["cameraData"][1][1]["intrinsicMatrix"]
    for text in (rigs.format_zed(), json.dumps(eeprom)):
        check_accepts_rectified(load_text(text), SIZE)
    for text in (rigs.format_zed().replace("p1=", "k4="), rigs.format_depthai()):
        with pytest.raises(InputError, match="does not say how these images were rectified"):
            check_accepts_rectified(load_text(text), SIZE)


def test_a_chain_of_three_cameras_requires_two_names(tmp_path):
    paths = write_files(tmp_path, {"chain.yaml": format_kalibr((1, 0, 1))})
    with pytest.raises(InputError, match=r"3 cameras.*cam2 /cam2/image_raw"):
        Calibration.load(*paths)
    expect_wall_depth(Calibration.load(*paths, cameras=["/cam1/image_raw/compressed", "/cam2/image_raw/compressed"]))


def test_a_baseline_without_a_unit_must_be_configured(tmp_path):
    paths = write_files(tmp_path, {"stereo.yml": format_opencv(".yml", **OPENCV_INTRINSICS, R=R, T=T / 0.025)})
    with pytest.raises(InputError, match=r"baseline of 4\.8\d* and no unit"):
        Calibration.load(*paths)
    expect_wall_depth(Calibration.load(*paths, baseline=0.12))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.yml": format_opencv(".yml", **OPENCV_INTRINSICS)}, "is a file missing"),
        (
            {"a.yml": format_opencv(".yml", **OPENCV_INTRINSICS | {"D1": rigs.D[0]}, R=R, T=T)},
            "4 distortion coefficients",
        ),
        ({"a.yml": format_opencv(".yml", **OPENCV_INTRINSICS | {"M1": K[0].T.copy()}, R=R, T=T)}, "transposed"),
        ({"a.yml": format_opencv(".yml", **OPENCV_INTRINSICS, R=2 * R, T=T)}, "is not a rotation matrix"),
        ({"a.yml": format_opencv(".yml", **OPENCV_INTRINSICS, R=R, T=0 * T)}, "are not side by side"),
        (
            {"a.yml": format_opencv(".yml", **OPENCV_INTRINSICS, R=cv2.Rodrigues(np.array([0, 1.5, 0]))[0], T=T)},
            "rotation is 86 degrees",
        ),
        ({"a.yaml": format_kalibr().replace("T_cn_cnm1", "T")}, "no T_cn_cnm1"),
        ({"a.yaml": format_kalibr(distortion_model="bent")}, "'bent'"),
        ({"a.conf": rigs.format_zed().replace("fx=350.0", "fx=350,0")}, r"\[LEFT_CAM_VGA\]: fx"),
        ({"a.conf": rigs.format_zed().replace("_VGA", "_SVGA")}, "are 672x376, but .* describes 1280x720, 960x600"),
        ({"a.conf": rigs.format_zed().replace("RX_VGA", "RX_FHD")}, r"\[STEREO\]: rx"),
        ({"a.yaml": format_kalibr() + "serial: 0x_\n"}, "not valid YAML"),
        ({"a.json": rigs.format_depthai()[:-9]}, "truncated"),
        ({"a.txt": "1 0 0 0 0 1 0 0 0 0 1 0\n" * 2}, "is not a calibration"),
        ({"a.yaml": format_kalibr(), "b.yaml": rigs.format_ros(1)}, "not the two halves"),
    ],
)
def test_an_invalid_or_ambiguous_file_is_rejected_with_the_cause(files, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        Calibration.load(*write_files(tmp_path, files)).stereo_camera(SIZE, SIZE)


@given(
    st.sampled_from(list(CALIBRATION_FILES)),
    st.floats(0, 1),
    st.integers(0, 9),
    st.sampled_from(["", "0", "-", "e99", "[", "x"]),
)
def test_a_corrupt_file_raises_only_input_errors(tmp_path_factory, file_format, start_fraction, length, inserted):
    def corrupt_text(text):
        start = int(start_fraction * len(text))
        return text[:start] + inserted + text[start + length :]

    with contextlib.suppress(InputError):
        paths = write_files(tmp_path_factory.getbasetemp() / "corrupt", CALIBRATION_FILES[file_format], corrupt_text)
        calibration = Calibration.load(*paths)
        assert rectify_pair(*RAW_PAIR, calibration, raw=True).size == SIZE


def test_node_parameters_specify_files_or_a_rectified_pair(tmp_path):
    topics, (left, right) = ["/cam0/image_raw", "/cam1/image_raw"], write_files(tmp_path, CALIBRATION_FILES["ros"])
    assert load_cameras_from_parameters("", 0, 0, topics) == []
    assert Calibration(*load_cameras_from_parameters("", 400, 0.1, topics)) == Calibration.rectified(400, 0.1)
    cameras = load_cameras_from_parameters(f"file://{left}, {right}", 0, 0, topics)
    assert Calibration(*cameras) == Calibration.load(left, right)
    (chain,) = write_files(tmp_path, CALIBRATION_FILES["kalibr, cam0 on the right"])
    for files, cause in ((left, "one camera"), (chain, "/cam1/image_raw is the left"), ("gone", "No such file")):
        with pytest.raises(InputError, match=cause):
            load_cameras_from_parameters(str(files), 0, 0, topics)
