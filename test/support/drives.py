"""Generated drives through the rooms of the synthetic benchmark, as bags."""

import functools

import numpy as np

from dense_perception.evaluation.recording.evaluator import RecordingEvaluator
from dense_perception.evaluation.recording.odometry import find_odometry_topic
from dense_perception.io.recordings.bags import BagRecording
from dense_perception.io.recordings.cameras import find_cameras
from dense_perception.io.recordings.replay import Replay
from dense_perception.io.recordings.sequences import build_ideal_projections
from dense_perception.settings import Settings
from dense_perception.simulation.renderer import CameraPose, PanelMaterial, StereoRenderer
from dense_perception.simulation.rooms import FLOORS, HAZARDS, RoomBuilder, build_box
from support.bags import PERIOD_NS, START_NS, generate_stereo_entries
from support.sensors import make_wheel_message

RENDERER = StereoRenderer(size=(240, 320), focal=210, baseline=0.12, samples=1)
INITIAL_POSE = CameraPose(height=0.45, pitch=0.08)


def build_room(scenario, seed, lateral_offset=1.15):
    """Return a room whose hazard is about 3 m ahead, with its centre `lateral_offset` metres to the left."""
    builder = RoomBuilder(np.random.default_rng([seed, *scenario.encode()]), near=(2.8, 3.4), length=(6.5, 7.5))
    builder.hazard_offset = lateral_offset
    return (HAZARDS | FLOORS)[scenario](builder)


def build_person(forward, left):
    """Return a box of the size of a person."""
    return build_box((forward, forward + 0.3), (left - 0.22, left + 0.22), (0, 1.6), PanelMaterial((170, 90, 60), 25))


DYNAMIC_OBSTACLES = {
    # It disappears before the robot arrives, as steam or a reflection would.
    "ghost": lambda seconds: build_person(2.8, -0.1) if 0.5 <= seconds < 1.5 else [],
    "leader": lambda seconds: build_person(2 + 0.8 * seconds, -0.1),
    "crosser": lambda seconds: build_person(3, 2.2 - 1.1 * seconds),
}


def generate_poses(count, stride=0.08, yaw_step=0.0):
    """Return `count` poses on an arc that advances by `stride` metres and `yaw_step` radians per frame."""
    headings = yaw_step * np.arange(count)
    positions = np.concatenate([[0], (stride * np.exp(1j * (headings + yaw_step / 2))).cumsum()])
    return [
        INITIAL_POSE._replace(forward=position.real, left=position.imag, yaw=yaw)
        for position, yaw in zip(positions, headings, strict=False)
    ]


def render_pairs(room, poses, renderer=RENDERER, moving=lambda seconds: []):
    """Return a stereo pair for each pose, at 10 Hz. `moving(seconds)` returns the additional panels at that time."""
    rng = np.random.default_rng(0)
    return [renderer.render_pair(room.panels + moving(index / 10), pose, rng).pair for index, pose in enumerate(poses)]


@functools.cache
def render_clean_drive():
    """Return the poses and the pairs of a 2 s drive on a slight curve through an empty room."""
    poses = generate_poses(20, yaw_step=0.005)
    return poses, render_pairs(build_room("empty", 0), poses)


def make_drive_entries(pairs, renderer=RENDERER, skew=0):
    return list(
        generate_stereo_entries(pairs, build_ideal_projections(*renderer.size, renderer.focal, renderer.baseline), skew)
    )


def generate_odometry_entries(poses, scale=1.0, topic="/odom"):
    """Yield the bag entries of wheel odometry whose distances are multiplied by `scale`."""
    for index, pose in enumerate(poses):
        stamp = START_NS + index * PERIOD_NS
        yield topic, stamp, make_wheel_message(stamp, scale * pose.forward, scale * pose.left, pose.yaw)


def evaluate_bag(path, perception, follow=True, with_sgbm=False):
    bag = BagRecording(path)
    replay, topic = Replay(bag, find_cameras(bag)), find_odometry_topic(bag, None)
    evaluator = RecordingEvaluator(
        replay, Settings(), {"ours": perception}, {}, odometry_topic=topic, with_sgbm=with_sgbm
    )
    for frame in replay.iter_frames(Settings().sync_tolerance):
        evaluator.add_frame(frame, follow=follow)
    return evaluator.finalize_log()
