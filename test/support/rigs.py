"""One raw stereo rig, its images of a wall, and its calibration in each supported file format."""

import json

import cv2
import numpy as np
import yaml

from support.scenes import make_texture

SIZE = HEIGHT, WIDTH = 376, 672
WALL_DEPTH_M = 2.0  # from the left camera
K = np.array([[[350, 0, 338], [0, 351, 185], [0, 0, 1]], [[354, 0, 331], [0, 355, 192], [0, 0, 1]]], float)
D = np.array([[-0.17, 0.025, 0.001, -0.002], [-0.16, 0.02, -0.001, 0.001]])
# From the left camera's frame to the right one's.
ROTATION_VECTOR, T = np.array([0.012, -0.02, 0.008]), np.array([-0.12, 0.004, -0.003])
R = cv2.Rodrigues(ROTATION_VECTOR)[0]
LEFT_TO_RIGHT = np.block([[R, T[:, None]], [np.eye(4)[3]]])
R1, R2, P1, P2 = cv2.stereoRectify(K[0], D[0], K[1], D[1], SIZE[::-1], R, T[:, None], alpha=0)[:4]


def make_pixel_grid():
    return np.dstack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT))).astype(float)


def render_raw_pair(get_rays=None):
    """Render the wall. `get_rays(side)` returns each pixel's ray as `(H, W, 3)`, by default from `K` and `D`."""

    def undistort_rays(side):
        plane = cv2.undistortPoints(make_pixel_grid().reshape(-1, 1, 2), K[side], D[side]).reshape(*SIZE, 2)
        return np.dstack([plane, np.ones(SIZE)])

    texture, images = make_texture(900, 1400), []
    for side, pose in enumerate((np.eye(4), np.linalg.inv(LEFT_TO_RIGHT))):
        rays = (get_rays or undistort_rays)(side) @ pose[:3, :3].T
        points = pose[:3, 3] + rays * (WALL_DEPTH_M - pose[2, 3]) / rays[..., 2:]
        images.append(cv2.remap(texture, np.float32(points[..., :2] * 150 + (700, 450)), None, cv2.INTER_LINEAR))
    return images


def format_row(values):
    return " ".join(f"{value:.9e}" for value in np.ravel(values))


def get_intrinsics(side):
    return K[side][[0, 1, 0, 1], [0, 1, 2, 2]].tolist()


def format_ros(side, model="plumb_bob"):
    matrices = {
        "camera_matrix": K[side],
        "distortion_coefficients": np.append(D[side], 0),
        "rectification_matrix": (R1, R2)[side],
        "projection_matrix": (P1, P2)[side],
    }
    fields = {name: {"data": matrix.ravel().tolist()} for name, matrix in matrices.items()}
    return yaml.safe_dump({"image_width": WIDTH, "image_height": HEIGHT, "distortion_model": model, **fields})


def format_topic_echo(side):
    """Return two messages, as `ros2 topic echo` prints them."""
    matrices = zip("dkrp", (D[side], K[side], (R1, R2)[side], (P1, P2)[side]), strict=True)
    fields = {"height": HEIGHT, "width": WIDTH, "distortion_model": "plumb_bob", "binning_x": 0, "binning_y": 0}
    return 2 * (yaml.safe_dump(fields | {name: matrix.ravel().tolist() for name, matrix in matrices}) + "---\n")


def format_ost():
    def format_matrix(matrix):
        return "\n".join(map(format_row, matrix))

    return "".join(
        f"# oST version 5.0 parameters\n\n\n[image]\n\nwidth\n{WIDTH}\n\nheight\n{HEIGHT}\n\n[narrow_stereo/{name}]\n\n"
        f"camera matrix\n{format_matrix(K[side])}\n\ndistortion\n{format_row([*D[side], 0])}\n\n"
        f"rectification\n{format_matrix((R1, R2)[side])}\n\nprojection\n{format_matrix((P1, P2)[side])}\n"
        for side, name in enumerate(("left", "right"))
    )


