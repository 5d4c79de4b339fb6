"""Rooms with a hazard or a difficult floor, ahead of a robot at the origin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .renderer import Panel, PanelMaterial

FORWARD, LEFT, UP = np.eye(3)
Interval = tuple[float, float]
REAR_WALL_M, CEILING_HEIGHT_M, WALL_BOTTOM_M = -1.5, 2.8, -2.0  # the extent of the walls
FACE_BRIGHTNESS = (1.0, 0.8, 1.15)  # of a box's faces, by the axis of their normal
POINT_SPACING_M = 0.02  # between the points that are sampled on a panel


@dataclass(frozen=True)
class Room:
    floors_and_ceiling: list[Panel]
    walls: list[Panel]
    hazard: list[Panel] = field(default_factory=list)
    missing_floor: list[Panel] = field(default_factory=list)  # not rendered: the area of a negative obstacle
    pitch: float = 0.0  # chassis tilt in radians, which is unknown to the evaluated methods
    roll: float = 0.0

    @property
    def panels(self) -> list[Panel]:
        return self.floors_and_ceiling + self.walls + self.hazard

    def compute_hazard_cells(self, min_height: float, max_height: float) -> np.ndarray:
        """Return the `(N, 2)` cells in which the hazard lies between the two heights, or the floor is missing."""
        occupied = compute_occupied_cells(self.hazard, min_height, max_height)
        return np.vstack([occupied, compute_occupied_cells(self.missing_floor, -np.inf, np.inf)])


def compute_occupied_cells(panels: Sequence[Panel], min_height: float, max_height: float) -> np.ndarray:
    """Return the `(N, 2)` centres of the ground cells above which `panels` lie between the two heights."""
    points = np.vstack([np.zeros((0, 3)), *(panel.sample_points(POINT_SPACING_M) for panel in panels)])
    cells = (points[(points[:, 2] >= min_height) & (points[:, 2] <= max_height), :2] / POINT_SPACING_M).round()
    unique_cells = np.unique(cells[:, 0] + 1j * cells[:, 1])
    return POINT_SPACING_M * np.column_stack([unique_cells.real, unique_cells.imag])


def build_box(forward: Interval, left: Interval, up: Interval, material: PanelMaterial) -> list[Panel]:
    """Return the six faces of an axis-aligned box."""
    low, high = np.transpose([forward, left, up])
    edges, faces = np.diag(high - low), []
    for axis, brightness in enumerate(FACE_BRIGHTNESS):
        red, green, blue = (brightness * value for value in material.colour)
        shaded = PanelMaterial((red, green, blue), material.contrast)
        faces += [Panel(low + side * edges[axis], edges[axis - 1], edges[axis - 2], shaded) for side in (0, 1)]
    return faces


class RoomBuilder:
    """Samples the dimensions and materials of one room.

    The hazard is `hazard_distance` metres ahead, sampled from `near`, and centred `hazard_offset` to the left.
    """

    def __init__(self, rng: np.random.Generator, near: Interval = (1.2, 2.0), length: Interval = (4.0, 5.5)) -> None:
        self.rng, self.hazard_distance, self.hazard_offset = rng, rng.uniform(*near), rng.uniform(-0.3, 0.3)
        self.length, self.half_width = rng.uniform(*length), rng.uniform(2.0, 2.8)
        self.floor_material = self.sample_material(12)

    def sample_material(self, contrast: float) -> PanelMaterial:
        red, green, blue = self.rng.uniform(60, 190) + self.rng.uniform(-20, 20, 3)
        return PanelMaterial((red, green, blue), contrast)

    def sample_textureless_material(self) -> PanelMaterial:
        return self.sample_material(0.5)

    def build_floor(
        self, start: float = REAR_WALL_M, end: float | None = None, height: float = 0.0, slope: float = 0.0
    ) -> Panel:
        corner = np.array([start, -self.half_width, height])
        edge_u = ((end or self.length) - start) * (FORWARD + slope * UP)
        return Panel(corner, edge_u, 2 * self.half_width * LEFT, self.floor_material)

    def build_room(self, *floors: Panel) -> Room:
        """Return four walls and a ceiling over `floors`, or by default over a horizontal floor."""
        outline = (REAR_WALL_M, -1), (self.length, -1), (self.length, 1), (REAR_WALL_M, 1)
        corners = np.array([[x, y, WALL_BOTTOM_M] for x, y in outline])
        corners[:, 1] *= self.half_width
        walls = [
            Panel(corner, next_corner - corner, (CEILING_HEIGHT_M - WALL_BOTTOM_M) * UP, self.sample_material(20))
            for corner, next_corner in zip(corners, np.roll(corners, -1, 0), strict=True)
        ]
        return Room([*(floors or [self.build_floor()]), self.build_floor(height=CEILING_HEIGHT_M)], walls)

    def build_hazard_box(self, x: Interval, y: Interval, z: Interval, material: PanelMaterial) -> list[Panel]:
        """Return a box whose `x` and `y` are relative to the centre of the hazard's front."""
        forward = self.hazard_distance + x[0], self.hazard_distance + x[1]
        left = self.hazard_offset + y[0], self.hazard_offset + y[1]
        return build_box(forward, left, z, material)

    def build_posts(
        self, x_offsets: Sequence[float], y_offsets: Sequence[float], thickness: float, height: float
    ) -> list[Panel]:
        material = self.sample_material(6)
        return [
            face
            for x in x_offsets
            for y in y_offsets
            for face in self.build_hazard_box((x, x + thickness), (y, y + thickness), (0, height), material)
        ]

    def build_room_with(self, *parts: list[Panel]) -> Room:
        return replace(self.build_room(), hazard=[face for part in parts for face in part])

    def build_descending_steps(self, step_count: int, rise: float) -> Room:
        treads = [
            self.build_floor(self.hazard_distance + 0.3 * step, height=-rise * (step + 1)) for step in range(step_count)
        ]
        treads[:-1] = [tread._replace(edge_u=0.3 * FORWARD) for tread in treads[:-1]]
        return replace(
            self.build_room(self.build_floor(end=self.hazard_distance), *treads),
            missing_floor=[self.build_floor(self.hazard_distance)],
        )

    def sample_height_interval(self, thickness: float) -> Interval:
        """Return the bottom and top of a horizontal structure between knee and hip height."""
        low = self.rng.uniform(0.2, 0.85)
        return low, low + thickness


