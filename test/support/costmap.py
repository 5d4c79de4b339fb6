"""Models of Nav2's costmap, TF filter and collision monitor, with Nav2's defaults for omitted parameters."""

import numpy as np
import yaml
from skimage.measure import points_in_poly

from dense_perception import InputError
from dense_perception.io.messages.synchronization import NS_PER_S, get_stamp_ns
from support.paths import ROOT

FREE, LETHAL, UNKNOWN = 0, 254, 255
MAP_SIZE_M = 12  # the map is centred on the origin, and does not roll
SCAN_TOLERANCE_NS, TRANSFORM_TIMEOUT_S = 50_000_000, 0.3  # of the obstacle layer's message filter
SOURCE_DEFAULTS = dict(
    marking=True,
    clearing=False,
    inf_is_valid=False,
    expected_update_rate=0,
    min_obstacle_height=0,
    max_obstacle_height=0,
    obstacle_min_range=0,
    obstacle_max_range=2.5,
    raytrace_min_range=0,
    raytrace_max_range=3,
)


def load_default_parameters():
    """Return the parameters of each Nav2 node."""
    config = yaml.safe_load((ROOT / "config/nav2_params.yaml").read_bytes())
    return {name: section.get(name, section)["ros__parameters"] for name, section in config.items()}


def extract_points(message, inf_is_valid):
    """Return `(N, 3)` points in the message's frame. A scan contributes only ranges in [`range_min`, `range_max`)."""
    if not hasattr(message, "ranges"):
        return message.data.view(np.float32).reshape(-1, 3)
    ranges = np.where(np.isposinf(message.ranges) & inf_is_valid, message.range_max - 1e-4, message.ranges)
    (beams,) = np.nonzero((ranges >= message.range_min) & (ranges < message.range_max))
    angles = message.angle_min + message.angle_increment * beams
    return ranges[beams, None] * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])


class TransformFilter:
    """Holds a message until TF covers its stamp, and 50 ms more for a scan. It drops the message after a timeout."""

    def __init__(self, tree):
        self.tree, self.pending, self.delays_s = tree, [], []

    def release_messages(self, arrivals, time):
        """Yield the topic, the message and its frame's pose. `arrivals` holds new topics and messages."""
        queue, self.pending = [*self.pending, *((time, *arrival) for arrival in arrivals)], []
        for arrival_time, topic, message in queue:
            if time - arrival_time > TRANSFORM_TIMEOUT_S:
                self.delays_s.append(np.inf)
                continue
            frame, stamp_ns = message.header.frame_id, get_stamp_ns(message)
            try:
                pose = self.tree.compute_pose(frame, "odom", stamp_ns)
                self.tree.compute_pose(frame, "odom", stamp_ns + SCAN_TOLERANCE_NS * hasattr(message, "ranges"))
            except InputError:
                self.pending.append((arrival_time, topic, message))
            else:
                self.delays_s.append(time - arrival_time)
                yield topic, message, pose


