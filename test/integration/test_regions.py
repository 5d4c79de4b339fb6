"""Superpixels as regions, and the label images that regions, objects, odometry and the map use."""

import dataclasses

import cv2
import numpy as np
import pytest
from skimage.measure import label as label_components
from support import sequences
from support.people import Person, render_people
from support.scenes import CALIBRATION, SIZE, process_pairs, render_wall
from support.sequences import CAMERA_HEIGHT_M, HALL, PERIOD_S, make_board, render_sequence

from dense_perception import Calibration, InputError, LabelImage, Rig, Superpixels
from dense_perception.regions.statistics import NORMAL_FIELDS, POSITION_FIELDS, read_fields
from dense_perception.simulation.renderer import StereoRenderer

BOARD, PERSON = len(HALL), 7  # the plane index of the first board, and a label


class SegmentingStub(sequences.GroundTruthStub):
    """Its superpixels are blocks of 16 px, cut along the boundaries of the planes."""

    def get_frame(self):
        rows, columns = np.indices(sequences.SIZE) // 16
        labels = label_components((self.rendered_frame.plane_index * 16 + rows) * 32 + columns + 1, connectivity=1)
        return dataclasses.replace(super().get_frame(), superpixels=Superpixels(np.int32(labels - 1)))


def process_frames(frames, outputs=("regions",), labels=(), **settings):
    """Return the scene of each frame. `labels` maps a frame's index to its argument of that name."""
    rig, scenes = Rig(sequences.CALIBRATION, SegmentingStub(), camera_height=CAMERA_HEIGHT_M, **settings), []
    for index, frame in enumerate(frames):
        rig.perception.rendered_frame = frame
        scenes.append(rig.step(*frame.pair, index * PERIOD_S, outputs, labels=dict(labels).get(index)))
    return scenes


def label_board(frame):
    return np.uint8(PERSON * (frame.plane_index == BOARD))


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


def average_by_region(scene, values):
    return np.bincount(scene.superpixels.ravel(), values.ravel()) / scene.regions["pixel_count"]


def test_each_region_has_the_statistics_and_the_neighbours_of_its_superpixel():
    frames = list(render_sequence([*HALL, make_board(0.3, 2.5, 0.8, 0.3)], 2, velocity=(0.2, 0, 1)))
    first, scene = process_frames(frames)
    regions, labels, planes = scene.regions, scene.superpixels, frames[1].plane_index
    assert np.isnan(first.regions["flow_x"]).all()
    assert np.array_equal(regions["pixel_count"], np.bincount(labels.ravel()))
    for name, values, tolerance in (("green", scene.image[..., 1], 2), ("flow_y", scene.flow[..., 1], 0.05)):
        assert np.abs(regions[name] - average_by_region(scene, values)).mean() < tolerance
    for channel, name in enumerate(("red", "green", "blue")):
        assert regions[name] == pytest.approx(average_by_region(scene, scene.image[..., channel]), abs=1e-3)
    centroids = np.column_stack([average_by_region(scene, scene.points[..., axis]) for axis in range(3)])
    errors = np.linalg.norm(read_fields(regions, POSITION_FIELDS) - centroids, axis=1)
    assert np.nanmean(errors / centroids[:, 2]) < 0.005

    plane_indices, has_plane = average_by_region(scene, planes).round(), np.isfinite(regions["roughness"])
    floor, board = (regions[has_plane & (plane_indices == index)] for index in (0, BOARD))
    assert np.median(read_fields(floor, NORMAL_FIELDS), 0) == pytest.approx([0, -1, 0], abs=0.01)
    assert np.median(read_fields(board, NORMAL_FIELDS), 0) == pytest.approx([0, 0, -1], abs=0.01)
    assert np.median(np.abs([floor["height"], floor["roughness"]]), 1) == pytest.approx(0, abs=0.005)
    assert board["height"] == pytest.approx(CAMERA_HEIGHT_M - board["y"], abs=0.01)
    assert floor["traversable"][floor["z"] < 2].mean() > 0.8
    assert not regions["traversable"][plane_indices != 0].any()

    pairs = np.vstack([np.c_[image[:-1].ravel(), image[1:].ravel()] for image in (labels, labels.T)])
    assert np.array_equal(scene.region_adjacency, np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0))


def test_roughness_is_the_distance_from_the_plane():
    (frame,) = render_sequence([make_board(0, 2, 9, 9)._replace(corner=np.array([-4, -4, 2]))], 1)
    frame.disparity[:] = 48 / (2 + np.random.default_rng(0).normal(0, 0.01, sequences.SIZE))
    assert np.nanmedian(process_frames([frame])[0].regions["roughness"]) == pytest.approx(0.01, rel=0.15)