def _build_desk_room(builder: RoomBuilder) -> Room:
    top = builder.build_hazard_box((0, 0.6), (-0.65, 0.65), (0.7, 0.73), builder.sample_textureless_material())
    return builder.build_room_with(top, builder.build_posts((0.03, 0.53), (-0.62, 0.58), thickness=0.04, height=0.7))


def _build_pallet_room(builder: RoomBuilder) -> Room:
    wood = builder.sample_material(8)
    runners = [builder.build_hazard_box((0, 0.8), (y, y + 0.1), (0, 0.12), wood) for y in (-0.5, -0.05, 0.4)]
    return builder.build_room_with(builder.build_hazard_box((0, 0.8), (-0.5, 0.5), (0.12, 0.145), wood), *runners)


def _build_barrier_room(builder: RoomBuilder) -> Room:
    bar = builder.build_hazard_box(
        (0.02, 0.06), (-0.7, 0.7), builder.sample_height_interval(0.06), builder.sample_textureless_material()
    )
    return builder.build_room_with(bar, builder.build_posts([0], (-0.78, 0.7), thickness=0.08, height=1))


def _build_ramp_room(builder: RoomBuilder) -> Room:
    return builder.build_room(
        builder.build_floor(end=builder.hazard_distance),
        builder.build_floor(builder.hazard_distance, slope=builder.rng.uniform(0.06, 0.12)),
    )


HAZARDS: dict[str, Callable[[RoomBuilder], Room]] = {
    "crate": lambda builder: builder.build_room_with(
        builder.build_hazard_box((0, 0.4), (-0.3, 0.3), (0, 0.4), builder.sample_material(20))
    ),
    "pallet": _build_pallet_room,
    "desk": _build_desk_room,
    "blank partition": lambda builder: builder.build_room_with(
        builder.build_hazard_box((0, 0.04), (-0.5, 0.5), (0, 1.6), builder.sample_textureless_material())
    ),
    "blank shelf": lambda builder: builder.build_room_with(
        builder.build_hazard_box(
            (0, 0.3), (-0.45, 0.45), builder.sample_height_interval(0.03), builder.sample_textureless_material()
        )
    ),
    "barrier": _build_barrier_room,
    "rope": lambda builder: builder.build_room_with(
        builder.build_hazard_box(
            (0, 0.02), (-0.8, 0.8), builder.sample_height_interval(0.02), builder.sample_material(25)
        )
    ),
    "post": lambda builder: builder.build_room_with(builder.build_posts([0], [0], thickness=0.025, height=1.2)),
    "railing": lambda builder: builder.build_room_with(
        builder.build_posts([0], np.arange(-0.7, 0.71, 0.14).tolist(), 0.025, height=0.9)
    ),
    "kerb": lambda builder: builder.build_descending_steps(1, rise=0.16),
    "stairs": lambda builder: builder.build_descending_steps(6, rise=0.18),
    "dock": lambda builder: builder.build_descending_steps(1, rise=1.1),
}
FLOORS: dict[str, Callable[[RoomBuilder], Room]] = {
    "empty": lambda builder: builder.build_room(),
    "faint floor": lambda builder: builder.build_room(
        builder.build_floor()._replace(material=builder.sample_material(2))
    ),
    "slope": _build_ramp_room,
    "lurch": lambda builder: replace(
        builder.build_room(), pitch=builder.rng.uniform(0.04, 0.07), roll=builder.rng.uniform(-0.07, 0.07)
    ),
}
