"""Publishes true on `stop` while the path ahead is blocked or unknown, a collision is near, or an input times out.

python3 stop_for_obstacles.py --ros-args -r __ns:=/stereo
"""

import contextlib
import time

import numpy as np
import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import LaserScan, PointCloud2
from std_msgs.msg import Bool

MIN_DISTANCE_M = 0.6
MIN_TTC_S = 2.0  # time to collision
ROBOT_HALF_WIDTH_M = 0.3
INPUT_TIMEOUT_S = 1.0  # set it to a few frame periods


class Guard(Node):
    def __init__(self) -> None:
        super().__init__("stop_for_obstacles")
        self.blocked, self.approaching = True, False
        self.scan_at = self.moving_at = time.monotonic()
        self.stop = self.create_publisher(Bool, "stop", 1)
        self.create_subscription(LaserScan, "scan/limit", self.on_scan, 1)
        self.create_subscription(PointCloud2, "moving_points", self.on_moving, 1)
        # Steady time advances even while a simulation's clock is paused.
        self.create_timer(0.1, self.publish_stop, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def on_scan(self, scan: LaserScan) -> None:
        # Each beam of `scan/limit` ends where its observed free space does, at `range_min` if it has none.
        ranges = np.array(scan.ranges)
        angles = scan.angle_min + scan.angle_increment * np.arange(len(ranges))
        forward, left = ranges * np.cos(angles), ranges * np.sin(angles)
        is_near = (forward < MIN_DISTANCE_M) | (ranges <= scan.range_min)
        self.blocked = bool(np.any(is_near & (np.abs(left) < ROBOT_HALF_WIDTH_M)))
        self.scan_at = time.monotonic()
        self.publish_stop()

    def on_moving(self, message: PointCloud2) -> None:
        columns = np.frombuffer(message.data, np.float32).reshape(-1, message.point_step // 4).T
        points = {field.name: columns[field.offset // 4] for field in message.fields}
        x, vx, ttc = (points[name][points["ttc"] < MIN_TTC_S] for name in ("x", "vx", "ttc"))
        # An uncertain velocity is NaN, which counts as a collision course.
        self.approaching = not np.all(np.abs(x + vx * ttc) >= ROBOT_HALF_WIDTH_M)
        if self.approaching:
            self.get_logger().warning(f"contact in {ttc.min():.1f} s", throttle_duration_sec=1)
        self.moving_at = time.monotonic()
        self.publish_stop()

    def publish_stop(self) -> None:
        is_timed_out = time.monotonic() - min(self.scan_at, self.moving_at) > INPUT_TIMEOUT_S
        self.stop.publish(Bool(data=self.blocked or self.approaching or is_timed_out))


if __name__ == "__main__":
    rclpy.init()
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(Guard())
