"""A circular robot that navigates using only the node's messages and models of Nav2."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from skimage.graph import route_through_array

from dense_perception import Rig
from dense_perception.io.messages.processor import MessageProcessor
from dense_perception.io.messages.serialization import build_header, build_image_fields
from dense_perception.io.messages.synchronization import NS_PER_S, StereoMessagePair
from dense_perception.io.messages.topics import build_tf_message, build_topic_message
from dense_perception.io.messages.transforms import TransformTree
from dense_perception.io.recordings.recording import IMAGE_TYPE, make_message
from dense_perception.simulation.renderer import CameraPose, StereoRenderer
from dense_perception.simulation.rooms import compute_occupied_cells
from support.costmap import LETHAL, CollisionMonitor, Costmap, TransformFilter
from support.rooms import DisparityStub
from support.transforms import make_tf_message

RADIUS_M, ROBOT_HEIGHT_M, MARGIN_M = 0.2, 1.3, 0.12
PERIOD_S, STEP_LENGTH_M, MAX_TURN_RAD = 0.2, 0.1, 0.15  # per frame
LATENCY_S = 0.1  # from an image's stamp to its results
MAX_BLOCKED_FRAMES, SPIN_FRAMES = 4, 10  # before a recovery, and of its quarter turn
TOPICS = ["scan", "scan/free", "scan/limit", "obstacle_points", "map/occupancy"]
OPTICAL_FRAME = "left_optical"
SMALL_RENDERER = StereoRenderer(size=(180, 240), focal=150, baseline=0.15, samples=1)


class SimulatedRobot:
    """Without a `perception`, it uses the ground-truth disparity. The camera is above the robot's centre."""

    def __init__(self, room, parameters, renderer=SMALL_RENDERER, perception=None):
        self.room, self.renderer, self.period_s = room, renderer, PERIOD_S
        self.costmap, self.global_costmap = (Costmap(parameters[name]) for name in ("local_costmap", "global_costmap"))
        self.monitor, self.tf_filter = (
            CollisionMonitor(parameters["collision_monitor"]),
            TransformFilter(TransformTree()),
        )
        self.pose, self.time, self.rng = CameraPose(height=0.4, pitch=0.05), 0, np.random.default_rng(0)
        rig = Rig(None, perception or DisparityStub(), max_obstacle_height=ROBOT_HEIGHT_M, odom_frame="odom")
        self.processor = MessageProcessor(rig)
        self.obstacle_tree = KDTree(
            np.vstack([room.compute_hazard_cells(0.01, ROBOT_HEIGHT_M), compute_occupied_cells(room.walls, 0.5, 0.55)])
        )
        self.clearance, self.is_covered, self.recovery_count = np.inf, False, 0

    @property
    def position(self):
        return self.pose.position[:2]

    def drive_to(self, goal, frames):
        """Return whether the robot reaches `goal` within `frames` frames.

        As in Nav2's default behaviour tree, a blocked robot clears its costmaps, and spins if that does not help.
        """
        blocked_count = spin_count = 0
        for _ in range(frames):
            if np.linalg.norm(self.position - goal) < 2 * STEP_LENGTH_M:
                return True
            self.process_frame()
            if not self.costmap.is_current(self.time):
                continue
            if spin_count:
                spin_count -= 1
                self._rotate_robot(MAX_TURN_RAD)
                continue
            yaw_error = (self._plan_heading(goal) - self.pose.yaw + np.pi) % (2 * np.pi) - np.pi
            if abs(yaw_error) >= 2 * MAX_TURN_RAD:
                self._rotate_robot(yaw_error)
            else:
                blocked_count = 0 if self._move_forward(yaw_error) else blocked_count + 1
            if blocked_count > MAX_BLOCKED_FRAMES:
                self.clear_costmaps()
                blocked_count, spin_count = 0, SPIN_FRAMES * (self.recovery_count % 2)
                self.recovery_count += 1
        return False

    def clear_costmaps(self):
        self.costmap.clear()
        self.global_costmap.clear()

    def process_frame(self):
        """Advance to the time at which the next frame's results arrive. The robot rests from its stamp until then."""
        self.time += self.period_s
        stamp, tree = self.time - LATENCY_S, self.tf_filter.tree
        rendered = self.renderer.render_pair(self.room.panels, self.pose, self.rng)
        if self.is_covered:
            rendered = rendered._replace(pair=[0 * image for image in rendered.pair], disparity=0 * rendered.disparity)
        self.processor.rig.perception.disparity = rendered.disparity
        rotation = Rotation.from_matrix(self.pose.rotation)
        for time in (stamp, self.time):
            tree.add_message(
                make_tf_message("odom", OPTICAL_FRAME, self.pose.position, rotation, round(time * NS_PER_S))
            )
        result = self._process_pair(rendered.pair, stamp)
        if transforms := build_tf_message(make_message, result):
            tree.add_message(transforms)
        messages = {f"/stereo/{topic}": build_topic_message(topic, result, make_message) for topic in TOPICS}
        arrivals = [(topic, message) for topic, message in messages.items() if message]
        for topic, message, pose in self.tf_filter.release_messages(arrivals, self.time):
            self.monitor.receive_message(topic, message, pose)
            self.costmap.receive_message(topic, message, pose, self.time)
            self.global_costmap.receive_message(topic, message, pose, self.time)
        self.costmap.update(self.position)
        self.global_costmap.update(self.position)

    def can_move(self, speed):
        return self.monitor.is_motion_allowed(speed, self.position, self.pose.yaw, self.time)

    def _process_pair(self, images, stamp):
        header = build_header(make_message, round(stamp * NS_PER_S), OPTICAL_FRAME)
        left, right = (make_message(IMAGE_TYPE, **build_image_fields(header, image)) for image in images)
        pair = self.tf_filter.tree.attach_pose(StereoMessagePair(left, right, epoch=0), "odom")
        calibration = self.renderer.calibration
        result = self.processor.process_pair(pair, (calibration.left, calibration.right), TOPICS)
        return replace(result, publishes_tf=True)

    def _plan_heading(self, goal):
        """As Nav2's planners do by default, the path may lead through unknown cells."""
        costmap = self.global_costmap
        clearance = cv2.distanceTransform(np.uint8(costmap.costs != LETHAL), cv2.DIST_L2, 5) * costmap.resolution
        costs = np.where(clearance < RADIUS_M + MARGIN_M, 1000, 1 + 0.3 / clearance.clip(RADIUS_M, 10) ** 2)
        path, _ = route_through_array(costs, costmap.to_cell(self.position), costmap.to_cell(goal))
        forward, left = costmap.centres[path[min(8, len(path) - 1)]] - self.position
        return np.arctan2(left, forward)

    def _rotate_robot(self, yaw_error):
        if self.can_move(0):
            self.pose = self.pose._replace(yaw=self.pose.yaw + np.clip(yaw_error, -MAX_TURN_RAD, MAX_TURN_RAD))

    def _move_forward(self, yaw_error):
        """Return whether the robot moved. As pure pursuit does, it enters any cell that is not lethal."""
        yaw = self.pose.yaw + np.clip(yaw_error, -MAX_TURN_RAD, MAX_TURN_RAD)
        position = self.position + STEP_LENGTH_M * np.array([np.cos(yaw), np.sin(yaw)])
        costs = self.costmap.costs[self.costmap.get_footprint_mask(position, RADIUS_M + MARGIN_M / 2)]
        if (costs == LETHAL).any() or not self.can_move(STEP_LENGTH_M / self.period_s):
            return False
        self.pose = self.pose._replace(forward=position[0], left=position[1], yaw=yaw)
        self.clearance = min(self.clearance, self.obstacle_tree.query(position)[0] - RADIUS_M)
        return True
