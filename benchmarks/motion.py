"""Measures the metrics in docs/benchmarks.md.

Usage: python benchmarks/motion.py DATA [BENCHMARK ...]
DATA contains the directories kitti_odometry, kitti_tracking and euroc. By default, all of `BENCHMARKS` run.
"""

import functools
import itertools
import resource
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from dense_perception import Calibration, Perception, Rig, Scene
from dense_perception.camera.drift import compute_misalignment_homography
from dense_perception.core.image_files import read_image
from dense_perception.io.recordings.sequences import read_kitti_sequence
from dense_perception.training.scenes.drive import (
    BASELINE_M,
    FOCAL_PX,
    PROJECTIONS,
    DriveFrame,
    render_drive,
    render_rigid_motions,
)

DATA_DIRECTORY, RATE_HZ = Path(sys.argv[1]), 10
STREET_SEEDS = range(500, 520)  # only `TrackingConfig.max_velocity_sigma_fraction` was tuned on these
FRAME_COUNT, CONFIRMATION_FRAME = 10, 4
SYNTHETIC_CALIBRATION = Calibration.from_projections(*PROJECTIONS)
PLANNER_OUTPUTS = "depth", "floor", "scan", "obstacles", "odometry", "objects"
DECALIBRATIONS_DEG = [(0.1, 0, 0), (0, 0, 0.5), (0, 0.3, 0), (0, -0.3, 0), (0.5, -0.5, 0.3)]  # pitch, yaw and roll


def process_pairs(perception: Perception, calibration: Calibration, pairs: Iterable, *outputs: str) -> Iterator[Scene]:
    rig = Rig(calibration, perception)
    for index, (left, right, *_) in enumerate(pairs):
        yield rig.step(left, right, index / RATE_HZ, outputs)


def read_pairs(left: Path, right: Path) -> list[tuple[np.ndarray, ...]]:
    return [(read_image(path), read_image(right / path.name)) for path in sorted(left.iterdir())]


def compute_iou(predicted: np.ndarray, truth: np.ndarray) -> float:
    return (predicted & truth).sum() / (predicted | truth).sum()


def format_errors(errors: list[float]) -> str:
    return f"valid {np.isfinite(errors).mean():.0%}, mean error {np.nanmean(errors):.1%}, max {np.nanmax(errors):.1%}"


def load_kitti_drive() -> tuple[Calibration, list]:
    sequence = read_kitti_sequence(DATA_DIRECTORY / "kitti_odometry/sequences/06")
    return Calibration.from_projections(*sequence.projections), list(sequence.frames)


def load_kitti_traffic() -> tuple[Calibration, list]:
    directory = DATA_DIRECTORY / "kitti_tracking/training"
    rows = np.loadtxt(directory / "calib/0005.txt", usecols=range(1, 13), skiprows=2, max_rows=2).reshape(2, 3, 4)
    calibration = Calibration.rectified(rows[0, 0, 0], -np.diff(rows[:, 0, 3])[0] / rows[0, 0, 0], rows[0, :2, 2])
    return calibration, read_pairs(directory / "image_02/0005", directory / "image_03/0005")


@functools.cache
def generate_street(seed: int) -> tuple[np.ndarray, np.ndarray, list[DriveFrame]]:
    """Return the vehicle's positions relative to the camera, its velocity, and the frames.

    The camera is stationary for every fifth seed.
    """
    rng = np.random.default_rng(seed)
    speed, side, lane = rng.uniform(0.15, 0.5), rng.choice([-1, 1]), rng.uniform(-1.5, 1.5)
    crossing = (-side * rng.uniform(1.5, 3), rng.uniform(11, 20)), (side * speed, 0)
    oncoming = (lane, rng.uniform(14, 20)), (0, -speed)
    leaving = (lane, rng.uniform(7, 14)), (0, speed + 0.15)
    diagonal = (-side * 2, rng.uniform(11, 16)), (side * speed * 0.7, rng.uniform(-0.3, 0.3))
    start, velocity_per_frame = (crossing, oncoming, leaving, diagonal)[seed % 4]
    camera_step = rng.uniform(0.2, 0.45) * (seed % 5 > 0)
    positions = start + np.arange(FRAME_COUNT)[:, None] * np.subtract(velocity_per_frame, (0, camera_step))
    return (
        positions,
        RATE_HZ * np.array([velocity_per_frame[0], 0, velocity_per_frame[1]]),
        list(render_drive(FRAME_COUNT, seed, start, velocity_per_frame, camera_step)),
    )