class CollisionMonitor:
    """A stop polygon that depends on the velocity, with one scan as its source."""

    def __init__(self, parameters):
        (self.source,), (self.zone,) = (
            [parameters[name] for name in parameters[key]] for key in ("observation_sources", "polygons")
        )
        self.timeout_s, self.stamp, self.points = parameters["source_timeout"], -np.inf, None

    def receive_message(self, topic, message, pose):
        if topic == self.source["topic"]:
            self.stamp = get_stamp_ns(message) / NS_PER_S
            self.points = extract_points(message, False) @ pose[:3, :3].T + pose[:3, 3]

    def is_motion_allowed(self, speed, position, yaw, time):
        if time - self.stamp > self.timeout_s:
            return False
        polygons = [self.zone[name] for name in self.zone["velocity_polygons"]]
        polygon = next(polygon for polygon in polygons if polygon["linear_min"] <= speed <= polygon["linear_max"])
        points = (self.points[:, :2] - position) @ [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
        return points_in_poly(points, yaml.safe_load(polygon["points"])).sum() < self.zone["min_points"]


class Costmap:
    """A static layer, and an obstacle layer above it."""

    def __init__(self, parameters):
        self.layer = {"min_obstacle_height": 0, "max_obstacle_height": 2} | parameters["obstacle_layer"]
        self.sources = [SOURCE_DEFAULTS | self.layer[name] for name in self.layer["observation_sources"].split()]
        self.resolution = parameters["resolution"]
        self.radius, self.map_topic = parameters["robot_radius"], parameters["map_layer"]["map_topic"]
        self.initial_cost = UNKNOWN if parameters.get("track_unknown_space") else FREE
        self.map_costs = np.full((round(MAP_SIZE_M / self.resolution),) * 2, self.initial_cost, np.uint8)
        self.clear()
        self.centres = (np.moveaxis(np.indices(self.costs.shape), 0, 2) + 0.5) * self.resolution - MAP_SIZE_M / 2
        for source in self.sources:
            source.update(origin=np.zeros(3), points=np.zeros((0, 3)), stamp=0)

    @property
    def costs(self):
        """The maximum of both layers, where a known cost replaces an unknown one."""
        costs = np.where(self.map_costs == UNKNOWN, FREE, self.map_costs)
        return np.where(self.obstacle_costs == UNKNOWN, self.map_costs, np.maximum(costs, self.obstacle_costs))

    def clear(self):
        """Clear the costmap as a recovery does. A static layer keeps its map."""
        self.obstacle_costs = np.full_like(self.map_costs, self.initial_cost)

    def to_cell(self, positions):
        return ((np.asarray(positions)[..., :2] + MAP_SIZE_M / 2) // self.resolution).astype(int)

    def receive_message(self, topic, message, pose, time):
        """Store the latest map or points of `topic`. `pose` is that of the message's frame."""
        rotation, origin = pose[:3, :3], pose[:3, 3]
        if topic == self.map_topic:
            info = message.info
            grid = np.pad(message.data.view(np.int8).reshape(info.height, info.width), 1, constant_values=-1)
            cells = (self.centres - [info.origin.position.x, info.origin.position.y]) // info.resolution + 1
            values = grid.T[tuple(np.moveaxis(cells.clip(0, np.array(grid.T.shape) - 1).astype(int), 2, 0))]
            self.map_costs = np.select([values < 0, values < 100], [self.initial_cost, FREE], LETHAL).astype(np.uint8)
        for source in self.sources:
            if source["topic"] == topic:
                points = extract_points(message, source["inf_is_valid"]) @ rotation.T + origin
                source.update(origin=origin, points=_filter_by_height(points, source), stamp=time)

    def is_current(self, time):
        return not any(0 < source["expected_update_rate"] < time - source["stamp"] for source in self.sources)

    def update(self, position):
        """Clear with all sources, then mark with all sources, and then clear the robot's footprint."""
        for source in self.sources:
            if source["clearing"]:
                self._clear_rays(source)
        for source in self.sources:
            points = _filter_by_height(source["points"], self.layer)
            distance = np.linalg.norm(points - source["origin"], axis=1)
            if source["marking"]:
                is_in_range = (distance >= source["obstacle_min_range"]) & (distance < source["obstacle_max_range"])
                self._set_costs(self.to_cell(points[is_in_range]), LETHAL)
        self.obstacle_costs[self.get_footprint_mask(position, self.radius)] = FREE

    def get_footprint_mask(self, position, radius):
        return np.hypot(*np.moveaxis(self.centres - position, 2, 0)) <= radius

    def _clear_rays(self, source):
        """Clear each ray and its end cell. The maximum range limits the part beyond the minimum range."""
        start = self.to_cell(source["origin"])
        min_cells, max_cells = (np.ceil(source[f"raytrace_{end}_range"] / self.resolution) for end in ("min", "max"))
        ends = np.unique(self.to_cell(source["points"]), axis=0)
        lengths = np.linalg.norm(ends - start, axis=1, keepdims=True)
        is_long_enough = lengths[:, 0] >= max(min_cells, 1)
        ends, lengths = ends[is_long_enough], lengths[is_long_enough]
        starts = (start + (ends - start) / lengths * min_cells).astype(int)
        spans = (ends - starts) * np.minimum(max_cells / lengths, 1)
        self._set_costs(
            np.rint(starts + np.linspace(0, 1, int(max_cells) + 1)[:, None, None] * spans).reshape(-1, 2), FREE
        )

    def _set_costs(self, cells, cost):
        self.obstacle_costs[tuple(cells[((cells >= 0) & (cells < len(self.map_costs))).all(1)].astype(int).T)] = cost


def _filter_by_height(points, limits):
    return points[(points[:, 2] >= limits["min_obstacle_height"]) & (points[:, 2] <= limits["max_obstacle_height"])]
