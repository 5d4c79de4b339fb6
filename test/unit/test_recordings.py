import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.scenes import render_wall

from dense_perception import InputError
from dense_perception.core.image_files import write_image
from dense_perception.io.recordings.benchmarks import find_cases
from dense_perception.io.recordings.fields import FIELD_SUFFIXES, read_field, write_field
from dense_perception.io.recordings.sequences import read_kitti_sequence
from dense_perception.network.sampling import warp
from dense_perception.training.datasets import sample_crop

FORMATS = [(field_type, suffix) for field_type in ("flow", "disparity") for suffix in FIELD_SUFFIXES[field_type]]


@given(st.sampled_from(FORMATS), st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_fields_round_trip_and_a_truncated_file_is_rejected(tmp_path_factory, file_format, height, width, seed):
    (field_type, suffix), rng = file_format, np.random.default_rng(seed)
    values = (
        rng.uniform(-500, 500, (height, width, 2)) if field_type == "flow" else rng.uniform(0, 255, (height, width))
    ).astype("f")
    values[0, 0] = np.nan
    path = tmp_path_factory.getbasetemp() / f"é field{suffix}"
    write_field(path, values, field_type)
    assert np.allclose(read_field(path, field_type), values, atol=1 / 64, equal_nan=True)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="é field"):
        read_field(path, field_type)


def test_opencv_reads_the_written_fields(tmp_path):
    flow = np.arange(24, dtype=np.float32).reshape(3, 4, 2)
    fields = ("a.flo", flow, "flow"), ("a.png", flow, "flow"), ("a.pfm", flow[..., 0], "disparity")
    for name, values, field_type in fields:
        write_field(tmp_path / name, values, field_type)
    assert np.array_equal(cv2.readOpticalFlow(str(tmp_path / "a.flo")), flow)
    assert np.array_equal(cv2.imread(str(tmp_path / "a.pfm"), -1), flow[..., 0])
    assert cv2.imread(str(tmp_path / "a.png"), -1)[0, 1].tolist() == [1, 2**15 + 3 * 64, 2**15 + 2 * 64]


def test_a_png_rejects_values_out_of_range(tmp_path):
    with pytest.raises(InputError, match="below 256 px"):
        write_field(tmp_path / "a.png", np.full((2, 2), 300.0), "disparity")


@pytest.mark.parametrize(
    "transform",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace("P0: ", "").replace("P1: ", ""),
    ],
)
def test_kitti_calibration_loads_with_a_bom_crlf_or_no_labels(tmp_path, transform):
    for camera, image in enumerate(render_wall(size=(32, 32))):
        write_image(tmp_path / f"image_{camera}/000000.png", image)
    text = "P0: 4e2 0 16 0 0 400 16 0 0 0 1 0\nP1: 4e2 0 16 -40 0 400 16 0 0 0 1 0\n"
    (tmp_path / "calib.txt").write_bytes(transform(text).encode())
    projections = read_kitti_sequence(tmp_path).projections
    assert [projection[0].tolist() for projection in projections] == [[400, 0, 16, 0], [400, 0, 16, -40]]


@pytest.mark.parametrize(
    ("field_type", "first", "second", "ground_truth"),
    [
        ("flow", "data/00001_img1.ppm", "data/00001_img2.ppm", "data/00001_flow.flo"),
        ("flow", "clean/a/frame_0009.png", "clean/a/frame_0010.png", "flow/a/frame_0009.flo"),
        ("flow", "image_2/000003_10.png", "image_2/000003_11.png", "flow_occ/000003_10.png"),
        (
            "flow",
            "frames_cleanpass/TRAIN/A/0/left/0006.png",
            "frames_cleanpass/TRAIN/A/0/left/0007.png",
            "optical_flow/TRAIN/A/0/into_future/left/OpticalFlowIntoFuture_0006_L.pfm",
        ),
        (
            "disparity",
            "frames_finalpass/a/left/0006.png",
            "frames_finalpass/a/right/0006.png",
            "disparity/a/left/0006.pfm",
        ),
        ("disparity", "colored_0/000003_10.png", "colored_1/000003_10.png", "disp_occ/000003_10.png"),
        ("disparity", "a/im0.png", "a/im1.png", "a/disp0.pfm"),
    ],
)
def test_a_training_crop_matches_its_ground_truth_in_every_layout(tmp_path, field_type, first, second, ground_truth):
    size = 96, 128
    for name, image in zip((first, second), render_wall(8, size), strict=True):
        write_image(tmp_path / name, image)
    values = np.full(size, 8.0) if field_type == "disparity" else np.full((*size, 2), (-8.0, 0))
    write_field(tmp_path / ground_truth, values, field_type)
    (case,) = find_cases(tmp_path, held_out=False)
    sample = sample_crop(np.random.default_rng(0), case, (64, 96), torch.device("cpu"))
    field, unlabelled = (sample.flow, sample.stereo_flow) if field_type == "flow" else (sample.stereo_flow, sample.flow)
    assert unlabelled.isnan().all()
    assert (warp(sample.images[1:2], field[None])[0] - sample.images[0])[:, sample.visible.any(0)].abs().mean() < 0.02


def test_bsds_test_images_are_never_training_cases(data):
    training, testing = ({case.split for case in find_cases(data / "BSDS500", held_out)} for held_out in (False, True))
    assert (training, testing) == ({"train", "val"}, {"test"})