def test_without_depth_no_region_has_a_position_or_is_traversable(fast, monkeypatch):
    monkeypatch.setattr(SegmentingStub, "confidence", 0)
    (invalid,) = process_frames(render_sequence(HALL, 1))
    (monocular,) = process_pairs(fast, [(render_wall()[0], None)], None, ["regions"])
    for regions in (invalid.regions, monocular.regions):
        assert np.isnan(read_fields(regions, (*POSITION_FIELDS, *NORMAL_FIELDS, "roughness", "height"))).all()
        assert not regions["traversable"].any()


def test_most_pixels_keep_their_id_and_no_id_returns(perception):
    rig, (dx, dy) = Rig(None, perception), (11, 6)
    images = [render_wall(offset=(dx * index, dy * index))[0] for index in range(3)]
    scenes = [rig.step(image, None, index * PERIOD_S, ["regions"]) for index, image in enumerate(images)]
    first, second, third = (scene.regions["id"][scene.superpixels] for scene in scenes)
    for previous, current in ((first, second), (second, third)):
        assert np.mean(previous[:-dy, :-dx] == current[dy:, dx:]) > 0.6
    assert len(np.unique(third)) == label_components(third, connectivity=1).max() == len(scenes[2].regions) == 600
    assert not set(first.flat) - set(second.flat) & set(third.flat)
    rig.reset()
    assert rig.step(images[2], None, 1, ["regions"]).regions["id"].min() > third.max()


def test_regions_are_computed_only_on_request(fast):
    assert Rig(CALIBRATION, fast).step(*render_wall(), 0).regions is None


@pytest.mark.parametrize("size", [(80, 60), (500, 500)])
def test_late_labels_follow_their_object(size):
    frames = list(render_sequence([*HALL, make_board(-0.6, 3, 0.5, velocity=(1, 0, 0))], 6, turn_rate=(0, -0.1, 0)))
    late = LabelImage(cv2.resize(label_board(frames[1]), size, interpolation=cv2.INTER_NEAREST_EXACT), PERIOD_S)
    scenes = process_frames(frames, ["regions", "objects"], {4: late})
    assert scenes[3].labels is None
    assert compute_iou(label_board(frames[1]) > 0, frames[5].plane_index == BOARD) < 0.1
    for scene, frame in zip(scenes[4:], frames[4:], strict=True):
        assert compute_iou(scene.labels == PERSON, frame.plane_index == BOARD) > 0.9
        assert np.array_equal(scene.regions["label"][scene.superpixels], scene.labels)
        assert [(track.id, track.label) for track in scene.objects] == [(1, PERSON)]


def test_late_labels_of_a_walking_person_leave_no_object_on_the_background(fast):
    renderer = StereoRenderer(SIZE, 400, 0.12, samples=1)
    ((_, empty),), frames = (
        render_people(renderer, [], 1),
        list(render_people(renderer, [Person([(0, 3, 1.2), (2, 3, -1.2)])], 7)),
    )
    labels = [LabelImage(PERSON * (frame.disparity > empty.disparity), stamp) for stamp, frame in frames]
    rig = Rig(renderer.calibration, fast)
    for (stamp, frame), late in zip(frames, [None] * 3 + labels, strict=False):
        scene = rig.step(*frame.pair, stamp, ["objects"], labels=late)
    assert [(track.id, track.label) for track in scene.objects] == [(1, PERSON)]
    assert compute_iou(scene.labels > 0, labels[-1].image > 0) > 3 * compute_iou(late.image > 0, labels[-1].image > 0)


def test_labels_expire_and_those_without_a_flow_are_reported():
    rig = Rig(None, SegmentingStub())
    (rig.perception.rendered_frame,) = (frame,) = list(render_sequence([*HALL, make_board(0, 3)], 1))
    arguments = {0: LabelImage(label_board(frame), -0.5), 1: label_board(frame)}
    scenes = [rig.step(frame.pair[0], None, stamp, [], labels=arguments.get(stamp)) for stamp in (0, 1, 2.9, 3.1)]
    assert [scene.labels is not None for scene in scenes] == [False, True, True, False]
    assert "age of 0.50 s are ignored" in scenes[0].warnings[0]


