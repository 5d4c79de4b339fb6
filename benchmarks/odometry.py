"""Measures the odometry's drift and the consistency of its covariance on generated drives, for docs/benchmarks.md.

Usage: python benchmarks/odometry.py PRESET RATE_HZ SEED [SEED ...]
"""

import itertools
import sys
from collections.abc import Iterator

import numpy as np

from dense_perception import Rig
from dense_perception.geometry.pose import Pose
from dense_perception.odometry.motion_model import compute_twist
from dense_perception.simulation.renderer import CameraPose, Panel, StereoRenderer
from dense_perception.simulation.rooms import RoomBuilder, build_box

RENDERER = StereoRenderer(size=(480, 640), focal=400, baseline=0.1, samples=1)
DISTANCE_M, MAX_SPEED, MAX_TURN_RATE = 50.0, 1.5, 2.0
HALL_LENGTH_M, HALL_HALF_WIDTH_M, CLEARANCE_M = 12.0, 5.0, 2.0


def build_hall(rng: np.random.Generator) -> list[Panel]:
    """Return a hall with crates along its side walls."""
    builder = RoomBuilder(rng)
    builder.length, builder.half_width = HALL_LENGTH_M, HALL_HALF_WIDTH_M
    panels = builder.build_room().panels
    for side in (-1, 1, -1, 1):
        x, y = rng.uniform(0, HALL_LENGTH_M - 1), side * (HALL_HALF_WIDTH_M - 0.7)
        panels += build_box((x, x + 1), (y - 0.4, y + 0.4), (0, rng.uniform(0.5, 2)), builder.sample_material(20))
    return panels


def generate_poses(rng: np.random.Generator, rate_hz: float) -> Iterator[CameraPose]:
    """Yield a drive that turns in place to each of several goals. Its speeds change abruptly, and it vibrates."""
    position, yaw, distance = complex(HALL_LENGTH_M / 2), 0.0, 0.0
    low, high = (0.5, CLEARANCE_M - HALL_HALF_WIDTH_M), (HALL_LENGTH_M - CLEARANCE_M, HALL_HALF_WIDTH_M - CLEARANCE_M)
    while distance < DISTANCE_M:
        leg = complex(*rng.uniform(low, high)) - position
        for step, turn in ((0j, np.angle(leg / np.exp(1j * yaw))), (leg, 0.0)):
            count = int(rate_hz * max(abs(step) / MAX_SPEED, abs(turn) / MAX_TURN_RATE)) + 1
            for _ in range(count):
                position, yaw = position + step / count, yaw + turn / count
                camera, (pitch, roll) = position + 0.2 * np.exp(1j * yaw), rng.normal((0.08, 0), 0.005)
                yield CameraPose(camera.real, camera.imag, 0.5, yaw, pitch, roll)
        distance += abs(leg)


def measure_drive(preset: str, rate_hz: float, seed: int) -> None:
    rng, rig = np.random.default_rng(seed), Rig(RENDERER.calibration, preset=preset)
    panels, poses, scenes = build_hall(rng), [], []
    for index, pose in enumerate(generate_poses(rng, rate_hz)):
        poses.append(Pose(pose.rotation, pose.position))
        scenes.append(rig.step(*RENDERER.render_pair(panels, pose, rng).pair, index / rate_hz, ["odometry"]).odometry)
    motions = [earlier.inverse.compose(later) for earlier, later in itertools.pairwise(poses)]
    normalised_errors = [
        (np.append(odometry.velocity, odometry.angular_velocity) - compute_twist(motion, 1 / rate_hz))
        / np.sqrt(odometry.twist_covariance.diagonal())
        for motion, odometry in zip(motions, scenes[1:], strict=True)
    ]
    distance = sum(motion.magnitudes[0] for motion in motions)
    errors = np.array([odometry.position for odometry in scenes]) - [
        poses[0].inverse.compose(pose).step for pose in poses
    ]
    print(
        f"seed {seed}: {len(poses)} frames, {sum(odometry.is_lost for odometry in scenes[1:])} lost; "
        f"largest position error {np.linalg.norm(errors, axis=1).max() / distance:.2%} of {distance:.0f} m; "
        f"final error {np.abs(errors[-1] / np.sqrt(scenes[-1].pose_covariance.diagonal()[:3])).max():.1f} sigma; "
        f"twist error {np.sqrt(np.nanmean(np.square(normalised_errors))):.2f} sigma RMS, "
        f"at most {np.nanmax(np.abs(normalised_errors)):.1f}"
    )


if __name__ == "__main__":
    for seed in sys.argv[3:]:
        measure_drive(sys.argv[1], float(sys.argv[2]), int(seed))