def format_kalibr(order=(0, 1), **changes):
    """`order` lists the side of cam0, cam1 and so on."""
    poses, chain = [np.eye(4), np.linalg.inv(LEFT_TO_RIGHT)], {}
    for index, side in enumerate(order):
        chain[f"cam{index}"] = {
            "camera_model": "pinhole",
            "intrinsics": get_intrinsics(side),
            "distortion_model": "radtan",
            "distortion_coeffs": D[side].tolist(),
            "resolution": [WIDTH, HEIGHT],
            "rostopic": f"/cam{index}/image_raw",
        } | {name: value(side) if callable(value) else value for name, value in changes.items()}
        if index:
            chain[f"cam{index}"]["T_cn_cnm1"] = (np.linalg.inv(poses[side]) @ poses[order[index - 1]]).tolist()
    return yaml.safe_dump(chain, default_flow_style=None)


def format_euroc(side):
    body = np.array([[0, -1, 0, 0.02], [1, 0, 0, -0.06], [0, 0, 1, 0.01], [0, 0, 0, 1]])
    sensor = {
        "T_BS": {
            "cols": 4,
            "rows": 4,
            "data": (body @ np.linalg.inv(LEFT_TO_RIGHT) if side else body).ravel().tolist(),
        },
        "resolution": [WIDTH, HEIGHT],
        "intrinsics": get_intrinsics(side),
        "distortion_model": "radial-tangential",
        "distortion_coefficients": D[side].tolist(),
    }
    return "%YAML:1.0\n" + yaml.safe_dump(sensor, default_flow_style=None)


def format_opencv(suffix, **values):
    """Serialise `values` with OpenCV's `FileStorage`."""
    storage = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    for name, value in values.items():
        storage.write(name, value)
    return storage.releaseAndGetString()


OPENCV_INTRINSICS = {"M1": K[0], "D1": np.append(D[0], 0)[None], "M2": K[1], "D2": np.append(D[1], 0)[None]}


def format_orb_slam():
    """Imitate a hand-written file, with no space after some of the keys."""
    names = ["fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2"]
    cameras = [zip(names, [*get_intrinsics(side), *D[side]], strict=True) for side in (0, 1)]
    parameters = "".join(f"Camera{side + 1}.{name}: {value}\n" for side in (0, 1) for name, value in cameras[side])
    pose = f"!!opencv-matrix\n  rows: 4\n  cols: 4\n  dt: f\n  data:{np.linalg.inv(LEFT_TO_RIGHT).ravel().tolist()}"
    return f"%YAML:1.0\n{parameters}Camera.width:{WIDTH}\nCamera.height: {HEIGHT}\nStereo.T_c1_c2: {pose}\n"


def format_kitti_raw():
    lines = ["calib_time: 09-Jan-2012 13:57:47"]
    for side, (rotation, translation) in enumerate([(np.eye(3), np.zeros(3)), (R, T)]):
        values = {"S": (WIDTH, HEIGHT), "K": K[side], "D": [*D[side], 0], "R": rotation, "T": translation}
        lines += [
            f"{name}_0{side}: {format_row(array)}" for name, array in (values | {"P_rect": (P1, P2)[side]}).items()
        ]
    return "\n".join(lines)


def format_zed():
    """The VGA mode describes the rig. The HD mode has different values."""
    text = ""
    for mode, scale in (("HD", 2), ("VGA", 1)):
        for side, name in enumerate(("LEFT", "RIGHT")):
            values = zip(
                ["fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2"],
                [*np.multiply(scale, get_intrinsics(side)), *D[side]],
                strict=True,
            )
            text += f"[{name}_CAM_{mode}]\n" + "".join(f"{key}={value}\n" for key, value in values) + "k3=0\n\n"
    rotations = "".join(
        f"{key}_HD=0\n{key}_VGA={value}\n" for key, value in zip(("RX", "CV", "RZ"), ROTATION_VECTOR, strict=True)
    )
    return text + f"[STEREO]\nBaseline={-1000 * T[0]}\nTY={1000 * T[1]}\nTZ={1000 * T[2]}\n{rotations}"


