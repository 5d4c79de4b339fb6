"""Compares `eval`'s false positives (FP) and false negatives (FN) with the ground truth, on generated drives.

Usage: PYTHONPATH=.:test python benchmarks/retrospective_scoring.py [SEED [SCENARIO ...]]
"""

import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from support.bags import write_bag
from support.drives import DYNAMIC_OBSTACLES, build_room, generate_poses, make_drive_entries, render_pairs

from dense_perception import Perception
from dense_perception.evaluation.recording.evaluator import RecordingEvaluator
from dense_perception.evaluation.recording.observation import Pose2D
from dense_perception.evaluation.recording.occupancy_prediction import (
    OccupancyPrediction,
    compute_position_tolerance,
    find_nearest,
    project_to_plane,
)
from dense_perception.evaluation.recording.retrospective_scoring import CLOSE_RANGE_FRACTION, MIN_HALF_WIDTH_M
from dense_perception.io.messages.processor import decode_rectified_pair
from dense_perception.io.recordings.bags import BagRecording
from dense_perception.io.recordings.cameras import find_cameras
from dense_perception.io.recordings.replay import Replay
from dense_perception.settings import Settings
from dense_perception.simulation.rooms import compute_occupied_cells

# The offset to the left at which each hazard leaves the robot's path free.
LATERAL_OFFSETS_M = {
    "crate": 0.7,
    "pallet": 0.9,
    "desk": 1.05,
    "blank shelf": 0.85,
    "barrier": 1.2,
    "rope": 1.2,
    "post": 0.4,
}
SCENARIOS = [*LATERAL_OFFSETS_M, "faint floor", *DYNAMIC_OBSTACLES]
FRAME_COUNT, MAX_PITCH_RAD = 45, 0.06  # the amplitude of the chassis's pitch oscillation
SETTINGS = Settings()


def find_true_errors(prediction, poses, static_points, moving_points, camera):
    """Return whether the frame at `poses[0]` has an FP, an FN, and an FN that the robot later approached."""
    current = poses[0]
    path = current.from_map(np.array([pose.to_map(-0.5j * camera.baseline) for pose in poses]))
    occupied = prediction.occupied_cells[
        find_nearest(current.from_map(moving_points), prediction.occupied_cells)[0]
        > compute_position_tolerance(prediction.occupied_cells, camera)
    ]
    distance, path_index = find_nearest(path, occupied)
    is_passed = np.abs(path[path_index] - path[-1]) > compute_position_tolerance(occupied, camera)
    static_cells = current.from_map(static_points)
    missed = static_cells[prediction.is_predicted_free(static_cells, camera)]
    observations = (pose.from_map(current.to_map(missed)) for pose in poses)
    close_view_count = sum(
        prediction.is_in_view(cells) & (np.abs(cells) < CLOSE_RANGE_FRACTION * np.abs(missed)) for cells in observations
    )
    return (is_passed & (distance <= MIN_HALF_WIDTH_M)).any(), len(missed) > 0, (close_view_count > 5).any()


def evaluate_drive(scenario, seed, methods, directory):
    """Yield, for each method and scored frame: its name, the reported FP and FN flags, and `find_true_errors`."""
    room = build_room("empty" if scenario in DYNAMIC_OBSTACLES else scenario, seed, LATERAL_OFFSETS_M.get(scenario, 0))
    poses, get_moving_panels = (
        generate_poses(FRAME_COUNT, yaw_step=-0.002),
        DYNAMIC_OBSTACLES.get(scenario, lambda _: []),
    )
    poses = [
        pose._replace(pitch=pose.pitch + MAX_PITCH_RAD * np.sin(index / 5) ** 9) for index, pose in enumerate(poses)
    ]
    bag = BagRecording(
        write_bag(directory / scenario, make_drive_entries(render_pairs(room, poses, moving=get_moving_panels)))
    )
    replay, predictions = Replay(bag, find_cameras(bag)), []
    reference, compared = ({name: methods[name]} for name in ("accurate", "fast"))
    evaluator = RecordingEvaluator(replay, SETTINGS, reference, compared, odometry_topic=None, with_sgbm=True)
    for recorded_frame in replay.iter_frames(SETTINGS.sync_tolerance):
        scenes = {name: result.scene for name, result in evaluator.add_frame(recorded_frame).items()}
        pair = decode_rectified_pair(recorded_frame.pair, recorded_frame.cameras, raw=False)
        sgbm = OccupancyPrediction.from_sgbm(pair, scenes["accurate"].scan, SETTINGS)
        predictions.append(
            {name: OccupancyPrediction.from_scene(scene) for name, scene in scenes.items()} | {"classical": sgbm}
        )
    static_points = project_to_plane(
        np.vstack([room.compute_hazard_cells(0.1, 2), compute_occupied_cells(room.walls, 0.5, 0.55)])
    )
    planar_poses = [Pose2D(complex(pose.forward, pose.left), np.exp(1j * pose.yaw)) for pose in poses]
    for index, frame in enumerate(evaluator.finalize_log().frames):
        moving_points = project_to_plane(
            compute_occupied_cells([] if scenario == "ghost" else get_moving_panels(index / 10), 0.5, 0.55)
        )
        for name, outputs in frame.methods.items():
            if outputs.phantom_cells is not None:
                true_errors = find_true_errors(
                    predictions[index][name], planar_poses[index:], static_points, moving_points, pair.camera
                )
                yield name, outputs.phantom_cells > 0, outputs.missed_cells > 0, *true_errors


def main(seed, scenarios):
    methods, counts = {name: Perception(name, threads=1) for name in ("accurate", "fast")}, defaultdict(Counter)
    with tempfile.TemporaryDirectory() as directory:
        for scenario in scenarios:
            for name, has_fp, has_fn, has_true_fp, has_true_fn, has_close_fn in evaluate_drive(
                scenario, seed, methods, Path(directory)
            ):
                row = {
                    "frames": 1,
                    "reported FP": has_fp,
                    "true FP": has_true_fp,
                    "spurious FP": has_fp and not has_true_fp,
                    "reported FN": has_fn,
                    "true FN": has_true_fn,
                    "true FN, approached": has_close_fn,
                    "spurious FN": has_fn and not has_true_fn,
                }
                for key in ((name, scenario), (name, "all")):
                    counts[key].update({metric: int(value) for metric, value in row.items()})
    for key in sorted(counts):
        print(*key, dict(counts[key]))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0, sys.argv[2:] or SCENARIOS)