@pytest.mark.parametrize("is_box", [False, True], ids=["mask", "bounding box"])
def test_a_labelled_person_at_rest_is_an_object(is_box):
    frames = list(render_sequence([*HALL, make_board(0.5, 3, 0.5, 1.6)], 3, velocity=(0, 0, 0.5)))
    labels = [cv2.dilate(label_board(frame), np.ones((1 + 30 * is_box,) * 2)) for frame in frames]
    (person,) = process_frames(frames, ["objects"], enumerate(labels))[-1].objects
    assert (person.id, person.label) == (1, PERSON)
    assert [*person.position, *person.size[:2]] == pytest.approx([0.5, -0.2, 2.9, 0.5, 1.6], abs=0.15)
    assert person.filtered_velocity == pytest.approx(0, abs=0.1)
    assert process_frames(frames, ["objects"], enumerate(labels), object_labels=[PERSON + 1])[-1].objects == []


def test_a_region_that_an_untraversable_label_touches_is_not_traversable():
    frames, labels = list(render_sequence(HALL, 1)), np.zeros(sequences.SIZE, int)
    labels[210:214, 100:200] = PERSON
    allowed, blocked = (
        process_frames(frames, labels={0: labels}, untraversable_labels=ids)[0] for ids in ([], [PERSON])
    )
    is_touched = average_by_region(allowed, labels) > 0
    assert allowed.regions["traversable"][is_touched].all()
    assert np.array_equal(blocked.regions["traversable"], allowed.regions["traversable"] * ~is_touched)


def test_odometry_leaves_out_dynamic_labels():
    """The board fills most of the view, and moves with the camera."""
    planes = [*HALL, make_board(0, 9, 9.5, 8, velocity=(1, 0, 0))]
    frames = list(render_sequence(planes, 3, velocity=(1, 0, 0)))
    labels = {index: np.uint8(frame.plane_index == BOARD) for index, frame in enumerate(frames)}
    ignored, masked = (process_frames(frames, ["odometry"], labels, dynamic_labels=ids)[-1] for ids in ([], [1]))
    assert ignored.odometry.velocity != pytest.approx([1, 0, 0], abs=0.5)
    assert masked.odometry.velocity == pytest.approx([1, 0, 0], abs=0.05)


@pytest.mark.parametrize(("dynamic_labels", "expected"), [([], 100), ([PERSON], -1)])
def test_the_map_shows_a_dynamic_label_only_while_it_is_in_view(dynamic_labels, expected):
    frames = list(render_sequence([*HALL, make_board(-0.9, 2.5, 0.3)], 9, turn_rate=(0, 0.6, 0)))
    scenes = process_frames(frames, ["map"], enumerate(map(label_board, frames)), dynamic_labels=dynamic_labels)
    assert not label_board(frames[-1]).any()
    for scene, value in ((scenes[1], 100), (scenes[-1], expected)):
        column, row = ((np.array([2.5, 0.9]) - scene.map.origin) // scene.map.resolution).astype(int)
        assert value in scene.map.occupancy[row, column - 1 : column + 2]
        assert (100 in scene.map.occupancy[row - 5 : row + 6, column - 3 : column + 4]) == (value == 100)


def test_a_vertical_rig_has_its_regions_and_labels_on_the_cameras_axes():
    (frame,) = render_sequence([*HALL, make_board(0.5, 3)], 1)
    matrix = np.array([[240, 0, 119.5], [0, 240, 159.5], [0, 0, 1]])
    rig = Rig(
        Calibration.from_projections(*(matrix @ np.c_[np.eye(3), [0, y, 0]] for y in (0, -0.2))), SegmentingStub()
    )
    rig.perception.rendered_frame, labels = frame, np.rot90(label_board(frame), -1)
    scene = rig.step(*(np.rot90(image, -1) for image in frame.pair), 0, ["regions"], labels=labels)
    assert compute_iou(scene.labels > 0, labels > 0) > 0.95
    board = scene.regions[scene.regions["label"] == PERSON]
    assert np.nanmean(read_fields(board, POSITION_FIELDS), 0) == pytest.approx([0, 0.5, 3], abs=0.1)


@pytest.mark.parametrize(
    "labels",
    [
        np.zeros((4, 4)),
        np.zeros((4, 4, 3), int),
        np.zeros((0, 4), int),
        -np.ones((4, 4), int),
        np.full((4, 4), 2**31),
        "person",
        LabelImage(np.ones((4, 4), int), np.nan),
    ],
)
def test_invalid_labels_are_refused(fast, labels):
    with pytest.raises(InputError, match="the labels"):
        Rig(None, fast).step(render_wall()[0], None, 0, labels=labels)
