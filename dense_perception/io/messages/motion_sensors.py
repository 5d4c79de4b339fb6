"""Integrates wheel odometry and IMU messages to the motion between two stamps, in the sensor's frame."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy.constants import g as STANDARD_GRAVITY
from scipy.spatial.transform import Rotation

from ...config import MotionSensorConfig
from ...core.errors import InputError
from ...geometry.pose import IDENTITY_POSE, Pose, PoseWithCovariance
from ...odometry.motion_model import compute_twist
from ...odometry.motion_prior import UNKNOWN_VARIANCE
from .samples import Sample, SampleBuffer
from .synchronization import NS_PER_S
from .transforms import parse_pose, parse_vector

CONFIG = MotionSensorConfig()
MAX_STATED_VARIANCE = 100  # drivers mark what they do not measure with 10³ or more
UNMEASURED_VARIANCE = 2 * UNKNOWN_VARIANCE  # stays above that limit when a rotation rounds it
JUMP_SIGMAS = 5
GRAVITY_STEP_COUNT = 30  # rotations in the accelerometer's averaging window


class WheelReading(NamedTuple):
    pose: Pose | None  # None if the driver leaves it empty
    twist: np.ndarray  # (6,)
    variances: np.ndarray  # (6,): of the twist; zero where the driver states none


def parse_wheel_odometry(message: Any) -> WheelReading:
    pose, twist = parse_pose(message.pose.pose.position, message.pose.pose.orientation), message.twist.twist
    variances = np.nan_to_num(message.twist.covariance[::7], posinf=UNKNOWN_VARIANCE).clip(0)
    # The ground constrains y, z, roll and pitch, also if the driver marks them as not measured.
    variances[1:5] *= variances[1:5] < MAX_STATED_VARIANCE
    values = np.array([*parse_vector(twist.linear), *parse_vector(twist.angular)])
    return WheelReading(pose if pose and pose.vector.any() else None, values, variances)


def parse_imu(message: Any) -> list[float]:
    """Return the angular velocity, its variances, the acceleration and the quaternion; NaN where marked absent."""
    fields = (
        ([*parse_vector(message.angular_velocity), *message.angular_velocity_covariance[::4]], "angular_velocity"),
        (parse_vector(message.linear_acceleration), "linear_acceleration"),
        ([*parse_vector(message.orientation), message.orientation.w], "orientation"),
    )
    return [np.nan if getattr(message, f"{name}_covariance")[0] < 0 else x for values, name in fields for x in values]


def integrate_wheel_odometry(buffer: SampleBuffer, start_ns: int, stop_ns: int) -> PoseWithCovariance:
    """Integrate the pose, or the twist where it is empty. Raises InputError for missing or invalid messages."""
    span = buffer.get_span(start_ns, stop_ns, "message")
    preceding = buffer.get_latest(span[0].stamp_ns - 1)
    twists = [_compute_wheel_twist(*samples) for samples in zip([preceding, *span], span, span[1:], strict=False)]
    pose, interval_s, timing_sigmas = _integrate_twists(span, np.array(twists), start_ns, stop_ns)
    distance, angle = pose.magnitudes
    sigmas = np.array([CONFIG.wheel_twist_sigmas, CONFIG.wheel_sigmas_per_m, CONFIG.wheel_sigmas_per_rad])
    variances = np.maximum(([interval_s, distance, angle] @ sigmas) ** 2, span[-1].value.variances * interval_s**2)
    return PoseWithCovariance(pose, np.diag(variances + timing_sigmas**2))


def integrate_gyroscope(buffer: SampleBuffer, start_ns: int, stop_ns: int) -> PoseWithCovariance | None:
    """Return None without an angular velocity. Raises InputError for missing or invalid messages."""
    span = buffer.get_span(start_ns, stop_ns, "message")
    rows = np.array([sample.value for sample in span])
    if np.isnan(rows[:, 0]).all():
        return None
    twists = np.pad((rows[1:, :3] + rows[:-1, :3]) / 2, ((0, 0), (3, 0)))
    pose, interval_s, timing_sigmas = _integrate_twists(span, twists, start_ns, stop_ns)
    floor = CONFIG.gyroscope_bias * interval_s + CONFIG.gyroscope_scale_error * pose.magnitudes[1]
    # The stated variance is white noise, which averages out over the messages.
    noise = np.nan_to_num(rows[-1, 3:6], posinf=UNKNOWN_VARIANCE).clip(0) * interval_s**2 / len(twists)
    return PoseWithCovariance(pose, np.diag([*[UNMEASURED_VARIANCE] * 3, *floor**2 + noise + timing_sigmas[3:] ** 2]))


def estimate_up_direction(buffer: SampleBuffer, stamp_ns: int) -> np.ndarray | None:
    """Return the unit vector opposite to gravity at `stamp_ns`, from the orientation or else the accelerometer."""
    start_ns = stamp_ns - round(CONFIG.gravity_window_s * NS_PER_S)
    samples = [sample for sample in buffer.samples if start_ns <= sample.stamp_ns <= stamp_ns]
    samples = samples or buffer.get_span(stamp_ns, stamp_ns, "message")
    rows, stamps_ns = np.array([sample.value for sample in samples]), [sample.stamp_ns for sample in samples]
    # Each acceleration is rotated into the sensor's frame at `stamp_ns`, so that the mean has no lag.
    rotations = np.nan_to_num(rows[:, :3], posinf=0, neginf=0) * np.diff([*stamps_ns, stamp_ns])[:, None] / NS_PER_S
    starts, total = np.arange(0, len(rows), len(rows) // GRAVITY_STEP_COUNT + 1), np.zeros(3)
    for rotation, accelerations in zip(*(np.add.reduceat(x, starts) for x in (rotations, rows[:, 6:9])), strict=True):
        total = (total + accelerations) @ _convert_rotation_vector(rotation)
    measured, quaternion = total / len(rows) / STANDARD_GRAVITY, rows[-1, 9:]
    is_gravity = abs(np.linalg.norm(measured) - 1) < CONFIG.max_gravity_error
    # An identity is the default of an unset orientation. One in a world with z down contradicts the accelerometer.
    if quaternion[:3].any() and abs(np.linalg.norm(quaternion) - 1) < 0.1:
        up = Rotation.from_quat(quaternion).as_matrix()[2] @ _convert_rotation_vector(rotations[-1])
        if not is_gravity or np.linalg.norm(up - measured) < 2 * CONFIG.max_gravity_error:
            return up
    return measured / np.linalg.norm(measured) if is_gravity else None


def fuse_rotation(motion: PoseWithCovariance, gyroscope: PoseWithCovariance) -> PoseWithCovariance:
    """Return the Kalman update of `motion` with the rotation of `gyroscope`. Both are in the same frame."""
    covariance = motion.covariance
    gain = covariance[:, 3:] @ np.linalg.inv(covariance[3:, 3:] + gyroscope.covariance[3:, 3:])
    vector = motion.pose.vector + gain @ (gyroscope.pose.vector - motion.pose.vector)[3:]
    return PoseWithCovariance(Pose.from_vector(vector), covariance - gain @ covariance[3:])


def _compute_wheel_twist(preceding: Sample | None, earlier: Sample, later: Sample) -> np.ndarray:
    """Return the mean twist between two readings. A step unlike both the twist and the last step is a jump."""

    def differentiate_pose(first: Sample, second: Sample) -> np.ndarray:
        step = (first.value.pose or IDENTITY_POSE).inverse.compose(second.value.pose or IDENTITY_POSE)
        return compute_twist(step, (second.stamp_ns - first.stamp_ns) / NS_PER_S)

    stated = (earlier.value.twist + later.value.twist) / 2
    if not (earlier.value.pose or later.value.pose):
        return stated
    measured, interval_s = differentiate_pose(earlier, later), (later.stamp_ns - earlier.stamp_ns) / NS_PER_S
    for predicted in [stated, differentiate_pose(preceding, earlier)] if preceding else [stated]:
        speeds, errors = np.linalg.norm(np.reshape([predicted, measured - predicted], (2, 2, 3)), axis=2)
        sigmas = speeds * CONFIG.stamp_sigma_s + np.array(CONFIG.acceleration_sigmas) * interval_s**2 / 2
        if (errors * interval_s <= CONFIG.min_wheel_jump + JUMP_SIGMAS * sigmas).all():
            return measured
    raise InputError("its pose jumps, as at a reset")


def _integrate_twists(
    span: list[Sample], twists: np.ndarray, start_ns: int, stop_ns: int
) -> tuple[Pose, float, np.ndarray]:
    """Return the motion, its duration in seconds and (6,) standard deviations from timing errors.

    `twists` has a row for each interval between the samples of `span`.
    """
    if not (np.abs(twists) < UNKNOWN_VARIANCE).all():
        raise InputError("its values are not finite")
    stamps_ns = np.array([sample.stamp_ns for sample in span])
    steps = twists * np.diff(stamps_ns.clip(start_ns, stop_ns))[:, None] / NS_PER_S
    # On an arc, the chord is parallel to the heading at its midpoint.
    steps[:, :3] = Rotation.from_rotvec(steps[:, 3:] / 2).apply(steps[:, :3])
    pose = functools.reduce(Pose.compose, map(Pose.from_vector, steps))
    interpolation_sigmas = np.repeat(CONFIG.acceleration_sigmas, 3) * (np.diff(stamps_ns).max() / NS_PER_S) ** 2 / 8
    timing_sigmas = interpolation_sigmas + CONFIG.stamp_sigma_s * np.abs(twists).max(0)
    return pose, (stop_ns - start_ns) / NS_PER_S, timing_sigmas


def _convert_rotation_vector(vector: np.ndarray) -> np.ndarray:
    return Pose.from_vector(np.append(np.zeros(3), vector)).rotation