def measure_odometry(perception: Perception) -> None:
    poses = np.loadtxt(DATA_DIRECTORY / "kitti_odometry/poses/06.txt").reshape(-1, 3, 4)
    _, *scenes = process_pairs(perception, *load_kitti_drive(), "odometry", "objects")
    translations = [
        previous[:, :3].T @ (current[:, 3] - previous[:, 3])
        for previous, current in itertools.pairwise(poses[: len(scenes) + 1])
    ]
    residuals = np.array([scene.camera_motion.step for scene in scenes]) - translations
    errors = np.linalg.norm(residuals, axis=1) / np.linalg.norm(translations, axis=1)
    sigmas = np.sqrt([np.diag(scene.odometry.twist_covariance)[:3] for scene in scenes]) / RATE_HZ
    end = poses[0, :, :3].T @ (poses[len(scenes), :, 3] - poses[0, :, 3])
    print(f"translation error: mean {errors.mean():.2%}, max {errors.max():.2%}")
    print(f"in standard deviations, by axis: {np.sqrt(np.mean(np.square(residuals / sigmas), 0)).round(1)}")
    print(f"end error: {np.linalg.norm(scenes[-1].odometry.position - end):.2f} m in {np.linalg.norm(end):.0f} m")
    print(f"false objects: {sum(len(scene.objects) for scene in scenes)} in {len(scenes)} frames")
    print(f"frames corrected for drift: {sum(scene.drift.is_corrected for scene in scenes)}")


def measure_traffic(perception: Perception) -> None:
    """Box 31 moves, and box 1 is parked. So the labels also give the camera's speed."""
    labels = np.loadtxt(DATA_DIRECTORY / "kitti_tracking/training/label_02/0005.txt", usecols=(0, 1, 13, 14, 15))
    scenes = list(process_pairs(perception, *load_kitti_traffic(), "objects"))
    car, parked = (labels[labels[:, 1] == box, 2:][: len(scenes)] for box in (31, 1))
    true_speed = RATE_HZ * np.linalg.norm(np.polyfit(np.arange(len(car)), car - parked, 1)[0])
    ids, errors, false_count = Counter[int](), [], 0
    for scene, position in zip(scenes, car, strict=True):
        for detection in scene.objects or []:
            if np.all(np.abs(detection.position - position) < (2, 2, 6)):
                ids[detection.id] += 1
                errors.append(abs(np.linalg.norm(detection.velocity) / true_speed - 1))
            else:
                false_count += 1
    print(f"the car's frames by id: {dict(ids)} of {len(scenes)}; false objects: {false_count}")
    print(f"its speed: {format_errors(errors)}")


def measure_streets(perception: Perception) -> None:
    detected_by_street, false_count, errors = [], 0, []
    for seed in STREET_SEEDS:
        positions, velocity, frames = generate_street(seed)
        scenes, is_detected = list(process_pairs(perception, SYNTHETIC_CALIBRATION, frames, "objects")), []
        for scene, position in zip(scenes, positions, strict=True):
            objects = scene.objects or []
            matches = [
                detection
                for detection in objects
                if np.all(np.abs(detection.position[::2] - position) < (2.5, 0.15 * position[1]))
            ]
            false_count += len(objects) - len(matches[:1])
            errors += [
                np.linalg.norm(detection.velocity - velocity) / np.linalg.norm(velocity) for detection in matches
            ]
            is_detected.append(bool(matches))
        detected_by_street.append(is_detected[CONFIRMATION_FRAME:])
    print(f"moving objects detected: {np.any(detected_by_street, 1).mean():.0%}")
    print(f"frames with a detection, from the fifth on: {np.mean(detected_by_street):.0%}")
    print(f"false objects per frame: {false_count / len(STREET_SEEDS) / FRAME_COUNT:.3f}")
    print(f"velocity: {format_errors(errors)}")


def measure_temporal_filter(perception: Perception) -> None:
    """Compare filtered with single-frame disparity. An outlier has an error above both 3 px and 5%."""
    directory, rng = DATA_DIRECTORY / "euroc/V1_01_easy/mav0", np.random.default_rng(0)
    calibration, (pair, *_) = load_kitti_traffic()
    noisy = [
        [np.uint8(np.clip(image + rng.normal(0, 2, image.shape[:2])[..., None], 0, 255)) for image in pair]
        for _ in range(8)
    ]
    euroc = Calibration.load(*(directory / f"cam{side}/sensor.yaml" for side in (0, 1)))
    static_scenes = {
        "EuRoC": (euroc, read_pairs(directory / "cam0/data", directory / "cam1/data")),
        "KITTI": (calibration, noisy),
    }

    def compute_filtered(calibration: Calibration, pairs: list) -> np.ndarray:
        return np.array([scene.disparity for scene in process_pairs(perception, calibration, pairs, "depth")])

    def compute_unfiltered(calibration: Calibration, pairs: list) -> np.ndarray:
        return np.concatenate([compute_filtered(calibration, [pair]) for pair in pairs])

    for method in (compute_unfiltered, compute_filtered):
        flips = {
            name: np.diff(np.isnan(method(*static_scene)), axis=0).mean()
            for name, static_scene in static_scenes.items()
        }
        rows = []
        for seed in STREET_SEEDS[:10]:
            *_, frames = generate_street(seed)
            disparity = method(SYNTHETIC_CALIBRATION, frames[-1:] if method is compute_unfiltered else frames)[-1]
            truth, is_valid = FOCAL_PX * BASELINE_M / frames[-1].depth, np.isfinite(disparity)
            error = np.abs(disparity - truth)[is_valid]
            rows.append((is_valid.mean(), np.mean(error > np.maximum(3, 0.05 * truth[is_valid])), np.mean(error > 0.5)))
        label = method.__name__.removeprefix("compute_")
        print(label, *(f"{name} flips {fraction:.1%};" for name, fraction in flips.items()), end=" ")
        print("valid {:.1%}, outliers {:.2%}, error above 0.5 px {:.2%}".format(*np.mean(rows, 0)))


