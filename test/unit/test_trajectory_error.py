import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.bags import PERIOD_NS, START_NS, generate_stereo_entries, write_bag
from support.sensors import make_wheel_message
from support.transforms import OPTICAL_ROTATION, make_tf_message

from dense_perception import InputError, Odometry
from dense_perception.evaluation.recording.odometry import RecordedTrajectory, find_reference_poses
from dense_perception.evaluation.recording.trajectory_error import TrajectoryComparison
from dense_perception.geometry.pose import Pose
from dense_perception.io.recordings.cameras import find_cameras
from dense_perception.io.recordings.factory import open_recording
from dense_perception.io.recordings.replay import Replay

INDICES, IMAGE = range(21), np.zeros((32, 32), np.uint8)
STAMPS_NS = [START_NS + index * PERIOD_NS for index in INDICES]
MOUNT = Pose(OPTICAL_ROTATION.as_matrix(), np.array([0.5, 0, 0.4]))
BASE_POSES = [Pose.from_vector(np.array([index / 10, 0, 0, 0, 0, np.sin(index / 5)])) for index in INDICES]
CAMERA_POSES = [pose.compose(MOUNT) for pose in BASE_POSES]


def open_reference(path, name=None):
    replay = Replay(recording := open_recording(path), find_cameras(recording))
    return RecordedTrajectory(replay, find_reference_poses(recording, name))


def compute_errors(reference, poses, restart_index=0):
    """Return the absolute, the relative and the rotation error."""
    comparison, zeros = TrajectoryComparison(reference), np.zeros((6, 6))
    fields = dict(pose_covariance=zeros, twist_covariance=zeros, velocity=zeros[0, :3], angular_velocity=zeros[0, :3])
    for index, pose in enumerate(poses):
        rotation, position = poses[restart_index if index >= restart_index else 0].inverse.compose(pose)
        odometry = Odometry(position=position, rotation=rotation, has_restarted=index in (0, restart_index), **fields)
        comparison.add_pose(STAMPS_NS[index] / 1e9, odometry)
    return list(comparison.compute_metrics().values())


@pytest.fixture(scope="module")
def bag_reference(tmp_path_factory):
    entries = [*generate_stereo_entries([(IMAGE, IMAGE)] * len(INDICES))]
    entries.append(("/tf_static", START_NS, make_tf_message("base", "camera", MOUNT.step, OPTICAL_ROTATION)))
    for stamp, pose in zip(STAMPS_NS, BASE_POSES, strict=True):
        entries.append(("/odom", stamp, make_wheel_message(stamp, 100 + pose.step[0], 50, pose.vector[5])))
    return open_reference(write_bag(tmp_path_factory.mktemp("reference") / "bag", entries))


@given(st.integers(0, 20))
def test_the_true_camera_path_has_no_error_against_the_base_also_across_a_restart(bag_reference, restart_index):
    assert compute_errors(bag_reference, CAMERA_POSES, restart_index) == pytest.approx([0, 0, 0], abs=1e-3)


def test_a_scale_error_is_not_aligned_away(bag_reference):
    poses = [pose._replace(step=1.03 * pose.step) for pose in CAMERA_POSES]
    spread = np.sqrt(np.var([pose.step for pose in CAMERA_POSES], axis=0).sum())
    assert compute_errors(bag_reference, poses) == pytest.approx([0.03 * spread, 3, 0], abs=1e-3)


@pytest.mark.parametrize("name", ["groundtruth.txt", "state_groundtruth_estimate0/data.csv", "../../poses/06.txt"])
def test_true_poses_are_found_as_tum_euroc_and_kitti_store_them(tmp_path, name):
    directory, lines = tmp_path / "sequences/06", ["# a comment"]
    (directory / "image_0").mkdir(parents=True)
    for stamp, pose in zip(STAMPS_NS, CAMERA_POSES, strict=True):
        cv2.imwrite(str(directory / f"image_0/{stamp}.png"), IMAGE)
        quaternion = Rotation.from_matrix(pose.rotation).as_quat()
        rows = {
            "g": [stamp / 1e9, *pose.step, *quaternion],
            "s": [stamp, *pose.step, *np.roll(quaternion, 1), *[0] * 9],
        }
        lines.append(("," if name.endswith("csv") else " ").join(map(str, rows.get(name[0], pose.matrix[:3].ravel()))))
    (path := (directory / name).resolve()).parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines))
    (directory / "image_1").symlink_to("image_0")
    assert compute_errors(open_reference(directory), CAMERA_POSES) == pytest.approx([0, 0, 0], abs=1e-3)
    path.write_text("1 2 3")
    with pytest.raises(InputError, match="must list poses"):
        open_reference(directory, str(path))
