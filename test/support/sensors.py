"""Builders of wheel odometry and IMU messages."""

import numpy as np
from scipy.spatial.transform import Rotation

from dense_perception.io.messages.motion import build_pose
from dense_perception.io.messages.serialization import build_header
from dense_perception.io.recordings.recording import make_message


def make_vector(values, factory):
    return factory("geometry_msgs/Vector3", **dict(zip("xyz", map(float, values), strict=True)))


def make_wheel_message(stamp_ns, x=0.0, y=0.0, yaw=0.0, speed=0.0, yaw_rate=0.0, variances=0, factory=make_message):
    pose = build_pose(factory, np.array([x, y, 0.0]), Rotation.from_euler("z", yaw).as_matrix())
    linear, angular = make_vector((speed, 0, 0), factory), make_vector((0, 0, yaw_rate), factory)
    twist, covariance = factory("geometry_msgs/Twist", linear=linear, angular=angular), (np.eye(6) * variances).ravel()
    return factory(
        "nav_msgs/Odometry",
        header=build_header(factory, stamp_ns, "odom"),
        child_frame_id="base",
        pose=factory("geometry_msgs/PoseWithCovariance", pose=pose, covariance=covariance),
        twist=factory("geometry_msgs/TwistWithCovariance", twist=twist, covariance=covariance),
    )


def make_imu_message(stamp_ns, angular_velocity=None, acceleration=None, orientation=None):
    """A field that is None is marked absent, and holds a wrong value."""
    fields = {"angular_velocity": angular_velocity, "linear_acceleration": acceleration, "orientation": orientation}
    return make_message(
        "sensor_msgs/Imu",
        header=build_header(make_message, stamp_ns, "imu"),
        angular_velocity=make_vector((1, 2, 3) if angular_velocity is None else angular_velocity, make_message),
        linear_acceleration=make_vector((9.8, 0, 0) if acceleration is None else acceleration, make_message),
        orientation=build_pose(
            make_message, np.zeros(3), (orientation or Rotation.from_euler("x", 2)).as_matrix()
        ).orientation,
        **{f"{name}_covariance": -np.eye(9)[0] * (value is None) for name, value in fields.items()},
    )