def measure_decalibration(perception: Perception) -> None:
    """Rotate the right camera of a real drive, starting at the first or at the fourth frame."""
    calibration, pairs = load_kitti_drive()
    references = list(process_pairs(perception, calibration, pairs[:8], "depth"))
    for degrees, start in itertools.product(DECALIBRATIONS_DEG, (0, 3)):
        homography = compute_misalignment_homography(np.radians([*degrees, 0, 0]), references[0].camera.left)
        size = references[0].image.shape[1::-1]
        decalibrated = [(left, cv2.warpPerspective(right, homography, size)) for left, right in pairs[start:8]]
        scenes = list(process_pairs(perception, calibration, pairs[:start] + decalibrated, "depth"))
        errors = [
            "fault" if scene.faults else f"{np.nanmedian(np.abs(scene.disparity - reference.disparity)):.1f}"
            for scene, reference in zip(scenes, references, strict=True)
        ]
        estimate = np.degrees(scenes[-1].drift[:3]).round(2)
        print(f"{degrees} from frame {start}: estimated {estimate}; disparity error in px:", *errors)


def load_vga_drive() -> tuple[Calibration, list]:
    """Return 640×480 RGB pairs of a real street: the central columns, stretched vertically."""
    calibration, pairs = load_kitti_drive()
    (height, width), columns = pairs[0][0].shape[:2], np.s_[:, 290:930]
    camera = calibration.stereo_camera((height, width), (height, width))
    matrix = np.array([[1, 0, -290], [0, 480 / height, 0], [0, 0, 1]]) @ camera.left.matrix
    projections = (matrix @ np.c_[np.eye(3), [-x, 0, 0]] for x in (0, camera.baseline))
    pairs = [[cv2.resize(np.dstack([image[columns]] * 3), (640, 480)) for image in pair] for pair in pairs]
    return Calibration.from_projections(*projections), pairs


def measure_memory(perception: Perception) -> None:
    calibration, pairs = load_vga_drive()
    looped_pairs = itertools.islice(itertools.cycle(pairs + pairs[-2:0:-1]), 1000)
    for index, _ in enumerate(process_pairs(perception, calibration, looped_pairs, *PLANNER_OUTPUTS), 1):
        if index in (100, 500, 1000):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(f"after {index} frames: {pages * resource.getpagesize() / 2**20:.0f} MB")


def measure_segmentation(perception: Perception, object_count: int) -> None:
    rows = []
    for seed in range(1000, 1020):
        images, truth = render_rigid_motions(seed, object_count)
        labels = perception.motions(*images).labels
        is_known, counts = labels >= 0, np.zeros((object_count + 1, max(labels.max(), 0) + 1))
        np.add.at(counts, (truth[is_known], labels[is_known]), 1)
        accuracy = counts[linear_sum_assignment(-counts)].sum() / max(is_known.sum(), 1)
        iou = compute_iou(labels > 0, truth > 0)
        rows.append((is_known.mean(), accuracy, np.mean(truth[is_known] == 0), iou, labels.max() == object_count))
    template = (
        "{} motions: labelled {:.1%}, of those correct {:.1%} and static {:.1%}; IoU {:.2f}; count correct {:.0%}"
    )
    print(template.format(object_count + 1, *np.mean(rows, 0)))


def measure_one_camera(perception: Perception) -> None:
    _, pairs = load_kitti_drive()
    _, *scenes = process_pairs(perception, None, [(left, None) for left, _ in pairs], "moving")
    print(f"marked as moving on KITTI: at most {max(np.mean(scene.moving_mask > 0) for scene in scenes):.1%}")
    measure_segmentation(perception, 1)
    measure_segmentation(perception, 2)


BENCHMARKS = {
    "odometry": measure_odometry,
    "traffic": measure_traffic,
    "streets": measure_streets,
    "temporal_filter": measure_temporal_filter,
    "decalibration": measure_decalibration,
    "memory": measure_memory,
    "one_camera": measure_one_camera,
}

if __name__ == "__main__":
    for preset in ("accurate", "fast"):
        perception = Perception(preset)
        for name in sys.argv[2:] or BENCHMARKS:
            print(f"--- {preset}: {name}")
            BENCHMARKS[name](perception)