def format_depthai():
    """Use centimetres, a sensor of twice the width with extra rows, and extrinsics from right to left."""

    def format_camera(side, target_socket, extrinsics):
        k = K[side] * [[2], [2], [1]] + [[0, 0, 0], [0, 0, 44], [0, 0, 0]]
        translation = dict(zip("xyz", (100 * extrinsics[:3, 3]).tolist(), strict=True))
        rotation = extrinsics[:3, :3].tolist() if target_socket >= 0 else []
        return {
            "cameraType": 0,
            "width": 2 * WIDTH,
            "height": 2 * HEIGHT + 88,
            "intrinsicMatrix": k.tolist(),
            "distortionCoeff": [*D[side], *[0.0] * 10],
            "extrinsics": {"rotationMatrix": rotation, "translation": translation, "toCameraSocket": target_socket},
        }

    left_to_colour = np.eye(4) + np.pad([[-0.06]], ((0, 3), (3, 0)))
    cameras = [
        [2, format_camera(1, 1, np.linalg.inv(LEFT_TO_RIGHT))],
        [1, format_camera(0, 0, left_to_colour)],
        [0, format_camera(0, -1, np.eye(4))],
    ]
    sockets = {"leftCameraSocket": 1, "rightCameraSocket": 2}
    return json.dumps({"cameraData": cameras, "stereoRectificationData": sockets, "version": 7}, indent="\t")


CALIBRATION_FILES = {
    "ros": {"left.yaml": format_ros(0), "right.yaml": format_ros(1)},
    "ros, by another name": {"left.yaml": format_ros(0, "radtan"), "right.yaml": format_ros(1, "Brown Conrady")},
    "ros, echoed": {"left.txt": format_topic_echo(0), "right.txt": format_topic_echo(1)},
    "ros, ost": {"ost.txt": format_ost()},
    "kalibr": {"camchain.yaml": format_kalibr()},
    "kalibr, cam0 on the right": {"camchain.yaml": format_kalibr((1, 0))},
    "euroc": {"left.yaml": format_euroc(0), "right.yaml": format_euroc(1)},
    "opencv sample": {
        "intrinsics.yml": format_opencv(".yml", **OPENCV_INTRINSICS),
        "extrinsics.yml": format_opencv(".yml", R=R, T=T, R1=R1, R2=R2, P1=P1, P2=P2),
    },
    "opencv xml, without a size": {"stereo.xml": format_opencv(".xml", **OPENCV_INTRINSICS, R=R, T=T)},
    "opencv json": {
        "stereo.json": format_opencv(
            ".json",
            cameraMatrixL=K[0],
            cameraMatrixR=K[1],
            distCoeffsL=OPENCV_INTRINSICS["D1"],
            distCoeffsR=OPENCV_INTRINSICS["D2"],
            R=R,
            T=T,
        )
    },
    "opencv, by zed's tool": {
        "zed_calibration.yml": format_opencv(
            ".yml",
            K_LEFT=K[0],
            K_RIGHT=K[1],
            D_LEFT=OPENCV_INTRINSICS["D1"],
            D_RIGHT=OPENCV_INTRINSICS["D2"],
            R=ROTATION_VECTOR,
            T=1000 * T,
        )
        + f"Size: [ {WIDTH}, {HEIGHT} ]\n"
    },
    "orb-slam": {"settings.yaml": format_orb_slam()},
    "kitti, unsynced": {"calib_cam_to_cam.txt": format_kitti_raw()},
    "zed": {"SN1234.conf": format_zed()},
    "depthai": {"calib.json": format_depthai()},
}


def write_files(directory, files, transform=str):
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (directory / name).write_bytes(transform(text).encode())
    return [directory / name for name in files]
