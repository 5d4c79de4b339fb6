"""The image commands, `bench`, and `eval` on public data sets."""

import json
import struct
import zlib

import cv2
import numpy as np
import pytest
from support.scenes import SIZE, render_wall

from dense_perception.cli.main import main
from dense_perception.core.image_files import read_image, write_image
from dense_perception.io.recordings.benchmarks import find_cases
from dense_perception.io.recordings.fields import read_field

FAST_FLAGS = ["--preset", "fast", "--backend", "cpu"]


@pytest.fixture(autouse=True)
def _input_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    left, right = render_wall()
    for name, image in {"l é.png": left, "r.png": right, "small.png": render_wall(size=(64, 64))[0]}.items():
        write_image(tmp_path / name, image)
    (tmp_path / "empty.png").touch()
    (tmp_path / "truncated.png").write_bytes((tmp_path / "r.png").read_bytes()[:5000])


def test_image_commands_write_a_result_and_a_visualization(tmp_path):
    main(["stereo", "l é.png", "r.png", "--output", "out/d.pfm", *FAST_FLAGS])
    main(["flow", "l é.png", "r.png", "--output", "out/f.flo", *FAST_FLAGS])
    main(["superpixels", "r.png", "--output", "out/s.png", "--count", "333", *FAST_FLAGS])
    assert np.median(read_field(tmp_path / "out/d.pfm", "disparity")) == pytest.approx(20, abs=0.3)
    assert np.median(cv2.readOpticalFlow("out/f.flo"), (0, 1)) == pytest.approx((-20, 0), abs=0.3)
    assert read_image(tmp_path / "out/s.png").max() == 332
    assert {read_image(tmp_path / f"out/{name}_color.png").shape for name in "dfs"} == {(*SIZE, 3)}


def test_calibrated_stereo_writes_depth_or_a_point_cloud(tmp_path):
    (tmp_path / "calib.txt").write_text("P0: 400 0 320 0 0 400 240 0 0 0 1 0\nP1: 400 0 320 -40 0 400 240 0 0 0 1 0\n")
    flags = ["--calibration", "calib.txt", *FAST_FLAGS]
    for output in ("depth.pfm", "cloud.ply"):
        main(["stereo", "l é.png", "r.png", "--output", output, *flags])
    depth = read_field(tmp_path / "depth.pfm", "depth")
    assert np.nanmedian(depth) == pytest.approx(2, rel=0.02)
    header, _, body = (tmp_path / "cloud.ply").read_bytes().partition(b"end_header\n")
    vertices, is_valid = np.frombuffer(body, [("xyz", "<f4", 3), ("rgb", "u1", 3)]), np.isfinite(depth)
    assert f"element vertex {is_valid.sum()}\n".encode() in header
    assert np.array_equal(vertices["xyz"][:, 2], depth[is_valid])
    assert np.array_equal(vertices["rgb"], render_wall()[0][is_valid])
    with pytest.raises(SystemExit, match="the cameras are swapped"):
        main(["stereo", "r.png", "l é.png", "--output", "swapped.pfm", *flags])
    assert not (tmp_path / "swapped.pfm").exists()


@pytest.mark.parametrize(
    ("right", "output", "expected_error"),
    [
        ("missing.png", "d.pfm", "missing.png: No such file"),
        ("empty.png", "d.pfm", "empty.png is empty, damaged"),
        ("truncated.png", "d.pfm", "truncated.png is empty, damaged"),
        ("small.png", "d.pfm", "l é.png is 640x480 and small.png is 64x64"),
        ("r.png", "d.flo", "must end in one of .pfm"),
        ("r.png", "d.ply", "a point cloud needs --calibration"),
        ("r.png", "r.png", "would overwrite"),
    ],
)
def test_invalid_file_exits_with_an_error_message(right, output, expected_error):
    with pytest.raises(SystemExit, match=expected_error):
        main(["stereo", "l é.png", right, "--output", output, *FAST_FLAGS])


@pytest.mark.parametrize(("side_px", "expected_error"), [(7000, "is 7000x7000"), (30000, "far over 40 megapixels")])
def test_oversized_image_is_rejected_by_its_header(tmp_path, side_px, expected_error):
    content = bytearray((tmp_path / "small.png").read_bytes())
    content[16:24] = struct.pack(">II", side_px, side_px)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(SystemExit, match=expected_error):
        main(["superpixels", "huge.png", "--output", "s.png", *FAST_FLAGS])


@pytest.mark.parametrize("command", ["superpixels big --output a.png", "export big --output a", "train big --output a"])
def test_oversized_file_is_rejected_by_its_length(tmp_path, command):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(SystemExit, match=r"big has 1000\.0 MB"):
        main(command.split())


def test_bench_reports_every_method(tmp_path, capsys):
    main(["bench", "--presets", "fast", "--sizes", "320x240", "--node-sizes", "--frames", "3", "--backend", "cpu"])
    (run,) = json.loads((tmp_path / "bench.json").read_text())["runs"]
    assert set(run["ms"]) == {"all", "flow", "disparity", "superpixels", "DIS", "SGBM", "SLIC"}
    assert f"| fast | 320x240 | {run['ms']['all']['p50']} / " in capsys.readouterr().out


def test_eval_separates_too_far_from_too_near_on_middlebury_2006(tmp_path):
    """The wall has a disparity of 20 px, which is stored as 40 at half of the full size."""
    truth = np.full(SIZE, 40, np.uint8)
    truth[:96], truth[96:144], truth[-96:] = 60, 20, 0
    for name, image in zip(("view1", "view5", "disp1"), (*render_wall(size=truth.shape), truth), strict=True):
        write_image(tmp_path / f"set/Wall/{name}.png", image)
    main(["eval", "set", "--presets", "fast", "--backend", "cpu", "--output", "scores"])
    metrics = json.loads((tmp_path / "scores.json").read_text())["Middlebury 2006 disparity"]
    for name, percent in (("kept %", 97), ("too far % of the kept", 25), ("too near % of the kept", 12.5)):
        assert metrics[name] == pytest.approx({"fast": percent, "classical": percent}, abs=2)
    assert metrics["nearer than depth_min %"] == pytest.approx({"fast": 24}, abs=3)
    assert 0 < metrics["median interval width (px)"]["fast"] < 10


def link_cases_of_first_size(source, destination):
    """Link the data set `source` into `destination`, without the input images whose size differs from the first case's.

    The network is compiled once per image size, and `eval` ignores a case whose images are missing.
    """
    cases = find_cases(source, held_out=True)
    sizes = {path: read_image(path).shape[:2] for case in cases for path in case.image_paths}
    excluded = {path for path, size in sizes.items() if size != sizes[cases[0].image_paths[0]]}
    for path in source.rglob("*"):
        if path.is_file() and path not in excluded:
            link = destination / path.relative_to(source)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    linked_cases = find_cases(destination, held_out=True)
    assert {case.field_type for case in linked_cases} == {case.field_type for case in cases}


@pytest.mark.parametrize("dataset", ["sintel", "kitti2012", "middlebury_flow", "MiddEval3", "eth3d"])
def test_accurate_beats_the_classical_method(data, dataset, tmp_path):
    link_cases_of_first_size(data / dataset, tmp_path / dataset)
    main(["eval", dataset, "--presets", "accurate", "--backend", "cpu", "--output", "scores.json"])
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores
    for metrics in scores.values():
        primary_metric = next(iter(metrics.values()))
        assert primary_metric["accurate"] < primary_metric["classical"]
